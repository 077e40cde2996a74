// The time of a fused attention kernel such as FlashAttention's. Its unit of work is a tile of 128
// queries of one head, which one SM takes through all the keys that those queries see.

#include <algorithm>
#include <cmath>

#include "cost/prices/kernels.h"

namespace twinrank::simulate {
namespace {

constexpr double kQueriesPerTile = 128;

/// The kernel's sizes as doubles, since their products can overflow 64-bit integers.
struct AttentionSizes {
  explicit AttentionSizes(const trace::Attention& kernel)
      : batch(static_cast<double>(kernel.batch)),
        heads(static_cast<double>(kernel.heads)),
        kv_heads(static_cast<double>(kernel.kv_heads)),
        head_dim(static_cast<double>(kernel.head_dim)),
        first_query(static_cast<double>(kernel.first_query)),
        queries(static_cast<double>(kernel.queries)),
        keys(static_cast<double>(kernel.keys)) {}

  double batch, heads, kv_heads, head_dim, first_query, queries, keys;
};

/// The pairs of a query and a key that the mask lets through, in one head.
double unmasked_pairs(const AttentionSizes& sizes, bool causal) {
  // Under a causal mask query i sees i + 1 keys, which makes a triangle, until it sees them all.
  const auto pairs_of_first = [&](double queries) {
    const double in_triangle = causal ? std::min(queries, sizes.keys) : 0;
    return (in_triangle * (in_triangle + 1) / 2) + ((queries - in_triangle) * sizes.keys);
  };
  return pairs_of_first(sizes.first_query + sizes.queries) - pairs_of_first(sizes.first_query);
}

/// The memory traffic that arithmetic does not hide. There are two tensors on the queries' side (q
/// and the output) and two on the keys' (k and v), and the passes over each side are fitted.
double exposed_memory_seconds(const AttentionSizes& sizes, DType dtype, const Cluster& cluster) {
  const AttentionModel& model = cluster.attention;
  const double rows = 2 * sizes.batch *
                      ((model.query_passes * sizes.queries * sizes.heads) +
                       (model.key_passes * sizes.keys * sizes.kv_heads));
  const double row_bytes = sizes.head_dim * static_cast<double>(element_bytes(dtype));
  return rows * row_bytes / cluster.gpu.memory_bytes_per_second;
}

/// The forward pass without its fixed overhead: the arithmetic, a cost for each tile, the tail
/// during which only the longest tiles are still running, and exposed memory traffic.
double forward_seconds(const trace::Attention& kernel, const Cluster& cluster) {
  const AttentionModel& model = cluster.attention;
  const AttentionSizes sizes(kernel);
  const double all_heads = sizes.batch * sizes.heads;
  if (sizes.queries * all_heads * sizes.keys == 0) return 0;
  // QK^T and PV each take 2 x head_dim FLOPs for a pair.
  const double seconds_per_pair =
      4 * sizes.head_dim / (peak_flops_per_second(cluster.gpu, kernel.dtype) * model.efficiency);
  // A tile on the diagonal also computes its masked half.
  const double wasted_pairs =
      kernel.causal ? sizes.queries * std::min(sizes.keys, kQueriesPerTile) / 2 : 0;
  const double tiles = all_heads * std::ceil(sizes.queries / kQueriesPerTile);
  const double sms = cluster.gpu.multiprocessors;
  // One tile has only one SM's share of the GPU's rate.
  const double longest_tile_seconds =
      kQueriesPerTile * std::max(sizes.keys, kQueriesPerTile) * seconds_per_pair * sms;
  return (all_heads * (unmasked_pairs(sizes, kernel.causal) + wasted_pairs) * seconds_per_pair) +
         (tiles * model.tile_seconds / sms) + (model.tail * longest_tile_seconds) +
         exposed_memory_seconds(sizes, kernel.dtype, cluster);
}

/// Production kernels cannot add to an earlier result, so ring attention launches two more. One
/// reads the new result and writes it in float32. The other reads that and the running total, and
/// writes the total. That is one pass in the kernel's own type, and four in float32.
double merge_seconds(const trace::Attention& kernel, const Gpu& gpu) {
  const AttentionSizes sizes(kernel);
  const double elements = sizes.batch * sizes.queries * sizes.heads * sizes.head_dim;
  const auto bytes_per_element =
      static_cast<double>(element_bytes(kernel.dtype) + (4 * element_bytes(DType::float32)));
  return (2 * gpu.kernel_seconds) + streaming_seconds(gpu, elements * bytes_per_element);
}

}  // namespace

double attention_seconds(const trace::Attention& attention, const Cluster& cluster) {
  // The backward pass has five GEMMs (QK^T again, dV, dP, dQ and dK) to the forward pass's two.
  constexpr double kBackwardWork = 2.5;
  const double forward = forward_seconds(attention, cluster);
  const double body = attention.backward
                          ? kBackwardWork * forward / cluster.attention.backward_efficiency
                          : forward;
  return cluster.attention.kernel_seconds + body +
         (attention.accumulates ? merge_seconds(attention, cluster.gpu) : 0);
}

}  // namespace twinrank::simulate
