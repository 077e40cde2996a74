#pragma once

// What `plan` and `sweep` share: their clusters and limits, and their reports.

#include "arguments.h"
#include "report.h"
#include "twinrank/simulate/report.h"

namespace twinrank::apps {

/// `flags`, and then those that the functions below read.
std::vector<Flag> with_plan_flags(std::vector<Flag> flags);

/// "8192", or "128K", "1M" or "1G", which are powers of two. `flag` is for the message.
std::int64_t count_in(const std::string& word, std::string_view flag);

/// The clusters, prices, budget and limits of the search.
simulate::PlanOptions plan_options_from(const Arguments& arguments);

/// The whole command line, quoted for a shell, with which a reader can reproduce the plan.
std::string command_line(const char* command, const Arguments& arguments);

/// Writes the files that -o and --csv ask for, and returns what the command prints.
Report write_plan_reports(const Arguments& arguments, const simulate::PlanReport& plan);

}  // namespace twinrank::apps
