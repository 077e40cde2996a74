#pragma once

// Bitwise comparison of two fixture files, each of which stores the inputs and outputs of one run.
// This is what `twinrank compare` runs.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "twinrank/validate/compare.h"

namespace twinrank::validate {

/// A difference in the algorithm, the world size, the arithmetic or a parameter. The value is
/// "absent" on a side that lacks the setting.
struct SettingDifference {
  std::string name;
  std::string left_value;
  std::string right_value;
};

/// An operation whose results have different digests (hashes) in the two files.
struct OperationDifference {
  int rank = 0;
  /// The operation's index in the rank's `OperationDigests`.
  std::int64_t number = 0;
  /// For example, "matmul at moe.cpp:41". A label is empty if the rank ran fewer operations on
  /// that side.
  std::string left_label;
  std::string right_label;
};

struct FileComparison {
  std::vector<SettingDifference> settings;
  std::vector<Difference> inputs;
  std::vector<Difference> outputs;
  /// The operation where the difference most likely starts. A compute operation is preferred to
  /// communication, which may only have delivered another rank's difference.
  std::optional<OperationDifference> first_operation;

  // These counts describe the left file.

  int world_size = 0;
  std::int64_t input_count = 0;
  std::int64_t output_count = 0;
  /// 0 unless both files have digests of their operations.
  std::int64_t operation_count = 0;

  bool identical() const {
    return settings.empty() && inputs.empty() && outputs.empty() && !first_operation;
  }
};

/// Compares two fixtures bit for bit, holding a few megabytes of each at a time.
/// Throws InputError, which names the file.
FileComparison compare_files(const std::filesystem::path& left, const std::filesystem::path& right);

}  // namespace twinrank::validate
