#pragma once

// Benchmarks of low-precision GEMMs and of experts time a whole layer, which is several kernels.
// These formulas add the layer's other kernels to its GEMMs, so that the GEMMs can be fitted.

#include "twinrank/core/internal/timing_extension.h"
#include "twinrank/core/internal/trace/kernel.h"

namespace twinrank::simulate {

/// The cast of the activations, and then the GEMM.
double scaled_linear_seconds(const internal::ScaledGemmRun& run, const Cluster& cluster);

/// The busiest GPU's share of an MoE layer's forward pass, with a gated activation.
class ExpertsLayer {
 public:
  explicit ExpertsLayer(const internal::ExpertsRun& run);

  double seconds(const Cluster& cluster) const;

 private:
  trace::Gemm gate_and_up_;
  trace::Gemm down_;
  /// One pass of the permutations and the activation.
  double other_kernels_bytes_ = 0;
};

}  // namespace twinrank::simulate
