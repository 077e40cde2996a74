#pragma once

// The timed operations that a public `Run` cannot describe in full.

#include <cstdint>
#include <optional>
#include <variant>

#include "twinrank/core/internal/cluster_extension.h"
#include "twinrank/core/timing.h"

namespace twinrank::internal {

/// A linear layer in FP8 or FP4: the cast of its [m, k] input from 16 bits, and then the GEMM.
struct ScaledGemmRun {
  Precision precision = Precision::fp8;
  std::int64_t m = 0, n = 0, k = 0;
};

struct LibraryAttentionRun {
  AttentionRun sizes;
  std::int64_t value_dim = 0;
  /// If absent, the kernel that the cluster chooses.
  std::optional<AttentionLibrary> library;
};

/// The busiest GPU's share of an MoE layer's forward pass, without communication. `ep` GPUs divide
/// the experts, and `etp` GPUs each expert's intermediate size.
struct ExpertsRun {
  Precision precision = Precision::unscaled;
  std::int64_t tokens = 0, hidden = 0, intermediate = 0, top_k = 0, experts = 0, etp = 1, ep = 1;
  /// The experts' loads have a density proportional to load^-power_law. If absent, they are equal.
  std::optional<double> power_law;
};

/// One of DeepEP's exchanges under uniform routing: a dispatch in FP8, or a combine in 16 bits.
struct DeepEpRun {
  /// DeepEP's kernels are written for nodes of this size.
  static constexpr int kRanksPerNode = 8;

  bool is_combine = false;
  int nodes = 1;
  int multiprocessors = 0;
  /// `tokens` is the count on each rank.
  std::int64_t tokens = 0, hidden = 0, top_k = 0, experts = 0;
};

struct TimingExtension {
  std::variant<ScaledGemmRun, LibraryAttentionRun, ExpertsRun, DeepEpRun> run;
};

/// Calls `visitor` with the fullest description that the timing has of its operation.
auto visit_run(const Timing& timing, const auto& visitor) {
  return timing.extension ? std::visit(visitor, timing.extension->run)
                          : std::visit(visitor, timing.run);
}

/// As the `dtype` column of a file of timings spells it.
std::string_view precision_name(Precision precision);

}  // namespace twinrank::internal
