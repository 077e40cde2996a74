#pragma once

// Reading the timing files that `calibrate` and `accuracy` take.

#include <optional>
#include <vector>

#include "arguments.h"
#include "report.h"
#include "twinrank/core/cluster.h"
#include "twinrank/data/timings.h"

namespace twinrank::apps {

/// Appends the flags that supply facts missing from an nccl-tests log.
std::vector<Flag> with_log_flags(std::vector<Flag> flags);

/// Reads the file that each operand names. Throws InputError if no file has any timing.
std::vector<data::TimingFile> timing_files_from(const Arguments& arguments);

/// Adds a note for each row or test that was skipped, and for each log that ran on a different GPU
/// from the cluster's.
void add_timing_notes(const std::vector<data::TimingFile>& files,
                      const std::optional<Cluster>& cluster, Report& report);

}  // namespace twinrank::apps
