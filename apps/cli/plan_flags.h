#pragma once

// The flags and the output that `plan` and `sweep` share.

#include "arguments.h"
#include "report.h"
#include "twinrank/simulate/report.h"

namespace twinrank::apps {

/// Appends the flags that `plan_options_from` and `write_plan_reports` read.
std::vector<Flag> with_plan_flags(std::vector<Flag> flags);

/// Parses a count such as "8192", "128K" or "1M", where K, M and G are powers of 1,024. `flag` is
/// only for the error message.
std::int64_t parse_count_flag(const std::string& word, std::string_view flag);

/// The clusters, prices, budget and limits of the search.
simulate::PlanOptions plan_options_from(const Arguments& arguments);

/// The whole command line, quoted for a shell, with which a reader can reproduce the plan.
std::string command_line(const char* command, const Arguments& arguments);

/// Writes the files that -o and --csv ask for, and returns what the command prints.
Report write_plan_reports(const Arguments& arguments, const simulate::PlanReport& plan);

}  // namespace twinrank::apps
