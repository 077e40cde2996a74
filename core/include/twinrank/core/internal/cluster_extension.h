#pragma once

// The settings of a Cluster that cluster files have, but that are not in the public struct. As
// there, the default constants are ideal. simulate/src/cost/prices/ has the formulas.

#include <cstdint>
#include <string>

#include "twinrank/core/cluster.h"

namespace twinrank::internal {

/// The number format of a GEMM's operands, as far as the cost model tells formats apart.
enum class Precision : std::uint8_t {
  /// float32, bfloat16 or float16.
  unscaled,
  /// FP8, with a scale for each tensor or row.
  fp8,
  /// FP8, with a scale for each block of 128 along K.
  fp8_block,
  /// FP4, with an FP8 scale for each block of 16 along K.
  nvfp4
};

/// How a grouped GEMM differs from a plain one in the same precision.
struct GroupedGemmModel {
  /// Both multiply the plain GEMM's.
  double efficiency = 1;
  double tile_overhead = 1;
};

/// How GEMMs in one of the scaled precisions differ from those that `Cluster::gemm` describes.
struct ScaledGemmModel {
  /// Relative to `GemmModel::efficiency`, at this precision's peak rate.
  double efficiency = 1;
  double tile_overhead_terms = 0;
  /// The least time for a tile to advance by one along K. These kernels come in few tile shapes, so
  /// a small GEMM cannot be spread over more SMs in smaller tiles.
  double k_seconds = 0;
  /// Timings include the cast of the activations from 16 bits: its fixed time, and its passes over
  /// memory. In a trace the cast is a kernel of its own, so these two serve only the fit.
  double cast_seconds = 0;
  double cast_passes = 1;
  GroupedGemmModel grouped;
};

struct ExpertsModel {
  /// In 16 bits.
  GroupedGemmModel grouped;
  /// Timings of a whole layer include routing, permutations and the activation: their fixed time,
  /// and their passes over memory. These two serve only the fit, like a cast's.
  double layer_seconds = 0;
  double layer_passes = 1;
};

/// Whose attention kernel runs. `generic` is the one that `Cluster::attention` describes.
enum class AttentionLibrary : std::uint8_t { generic, cudnn, fa2 };

struct AttentionLibraryModel {
  /// These two replace those of `Cluster::attention`.
  double efficiency = 1;
  double backward_efficiency = 1;
  /// Multiplies the generic kernel's cost for each tile, and its exposed memory traffic.
  double overhead = 1;
};

/// DeepEP's kernels copy tokens with a fixed number of SMs, which often limits them before NVLink
/// does.
struct DeepEpModel {
  int multiprocessors = 20;
  double sm_bytes_per_second = kUnlimited;
  /// The most that any number of SMs reaches.
  double most_bytes_per_second = kUnlimited;
  double dispatch_seconds = 0;
  double combine_seconds = 0;
};

/// More of NCCL's constants between NVLink domains.
struct NetworkModel {
  /// NCCL's proxy thread posts each network transfer from the CPU, one after another. These are its
  /// times for each step of a ring, and for each peer of a grouped send.
  double proxy_step_seconds = 0;
  double proxy_peer_seconds = 0;
  /// A tree of two nodes sends half as much over the network as a larger one. Sites differ in how
  /// much of that they gain, and this factor keeps their gain from distorting the larger trees'
  /// fit.
  double two_node_tree_efficiency = 1;
};

/// The error that was left on the timings to which one family of constants was fitted.
struct FitError {
  int timings = 0;
  double median_percent = 0;
  double p90_percent = 0;
};

struct ClusterExtensionData {
  /// The GPU's dense FP4 rate as a multiple of its 16-bit rate. 1 means no FP4 tensor cores.
  double fp4_speedup = 1;
  ScaledGemmModel fp8, fp8_block, nvfp4;
  ExpertsModel experts;
  AttentionLibrary attention_library = AttentionLibrary::generic;
  AttentionLibraryModel cudnn, fa2;
  DeepEpModel deepep;
  NetworkModel network;
  /// By the names in `family_names`.
  Named<FitError> fit_errors;
};

/// Without NVLink, a node's GPUs reach each other and their NICs through their PCIe ports. The cost
/// model then treats PCIe as the links of an NVLink domain.
inline bool has_nvlink(const Cluster& cluster) { return cluster.nvlink_bytes_per_second > 0; }

inline double port_bytes_per_second(const Cluster& cluster) {
  return has_nvlink(cluster) ? cluster.nvlink_bytes_per_second : cluster.gpu.host_bytes_per_second;
}

inline const char* port_name(const Cluster& cluster) {
  return has_nvlink(cluster) ? "NVLink" : "PCIe";
}

}  // namespace twinrank::internal
