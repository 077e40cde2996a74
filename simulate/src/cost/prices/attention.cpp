// The time of a fused attention kernel such as FlashAttention's. Its unit of work is a tile of 128
// queries of one head, which one SM takes through all the keys that those queries see. Masked
// tiles are skipped, and each packed document has tiles of its own.

#include <algorithm>
#include <cmath>

#include "cost/prices/kernels.h"

namespace twinrank::simulate {
namespace {

constexpr double kQueriesPerTile = 128;
/// On average, a tile on a diagonal edge of the mask computes this many masked keys for each query.
constexpr std::int64_t kMaskedKeysAtEdge = 64;

/// The kernel's sizes as doubles, since their products can overflow 64-bit integers.
struct AttentionSizes {
  explicit AttentionSizes(const trace::Attention& kernel)
      : batch(static_cast<double>(kernel.batch)),
        heads(static_cast<double>(kernel.heads)),
        kv_heads(static_cast<double>(kernel.kv_heads)),
        head_dim(static_cast<double>(kernel.head_dim)),
        value_dim(static_cast<double>(kernel.value_dim_or_head_dim())),
        queries(static_cast<double>(kernel.queries)),
        keys(static_cast<double>(kernel.keys)) {}

  double batch, heads, kv_heads, head_dim, value_dim, queries, keys;
};

/// The work that a mask leaves in one head.
struct TileWork {
  explicit TileWork(const internal::Mask& mask) {
    for (const internal::Mask& part : mask.parts()) add(part);
  }

  /// The pairs of a query and a key that are computed, masked or not.
  double pairs = 0;
  double tiles = 0;
  double keys_of_longest_tile = 0;

 private:
  void add(internal::Mask part) {
    const auto queries = static_cast<double>(part.queries.size());
    const auto keys = static_cast<double>(part.keys.size());
    const auto keys_in_reach = static_cast<double>(part.look_back() + part.look_ahead());
    tiles += std::ceil(queries / kQueriesPerTile);
    keys_of_longest_tile =
        std::max(keys_of_longest_tile, std::min(keys, keys_in_reach + kQueriesPerTile));
    if (part.sliding_window > 0) part.sliding_window += kMaskedKeysAtEdge;
    pairs += part.pairs();
    if (part.causal) pairs += queries * std::min(keys / 2, double{kMaskedKeysAtEdge});
  }
};

/// The memory traffic that arithmetic does not hide. There are two tensors on the queries' side (q
/// and the output) and two on the keys' (k and v), and the passes over each side are fitted.
double exposed_memory_seconds(const AttentionSizes& sizes, DType dtype, const AttentionModel& model,
                              const Gpu& gpu) {
  const double rows = 2 * sizes.batch *
                      ((model.query_passes * sizes.queries * sizes.heads) +
                       (model.key_passes * sizes.keys * sizes.kv_heads));
  const double row_bytes =
      (sizes.head_dim + sizes.value_dim) / 2 * static_cast<double>(element_bytes(dtype));
  return rows * row_bytes / gpu.memory_bytes_per_second;
}

/// The forward pass without its fixed overhead: the arithmetic, a cost for each tile, the tail
/// during which only the longest tiles are still running, and exposed memory traffic.
double forward_seconds(const trace::Attention& kernel, const AttentionModel& model,
                       const Gpu& gpu) {
  const AttentionSizes sizes(kernel);
  const double all_heads = sizes.batch * sizes.heads;
  if (sizes.queries * all_heads * sizes.keys == 0) return 0;
  const double seconds_per_pair = attention_flops_per_pair(kernel, /*backward=*/false) /
                                  (peak_flops_per_second(gpu, kernel.dtype) * model.efficiency);
  const TileWork work(kernel.mask());
  const double sms = gpu.multiprocessors;
  // One tile has only one SM's share of the GPU's rate.
  const double longest_tile_seconds = kQueriesPerTile *
                                      std::max(work.keys_of_longest_tile, kQueriesPerTile) *
                                      seconds_per_pair * sms;
  return (all_heads * work.pairs * seconds_per_pair) +
         (all_heads * work.tiles * model.tile_seconds / sms) + (model.tail * longest_tile_seconds) +
         exposed_memory_seconds(sizes, kernel.dtype, model, gpu);
}

/// Production kernels cannot add to an earlier result, so ring attention launches two more. One
/// reads the new result and writes it in float32. The other reads that and the running total, and
/// writes the total. That is one pass in the kernel's own type, and four in float32.
double merge_seconds(const trace::Attention& kernel, const Gpu& gpu) {
  const AttentionSizes sizes(kernel);
  // The result is the output in the forward pass, and dq in the backward pass.
  const double elements = sizes.batch * sizes.queries * sizes.heads *
                          (kernel.backward ? sizes.head_dim : sizes.value_dim);
  const auto bytes_per_element =
      static_cast<double>(element_bytes(kernel.dtype) + (4 * element_bytes(DType::float32)));
  return (2 * gpu.kernel_seconds) + streaming_seconds(gpu, elements * bytes_per_element);
}

}  // namespace

// The forward pass has QK^T over head_dim, and PV over value_dim. The backward pass has QK^T again,
// dQ and dK over head_dim, and dP and dV over value_dim.
double attention_flops_per_pair(const trace::Attention& attention, bool backward) {
  const AttentionSizes sizes(attention);
  return 2 * (backward ? (3 * sizes.head_dim) + (2 * sizes.value_dim)
                       : sizes.head_dim + sizes.value_dim);
}

AttentionModel attention_model(const Cluster& cluster, internal::AttentionLibrary library) {
  AttentionModel model = cluster.attention;
  if (library == internal::AttentionLibrary::generic) return model;
  const internal::AttentionLibraryModel& own = library == internal::AttentionLibrary::cudnn
                                                   ? cluster.extension->cudnn
                                                   : cluster.extension->fa2;
  model.efficiency = own.efficiency;
  model.backward_efficiency = own.backward_efficiency;
  model.tile_seconds *= own.overhead;
  model.query_passes *= own.overhead;
  model.key_passes *= own.overhead;
  return model;
}

double attention_seconds(const trace::Attention& attention, internal::AttentionLibrary library,
                         const Cluster& cluster) {
  const AttentionModel model = attention_model(cluster, library);
  double body = forward_seconds(attention, model, cluster.gpu);
  if (attention.backward && attention.head_dim > 0) {
    const double more_work = attention_flops_per_pair(attention, /*backward=*/true) /
                             attention_flops_per_pair(attention, /*backward=*/false);
    body = more_work * body / model.backward_efficiency;
  }
  return model.kernel_seconds + body +
         (attention.accumulates ? merge_seconds(attention, cluster.gpu) : 0);
}

}  // namespace twinrank::simulate
