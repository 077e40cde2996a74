// Compares two fixtures, which are files that each store one run: their settings, then each rank's
// inputs, outputs and hashes of intermediate results. Tensors are read in blocks, so the files may
// be larger than memory.

#include "twinrank/validate/compare_files.h"

#include <algorithm>
#include <array>
#include <utility>

#include "judge/differences.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/data/internal/fixture_file.h"

namespace twinrank::validate {
namespace {

using data::StoredTensor;

/// The file's algorithm, world size and parameters as text. Defaults are filled in for an algorithm
/// in the catalogue, so that an omitted parameter equals its default.
Named<std::string> settings_in(const std::string& path, const data::FixtureFile& file,
                               bool with_arithmetic) {
  const data::Fixture& header = file.header();
  Parameters parameters = header.problem.parameters;
  const auto known = std::ranges::find(catalogue(), header.algorithm, &Algorithm::name);
  if (known != catalogue().end()) {
    parameters =
        internal::with_error_context(path, [&] { return resolve(known->parameters, parameters); });
  }
  Named<std::string> settings{{"algorithm", internal::in_quotes(header.algorithm)},
                              {"world_size", std::to_string(file.world_size())}};
  if (with_arithmetic) settings.emplace("arithmetic", internal::in_quotes(header.arithmetic));
  for (const auto& [name, value] : parameters.values()) {
    settings.emplace("parameter " + internal::in_quotes(name), twinrank::to_string(value));
  }
  return settings;
}

std::vector<SettingDifference> compare_settings(Named<std::string> left, Named<std::string> right) {
  for (const auto& [name, value] : left) right.try_emplace(name, "absent");
  std::vector<SettingDifference> differences;
  for (const auto& [name, value] : right) {
    const std::string& other = left.try_emplace(name, "absent").first->second;
    if (other != value) differences.push_back({name, other, value});
  }
  return differences;
}

/// Compares two stored tensors block by block, and reuses two buffers to keep memory small.
class BlockComparer {
 public:
  void operator()(const StoredTensor& left, const StoredTensor& right,
                  Difference& difference) const {
    const TensorType& type = left.type;
    const std::int64_t block_bytes = std::max(left.best_read_bytes, right.best_read_bytes);
    const std::int64_t block = block_bytes / element_bytes(type.dtype);
    for (std::int64_t first = 0; first < type.shape.elements(); first += block) {
      const TensorType part{type.dtype, {std::min(block, type.shape.elements() - first)}};
      left.read(first, std::span(buffers_[0].get(), part.size_bytes()));
      right.read(first, std::span(buffers_[1].get(), part.size_bytes()));
      add_differences({part, buffers_[0]}, {part, buffers_[1]}, type.shape, first, difference);
    }
  }

 private:
  std::array<internal::Storage, 2> buffers_ = {
      internal::allocate_bytes(StoredTensor::kMostBestReadBytes),
      internal::allocate_bytes(StoredTensor::kMostBestReadBytes)};
};

/// Finds the operation where two runs start to differ. If a rank's first difference is in a
/// communication operation, another rank may have caused it. If it is in a compute operation, the
/// inputs were equal and that operation is the cause, so compute operations take priority.
class FirstDifferingOperation {
 public:
  void compare(int rank, const OperationDigests& left, const OperationDigests& right) {
    // Only digests are compared, because the labels' source lines may differ between two builds.
    const auto [on_left, on_right] =
        std::ranges::mismatch(left, right, {}, &OperationDigest::digest, &OperationDigest::digest);
    if (on_left == left.end() && on_right == right.end()) return;
    // A left rank that has run out of operations gets the same low priority as communication.
    const std::pair priority(on_left == left.end() || on_left->communicates,
                             on_left - left.begin());
    if (found_ && priority >= priority_) return;
    priority_ = priority;
    found_ = {rank, priority.second, on_left == left.end() ? "" : on_left->label,
              on_right == right.end() ? "" : on_right->label};
  }

  const std::optional<OperationDifference>& found() const { return found_; }

 private:
  /// Whether the operation communicates, and its index. The smallest pair wins.
  std::pair<bool, std::int64_t> priority_;
  std::optional<OperationDifference> found_;
};

/// A rank past the file's world size has no tensors. The stored float64 results are not read.
data::StoredRank rank_or_nothing(const data::FixtureFile& file, int rank) {
  return rank < file.world_size() ? file.rank(rank, {.exact = false}) : data::StoredRank{};
}

}  // namespace

FileComparison compare_files(const std::filesystem::path& left,
                             const std::filesystem::path& right) {
  const data::FixtureFile left_file(left);
  const data::FixtureFile right_file(right);
  // A fixture from other code names no arithmetic, which does not count as a difference.
  const bool both_name_arithmetic =
      !left_file.header().arithmetic.empty() && !right_file.header().arithmetic.empty();
  FileComparison comparison{
      .settings = compare_settings(settings_in(left, left_file, both_name_arithmetic),
                                   settings_in(right, right_file, both_name_arithmetic)),
      .world_size = left_file.world_size()};
  const BlockComparer blocks;
  FirstDifferingOperation first;
  for (int rank = 0; rank < std::max(left_file.world_size(), right_file.world_size()); ++rank) {
    const data::StoredRank on_left = rank_or_nothing(left_file, rank);
    const data::StoredRank on_right = rank_or_nothing(right_file, rank);
    compare_rank(rank, on_left.inputs, on_right.inputs, &StoredTensor::type, blocks,
                 comparison.inputs);
    compare_rank(rank, on_left.outputs, on_right.outputs, &StoredTensor::type, blocks,
                 comparison.outputs);
    comparison.input_count += std::ssize(on_left.inputs);
    comparison.output_count += std::ssize(on_left.outputs);
    if (on_left.operations.empty() || on_right.operations.empty()) continue;
    comparison.operation_count += std::ssize(on_left.operations);
    first.compare(rank, on_left.operations, on_right.operations);
  }
  comparison.first_operation = first.found();
  return comparison;
}

}  // namespace twinrank::validate
