#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace twinrank::trace {

/// The rows that an all-to-all sends to, or receives from, each member of its group. Consecutive
/// members with equal rows are stored as one run. In an MoE or a jagged exchange, most neighbours
/// are equal, so the runs of all ranks together grow far slower than the square of the group.
/// Copies share their runs.
class SplitSizes {
 public:
  /// `rows` for each of the members [first, end).
  struct Run {
    bool operator==(const Run&) const = default;

    std::int64_t rows = 0;
    int first = 0;
    int end = 0;
  };

  /// No members, for a collective that is not an all-to-all.
  SplitSizes() = default;
  explicit SplitSizes(std::span<const std::int64_t> rows_by_member);
  /// The runs must start at member 0 and leave no gaps. Equal neighbours are joined.
  explicit SplitSizes(const std::vector<Run>& runs);

  std::span<const Run> runs() const { return runs_ ? *runs_ : std::span<const Run>(); }
  std::int64_t total_rows() const;
  std::vector<std::int64_t> rows_by_member() const;

  bool operator==(const SplitSizes& other) const;

 private:
  std::shared_ptr<const std::vector<Run>> runs_;
};

}  // namespace twinrank::trace
