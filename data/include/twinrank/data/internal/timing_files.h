#pragma once

// What the command and the Python package both do around a calibration.

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/cluster.h"
#include "twinrank/data/timings.h"

namespace twinrank::data {

/// Throws InputError if no file has a timing.
std::vector<TimingFile> read_timing_files(std::span<const std::string> paths,
                                          const LogFacts& facts);

/// What was skipped in the files, and which of them ran on another GPU than the cluster's.
std::vector<std::string> timing_notes(std::span<const TimingFile> files,
                                      const std::optional<Cluster>& cluster);

/// Writes a fitted cluster under its file's name. If the fit started from a preset, the file
/// records that preset as its `base`, unless the file is a new version of the preset itself.
void write_fitted_cluster(const std::filesystem::path& path, Cluster cluster,
                          bool started_from_preset);

}  // namespace twinrank::data
