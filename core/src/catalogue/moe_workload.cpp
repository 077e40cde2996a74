// Synthetic inputs for the MoE. With `skew` s, expert e has the popularity (e + 1)^-s, which is
// Zipf's law. An estimate computes no values, and uses the expected token counts. Generated inputs
// put the skew in the router's bias.

#include "moe_workload.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "entries.h"
#include "moe_counts.h"
#include "moe_parameters.h"
#include "moe_sample.h"
#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::entries {
namespace {

/// Random biases are small, so that they barely change the skew.
constexpr float kBiasDeviation = 0.1F;
/// Divided by the number of experts, this is about the gap between neighbouring scores. A selection
/// bias of that size changes some choices, and leaves the experts' loads nearly as they were.
constexpr float kSelectionBiasScale = 0.4F;

/// The logarithm of an expert's popularity. Expert 0 is the most popular.
float zipf_logit(std::int64_t expert, double skew) {
  return static_cast<float>(-skew) * portable::log(static_cast<float>(expert + 1));
}

/// How many of one rank's tokens go to each expert: in proportion to the expert's popularity, but
/// at most `tokens`, because a token cannot choose an expert twice.
std::vector<std::int64_t> expected_counts(std::int64_t experts, std::int64_t tokens,
                                          std::int64_t top_k, double skew) {
  // tail[e] is the total popularity of experts e and later, divided by expert e's own. Ratios do
  // not underflow at a large skew, as the popularities themselves would.
  std::vector<double> tail(experts, 1);
  for (std::int64_t e = experts - 2; e >= 0; --e) {
    tail[e] += tail[e + 1] * portable::exp(zipf_logit(e + 1, skew) - zipf_logit(e, skew));
  }
  std::vector<std::int64_t> counts(experts);
  std::int64_t unassigned = tokens * top_k;
  // Each expert takes its fraction, 1 / tail[e], of the choices that earlier experts have left.
  for (std::int64_t e = 0; e < experts; ++e) {
    const auto proportional =
        static_cast<std::int64_t>(std::ceil(static_cast<double>(unassigned) / tail[e]));
    counts[e] = std::min({proportional, tokens, unassigned});
    unassigned -= counts[e];
  }
  return counts;
}

/// The "expert_counts" of the first ranks, up to where they repeat. Without skew, tokens x top_k
/// may not divide evenly among the experts. Each rank's counts are then rotated, so that the
/// remainders spread over all experts instead of piling up on the first few.
Array expected_traffic(const Parameters& settings, const Parameters& parameters, int ranks) {
  const std::int64_t experts = parameters.integer("num_experts");
  const std::int64_t choices =
      Shape{settings.integer("tokens"), parameters.integer("top_k")}.elements();
  const double skew = settings.number("skew");
  const std::vector<std::int64_t> counts =
      expected_counts(experts, settings.integer("tokens"), parameters.integer("top_k"), skew);
  const std::int64_t rotation = skew == 0 ? choices % experts : 0;
  const std::int64_t rows = std::min<std::int64_t>(ranks, experts / std::gcd(rotation, experts));
  return count_table(rows, experts, [&](std::int64_t rank, std::span<std::int64_t> out) {
    std::ranges::rotate_copy(counts, counts.end() - (rank * rotation % experts), out.begin());
  });
}

/// One rank's inputs. `experts` counts the whole group's experts, and `local` this rank's.
TensorTypes input_types(const Parameters& settings, std::int64_t experts, std::int64_t local) {
  const DType dtype = dtype_setting(settings);
  const std::int64_t hidden = settings.integer("hidden");
  const std::int64_t intermediate = settings.integer("intermediate");
  const TensorType tokens{dtype, {settings.integer("tokens"), hidden}};
  TensorTypes types{{"hidden_states", tokens}, {"gate_weight", {dtype, {experts, hidden}}}};
  if (settings.flag("backward")) types.emplace("grad_out", tokens);
  // The router's bias carries the skew, so a skewed workload always has that bias.
  if (settings.flag("bias") || settings.number("skew") > 0) {
    types.emplace("gate_bias", TensorType{dtype, {experts}});
  }
  const auto add = [&](const std::string& name, const Shape& shape) {
    types.emplace(
        name,
        TensorType{dtype, settings.flag("shared_weights") ? shape : shape.with_leading(local)});
  };
  const auto add_projection = [&](const std::string& name, std::int64_t outputs,
                                  std::int64_t inputs) {
    add(name + "_weight", {outputs, inputs});
    if (settings.flag("bias")) add(name + "_bias", {outputs});
  };
  add_projection("gate_proj", intermediate, hidden);
  add_projection("up_proj", intermediate, hidden);
  add_projection("down_proj", hidden, intermediate);
  if (settings.flag("selection_bias")) {
    types.emplace("e_score_correction_bias", TensorType{DType::float32, {experts}});
  }
  if (const std::int64_t shared = settings.integer("shared_intermediate"); shared > 0) {
    types.emplace("shared_gate_proj_weight", TensorType{dtype, {shared, hidden}});
    types.emplace("shared_up_proj_weight", TensorType{dtype, {shared, hidden}});
    types.emplace("shared_down_proj_weight", TensorType{dtype, {hidden, shared}});
  }
  return types;
}

Array generate_router_bias(internal::Random random, const TensorType& type, double skew) {
  std::vector<float> bias(type.shape[0]);
  for (std::int64_t e = 0; e < std::ssize(bias); ++e) {
    bias[e] = zipf_logit(e, skew) + (kBiasDeviation * random.bell());
  }
  return Array::from_floats(type, bias);
}

/// As in training, all ranks have the same router and shared expert, and an expert's data-parallel
/// replicas are equal. Weights are scaled by fan_in^-0.5, which keeps the activations' variance
/// near 1.
Array generate_moe_input(int ranks, double skew, std::uint64_t seed, const std::string& name,
                         const TensorType& type, int rank) {
  using internal::Random;
  const auto fan_in_scale = static_cast<float>(1 / std::sqrt(type.shape[-1]));
  if (name == "hidden_states" || name == "grad_out") return Random(seed, name, rank).array(type);
  if (name == "gate_bias") return generate_router_bias(Random(seed, name, /*owner=*/0), type, skew);
  if (name == "gate_weight") {
    return Random(seed, name, /*owner=*/0).array(type, kLogitDeviation * fan_in_scale);
  }
  if (name == "e_score_correction_bias") {
    return Random(seed, name, /*owner=*/0)
        .array(type, kSelectionBiasScale / static_cast<float>(type.shape[0]));
  }
  if (name.starts_with("shared_")) return Random(seed, name, /*owner=*/0).array(type, fan_in_scale);
  // Expert weights are seeded by the rank's index in its group, which is the same in every replica.
  return Random(seed, name, rank % ranks)
      .array(type, name.ends_with("_bias") ? kBiasDeviation : fan_in_scale);
}

}  // namespace

