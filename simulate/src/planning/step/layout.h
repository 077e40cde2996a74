#pragma once

#include <compare>
#include <cstdint>

#include "twinrank/core/parameters.h"

namespace twinrank::simulate {

enum class Context : std::uint8_t { zigzag, ulysses, ring };
enum class Recompute : std::uint8_t { none, selective, full };
enum class Sharding : std::uint8_t { none, optimizer, parameters };
enum class AttentionKernel : std::uint8_t { fused, unfused };

/// How a training step is spread over GPUs. From neighbours outwards, ranks count along tp, cp, dp
/// and pp. A group of experts is ep consecutive ranks of one stage.
struct Layout {
  int stage_gpus() const { return tp * cp * dp; }
  int gpus() const { return stage_gpus() * pp; }
  /// How many ranks hold each of a stage's dense weights, and each of its experts.
  int dense_copies() const { return cp * dp; }
  int expert_copies() const { return stage_gpus() / ep; }
  auto operator<=>(const Layout&) const = default;

  int tp = 1;
  int cp = 1;
  int pp = 1;
  int dp = 1;
  int ep = 1;
  /// Sequences.
  int micro_batch = 1;
  /// How many chunks of layers a stage has.
  int interleave = 1;
  bool sequence_parallel = false;
  bool tp_overlap = false;
  Context context = Context::zigzag;
  Recompute recompute = Recompute::none;
  Sharding sharding = Sharding::none;
  AttentionKernel attention = AttentionKernel::fused;
};

/// Calls `visit(key, field)` for each of them, in the order in which people read them.
template <typename AnyLayout, typename Visit>
void for_each_field(AnyLayout& layout, const Visit& visit) {
  visit("tp", layout.tp);
  visit("cp", layout.cp);
  visit("pp", layout.pp);
  visit("dp", layout.dp);
  visit("ep", layout.ep);
  visit("micro_batch", layout.micro_batch);
  visit("interleave", layout.interleave);
  visit("sequence_parallel", layout.sequence_parallel);
  visit("tp_overlap", layout.tp_overlap);
  visit("context", layout.context);
  visit("recompute", layout.recompute);
  visit("sharding", layout.sharding);
  visit("attention", layout.attention);
}

Parameters to_parameters(const Layout& layout);
Layout to_layout(const Parameters& parameters);

/// A choice counts as its place among the option's.
int number_of(std::string_view key, const ParameterValue& value);

}  // namespace twinrank::simulate
