#include "twinrank/validate/compare_files.h"

#include <algorithm>
#include <array>
#include <utility>

#include "differences.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/data/internal/fixture_file.h"

namespace twinrank::validate {
namespace {

using data::StoredTensor;

/// Its algorithm, world size and parameters, with the defaults filled in where they are known.
Named<std::string> settings_in(const std::string& path, const data::FixtureFile& file,
                               bool with_arithmetic) {
  const data::Fixture& header = file.header();
  Parameters parameters = header.problem.parameters;
  const auto known = std::ranges::find(catalogue(), header.algorithm, &Algorithm::name);
  if (known != catalogue().end()) {
    parameters = internal::placed(path, [&] { return resolve(known->parameters, parameters); });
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

/// Compares stored tensors through two buffers that it keeps.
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

/// A rank's first difference may have come in a message. One in its own compute cannot have, as
/// all that went before it was equal, so those come first.
class FirstOperation {
 public:
  void compare(int rank, const OperationDigests& left, const OperationDigests& right) {
    // Source lines may have moved between two builds.
    const auto [ours, theirs] =
        std::ranges::mismatch(left, right, {}, &OperationDigest::digest, &OperationDigest::digest);
    if (ours == left.end() && theirs == right.end()) return;
    const std::pair order(ours == left.end() || ours->communicates, ours - left.begin());
    if (found_ && order >= order_) return;
    order_ = order;
    found_ = {rank, order.second, ours == left.end() ? "" : ours->label,
              theirs == right.end() ? "" : theirs->label};
  }

  const std::optional<OperationDifference>& found() const { return found_; }

 private:
  std::pair<bool, std::int64_t> order_;
  std::optional<OperationDifference> found_;
};

data::StoredRank rank_or_nothing(const data::FixtureFile& file, int rank) {
  return rank < file.world_size() ? file.rank(rank, {.exact = false}) : data::StoredRank{};
}

}  // namespace

FileComparison compare_files(const std::filesystem::path& left,
                             const std::filesystem::path& right) {
  const data::FixtureFile left_file(left);
  const data::FixtureFile right_file(right);
  // Other code's outputs name none.
  const bool both_name_one =
      !left_file.header().arithmetic.empty() && !right_file.header().arithmetic.empty();
  FileComparison comparison{
      .settings = compare_settings(settings_in(left, left_file, both_name_one),
                                   settings_in(right, right_file, both_name_one)),
      .world_size = left_file.world_size()};
  const BlockComparer blocks;
  FirstOperation first;
  for (int rank = 0; rank < std::max(left_file.world_size(), right_file.world_size()); ++rank) {
    const data::StoredRank ours = rank_or_nothing(left_file, rank);
    const data::StoredRank theirs = rank_or_nothing(right_file, rank);
    compare_rank(rank, ours.inputs, theirs.inputs, &StoredTensor::type, blocks, comparison.inputs);
    compare_rank(rank, ours.outputs, theirs.outputs, &StoredTensor::type, blocks,
                 comparison.outputs);
    comparison.input_count += std::ssize(ours.inputs);
    comparison.output_count += std::ssize(ours.outputs);
    if (ours.operations.empty() || theirs.operations.empty()) continue;
    comparison.operation_count += std::ssize(ours.operations);
    first.compare(rank, ours.operations, theirs.operations);
  }
  comparison.first_operation = first.found();
  return comparison;
}

}  // namespace twinrank::validate
