#pragma once

// Says which token and which data-parallel replica each element of an output belongs to. The error
// map and the search for error patterns both need this.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "twinrank/validate/reference.h"

namespace twinrank::validate {

/// The rows of each rank's tokens that were kept, if only a sample is judged.
struct RowSample {
  /// Rising indices along the token axis.
  std::vector<std::int64_t> rows;
  /// The length of that axis in the whole tensor.
  std::int64_t tokens = 0;
};

/// An OutputLayout, applied to the number of ranks and the shapes of one output.
struct Layout {
  /// Throws InputError if the data-parallel size does not divide the ranks, or if no rank's tensor
  /// has the token axis.
  static Layout of(std::span<const Expected> expected, int data_parallel_size,
                   std::optional<int> token_axis, std::optional<int> sequence_chunks,
                   const RowSample* sample);

  /// The position of the element with flat index `element`. A position is an index along the token
  /// axis, or the flat index itself if the tensor has no token axis.
  std::int64_t position_of(const Shape& shape, std::int64_t element) const;
  /// How many positions a tensor of this shape has.
  std::int64_t positions_in(const Shape& shape) const;

  /// The number of ranks in each data-parallel replica.
  int group_size = 1;
  int data_parallel_size = 1;
  std::optional<int> token_axis;
  /// The length of a chunk, which is a run of consecutive tokens that one rank computes. 0 if the
  /// tokens do not form a sequence.
  std::int64_t chunk_tokens = 0;
  /// If not null, the tensors hold only these rows. Positions still count all tokens.
  const RowSample* sample = nullptr;
};

}  // namespace twinrank::validate
