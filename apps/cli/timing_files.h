#pragma once

// How `calibrate` and `accuracy` read their timings.

#include <string>
#include <vector>

#include "command.h"
#include "twinrank/core/cluster.h"
#include "twinrank/data/timings.h"

namespace twinrank::apps {

/// `flags`, and then those for what a log does not state.
std::vector<Flag> with_log_flags(std::vector<Flag> flags);

/// One for each operand. Throws InputError if none has a timing.
std::vector<data::TimingFile> timing_files_from(const Arguments& arguments);

/// What was left out, and logs of other GPUs than the cluster's.
std::vector<std::string> notes_on(const std::vector<data::TimingFile>& files,
                                  const Cluster* cluster);

}  // namespace twinrank::apps
