// The time of a GEMM as a library such as cuBLAS runs it. The output is cut into tiles, each of
// which one SM computes in a loop over K, so the SMs work through the tiles in waves of one tile
// per SM. The model tries several tile shapes and split-K factors and takes the fastest, as the
// library's heuristic aims to. That reproduces tile and wave quantisation, which a plain roofline
// misses.

#include <algorithm>
#include <array>
#include <cmath>

#include "cost/prices/kernels.h"

namespace twinrank::simulate {
namespace {

struct TileShape {
  double rows, columns;
};

/// Typical shapes of thread-block tiles. The last two serve GEMMs with a very small M or N.
constexpr std::array<TileShape, 8> kTileShapes = {
    {{256, 128}, {128, 256}, {128, 128}, {128, 64}, {64, 128}, {64, 64}, {16, 64}, {64, 16}}};
constexpr int kMostSplitK = 16;
/// The main loop advances over K in steps of this size, so K is rounded up to a multiple of it.
constexpr double kTileK = 64;
/// From about this duration on, the measured rates of H100s, H200s and B200s change.
constexpr double kLongGemmSeconds = 1e-3;

/// The time under two limits that overlap, but not perfectly. This is their 4-norm: close to the
/// larger limit if they differ much, and 19% above either if they are equal.
double overlapped_seconds(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

/// The time that the SMs need for all tiles, with each K cut into `split_k` parts.
double tiles_seconds(const trace::Gemm& gemm, DType dtype, TileShape tile, double split_k,
                     const Cluster& cluster) {
  const GemmModel& model = cluster.gemm;
  double tiles = 0;
  // A tile's work is measured by its K, padded, and with its prologue and epilogue added.
  double total_k = 0;
  double longest_k = 0;
  for (const trace::GemmProblem& problem : gemm.problems) {
    const double count = static_cast<double>(problem.count) *
                         std::ceil(static_cast<double>(problem.m) / tile.rows) *
                         std::ceil(static_cast<double>(problem.n) / tile.columns) * split_k;
    if (count == 0) continue;
    const double k = (std::ceil(static_cast<double>(problem.k) / split_k / kTileK) * kTileK) +
                     model.tile_overhead_terms;
    tiles += count;
    total_k += count * k;
    longest_k = std::max(longest_k, k);
  }
  if (tiles == 0) return 0;
  const double sms = cluster.gpu.multiprocessors;
  // SMs that the last wave leaves idle are lost only in part, which `wave_loss` gives.
  const double fractional_waves = tiles / sms;
  const double waves = std::lerp(fractional_waves, std::ceil(fractional_waves), model.wave_loss);
  // For each index of K, an SM does rows x columns multiply-adds, and loads rows + columns
  // elements.
  const double seconds_per_k =
      std::max(2 * tile.rows * tile.columns * sms /
                   (peak_flops_per_second(cluster.gpu, dtype) * model.efficiency),
               (tile.rows + tile.columns) * static_cast<double>(element_bytes(dtype)) /
                   model.tile_bytes_per_second);
  // The GEMM cannot end before its longest tile does.
  return std::max(longest_k, waves * total_k / tiles) * seconds_per_k;
}

struct GemmTraffic {
  double output_elements = 0;
  double memory_bytes = 0;
};

/// Each operand passes through the GPU's memory once, as the L2 cache serves the repeated reads.
GemmTraffic traffic_of(const trace::Gemm& gemm) {
  const auto bytes_of = [](DType dtype) { return static_cast<double>(element_bytes(dtype)); };
  GemmTraffic traffic{.memory_bytes = total_bytes(gemm.addends)};
  for (const trace::GemmProblem& problem : gemm.problems) {
    // An expert that gets no tokens never has its weights read.
    if (problem.m == 0) continue;
    const auto count = static_cast<double>(problem.count);
    const auto m = static_cast<double>(problem.m);
    const auto n = static_cast<double>(problem.n);
    const auto k = static_cast<double>(problem.k);
    traffic.output_elements += count * m * n;
    traffic.memory_bytes +=
        count * ((m * k * bytes_of(gemm.a_dtype)) + (k * n * bytes_of(gemm.b_dtype)) +
                 (m * n * bytes_of(gemm.out_dtype)));
  }
  return traffic;
}

/// Each part of a split-K GEMM writes its sums in float32, and a second kernel reads them back.
double split_k_reduction_seconds(double output_elements, int split_k, const Cluster& cluster) {
  constexpr auto kBytesPerSum = static_cast<double>(2 * element_bytes(DType::float32));
  if (split_k == 1) return 0;
  return cluster.gemm.split_seconds +
         (kBytesPerSum * split_k * output_elements / cluster.gpu.memory_bytes_per_second);
}

}  // namespace

double gemm_seconds(const trace::Gemm& gemm, const Cluster& cluster) {
  // Tensor cores need both operands in one type, or both in FP8.
  const bool match =
      gemm.a_dtype == gemm.b_dtype || (is_float8(gemm.a_dtype) && is_float8(gemm.b_dtype));
  const DType dtype = match ? gemm.a_dtype : DType::float32;
  const GemmTraffic traffic = traffic_of(gemm);
  const double memory_seconds = streaming_seconds(cluster.gpu, traffic.memory_bytes);
  double best = kUnlimited;
  for (int split_k = 1; split_k <= kMostSplitK; split_k *= 2) {
    double tiled = kUnlimited;
    for (const TileShape tile : kTileShapes) {
      tiled = std::min(tiled, tiles_seconds(gemm, dtype, tile, split_k, cluster));
    }
    best = std::min(best, overlapped_seconds(tiled, memory_seconds) +
                              split_k_reduction_seconds(traffic.output_elements, split_k, cluster));
  }
  // Long GEMMs run slower than short ones suggest on some GPUs, and faster on others. The fitted
  // factor fades in smoothly, from nothing well below kLongGemmSeconds to its full size well above.
  const double weight = best * best / ((best * best) + (kLongGemmSeconds * kLongGemmSeconds));
  return cluster.gpu.kernel_seconds + (best * std::lerp(1, cluster.gemm.long_factor, weight));
}

}  // namespace twinrank::simulate
