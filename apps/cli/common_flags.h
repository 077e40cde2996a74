#pragma once

// Flags that several commands take, and what they make.

#include <string>

#include "arguments.h"
#include "report.h"
#include "twinrank/core/algorithm.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::apps {

constexpr Flag kWorldFlag{"world", "N", "number of ranks"};
constexpr Flag kSetFlag{"set",
                        "K=V...",
                        "parameters and sizes, which `twinrank list ALGORITHM` shows",
                        {},
                        /*repeatable=*/true};
constexpr Flag kClusterFlag{"cluster", "C", "a preset from `twinrank list`, or a TOML file",
                            reads(FileKind::cluster)};

constexpr Flag kSeedFlag{"seed", "S", "picks the values; the default is 0"};

std::uint64_t seed_from(const Arguments& arguments);

constexpr Flag kArithmeticFlag{
    "arithmetic", "NAME",
    "portable, or ampere or hopper for 16-bit products; portable unless a fixture names another"};

std::optional<Arithmetic> arithmetic_from(const Arguments& arguments);

/// The one that --cluster names, which must be given.
Cluster cluster_from(const Arguments& arguments);

int world_size_from(const Arguments& arguments);

/// Tries creating a file beside each output, so that a missing folder is reported before the work
/// and not after. Throws InputError or ResourceError.
void require_writable_outputs(const Arguments& arguments);

/// Writes the file that the flag names, and says so in the report.
void add_written(const char* flag, const std::string& path, std::string_view text, Report& report);

/// From --set, as text.
Parameters settings_from(const Arguments& arguments);

/// From --world and --set.
Workload workload_from(const Arguments& arguments, const Algorithm& algorithm);

}  // namespace twinrank::apps
