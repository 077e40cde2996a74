#include "planning/caveats.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "cost/network/rack_placement.h"
#include "planning/search/pins.h"
#include "planning/step/step_memory.h"
#include "planning/whole_run.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/core/internal/report_text.h"

namespace twinrank::simulate {
namespace {

std::string precision_assumption(const TrainingSettings& settings) {
  const Framework& framework = settings.framework;
  return fmt::format(
      "The framework is {}. {} A trained parameter takes {:g} bytes for its weight, {:g} for its "
      "gradient and {:g} in Adam.",
      framework.name,
      settings.precision == Recipe::bf16
          ? "GEMMs and activations are in bf16."
          : fmt::format("Linear layers are in {}. Attention, routers and the head stay in bf16.",
                        name_of(settings.precision)),
      framework.weight_bytes, framework.gradient_bytes,
      framework.master_weight_bytes + moment_bytes(settings.optimizer_state));
}

std::string failures_assumption(const TrainingSettings& settings) {
  if (!settings.mtbf_seconds) return "No MTBF was given, so checkpoints and failures take no time.";
  const auto text = [](double seconds) {
    return internal::long_duration_text(std::chrono::duration<double>(seconds));
  };
  return fmt::format(
      "{} fails every {} on average{}. A checkpoint pauses training for {}, and a restart takes "
      "{}.",
      *settings.mtbf_seconds <= kLongestJobMtbfSeconds ? "The whole job" : "Each GPU",
      text(*settings.mtbf_seconds),
      *settings.mtbf_seconds <= kLongestJobMtbfSeconds ? ", whatever its size" : "",
      text(settings.checkpoint_seconds), text(settings.restart_seconds));
}

/// The families of timings that the cluster's constants were not fitted to, of those that matter.
std::vector<std::string_view> unmeasured_families(const Cluster& cluster, int gpus) {
  std::vector families{internal::Family::gemm};
  if (gpus > 1) families.push_back(internal::Family::nvlink);
  if (gpus > domain_gpus_of(cluster)) families.push_back(internal::Family::network);
  std::vector<std::string_view> names;
  for (const internal::Family family : families) {
    if (!cluster.extension->fit_errors.contains(internal::family_name(family)))
      names.push_back(internal::timed_operations(family, cluster));
  }
  return names;
}

}  // namespace

const char* runs_text(RunKind kind) {
  constexpr std::array kTexts = {"dense runs", "long-context runs", "MoE runs"};
  return kTexts.at(static_cast<std::size_t>(kind));
}

std::vector<std::string> assumptions_of(const TrainingWork& work) {
  const TrainingSettings& settings = work.settings;
  std::vector<std::string> assumptions = {
      precision_assumption(settings),
      failures_assumption(settings),
      "Every sequence is full, and is one document. Loading data and evaluation take no time.",
      "From neighbours outwards, ranks count along tp, cp, dp and pp.",
      "The traffic of one kind of parallelism does not slow another's.",
      "Weights are gathered and gradients reduced a layer at a time."};
  if (settings.lora_rank > 0) {
    assumptions.push_back(fmt::format(
        "LoRA trains adapters of rank {} on every linear layer but the routers, the routed experts "
        "and the head. The frozen weights are kept in bf16.",
        settings.lora_rank));
  }
  if (work.units.moe() != nullptr) {
    assumptions.emplace_back(
        work.expert_shares.empty()
            ? "Routing is balanced, and drops no token. Free routing is less even, and was 9 to "
              "24% slower in published runs."
            : "Every MoE layer has the given routing, drops no token, and waits for its busiest "
              "rank. A rank holds consecutive experts.");
  }
  return assumptions;
}

std::string accuracy_of(const TrainingWork& work) {
  const StepError& error = work.settings.framework.error_of(work.kind());
  return fmt::format(
      "On {:g} published {}, each predicted by a fit that left its source out, the step time is "
      "off "
      "by {:.0f}% in the median, and by at most {:.0f}% in nine of ten. They were tuned, and had "
      "up "
      "to about a thousand GPUs.{}",
      error.runs, runs_text(work.kind()), error.median_percent, error.p90_percent,
      work.settings.lora_rank > 0 ? " None of them used LoRA." : "");
}

std::vector<std::string> model_warnings(const TrainingJob& job) {
  const Model& model = job.model;
  std::vector<std::string> warnings = model.unmodelled;
  if (internal::fields_override_layers(model)) {
    warnings.emplace_back(
        "The model's fields were changed after it was loaded. The plan follows them, and leaves "
        "out the kinds of layer that they cannot describe.");
  }
  if (model.published_context_tokens > 0 && model.published_context_tokens < job.sequence_tokens) {
    warnings.push_back(fmt::format(
        "The model is published with a context of {} tokens, but this plan uses longer sequences.",
        model.published_context_tokens));
  }
  return warnings;
}

std::vector<std::string> framework_warnings(const Candidate& best, const Framework& framework) {
  // On a single rank of some axis, that axis's keys make no difference.
  const Layout layout = to_layout(best.layout);
  std::vector<std::string> settings = Pins(framework.layout).broken_by(best.layout);
  std::erase_if(settings, [&](const std::string& setting) {
    return (setting.starts_with("sequence_parallel") && layout.tp == 1) ||
           (setting.starts_with("sharding") && layout.stage_gpus() == 1);
  });
  if (settings.empty()) return {};
  return {fmt::format("{} does not usually run {}. The plan prices it all the same.",
                      framework.name, fmt::join(settings, " or "))};
}

std::vector<std::string> hardware_warnings(const WeighedCandidate& best, const Cluster& cluster) {
  constexpr double kFarShare = 0.25;
  const Candidate& candidate = best.candidate;
  const std::int64_t nodes = internal::divide_up(candidate.gpus, cluster.gpus_per_node);
  std::vector<std::string> warnings;
  if (const auto names = unmeasured_families(cluster, candidate.gpus); !names.empty()) {
    warnings.push_back(fmt::format(
        "There are no timings of {} on {}, so those rates come from data sheets and from similar "
        "hardware. `twinrank calibrate` fits them to yours.",
        fmt::join(names, " or "), cluster.name));
  }
  if (best.extrapolated_share >= kFarShare) {
    int most_nodes = 1;
    for (const auto& [name, measured] : cluster.measured_on_network)
      most_nodes = std::max(most_nodes, measured.most_nodes);
    warnings.push_back(fmt::format(
        "Much of this step is collectives over more nodes than were measured: the job has {}, and "
        "{} has timings of up to {}. Real networks often slow down more than the model does.",
        nodes, cluster.name, most_nodes));
  }
  const int nodes_per_rack = Placement(cluster, to_layout(candidate.layout)).nodes_per_rack;

  if (cluster.oversubscription > 1 && nodes <= cluster.nodes_per_leaf) {
    warnings.push_back(fmt::format(
        "The oversubscription of {:g} barely affects this answer: its {} fit under one leaf "
        "switch, "
        "which has {}. Check nodes_per_leaf, and that the job will be placed so.",
        cluster.oversubscription, internal::counted(nodes, "node"), cluster.nodes_per_leaf));
  }
  if (const auto note = idle_gpus_note(cluster, candidate.gpus, nodes_per_rack))
    warnings.push_back(*note + ". The count of GPUs and the cost leave the idle GPUs out.");
  return warnings;
}

}  // namespace twinrank::simulate
