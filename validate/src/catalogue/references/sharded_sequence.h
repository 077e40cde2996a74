#pragma once

// Where each token of a whole sequence lies among the shards of one group. Tensors are [batch,
// tokens, heads, width], or [batch, heads, tokens] as softmax_lse is, which has a width of 1.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "catalogue/references/matrix.h"
#include "catalogue/references/request.h"

namespace twinrank::validate::references {

struct HeadIndex {
  std::int64_t batch = 0;
  std::int64_t head = 0;
};

/// One head of a tensor, with a row for each token of the whole sequence. Float32 holds every value
/// of the types that attention takes, in a quarter of a Matrix's memory.
struct HeadTensor {
  std::int64_t tokens() const { return std::ssize(values) / width; }
  std::span<const float> row(std::int64_t token) const {
    return std::span(values).subspan(token * width, width);
  }

  std::int64_t width = 1;
  std::vector<float> values;
  bool is_finite = true;
};

class ShardedSequence {
 public:
  /// The layout of q in one group's inputs. It is contiguous unless `parameters` name another.
  ShardedSequence(const Parameters& parameters, RankTensors inputs);

  std::int64_t tokens() const { return std::ssize(locations_); }
  /// The index in the group of the rank that holds a token.
  std::size_t rank_of(std::int64_t token) const { return locations_[token].rank; }
  std::int64_t row_of(std::int64_t token) const { return locations_[token].row; }
  /// The flat index of a token's first element in its rank's shard.
  std::int64_t offset_of(const Shape& shard, HeadIndex index, std::int64_t token) const;
  /// One head of the named tensor, with a row for each token of the whole sequence.
  Matrix gather(RankTensors shards, const std::string& name, HeadIndex index) const;
  HeadTensor gather_floats(RankTensors shards, const std::string& name, HeadIndex index) const;

 private:
  struct TokenLocation {
    std::size_t rank;
    std::int64_t row;
  };

  std::vector<TokenLocation> locations_;
};

/// The flat index of the first element of one row of a shard.
std::int64_t offset_in_shard(const Shape& shard, HeadIndex index, std::int64_t row);

/// The number of elements that a token has in one head.
inline std::int64_t head_width(const Shape& shard) { return shard.axes() == 4 ? shard[3] : 1; }

}  // namespace twinrank::validate::references
