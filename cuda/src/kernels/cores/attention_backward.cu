// One kernel owns queries and the other keys, as in the `portable` pass. Each side has two tensors:
// q and dout, or k and v. The other side's pass in steps of 32 tokens, and the next step loads
// while this one is multiplied.

#include "kernels/cores/attention.cuh"

namespace twinrank::cuda::kernels {
namespace {

constexpr int kStepTokens = 32;
constexpr int kStepSquares = kStepTokens / kSquareSide;

/// `scored` is q or k, and `paired` is dout or v.
template <int kTokens>
struct SideTiles {
  TWINRANK_DEVICE void start_copies(Typed from_scored, Typed from_paired, const ActiveHead& head,
                                    Index token, Index dim) {
    scored.start_copy(head.window(from_scored, token, dim));
    paired.start_copy(head.window(from_paired, token, dim));
  }

  TokenTile<kTokens> scored, paired;
};

struct BackwardTiles {
  SideTiles<kCoreTokens> own;
  std::array<SideTiles<kStepTokens>, 2> others;
};

/// The other side's tokens from `token` on. Where those are queries, they are of that head.
struct Step {
  Index token, head;
};

struct QueryStatistics {
  float softmax_lse = 0;
  float delta = 0;
};

TWINRANK_DEVICE QueryStatistics statistics_of(const AttentionBackward& op, const Share& share,
                                              Index head, Index query) {
  if (query >= op.block.sizes.queries) return {};
  const Index i = statistic_index(op.block.sizes, share.sequence, head, query);
  return {__ldg(op.softmax_lse + i), __ldg(op.delta + i)};
}

/// First q.k and dout.v, and then the probabilities and the scores' gradients.
struct StepWeights {
  /// `statistics(square, i)` gives those of that pair's query.
  template <typename Statistics>
  TWINRANK_DEVICE void differentiate(const Pairing& pairing, float scale,
                                     const Statistics& statistics) {
    repeat<kStepSquares * 8>([&](int n) {
      const int square = n / 8;
      const int i = n % 8;
      const QueryStatistics query = statistics(square, i);
      const float probability = portable::exp((p[square][i] * scale) - query.softmax_lse);
      const float gradient = probability * (ds[square][i] - query.delta) * scale;
      p[square][i] = pairing.pairs(square, i) ? probability : 0;
      ds[square][i] = pairing.pairs(square, i) ? gradient : 0;
    });
  }

  std::array<Square, kStepSquares> p{}, ds{};
};

template <typename Owner>
TWINRANK_DEVICE void start_step_copies(const Owner& owner, Step step, unsigned buffer, Index dim,
                                       bool with_own) {
  auto& tiles = dynamic_shared_memory<BackwardTiles>();
  if (with_own) owner.start_own_copies(tiles.own, dim);
  owner.start_other_copies(tiles.others[buffer], step, dim);
  commit_copies();
}

/// Waits for a band of a step's tokens, and gives the buffer that has them. A head wider than a
/// band has no room to load ahead, and keeps the block's own band in the buffer of its `turn`.
template <typename Owner>
TWINRANK_DEVICE unsigned await_band(const Owner& owner, Step step, unsigned turn, Index dim,
                                    bool is_wide) {
  if (is_wide) {
    __syncthreads();
    start_step_copies(owner, step, turn ^ 1, dim, true);
    if (dim == 0) start_step_copies(owner, step, turn, owner.share.first_dim, false);
  }
  await_copies();
  if (is_wide) return turn ^ 1;
  if (owner.has(owner.after(step))) start_step_copies(owner, owner.after(step), turn ^ 1, 0, false);
  return turn;
}

/// Takes an owner through its steps.
template <typename Format, typename Owner>
TWINRANK_DEVICE void walk(Owner& owner, Index head_dim) {
  auto& tiles = dynamic_shared_memory<BackwardTiles>();
  const bool is_wide = head_dim > kCoreBand;
  Step step = owner.first_step();
  if (owner.has(step) && !is_wide) start_step_copies(owner, step, 0, 0, true);
#pragma unroll 1
  for (unsigned turn = 0; owner.has(step); step = owner.after(step), turn ^= 1) {
    const Pairing pairing = owner.pairing(step);
    const bool is_needed = pairing.takes(0) || pairing.takes(1);
    StepWeights weights;
#pragma unroll 1
    for (Index dim = 0; dim == 0 || dim < head_dim; dim += kCoreBand) {
      SideTiles<kStepTokens>& others = tiles.others[await_band(owner, step, turn, dim, is_wide)];
      if (!is_needed) continue;
      add_scores<Format>(weights.p, tiles.own.scored, others.scored, head_dim - dim);
      add_scores<Format>(weights.ds, tiles.own.paired, others.paired, head_dim - dim);
    }
    if (is_needed) owner.add(step, pairing, weights, tiles.others[turn]);
  }
}

template <typename Format>
struct QueryOwner {
  TWINRANK_DEVICE ActiveHead queries() const {
    return {query_head(op.block.sizes, share.sequence, share.head), active_queries(op.block)};
  }

