// Words a capacity plan's answer. A candidate is one parallel layout on some number of GPUs of one
// cluster, and is feasible if it fits in memory and meets the time budget.

#include "report/plan_sentences.h"

#include <fmt/ranges.h>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/report_text.h"

namespace twinrank::simulate::report {
namespace {

using internal::byte_size;
using internal::duration_text;
using internal::setting_text;
using internal::with_commas;

/// "64 H100 GPUs", followed by the cluster's name if several clusters are compared.
std::string gpus_text(const Planned& planned, const Candidate& candidate) {
  const Cluster& cluster = planned.cluster_of(candidate);
  const std::string where =
      planned.options.offers.size() > 1 ? fmt::format(" of {}", cluster.name) : "";
  return fmt::format("{} {} GPU{}{}", with_commas(candidate.gpus), cluster.gpu.name,
                     candidate.gpus == 1 ? "" : "s", where);
}

std::string with_layout_text(const Candidate& candidate) {
  const std::string layout = brief_layout(candidate);
  return layout.empty() ? "" : " with " + layout;
}

/// The peak memory, the largest contributor to that peak, and the memory that is available.
std::string memory_shortfall(const Planned& planned, const Candidate& candidate) {
  const Part& largest = *std::ranges::max_element(candidate.memory_parts, {}, &Part::amount);
  return fmt::format("{} per GPU ({} for {}), where only {} is usable",
                     byte_size(candidate.peak_memory_bytes), byte_size(largest.amount),
                     largest.name, byte_size(planned.usable_memory_bytes(candidate)));
}

std::string budget_text(const Planned& planned) {
  return "the budget of " + seconds_text(planned.options.budget_seconds.value_or(0));
}

}  // namespace

std::string seconds_text(double seconds) {
  return duration_text(std::chrono::duration<double>(seconds));
}

std::string cost_text(double cost) {
  return cost >= 1 ? fmt::format("{:.2f}", cost) : fmt::format("{:.3g}", cost);
}

std::string brief_layout(const Candidate& candidate) {
  std::vector<std::string> settings;
  const Parameters& layout = candidate.layout;
  for (const Option& option : layout_options()) {
    if (!layout.contains(option.name) || option.kind == Option::Kind::integers) continue;
    // A key's default is its first choice, 0 for a flag, and 1 for a parallel size.
    const bool is_default =
        option.kind == Option::Kind::choice
            ? layout.text(option.name) == option.choices.front()
            : layout.integer(option.name) == (option.kind == Option::Kind::flag ? 0 : 1);
    // The kind of context parallelism is shown whenever there is any, even if it is the default.
    const bool is_shown = option.name == "context" ? layout.integer("cp") != 1 : !is_default;
    if (!is_shown) continue;
    settings.push_back(layout_text({{option.name, layout.values().at(option.name)}}));
  }
  if (layout.contains("stages")) settings.emplace_back("(uneven stages)");
  return fmt::to_string(fmt::join(settings, " "));
}

std::string problem_text(const Planned& planned, std::size_t problem) {
  std::vector<std::string> settings;
  for (const auto& setting : planned.plan.answers[problem].problem.values()) {
    const bool varies = std::ranges::any_of(planned.plan.answers, [&](const Answer& other) {
      return other.problem.values().at(setting.first) != setting.second;
    });
    if (varies) settings.push_back(setting.first + "=" + setting_text(setting.second));
  }
  return fmt::to_string(fmt::join(settings, " "));
}

const char* feasibility_text(const Candidate& candidate) {
  if (!candidate.fits_in_memory) return "no room";
  return candidate.meets_budget ? "yes" : "too slow";
}

std::string answer_sentence(const Planned& planned, const Answer& answer) {
  const Candidate& best = planned.plan.candidates[answer.best];
  const std::string gpus = gpus_text(planned, best);
  const std::string subject =
      planned.subject +
      (planned.plan.answers.size() > 1 ? " at " + problem_text(planned, best.problem) : "");
  if (!best.fits_in_memory) {
    return fmt::format(
        "Nothing fits: memory is the limit. For {} the closest is {}{}, which needs {}.", subject,
        gpus, with_layout_text(best), memory_shortfall(planned, best));
  }
  if (!best.meets_budget) {
    return fmt::format(
        "Nothing meets {}: time is the limit. For {} the closest is {}{}, at {} a step.",
        budget_text(planned), subject, gpus, with_layout_text(best), seconds_text(best.seconds));
  }
  return fmt::format("{} {} {} in {} a step{}{}{}.", gpus, best.gpus == 1 ? "runs" : "run", subject,
                     seconds_text(best.seconds),
                     planned.options.budget_seconds ? ", within " + budget_text(planned) : "",
                     best.cost_per_step
                         ? fmt::format(", at a cost of {} a step", cost_text(*best.cost_per_step))
                         : "",
                     with_layout_text(best).empty() ? "" : "," + with_layout_text(best));
}

std::string fewer_gpus_sentence(const Planned& planned, const Answer& answer) {
  const Candidate& best = planned.plan.candidates[answer.best];
  if (!best.is_feasible()) {
    if (!planned.is_training()) return "No world size or cluster that was tried does better.";
    return best.fits_in_memory
               ? "Allow more time, other GPUs, or a smaller global batch."
               : "Allow more GPUs or GPUs with more memory, or fix fewer keys with --layout.";
  }
  if (!answer.smaller) return "No smaller count of these GPUs was tried.";
  const Candidate& smaller = planned.plan.candidates[*answer.smaller];
  const std::string start =
      fmt::format("On {}, the closest smaller count,", with_commas(smaller.gpus));
  if (!smaller.fits_in_memory) {
    return fmt::format("{} nothing fits: the least that is needed is {}.", start,
                       memory_shortfall(planned, smaller));
  }
  if (!smaller.meets_budget) {
    return fmt::format(
        "{} the fastest step takes {}, which is {:.0f}% over the budget.", start,
        seconds_text(smaller.seconds),
        std::ceil(100 * ((smaller.seconds / planned.options.budget_seconds.value_or(1)) - 1)));
  }
  // The smaller count is feasible, so it can only have lost on price.
  return fmt::format("{} a step takes {} and costs more: {}.", start, seconds_text(smaller.seconds),
                     cost_text(smaller.cost_per_step.value_or(0)));
}

std::string bandwidth_sentence(const Planned& planned, const Answer& answer) {
  const Candidate& best = planned.plan.candidates[answer.best];
  if (!best.fits_in_memory) return "More bandwidth would not help, since memory is the limit.";
  const std::string effect = fmt::format(
      "With {:.0f}% less bandwidth within and between nodes, a step takes {} ({:+.1f}%)",
      100 * (1 - kWeakerBandwidthShare), seconds_text(answer.seconds_on_weaker_links),
      best.seconds > 0 ? 100 * ((answer.seconds_on_weaker_links / best.seconds) - 1) : 0);
  if (!planned.options.budget_seconds || !best.is_feasible()) return effect + ".";
  // The survivor is the best candidate that still meets the budget on the slower links.
  if (answer.survivor == answer.best) return effect + ", so the choice still meets the budget.";
  if (!answer.survivor) return effect + ", so no candidate meets the budget.";
  const Candidate& survivor = planned.plan.candidates[*answer.survivor];
  return fmt::format(
      "{}, so the choice misses the budget. The best that still meets the budget is {}{}.", effect,
      gpus_text(planned, survivor), with_layout_text(survivor));
}

}  // namespace twinrank::simulate::report
