#pragma once

// What a TrainingOptions holds.

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "planning/framework.h"
#include "twinrank/simulate/training.h"

namespace twinrank::simulate {

/// The number format of the linear layers' GEMMs. Attention, routers and the head stay in bf16.
enum class Recipe : std::uint8_t { bf16, fp8, mxfp8, nvfp4 };
/// The type of Adam's two moments.
enum class OptimizerState : std::uint8_t { fp32, bf16, fp8 };

struct TrainingSettings {
  Recipe precision = Recipe::bf16;
  Framework framework = built_in_framework("megatron");
  OptimizerState optimizer_state = OptimizerState::fp32;
  /// 0 trains every parameter.
  std::int64_t lora_rank = 0;

  double routing_skew = 0;
  /// Each expert's logged number of tokens. Empty without a log.
  std::vector<double> logged_expert_tokens;

  std::optional<double> total_tokens;
  std::optional<double> deadline_seconds;
  std::optional<double> mtbf_seconds;
  double checkpoint_seconds = 60;
  double restart_seconds = 600;

  std::function<bool()> should_stop;
};

std::string_view name_of(Recipe precision);
std::string_view name_of(OptimizerState state);

}  // namespace twinrank::simulate
