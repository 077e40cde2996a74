// The time of a GEMM as a library such as cuBLAS runs it. The output is cut into tiles, each of
// which one SM computes in a loop over K, so the SMs work through the tiles in waves of one tile
// per SM. The model tries several tile shapes and split-K factors and takes the fastest, as the
// library's heuristic aims to. That reproduces tile and wave quantisation, which a plain roofline
// misses.

#include <algorithm>
#include <array>
#include <cmath>

#include "cost/prices/kernels.h"
#include "cost/prices/quadrature.h"

namespace twinrank::simulate {
namespace {

using internal::Precision;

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
double overlapped_seconds(double a, double b) { return std::sqrt(in_quadrature(a * a, b * b)); }

double operand_bytes(const trace::Gemm& gemm, DType dtype) {
  return gemm.nvfp4 ? element_bytes_in(Precision::nvfp4)
                    : static_cast<double>(element_bytes(dtype));
}

/// The rates and overheads of the kernels that can run one GEMM, given its operands' format and
/// whether it is grouped.
struct GemmKernels {
  GemmKernels(const trace::Gemm& gemm, const Cluster& cluster)
      : tile_overhead_terms(cluster.gemm.tile_overhead_terms) {
    const Precision precision = precision_of(gemm);
    // Tensor cores need both operands in one type, or both in FP8.
    const bool match = gemm.a_dtype == gemm.b_dtype || precision != Precision::unscaled;
    const DType dtype = match ? gemm.a_dtype : DType::float32;
    operand_element_bytes = operand_bytes(gemm, dtype);
    flops_per_second =
        cluster.gemm.efficiency *
        (gemm.nvfp4 ? cluster.gpu.tensor_flops_per_second * cluster.extension->fp4_speedup
                    : peak_flops_per_second(cluster.gpu, dtype));
    internal::GroupedGemmModel grouped = cluster.extension->experts.grouped;
    if (precision != Precision::unscaled) {
      const internal::ScaledGemmModel& scaled = scaled_gemm_model(cluster, precision);
      flops_per_second *= scaled.efficiency;
      tile_overhead_terms = scaled.tile_overhead_terms;
      least_k_seconds = scaled.k_seconds;
      grouped = scaled.grouped;
    }
    if (gemm.grouped) {
      flops_per_second *= grouped.efficiency;
      tile_overhead_terms *= grouped.tile_overhead;
      least_k_seconds = 0;
    }
    // The timings of small scaled and grouped GEMMs grow with K, which shows that K is not split.
    most_split_k = gemm.grouped || precision != Precision::unscaled ? 1 : kMostSplitK;
  }

  double flops_per_second = 0;
  double operand_element_bytes = 0;
  double tile_overhead_terms;
  double least_k_seconds = 0;
  int most_split_k = 1;
};

/// The time that the SMs need for all tiles, with each K cut into `split_k` parts.
double tiles_seconds(const trace::Gemm& gemm, const GemmKernels& kernels, TileShape tile,
                     double split_k, const Cluster& cluster) {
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
                     kernels.tile_overhead_terms;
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
  const double seconds_per_k = std::max(
      {2 * tile.rows * tile.columns * sms / kernels.flops_per_second,
       (tile.rows + tile.columns) * kernels.operand_element_bytes / model.tile_bytes_per_second,
       kernels.least_k_seconds});
  // The GEMM cannot end before its longest tile does.
  return std::max(longest_k, waves * total_k / tiles) * seconds_per_k;
}

struct GemmTraffic {
  double output_elements = 0;
  double memory_bytes = 0;
};

/// Each operand passes through the GPU's memory once, as the L2 cache serves the repeated reads.
GemmTraffic traffic_of(const trace::Gemm& gemm) {
  GemmTraffic traffic{.memory_bytes = total_bytes(gemm.addends)};
  for (const trace::GemmProblem& problem : gemm.problems) {
    // An expert that gets no tokens never has its weights read.
    if (problem.m == 0) continue;
    const auto count = static_cast<double>(problem.count);
    const auto m = static_cast<double>(problem.m);
    const auto n = static_cast<double>(problem.n);
    const auto k = static_cast<double>(problem.k);
    traffic.output_elements += count * m * n;
    traffic.memory_bytes += count * ((m * k * operand_bytes(gemm, gemm.a_dtype)) +
                                     (k * n * operand_bytes(gemm, gemm.b_dtype)) +
                                     (m * n * static_cast<double>(element_bytes(gemm.out_dtype))));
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

Precision precision_of(const trace::Gemm& gemm) {
  if (gemm.nvfp4) return Precision::nvfp4;
  if (!is_float8(gemm.a_dtype) || !is_float8(gemm.b_dtype)) return Precision::unscaled;
  return gemm.block_scaled ? Precision::fp8_block : Precision::fp8;
}

const internal::ScaledGemmModel& scaled_gemm_model(const Cluster& cluster, Precision precision) {
  if (precision == Precision::nvfp4) return cluster.extension->nvfp4;
  return precision == Precision::fp8_block ? cluster.extension->fp8_block : cluster.extension->fp8;
}

// NVFP4 has 4 bits for each element, and a byte of scale for every 16 elements.
double element_bytes_in(Precision precision) {
  if (precision == Precision::nvfp4) return 0.5 + (1.0 / 16);
  return precision == Precision::unscaled ? 2 : 1;
}

double gemm_seconds(const trace::Gemm& gemm, const Cluster& cluster) {
  const GemmKernels kernels(gemm, cluster);
  const GemmTraffic traffic = traffic_of(gemm);
  const double memory_seconds = streaming_seconds(cluster.gpu, traffic.memory_bytes);
  double best = kUnlimited;
  for (int split_k = 1; split_k <= kernels.most_split_k; split_k *= 2) {
    double tiled = kUnlimited;
    for (const TileShape tile : kTileShapes) {
      tiled = std::min(tiled, tiles_seconds(gemm, kernels, tile, split_k, cluster));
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
