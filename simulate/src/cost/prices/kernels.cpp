#include "cost/prices/kernels.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace twinrank::simulate {
namespace {

struct Tile {
  double rows, columns;
};

/// A library has kernels of about these shapes, and picks the fastest.
constexpr std::array<Tile, 8> kTiles = {
    {{256, 128}, {128, 256}, {128, 128}, {128, 64}, {64, 128}, {64, 64}, {16, 64}, {64, 16}}};
constexpr int kMostSplits = 16;
constexpr double kTermsAStep = 64;
/// About where the measured rates of H100s, H200s and B200s fall.
constexpr double kLongSeconds = 1e-3;
constexpr double kAttentionTileTokens = 128;

/// Two limits that overlap, but not perfectly: equal ones take 19% longer than either.
double overlapped(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

struct RepeatedProduct {
  op::Matmul::Product sizes;
  double copies = 1;
};

/// Experts and heads mostly have equal products, which each tiling then looks at once.
std::vector<RepeatedProduct> runs_of(std::span<const op::Matmul::Product> products) {
  std::vector<RepeatedProduct> runs;
  for (const op::Matmul::Product& product : products) {
    const op::Matmul::Product* last = runs.empty() ? nullptr : &runs.back().sizes;
    if (last != nullptr && last->m == product.m && last->n == product.n && last->k == product.k) {
      ++runs.back().copies;
    } else {
      runs.push_back({product});
    }
  }
  return runs;
}

/// The multiprocessors' time, with each product's terms cut in `splits` parts.
double tiled_seconds(const Cluster& cluster, std::span<const RepeatedProduct> products, DType dtype,
                     Tile tile, double splits) {
  const GemmModel& model = cluster.gemm;
  double tiles = 0;
  double all_terms = 0;
  double most_terms = 0;
  for (const auto& [product, copies] : products) {
    const double count = copies * std::ceil(static_cast<double>(product.m) / tile.rows) *
                         std::ceil(static_cast<double>(product.n) / tile.columns) * splits;
    if (count == 0) continue;
    const double terms =
        (std::ceil(static_cast<double>(product.k) / splits / kTermsAStep) * kTermsAStep) +
        model.tile_overhead_terms;
    tiles += count;
    all_terms += count * terms;
    most_terms = std::max(most_terms, terms);
  }
  if (tiles == 0) return 0;
  const double multiprocessors = cluster.gpu.multiprocessors;
  const double full_waves = tiles / multiprocessors;
  const double waves = std::lerp(full_waves, std::ceil(full_waves), model.wave_loss);
  const double seconds_a_term =
      std::max(2 * tile.rows * tile.columns * multiprocessors /
                   (peak_flops_per_second(cluster.gpu, dtype) * model.efficiency),
               (tile.rows + tile.columns) * static_cast<double>(element_bytes(dtype)) /
                   model.tile_bytes_per_second);
  return std::max(most_terms, waves * all_terms / tiles) * seconds_a_term;
}

double visible_pairs(const AttentionWork& work) {
  const auto pairs_before = [&](double queries) {
    const double growing = work.causal ? std::min(queries, work.keys) : 0;
    return (growing * (growing + 1) / 2) + ((queries - growing) * work.keys);
  };
  return pairs_before(work.end_query) - pairs_before(work.first_query);
}

/// A tile is 128 queries of one head, which one multiprocessor takes through all their keys.
double forward_body_seconds(const Cluster& cluster, const AttentionWork& work) {
  const AttentionModel& model = cluster.attention;
  const double queries = work.end_query - work.first_query;
  const double heads = work.batch * work.heads;
  if (queries * heads * work.keys == 0) return 0;
  const double seconds_a_pair =
      4 * work.head_dim / (peak_flops_per_second(cluster.gpu, work.dtype) * model.efficiency);
  // A tile on the diagonal also computes the half that is masked.
  const double wasted_pairs =
      work.causal ? queries * std::min(work.keys, kAttentionTileTokens) / 2 : 0;
  const double tiles = heads * std::ceil(queries / kAttentionTileTokens);
  const double multiprocessors = cluster.gpu.multiprocessors;
  const double longest_tile_seconds = kAttentionTileTokens *
                                      std::max(work.keys, kAttentionTileTokens) * seconds_a_pair *
                                      multiprocessors;
  const double vectors = 2 * work.batch *
                         ((model.query_passes * queries * work.heads) +
                          (model.key_passes * work.keys * work.kv_heads));
  const double vector_bytes = work.head_dim * static_cast<double>(element_bytes(work.dtype));
  return (heads * (visible_pairs(work) + wasted_pairs) * seconds_a_pair) +
         (tiles * model.tile_seconds / multiprocessors) + (model.tail * longest_tile_seconds) +
         (vectors * vector_bytes / cluster.gpu.memory_bytes_per_second);
}

}  // namespace

double peak_flops_per_second(const Gpu& gpu, DType dtype) {
  return element_bytes(dtype) == 2 ? gpu.tensor_flops_per_second : gpu.float32_flops_per_second;
}

double streaming_seconds(const Gpu& gpu, double memory_bytes) {
  return memory_bytes / (gpu.memory_bytes_per_second * gpu.memory_efficiency);
}

double gemm_seconds(const Cluster& cluster, std::span<const op::Matmul::Product> products,
                    DType dtype, double memory_bytes) {
  double outputs = 0;
  for (const op::Matmul::Product& product : products)
    outputs += static_cast<double>(product.m * product.n);
  const std::vector<RepeatedProduct> runs = runs_of(products);
  double best = kUnlimited;
  for (int splits = 1; splits <= kMostSplits; splits *= 2) {
    double tiled = kUnlimited;
    for (const Tile tile : kTiles)
      tiled = std::min(tiled, tiled_seconds(cluster, runs, dtype, tile, splits));
    // The parts' sums are written and read back in float32.
    const double joining = splits == 1
                               ? 0
                               : cluster.gemm.split_seconds +
                                     (8 * splits * outputs / cluster.gpu.memory_bytes_per_second);
    best =
        std::min(best, overlapped(tiled, streaming_seconds(cluster.gpu, memory_bytes)) + joining);
  }
  const double longness = best * best / ((best * best) + (kLongSeconds * kLongSeconds));
  return cluster.gpu.kernel_seconds + (best * std::lerp(1, cluster.gemm.long_factor, longness));
}

double attention_seconds(const Cluster& cluster, const AttentionWork& work) {
  return cluster.attention.kernel_seconds + forward_body_seconds(cluster, work);
}

// It has five products to the forward pass's two.
double attention_backward_seconds(const Cluster& cluster, const AttentionWork& work) {
  return cluster.attention.kernel_seconds +
         (2.5 * forward_body_seconds(cluster, work) / cluster.attention.backward_efficiency);
}

}  // namespace twinrank::simulate
