#pragma once

// What the rows of a CSV file of timings say. docs/calibration.md lists each kind's columns.

#include <string>
#include <vector>

#include "files/csv_table.h"
#include "twinrank/data/timings.h"

namespace twinrank::data {

bool is_timings_header(const std::vector<std::string>& names);

/// Throws InputError for a cell that cannot be used.
TimingFile timings_in(const CsvTable& table);

}  // namespace twinrank::data
