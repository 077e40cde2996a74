#pragma once

// What a training framework fuses, keeps and overlaps, and the constants that were fitted to
// published runs. The files in simulate/frameworks/ explain each field.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "planning/layout.h"
#include "twinrank/core/internal/cluster_extension.h"

namespace twinrank::simulate {

enum class CrossEntropy : std::uint8_t { fused, float32_in_place, autograd };
/// How the weights get their low-precision copies.
enum class QuantizedWeights : std::uint8_t { primary, cached, recast };

/// The kinds of run whose errors differ.
enum class RunKind : std::uint8_t { dense, long_context, moe };

/// The absolute error of predicted step times on published runs that the fit left out.
struct StepError {
  double runs = 0;
  double median_percent = 0;
  double p90_percent = 0;
};

struct Framework {
  const StepError& error_of(RunKind kind) const {
    return errors.at(static_cast<std::size_t>(kind));
  }

  std::string name;
  /// Pins that apply to the keys which the user leaves open.
  std::string layout;
  Modules selective_recompute = 0;
  internal::AttentionLibrary attention_kernel = internal::AttentionLibrary::generic;
  CrossEntropy cross_entropy = CrossEntropy::fused;
  QuantizedWeights quantized_weights = QuantizedWeights::primary;
  bool fuses_elementwise = true;
  bool fuses_gradient_accumulation = true;
  bool overlaps_weight_all_gather = true;
  bool pipeline_keeps_weights = false;
  bool pipelines_tied_embeddings = true;
  bool cuda_graphs_on_racks = false;

  // For each parameter.
  double weight_bytes = 0;
  double master_weight_bytes = 0;
  double gradient_bytes = 0;
  double reduced_gradient_bytes = 0;

  double ampere_gemm_share = 0;
  double hopper_gemm_share = 0;
  double blackwell_gemm_share = 0;
  double low_precision_share = 0;
  double grouped_gemm_share = 0;
  double attention_share = 0;
  double scan_share = 0;
  double memory_share = 0;
  double deepep_speedup = 0;
  double overlap_exposed = 0;
  double launch_seconds = 0;
  double step_seconds = 0;

  std::array<StepError, 3> errors{};
};

/// Throws InputError for an unknown name.
const Framework& built_in_framework(std::string_view name);

/// Reads a framework's TOML file. Keys that it leaves out come from the built-in framework that its
/// `base` names. Throws InputError.
Framework parse_framework(const std::string& name, std::string_view text);

}  // namespace twinrank::simulate
