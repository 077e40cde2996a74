#pragma once

// Planning a whole training run: its precision, its framework, its length and its failures. See
// docs/planning.md.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "twinrank/core/array.h"
#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {

struct TrainingSettings;

/// What a `TrainingJob` leaves open. The defaults are those of `plan_training`, and the setters
/// chain:
///
///     TrainingOptions().precision("fp8").total_tokens(14e12).deadline_seconds(60 * 86'400)
///
/// A setter throws InputError for a bad value.
class TrainingOptions {
 public:
  TrainingOptions();

  /// Of the linear layers: "bf16", "fp8", "mxfp8" or "nvfp4".
  TrainingOptions& precision(std::string_view name);
  /// "megatron", "torchtitan" or "eager".
  TrainingOptions& framework(std::string_view name);
  /// A framework of your own, as the text of a TOML file. `name` is for messages and reports.
  TrainingOptions& framework_file(const std::string& name, std::string_view text);
  /// The type of Adam's two moments: "fp32", "bf16" or "fp8".
  TrainingOptions& optimizer_state(std::string_view name);
  /// Freezes the model, and trains LoRA adapters of this rank.
  TrainingOptions& lora_rank(std::int64_t rank);

  /// Expert e gets tokens in proportion to (e + 1)^-skew. The default, 0, is balanced routing.
  TrainingOptions& routing_skew(double skew);
  /// Experts get tokens in proportion to these int64 [ranks, experts] counts, as
  /// `data::read_routing` gives them.
  TrainingOptions& routing_counts(const Array& counts);

  /// The length of the whole run. The deadline and failures need it.
  TrainingOptions& total_tokens(double tokens);
  TrainingOptions& deadline_seconds(double seconds);
  /// The mean time between failures of one GPU, with its share of the node and the network. A time
  /// of up to 30 days is taken as that of the whole job, whatever its size.
  TrainingOptions& mtbf_seconds(double seconds);
  /// How long training pauses for a checkpoint, and how long it takes to resume after a failure.
  TrainingOptions& checkpoint_seconds(double seconds);
  TrainingOptions& restart_seconds(double seconds);

  /// Once this returns true, the search ends with the best that it has found, and the plan warns
  /// that it did. Several threads may call it at once.
  TrainingOptions& stop_when(std::function<bool()> should_stop);

  /// Only twinrank can read the settings.
  const TrainingSettings& settings() const { return *settings_; }

 private:
  TrainingSettings& edited();

  std::shared_ptr<const TrainingSettings> settings_;
};

/// Like `plan_training`. A candidate meets the budget only if it also meets the deadline, and with
/// prices the cheapest run wins.
Plan plan_training_run(const TrainingJob& job, const PlanOptions& options,
                       const TrainingOptions& training);

/// A candidate's layout as the command-line arguments of "megatron" (Megatron-LM) or "torchtitan".
/// Comment lines at the start name what that framework cannot express.
std::string launch_arguments(const TrainingJob& job, const TrainingOptions& training,
                             const Candidate& candidate, std::string_view framework);

}  // namespace twinrank::simulate
