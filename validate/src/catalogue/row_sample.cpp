// Chooses the rows of a long sequence to judge, and cuts them out of the stored outputs.

#include "catalogue/row_sample.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "catalogue/references/attention_mask.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::validate {
namespace {

/// A sequence up to this long is judged whole.
constexpr std::int64_t kMostTokensUnsampled = 16384;
/// The sample has about this many pairs of a query and a key in each head, within limits on its
/// number of rows in the whole sequence.
constexpr std::int64_t kSampledPairs = std::int64_t{1} << 25;
constexpr std::int64_t kFewestRowsInSample = 384;
constexpr std::int64_t kMostRowsInSample = 4096;
/// How many rows the sample takes at each edge, and at least at random in each shard.
constexpr std::int64_t kEdgeRows = 2;
constexpr std::int64_t kFewestRandomRows = 4;
/// A few non-finite rows decide the verdict as well as all of them would.
constexpr std::size_t kMostNonFiniteRows = 8;

Problem with_defaults(const AlgorithmRecord& record, const Problem& problem) {
  return {check_problem(find_algorithm(record.name), problem), problem.inputs};
}

references::RankTensors first_group(const Problem& problem) {
  return std::span(problem.inputs).first(problem.inputs.size() / problem.parameters.integer("dp"));
}

std::int64_t tokens_in_shard(const Problem& problem) {
  return problem.inputs.front().at("q").shape()[1];
}

std::optional<int> token_axis_of(const AlgorithmRecord& record, const std::string& name,
                                 const Problem& problem) {
  const OutputRecord& output = record.output(name);
  if (!output.token_axis) return std::nullopt;
  const std::optional<TokenAxis> axis = output.token_axis(problem);
  return axis ? std::optional(static_cast<int>(axis->axis)) : std::nullopt;
}

void add_non_finite_rows(const Array& tensor, int axis, std::set<std::int64_t>& rows) {
  const Shape& shape = tensor.shape();
  const std::int64_t stride = shape.elements_between(axis + 1, shape.axes());
  const std::int64_t elements = shape.elements();
  for (std::int64_t i = 0; i < elements && rows.size() < kMostNonFiniteRows; ++i) {
    if (!std::isfinite(tensor.number_at(i))) rows.insert(i / stride % shape[axis]);
  }
}

Array rows_along(const Array& tensor, int axis, std::span<const std::int64_t> rows) {
  const Shape& shape = tensor.shape();
  const std::int64_t all_rows = shape.elements_between(0, axis + 1);
  const std::int64_t row_bytes = all_rows == 0 ? 0 : std::ssize(tensor.bytes()) / all_rows;
  const TensorType type{tensor.dtype(), shape.with(axis, std::ssize(rows))};
  return Array::build(type, [&](std::span<std::byte> bytes) {
    auto next = bytes.begin();
    for (std::int64_t first = 0; first < all_rows; first += shape[axis]) {
      for (const std::int64_t row : rows) {
        const auto source = tensor.bytes().subspan((first + row) * row_bytes, row_bytes);
        next = std::ranges::copy(source, next).out;
      }
    }
  });
}

}  // namespace

bool is_long(const AlgorithmRecord& record, const Problem& problem) {
  if (!record.samples_rows) return false;
  const Problem checked = with_defaults(record, problem);
  return tokens_in_shard(checked) * std::ssize(first_group(checked)) > kMostTokensUnsampled;
}

std::vector<TensorTypes> output_types_without_running(const AlgorithmRecord& record,
                                                      const Problem& problem) {
  const Problem checked = with_defaults(record, problem);
  // With no rows to compute, the reference only declares its outputs.
  const Answer answer = record.reference({.parameters = checked.parameters,
                                          .inputs = checked.inputs,
                                          .rows = std::span<const std::int64_t>()});
  std::vector<TensorTypes> types(answer.size());
  for (std::size_t rank = 0; rank < answer.size(); ++rank) {
    for (const auto& [name, expected] : answer[rank]) {
      TensorType& type = types[rank].emplace(name, expected.type).first->second;
      if (const std::optional<int> axis = token_axis_of(record, name, checked)) {
        type.shape = type.shape.with(*axis, tokens_in_shard(checked));
      }
    }
  }
  return types;
}

RowSample sample_rows(const AlgorithmRecord& record, const Problem& problem,
                      const std::vector<Arrays>& outputs) {
  const Problem checked = with_defaults(record, problem);
  const std::int64_t tokens = tokens_in_shard(checked);
  std::set<std::int64_t> rows;
  for (const Arrays& rank : outputs) {
    for (const auto& [name, tensor] : rank) {
      const std::optional<int> axis = token_axis_of(record, name, checked);
      if (axis) add_non_finite_rows(tensor, *axis, rows);
    }
  }
  for (const std::int64_t edge : {std::int64_t{0}, tokens / 2, tokens}) {
    const std::int64_t end = std::min(edge + kEdgeRows, tokens);
    for (std::int64_t row = std::max(edge - kEdgeRows, std::int64_t{0}); row < end; ++row) {
      rows.insert(row);
    }
  }
  const references::RankTensors group = first_group(checked);
  const std::int64_t keys =
      references::ReferenceMask::of(checked.parameters, group).most_keys_seen();
  const std::int64_t in_sequence =
      std::clamp(kSampledPairs / keys, kFewestRowsInSample, kMostRowsInSample);
  const std::int64_t wanted = std::min(
      tokens, std::max(in_sequence / std::ssize(group), std::ssize(rows) + kFewestRandomRows));
  // The standard fixes this generator's sequence, so every machine judges the same rows.
  std::mt19937_64 random(tokens);
  while (std::ssize(rows) < wanted) rows.insert(static_cast<std::int64_t>(random() % tokens));
  return {{rows.begin(), rows.end()}, tokens};
}

std::vector<Array> sampled_rows(const std::vector<Array>& tensors, const AlgorithmRecord& record,
                                const std::string& name, const Problem& problem,
                                const RowSample& sample) {
  const std::optional<int> axis = token_axis_of(record, name, problem);
  if (!axis) return tensors;
  std::vector<Array> rows;
  rows.reserve(tensors.size());
  for (const Array& tensor : tensors) rows.push_back(rows_along(tensor, *axis, sample.rows));
  return rows;
}

std::string sample_text(const RowSample& sample) {
  return fmt::format(
      "judged on a sample: {} of each rank's {}, in every head, from the shard's edges and at "
      "random with a fixed seed; `--every-row`, or `every_row=True` in Python, judges them all",
      sample.rows.size(), internal::counted(sample.tokens, "token"));
}

}  // namespace twinrank::validate
