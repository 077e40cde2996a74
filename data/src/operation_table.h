#pragma once

#include <string>
#include <vector>

#include "twinrank/core/array.h"
#include "twinrank/core/operation_digest.h"

namespace twinrank::data {

/// How a fixture stores digests: each label once, as a line of an attribute of the root, and for
/// each rank an int64 dataset whose rows are (label's line, whether it communicates, digest).
class OperationTable {
 public:
  static constexpr const char* kAttribute = "operation_labels";
  static constexpr const char* kDataset = "operations";

  explicit OperationTable(const std::string& attribute = "");

  bool empty() const { return labels_.empty(); }
  std::string attribute() const;

  /// It learns any label that is new.
  Array to_rows(const OperationDigests& operations);
  /// Throws InputError, so that rows of the wrong type, or too many, need not be read.
  static void check_type(const TensorType& rows);
  /// Of a type that has passed that check. Throws InputError.
  OperationDigests from_rows(const Array& rows) const;

 private:
  std::vector<std::string> labels_;
};

}  // namespace twinrank::data
