#pragma once

// What one rank does for one unit and one micro-batch: its kernels and communication, the
// activations that it saves, and its weights. Like a trace, a recording knows no cluster.

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "planning/layout.h"
#include "twinrank/core/internal/architecture.h"
#include "twinrank/core/internal/trace/kernel.h"
#include "twinrank/core/timing.h"

namespace twinrank::simulate {

/// Zero-bubble schedules run the two halves of the backward pass at different times.
enum class Pass : std::uint8_t { forward, input_gradient, weight_gradient };

/// The process groups that a layer communicates in.
enum class LayerGroup : std::uint8_t { tp, cp, ep, etp };

/// Stands beside the bits of `Module`, for recomputing a layer in full.
constexpr Modules kWholeLayer = modules_of(Module::per_op) << 1;

struct NcclCall {
  Collective collective = Collective::all_reduce;
  LayerGroup group = LayerGroup::tp;
  /// As nccl-tests counts it: the larger of a rank's input and output.
  double bytes = 0;
};

/// DeepEP's dispatch or combine, over the expert-parallel group.
struct DeepEpCall {
  internal::Moe moe;
  bool is_combine = false;
  /// Of one copy of the busiest rank's tokens.
  double copy_bytes = 0;
};

/// A kernel, a communication call, or both at once.
struct Operation {
  Pass pass = Pass::forward;
  std::optional<trace::Kernel> kernel;
  std::variant<std::monostate, NcclCall, DeepEpCall> communication;
  /// Whether the kernel consumes or produces the communicated data piece by piece, as with
  /// Megatron's --tp-comm-overlap. Otherwise the two are independent.
  bool is_pipelined = false;
  double times = 1;
  /// Recomputing any of these modules runs a forward operation again.
  Modules rerun_by = 0;
};

/// Memory that is held from the forward pass to the backward pass.
struct SavedTensor {
  bool is_saved_under(Modules recomputed) const {
    return (freed_by & recomputed) == 0 && (only_under == 0 || (only_under & recomputed) != 0);
  }

  double bytes = 0;
  Modules freed_by = 0;
  /// If not 0, the tensor is a checkpoint, which is saved only if one of these is recomputed.
  Modules only_under = 0;
};

/// Counts of parameters.
struct Weights {
  void add(const Weights& other, std::int64_t times = 1) {
    all += times * other.all;
    trained += times * other.trained;
    quantized += times * other.quantized;
  }

  std::int64_t all = 0;
  /// Under LoRA, only the adapters.
  std::int64_t trained = 0;
  /// Those that GEMMs read in FP8 or FP4.
  std::int64_t quantized = 0;
};

struct Recording {
  std::vector<Operation> operations;
  std::vector<SavedTensor> saved;
  /// The most that the unit holds for a moment, beyond what it has saved.
  double transient_bytes = 0;
  /// Dense weights and experts' weights have different data-parallel groups.
  Weights dense, experts;
  /// The FLOPs of both passes that MFU counts: no recomputation, and no masked attention scores.
  double model_flops = 0;
};

}  // namespace twinrank::simulate
