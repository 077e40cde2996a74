#include "judge/layout.h"

#include <algorithm>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::validate {

Layout Layout::of(std::span<const Expected> expected, int data_parallel_size,
                  std::optional<int> token_axis, std::optional<int> sequence_chunks) {
  const auto ranks = static_cast<int>(expected.size());
  if (ranks % data_parallel_size != 0) {
    internal::refuse("the layout's data-parallel size is {}, which does not divide {}; correct it",
                     data_parallel_size, internal::counted(ranks, "rank"));
  }
  Layout layout{ranks / data_parallel_size, data_parallel_size, token_axis};
  if (!token_axis) return layout;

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
  if (sequence_chunks) layout.chunk_tokens = internal::divide_up(*most_tokens, *sequence_chunks);
  return layout;
}

std::int64_t Layout::position_of(const Shape& shape, std::int64_t element) const {
  if (!token_axis || !shape.has_axis(*token_axis)) return element;
  const int axis = shape.from_front(*token_axis);
  return element / shape.elements_between(axis + 1, shape.axes()) % shape[axis];
}

std::int64_t Layout::positions_in(const Shape& shape) const {
  return token_axis && shape.has_axis(*token_axis) ? shape[*token_axis] : shape.elements();
}

}  // namespace twinrank::validate
