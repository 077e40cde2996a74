#include "operation_table.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

constexpr std::int64_t kOperationColumns = 3;
/// Of one rank. Each holds a copy of its label.
constexpr std::int64_t kMostOperations = 1 << 22;
constexpr std::size_t kLongestLabel = 512;
constexpr std::string_view kRecordAgain = "record them again with `twinrank run --digests`";

}  // namespace

OperationTable::OperationTable(const std::string& attribute) {
  std::istringstream lines(attribute);
  for (std::string line; std::getline(lines, line);) {
    if (line.size() > kLongestLabel) {
      internal::refuse("attribute '{}' has a line of {} bytes, and the limit is {}; {}", kAttribute,
                       line.size(), kLongestLabel, kRecordAgain);
    }
    labels_.push_back(line);
  }
}

std::string OperationTable::attribute() const { return fmt::to_string(fmt::join(labels_, "\n")); }

Array OperationTable::to_rows(const OperationDigests& operations) {
  std::vector<std::int64_t> cells;
  for (const OperationDigest& operation : operations) {
    const std::int64_t line = std::ranges::find(labels_, operation.label) - labels_.begin();
    if (line == std::ssize(labels_)) labels_.push_back(operation.label);
    cells.insert(cells.end(), {line, operation.communicates ? 1 : 0,
                               static_cast<std::int64_t>(operation.digest)});
  }
  return Array::from_integers({DType::int64, {std::ssize(operations), kOperationColumns}}, cells);
}

void OperationTable::check_type(const TensorType& rows) {
  if (rows.dtype != DType::int64 || rows.shape.axes() != 2 || rows.shape[1] != kOperationColumns)
    internal::refuse("it is {}, not int64[operations, 3]; {}", rows, kRecordAgain);
  if (rows.shape[0] > kMostOperations) {
    internal::refuse("it has {} rows, and the limit is {}; run it without --digests", rows.shape[0],
                     kMostOperations);
  }
}

OperationDigests OperationTable::from_rows(const Array& rows) const {
  const std::vector<std::int64_t> cells = rows.integers();
  OperationDigests operations;
  for (std::size_t first = 0; first < cells.size(); first += kOperationColumns) {
    const std::int64_t line = cells[first];
    if (line < 0 || line >= std::ssize(labels_)) {
      internal::refuse("it has label {}, and there are {}; {}", line, labels_.size(), kRecordAgain);
    }
    operations.push_back(
        {labels_[line], cells[first + 1] != 0, static_cast<std::uint64_t>(cells[first + 2])});
  }
  return operations;
}

}  // namespace twinrank::data