  static TWINRANK_DEVICE Step first_step() { return {}; }
  static TWINRANK_DEVICE Step after(Step step) { return {step.token + kStepTokens, 0}; }
  TWINRANK_DEVICE bool has(Step step) const {
    return step.token < keys_before(op.block, share.first_token + kCoreTokens);
  }
  TWINRANK_DEVICE Pairing pairing(Step step) const {
    return Pairing::of_queries(op.block, share, step.token);
  }

  TWINRANK_DEVICE void start_own_copies(SideTiles<kCoreTokens>& tiles, Index dim) const {
    tiles.start_copies(op.block.q, op.dout, queries(), share.first_token, dim);
  }
  TWINRANK_DEVICE void start_other_copies(SideTiles<kStepTokens>& tiles, Step step,
                                          Index dim) const {
    const Head keys = key_head(op.block, share.sequence, share.head / heads_a_kv_head(op.block));
    tiles.start_copies(op.block.k, op.block.v, {keys, active_keys(op.block)}, step.token, dim);
  }

  TWINRANK_DEVICE void add(Step /*step*/, const Pairing& pairs, StepWeights& weights,
                           SideTiles<kStepTokens>& keys) {
    weights.differentiate(pairs, op.block.scale, [&](int, int i) { return rows[half_of(i)]; });
    const Index dims = op.block.sizes.head_dim - share.first_dim;
    repeat<kStepSquares>([&](int square) {
      if (pairs.takes(square))
        add_weighted<Format>(dq, weights.ds[square], keys.scored, square, dims);
    });
  }

  const AttentionBackward& op;
  Share share;
  std::array<QueryStatistics, 2> rows{};
  BandSums dq{};
};

template <typename Format>
__global__ void __launch_bounds__(kBlockThreads, 1)
    query_gradients_on_cores(Tiling tiling, AttentionBackward op) {
  const Share share = share_of_queries(tiling);
  QueryOwner<Format> owner{op, share};
  repeat<2>([&](int half) {
    owner.rows[half] =
        statistics_of(op, share, share.head, first_of_warp(share) + row_of_half(half));
  });
  owner.dq = load_sums(op.dq_before, owner.queries(), share);
  walk<Format>(owner, op.block.sizes.head_dim);
  store_sums(op.dq, op.dq_before, owner.dq, owner.queries(), share);
}

template <typename Format>
struct KeyOwner {
  TWINRANK_DEVICE ActiveHead keys() const {
    return {key_head(op.block, share.sequence, share.head), active_keys(op.block)};
  }

