// Checks a user's OutputLayout against an output's shapes, and maps elements to positions. A
// position is an element's index along the token axis, or its flat index if there is no such axis.

#include "judge/layout.h"

#include <algorithm>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::validate {

Layout Layout::of(std::span<const Expected> expected, int data_parallel_size,
                  std::optional<int> token_axis, std::optional<int> sequence_chunks,
                  const RowSample* sample) {
  const auto ranks = static_cast<int>(expected.size());
  if (ranks % data_parallel_size != 0) {
    internal::refuse(
        "the layout's data-parallel size is {}, which does not divide {}; use a divisor of {}",
        data_parallel_size, internal::counted(ranks, "rank"), ranks);
  }
  Layout layout{.group_size = ranks / data_parallel_size,
                .data_parallel_size = data_parallel_size,
                .token_axis = token_axis};
  if (!token_axis) return layout;
  layout.sample = sample;

  std::optional<std::int64_t> most_tokens;
  for (const Expected& rank : expected) {
    const Shape& shape = rank.type.shape;
    if (shape.has_axis(*token_axis)) {
      most_tokens = std::max(most_tokens.value_or(0), shape[*token_axis]);
    }
  }
  if (!most_tokens) {
    internal::refuse("the layout's token axis is {}, but the output is {}; give one of its axes",
                     *token_axis, expected.front().type);
  }
  if (sample != nullptr) most_tokens = sample->tokens;
  // A rank's tensor holds `sequence_chunks` equal runs of consecutive tokens, such as 2 in the
  // zigzag layout. One chunk length serves all ranks. It comes from the longest tensor, because a
  // shorter one may be a truncated last shard or an empty stand-in for a missing output.
  if (sequence_chunks) layout.chunk_tokens = internal::divide_up(*most_tokens, *sequence_chunks);
  return layout;
}

std::int64_t Layout::position_of(const Shape& shape, std::int64_t element) const {
  if (!token_axis || !shape.has_axis(*token_axis)) return element;
  const int axis = shape.from_front(*token_axis);
  // In row-major order, the token index advances once every `token_stride` elements, and wraps
  // around when an outer axis advances.
  const std::int64_t token_stride = shape.elements_between(axis + 1, shape.axes());
  const std::int64_t row = element / token_stride % shape[axis];
  return sample == nullptr ? row : sample->rows[row];
}

std::int64_t Layout::positions_in(const Shape& shape) const {
  if (!token_axis || !shape.has_axis(*token_axis)) return shape.elements();
  return sample == nullptr ? shape[*token_axis] : sample->tokens;
}

}  // namespace twinrank::validate
