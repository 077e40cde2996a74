#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "twinrank/validate/reference.h"

namespace twinrank::validate {

/// An OutputLayout, applied to the number of ranks and the shapes of one output.
struct Layout {
  /// Throws InputError if the data-parallel size does not divide the ranks, or if no rank's tensor
  /// has the token axis.
  static Layout of(std::span<const Expected> expected, int data_parallel_size,
                   std::optional<int> token_axis, std::optional<int> sequence_chunks);

  /// An element's index along the token axis. Without a token axis, the position is the flat index.
  std::int64_t position_of(const Shape& shape, std::int64_t element) const;
  std::int64_t positions_in(const Shape& shape) const;

  /// The number of ranks in each data-parallel group.
  int group_size = 1;
  int data_parallel_size = 1;
  std::optional<int> token_axis;
  /// The number of tokens from one shard boundary to the next, or 0 if the tokens are no sequence.
  std::int64_t chunk_tokens = 0;
};

}  // namespace twinrank::validate
