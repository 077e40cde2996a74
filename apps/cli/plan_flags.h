#pragma once

// What `plan` and `sweep` share: their clusters and limits, and their reports.

#include "arguments.h"
#include "reports/plan_report.h"

namespace twinrank::apps {

/// `flags`, and then those that the functions below read.
std::vector<Flag> with_plan_flags(std::vector<Flag> flags);

/// The items of "a,b" or "a/b", for any of `separators`.
std::vector<std::string> items_of(const std::string& list, const char* separators);

/// "8192", or "128K", "1M" or "1G", which are powers of two. `flag` is for the message.
std::int64_t count_in(const std::string& word, std::string_view flag);

/// With its options and command.
Planned question_from(const Arguments& arguments, const char* command);

/// Writes the files that were asked for.
Report deliver(const Arguments& arguments, const Planned& planned);

}  // namespace twinrank::apps
