#pragma once

// What a buyer signs: the hardware, the time and the cost of a training plan's answer, with their
// range. The terminal and the HTML page open with the same rows.

#include "report/planned.h"

namespace twinrank::simulate::report {

struct SummaryRow {
  std::string label;
  std::string text;
};

/// Empty for a sweep, and where nothing fits.
std::vector<SummaryRow> purchase_rows(const Planned& planned);
/// The step's time, tokens/s and MFU.
std::vector<SummaryRow> throughput_rows(const Planned& planned);
/// The keys of `brief_layout`, each with what it means.
std::vector<SummaryRow> layout_rows(const Candidate& candidate);

}  // namespace twinrank::simulate::report
