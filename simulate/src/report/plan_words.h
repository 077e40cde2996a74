#pragma once

// What a plan says, in sentences that the terminal and the page share.

#include "report/planned.h"

namespace twinrank::simulate::report {

std::string seconds_text(double seconds);
/// Without a currency.
std::string cost_text(double cost);

/// "tp=8 pp=4 dp=2 recompute=full": what differs from doing nothing.
std::string brief_layout(const Candidate& candidate);
/// "seq=4096": the sizes in which that problem of a sweep differs from others.
std::string problem_text(const Planned& planned, std::size_t problem);
/// "yes", "too slow" or "no room"
const char* standing_of(const Candidate& candidate);

std::string answer_sentence(const Planned& planned, const Answer& answer);
std::string smaller_sentence(const Planned& planned, const Answer& answer);
std::string bandwidth_sentence(const Planned& planned, const Answer& answer);

}  // namespace twinrank::simulate::report