std::vector<Option> moe_sizes() {
  return {count_option("tokens", "tokens on each rank", /*fallback=*/64, /*minimum=*/0),
          count_option("hidden", "hidden size", /*fallback=*/64),
          count_option("intermediate", "intermediate (FFN) size of each expert", /*fallback=*/128),
          count_option("shared_intermediate", "intermediate size of the shared expert; 0 is none",
                       /*fallback=*/0, /*minimum=*/0),
          dtype_option(),
          Option{.name = "skew",
                 .kind = Option::Kind::number,
                 .help = "Zipf exponent of the experts' popularity; 0 is uniform",
                 .fallback = 0.0,
                 .minimum = 0},
          flag_option("bias", "give the router and the routed experts biases"),
          flag_option("selection_bias", "add the input e_score_correction_bias"),
          flag_option("shared_weights", "a rank's experts share one MLP"),
          backward_option()};
}

void size_moe(const Parameters& settings, Workload& workload) {
  const int ranks = group_size(settings, workload.world_size);
  const std::int64_t experts = settings.integer_or("num_experts", std::int64_t{2} * ranks);
  workload.parameters.set("num_experts", experts);
  workload.parameters.set("top_k",
                          settings.integer_or("top_k", std::min<std::int64_t>(2, experts)));
  check_moe_parameters(workload.parameters, ranks);
  workload.input_types = SameOnEveryRank{input_types(settings, experts, experts / ranks)};
  supply_counts(workload, settings.integer("tokens"),
                std::bind_front(expected_traffic, settings, workload.parameters, ranks));
  workload.draw_inputs = generate_each_input(
      workload, std::bind_front(generate_moe_input, ranks, settings.number("skew")));
}

}  // namespace twinrank::entries
