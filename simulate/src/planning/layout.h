#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include "twinrank/core/parameters.h"

namespace twinrank::simulate {

// Each enumeration has the order of its choices in `layout_options()`.

enum class Context : std::uint8_t { zigzag, ulysses, ring };
enum class AttentionKernel : std::uint8_t { fused, unfused };
enum class Dispatcher : std::uint8_t { alltoall, deepep };
enum class Schedule : std::uint8_t { one_f_one_b, zero_bubble, dualpipev };

/// Activation checkpointing. `selective` is what the framework means by it, `modules` covers
/// `Layout::recompute_modules` in every layer, and `layers` covers the first
/// `Layout::recompute_layers` layers of each chunk in full.
enum class Recompute : std::uint8_t { none, selective, full, modules, layers };

/// What data parallelism shards: nothing (DDP), the optimizer's state (ZeRO-1), everything (ZeRO-3
/// or FSDP), the state and the gradients (ZeRO-2), or everything within each of
/// `Layout::dp_replicate` replicas (HSDP).
enum class Sharding : std::uint8_t { none, optimizer, parameters, gradients, hybrid };

/// The parts of a layer that can be recomputed alone. All but the last have the names of
/// Megatron-LM's --recompute-modules.
enum class Module : std::uint8_t {
  core_attn,
  layernorm,
  moe_act,
  mla_up_proj,
  mlp,
  shared_experts,
  moe,
  /// torchtitan's selective checkpointing, which saves only the outputs of attention, of
  /// collectives and of every second matmul.
  per_op
};

/// A set of modules, with a bit for each.
using Modules = unsigned;

template <typename... Each>
constexpr Modules modules_of(Each... modules) {
  return (0U | ... | (1U << static_cast<unsigned>(modules)));
}

/// How a training step is spread over GPUs. From neighbours outwards, ranks count along tp, cp, dp
/// and pp. The MoE layers count a stage's ranks anew, along etp, ep and the experts' replicas.
struct Layout {
  int stage_gpus() const { return tp * cp * dp; }
  int gpus() const { return stage_gpus() * pp; }
  /// How many ranks hold each of a stage's dense weights, and each of its experts' weights.
  int dense_replicas() const { return cp * dp; }
  int expert_replicas() const { return stage_gpus() / (ep * etp); }
  int chunks() const { return pp * interleave; }
  bool uses_fsdp() const {
    return sharding == Sharding::parameters || sharding == Sharding::hybrid;
  }
  auto operator<=>(const Layout&) const = default;

  int tp = 1;
  int cp = 1;
  int pp = 1;
  int dp = 1;
  int ep = 1;
  int etp = 1;
  /// In sequences.
  int micro_batch = 1;
  /// How many chunks of layers each pipeline stage has.
  int interleave = 1;
  Schedule schedule = Schedule::one_f_one_b;
  bool sequence_parallel = false;
  bool tp_overlap = false;
  Context context = Context::zigzag;
  Dispatcher dispatcher = Dispatcher::alltoall;
  bool ep_overlap = false;
  Recompute recompute = Recompute::none;
  /// These two are 0 unless `recompute` names them.
  Modules recompute_modules = 0;
  int recompute_layers = 0;
  Sharding sharding = Sharding::none;
  /// 1 unless the sharding is hybrid.
  int dp_replicate = 1;
  bool dp_overlap = true;
  AttentionKernel attention = AttentionKernel::fused;
  bool cuda_graphs = false;
};

/// Under the keys of `layout_options()`.
Parameters to_parameters(const Layout& layout);
Layout to_layout(const Parameters& parameters);

/// A value of a key of `layout_options()` as a number. A choice counts as its index among the
/// option's choices, and a list of modules such as "layernorm+moe_act" as its set of bits. Throws
/// InputError for an unknown module, and for a count that is too large.
int number_of(std::string_view key, const ParameterValue& value);

/// "layernorm+moe_act"
std::string modules_text(Modules modules);

}  // namespace twinrank::simulate