  TWINRANK_DEVICE Step first_step() const {
    const Index viewer = most(op.block.first_query, op.block.causal ? share.first_token : 0);
    return {viewer / kCoreTokens * kCoreTokens, first_head};
  }
  /// Through a block of queries, for each head of the group, and then on to the next block.
  TWINRANK_DEVICE Step after(Step step) const {
    const Index next = step.token + kStepTokens;
    if (next % kCoreTokens != 0 && next < op.block.sizes.queries) return {next, step.head};
    const Index block_start = step.token / kCoreTokens * kCoreTokens;
    if (step.head + 1 < end_head) return {block_start, step.head + 1};
    return {block_start + kCoreTokens, first_head};
  }
  TWINRANK_DEVICE bool has(Step step) const {
    return step.token < op.block.sizes.queries && step.head < end_head &&
           share.first_token < active_keys(op.block).end;
  }
  TWINRANK_DEVICE Pairing pairing(Step step) const {
    return Pairing::of_keys(op.block, share, step.token);
  }

  TWINRANK_DEVICE void start_own_copies(SideTiles<kCoreTokens>& tiles, Index dim) const {
    tiles.start_copies(op.block.k, op.block.v, keys(), share.first_token, dim);
  }
  TWINRANK_DEVICE void start_other_copies(SideTiles<kStepTokens>& tiles, Step step,
                                          Index dim) const {
    const Head queries = query_head(op.block.sizes, share.sequence, step.head);
    tiles.start_copies(op.block.q, op.dout, {queries, active_queries(op.block)}, step.token, dim);
  }

  TWINRANK_DEVICE void add(Step step, const Pairing& pairs, StepWeights& weights,
                           SideTiles<kStepTokens>& queries) {
    // Each lane fetches one query's, and hands them to the lanes that have its column.
    const QueryStatistics own = statistics_of(op, share, step.head, step.token + lane_index());
    weights.differentiate(pairs, op.block.scale, [&](int square, int i) {
      const int query = (square * kSquareSide) + square_column(i);
      return QueryStatistics{__shfl_sync(kAllLanes, own.softmax_lse, query),
                             __shfl_sync(kAllLanes, own.delta, query)};
    });
    const Index dims = op.block.sizes.head_dim - share.first_dim;
    repeat<kStepSquares>([&](int square) {
      if (!pairs.takes(square)) return;
      add_weighted<Format>(dv, weights.p[square], queries.paired, square, dims);
      add_weighted<Format>(dk, weights.ds[square], queries.scored, square, dims);
    });
  }

  const AttentionBackward& op;
  Share share;
  Index first_head, end_head;
  BandSums dk{}, dv{};
};

template <typename Format>
__global__ void __launch_bounds__(kBlockThreads, 1)
    key_gradients_on_cores(Tiling tiling, AttentionBackward op) {
  const Share share = share_of(tiling, blockIdx.x);
  const Index group = heads_a_kv_head(op.block);
  KeyOwner<Format> owner{op, share, share.head * group, (share.head + 1) * group};
  walk<Format>(owner, op.block.sizes.head_dim);
  store_sums(op.dk, nullptr, owner.dk, owner.keys(), share);
  store_sums(op.dv, nullptr, owner.dv, owner.keys(), share);
}

template <typename Format>
void launch_backward(Queue& queue, const AttentionBackward& op) {
  const auto launch_for = [&](auto kernel, Index tokens, Index heads) {
    const Tiling tiling = core_tiling(op.block.sizes, tokens, heads);
    launch(queue, kernel, grid_of_tiles(queue, tiling.blocks()), kBlockThreads,
           sizeof(BackwardTiles), tiling, op);
  };
  launch_for(query_gradients_on_cores<Format>, op.block.sizes.queries, op.block.sizes.heads);
  launch_for(key_gradients_on_cores<Format>, op.block.keys, op.block.kv_heads);
}

}  // namespace

void attend_backward_on_cores(Queue& queue, const AttentionBackward& operands) {
  visit_mma_format(operands.block.q.dtype,
                   [&]<typename Format>(Format) { launch_backward<Format>(queue, operands); });
}

}  // namespace twinrank::cuda::kernels
