#pragma once

#include <functional>
#include <string_view>

#include "twinrank/core/array.h"

namespace twinrank::trace {

/// A `Workload::host_read` for tables that all ranks read alike, and whose first rows repeat to
/// fill them. Recording recognises this type, and gives only those rows to a description that
/// accepts them, so that a table with a row and a column for each rank is never built.
struct RepeatingRows {
  Array operator()(std::string_view name, int /*rank*/) const { return whole_table(name); }

  std::function<Array(std::string_view name)> whole_table;
  std::function<Array(std::string_view name)> first_rows;
};

}  // namespace twinrank::trace
