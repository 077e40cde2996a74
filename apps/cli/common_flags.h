#pragma once

// Flags that several commands take, and what they make.

#include <string>

#include "arguments.h"
#include "reports/report.h"
#include "twinrank/core/algorithm.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::apps {

constexpr Flag kWorldFlag{"world", "N", "number of ranks"};
constexpr Flag kSetFlag{"set", "K=V...",
                        "parameters and sizes, which `twinrank list ALGORITHM` shows", true};
constexpr Flag kClusterFlag{"cluster", "C", "a preset from `twinrank list`, or a TOML file"};

constexpr Flag kSeedFlag{"seed", "S", "picks the values; the default is 0"};

std::uint64_t seed_from(const Arguments& arguments);

constexpr Flag kArithmeticFlag{
    "arithmetic", "NAME",
    "portable, or ampere or hopper for 16-bit products; portable unless a fixture names another"};

std::optional<Arithmetic> arithmetic_from(const Arguments& arguments);

/// The one that --cluster names, which must be given.
Cluster cluster_from(const Arguments& arguments);

int world_size_from(const Arguments& arguments);

/// Throws unless the file that the flag names, if any, can be written and is none of the inputs.
void require_report_path(const Arguments& arguments, const char* flag,
                         std::span<const std::string> inputs);

/// Writes the file that the flag names, and says so in the report.
void add_written(const char* flag, const std::string& path, std::string_view text, Report& report);

/// From --set, as text.
Parameters settings_from(const Arguments& arguments);

/// From --world and --set.
Workload workload_from(const Arguments& arguments, const Algorithm& algorithm);

}  // namespace twinrank::apps
