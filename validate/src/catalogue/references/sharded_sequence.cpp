// Maps a whole sequence to its shards. In the zigzag layout, the sequence runs through the first
// halves of the shards in rank order, and then through the second halves in reverse.

#include "catalogue/references/sharded_sequence.h"

#include <algorithm>
#include <cmath>

#include "catalogue/references/references.h"
#include "twinrank/core/internal/threads.h"

namespace twinrank::validate::references {

ShardedSequence::ShardedSequence(const Parameters& parameters, RankTensors inputs) {
  const bool zigzag = parameters.contains("layout") && parameters.text("layout") == "zigzag";
  const std::int64_t rows = inputs.front().at("q").shape()[1];
  require(!zigzag || rows % 2 == 0, "a zigzag shard has an odd length");
  const std::int64_t first_chunk_rows = zigzag ? rows / 2 : rows;
  for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
    for (std::int64_t row = 0; row < first_chunk_rows; ++row) locations_.push_back({rank, row});
  }
  for (std::size_t rank = inputs.size(); rank-- > 0;) {
    for (std::int64_t row = first_chunk_rows; row < rows; ++row) locations_.push_back({rank, row});
  }
}

std::int64_t offset_in_shard(const Shape& shard, HeadIndex index, std::int64_t row) {
  const auto [batch, head] = index;
  return shard.axes() == 4 ? ((((batch * shard[1]) + row) * shard[2]) + head) * shard[3]
                           : (((batch * shard[1]) + head) * shard[2]) + row;
}

std::int64_t ShardedSequence::offset_of(const Shape& shard, HeadIndex index,
                                        std::int64_t token) const {
  return offset_in_shard(shard, index, row_of(token));
}

Matrix ShardedSequence::gather(RankTensors shards, const std::string& name, HeadIndex index) const {
  const HeadTensor rows = gather_floats(shards, name, index);
  return Matrix::from(tokens(), rows.width,
                      [&](auto token, auto d) { return Noisy{rows.row(token)[d]}; });
}

HeadTensor ShardedSequence::gather_floats(RankTensors shards, const std::string& name,
                                          HeadIndex index) const {
  const Shape& shape = shards.front().at(name).shape();
  HeadTensor rows{.width = head_width(shape)};
  rows.values.resize(tokens() * rows.width);
  constexpr std::int64_t kTokensPerTask = 1024;
  internal::split_among_threads(tokens(), kTokensPerTask, [&](auto first, auto end) {
    for (std::int64_t token = first; token < end; ++token) {
      const Array& shard = shards[rank_of(token)].at(name);
      const std::int64_t start = offset_of(shape, index, token);
      for (std::int64_t d = 0; d < rows.width; ++d) {
        rows.values[(token * rows.width) + d] = static_cast<float>(shard.number_at(start + d));
      }
    }
  });
  rows.is_finite = std::ranges::all_of(rows.values, [](float x) { return std::isfinite(x); });
  return rows;
}

}  // namespace twinrank::validate::references
