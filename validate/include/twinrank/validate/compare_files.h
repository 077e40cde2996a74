#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "twinrank/validate/compare.h"

namespace twinrank::validate {

/// An algorithm, a world size or a parameter. A value may be "absent".
struct SettingDifference {
  std::string name;
  std::string left_value;
  std::string right_value;
};

struct OperationDifference {
  int rank = 0;
  /// Its place in that rank's `OperationDigests`.
  std::int64_t number = 0;
  /// "matmul at moe.cpp:41". One is empty if that side's rank has ended by then.
  std::string left_label;
  std::string right_label;
};

struct FileComparison {
  std::vector<SettingDifference> settings;
  std::vector<Difference> inputs;
  std::vector<Difference> outputs;
  /// The first operation that differs by itself, and not through what it received.
  std::optional<OperationDifference> first_operation;

  // What the left file has.

  int world_size = 0;
  std::int64_t input_count = 0;
  std::int64_t output_count = 0;
  /// 0 unless both have digests.
  std::int64_t operation_count = 0;

  bool identical() const {
    return settings.empty() && inputs.empty() && outputs.empty() && !first_operation;
  }
};

/// Compares two fixtures bit for bit, holding a few megabytes of each at a time.
/// Throws InputError, which names the file.
FileComparison compare_files(const std::filesystem::path& left, const std::filesystem::path& right);

}  // namespace twinrank::validate
