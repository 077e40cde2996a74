#pragma once

// The flags that several commands take, each with the function that reads it. The functions throw
// InputError for a bad value.

#include <string>

#include "arguments.h"
#include "report.h"
#include "twinrank/core/algorithm.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::apps {

constexpr Flag kWorldFlag{"world", "N", "the world size, or number of ranks"};

/// --world is required.
int world_size_from(const Arguments& arguments);

constexpr Flag kSetFlag{.name = "set",
                        .value_name = "K=V...",
                        .help = "parameters and sizes, which `twinrank list ALGORITHM` shows",
                        .repeatable = true};

/// Reads --set. The values are still text, which `resolve` converts to each parameter's type.
Parameters settings_from(const Arguments& arguments);

/// Reads --world and --set. A Workload is a problem given by its shapes, without any values.
Workload workload_from(const Arguments& arguments, const Algorithm& algorithm);

constexpr Flag kClusterFlag{"cluster", "C", "a preset from `twinrank list`, or a TOML cluster file",
                            reads(FileKind::cluster)};

/// --cluster is required.
Cluster cluster_from(const Arguments& arguments);

constexpr Flag kSeedFlag{"seed", "S", "the seed of the random inputs; the default is 0"};

std::uint64_t seed_from(const Arguments& arguments);

constexpr Flag kArithmeticFlag{
    "arithmetic", "NAME",
    "portable (IEEE float32 in a fixed order), or ampere or hopper to round 16-bit GEMMs as those "
    "GPUs' tensor cores do; the default is the fixture's, or else portable"};

std::optional<Arithmetic> arithmetic_from(const Arguments& arguments);

/// Tries creating a file beside each output, so that a missing folder is reported before the work
/// and not after. Throws InputError or ResourceError.
void require_writable_outputs(const Arguments& arguments);

/// Writes `text` to `path`, and records the path in the report, under the JSON key `flag`.
void write_output(const char* flag, const std::string& path, std::string_view text, Report& report);

}  // namespace twinrank::apps
