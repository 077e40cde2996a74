#pragma once

// The phrases and sentences that the text, JSON and HTML forms of a plan share.

#include "report/planned.h"

namespace twinrank::simulate::report {

std::string seconds_text(double seconds);
/// "58.2 days"
std::string long_seconds_text(double seconds);
/// Three significant digits: "1,360" or "7.15 million".
std::string rounded_text(double value);
/// A cost has no currency symbol, since prices may be in any currency.
std::string cost_text(double cost);

/// "the budget of 30 s", "the deadline of 60 days", or both.
std::string limit_text(const Planned& planned);

/// Whether the layout has this key, with another value than a plain single-GPU run has.
bool is_worth_showing(const Parameters& layout, const Option& option);
/// "tp=8 pp=4 dp=2 recompute=full": only the keys that are worth showing.
std::string brief_layout(const Candidate& candidate);
/// "seq=4096": the settings of one of a sweep's problems, without those that all problems share.
std::string problem_text(const Planned& planned, std::size_t problem);
/// "yes", "too slow" or "no room"
const char* feasibility_text(const Candidate& candidate);

/// The chosen GPUs and layout, or the limit that rules out every layout.
std::string answer_sentence(const Planned& planned, const Answer& answer);
/// Why fewer GPUs were not chosen, or what to change if nothing is feasible.
std::string fewer_gpus_sentence(const Planned& planned, const Answer& answer);
/// What happens to the chosen layout if the links are slower than the cluster file says.
std::string bandwidth_sentence(const Planned& planned, const Answer& answer);

}  // namespace twinrank::simulate::report
