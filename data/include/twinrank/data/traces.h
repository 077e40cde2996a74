#pragma once

// Trace files. A trace records every rank's kernels, communication and allocations, without values
// or times, so that its time can be predicted on any cluster. docs/traces.md gives the format.

#include <filesystem>

#include "twinrank/core/trace.h"

namespace twinrank::data {

/// Throws InputError for a file that is not a trace, is damaged, is past a limit, or was written in
/// a later version of the format.
Trace read_trace(const std::filesystem::path& path);

/// An existing file is replaced atomically, and survives a failed write. Throws InputError for a
/// trace that is past a limit of the format.
void write_trace(const std::filesystem::path& path, const Trace& trace);

}  // namespace twinrank::data
