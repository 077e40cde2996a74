#include "planning/search/recomputation.h"

#include <ranges>

#include "planning/layers/blocks.h"
#include "planning/step/step_time.h"

namespace twinrank::simulate {
namespace {

/// Growing sets of the model's modules. Those that free the most memory for their time come first.
std::vector<int> usual_module_sets(const TrainingWork& work) {
  Modules present = 0;
  for (const Unit& unit : work.units.distinct) {
    for (const SavedTensor& tensor : record_unit(work.shape_of({}), unit).saved)
      present |= tensor.freed_by;
  }
  std::vector<int> sets;
  Modules set = 0;
  using enum Module;
  for (const Module module : {layernorm, moe_act, mla_up_proj, mlp, shared_experts, moe}) {
    if ((present & modules_of(module)) == 0) continue;
    set |= modules_of(module);
    sets.push_back(static_cast<int>(set));
  }
  return sets;
}

/// Whether `more` recomputes all that `less` does, and so cannot be quicker.
bool includes(const Layout& more, const Layout& less) {
  if (more.recompute == Recompute::full) return true;
  return more.recompute == Recompute::modules && less.recompute == Recompute::modules &&
         (less.recompute_modules & ~more.recompute_modules) == 0;
}

/// More layers would be full recomputation.
int most_recompute_layers(const StepParts& step) {
  return std::max(1, static_cast<int>(std::ranges::max(step.pipeline.layers_of_chunks)) - 1);
}

}  // namespace

RecomputationChoices::RecomputationChoices(const TrainingWork& work, const Pins& pins) {
  // Full recomputation comes last, as it is needed only if nothing else fits.
  for (const int number : pins.values_or("recompute", {0, 1, 3, 4, 2})) {
    const auto kind = static_cast<Recompute>(number);
    if (kind == Recompute::modules) {
      for (const int set : pins.values_or("recompute_modules", usual_module_sets(work)))
        choices_.push_back({kind, static_cast<Modules>(set)});
    } else if (kind == Recompute::layers) {
      for (const int layers : pins.values_or("recompute_layers", {0}))
        choices_.push_back({kind, 0, layers});
    } else {
      choices_.push_back({kind});
    }
  }
}

void RecomputationChoices::Choice::apply_to(StepParts& step) const {
  step.layout.recompute = kind;
  step.layout.recompute_modules = modules;
  step.layout.recompute_layers =
      kind == Recompute::layers && layers == 0 ? most_recompute_layers(step) : layers;
}

bool RecomputationChoices::fit(StepParts& step, double room_bytes) const {
  const auto fits = [&] { return peak_memory(step).total_bytes() <= room_bytes; };
  if (least_state_bytes(step) > room_bytes) return false;
  std::vector<Layout> fitting;
  for (const Choice& choice : choices_) {
    choice.apply_to(step);
    if (std::ranges::any_of(fitting, std::bind_front(includes, step.layout)) || !fits()) continue;
    if (choice.kind == Recompute::none) return true;
    if (choice.kind == Recompute::layers && choice.layers == 0) {
      const auto counts = std::views::iota(1, step.layout.recompute_layers + 1);
      step.layout.recompute_layers = *std::ranges::partition_point(counts, [&](int layers) {
        step.layout.recompute_layers = layers;
        return !fits();
      });
    }
    fitting.push_back(step.layout);
  }
  if (fitting.empty()) return false;
  step.layout = std::ranges::min(fitting, {}, [&](const Layout& layout) {
    step.layout = layout;
    return StepTime(step).least_seconds();
  });
  return true;
}

double RecomputationChoices::minimise_memory(StepParts& step) const {
  const auto bytes_under = [&](const Choice& choice) {
    choice.apply_to(step);
    return peak_memory(step).total_bytes();
  };
  std::vector<double> bytes;
  std::ranges::transform(choices_, std::back_inserter(bytes), bytes_under);
  return bytes_under(choices_[std::ranges::min_element(bytes) - bytes.begin()]);
}

}  // namespace twinrank::simulate
