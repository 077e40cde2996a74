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

/// "2.50 s a step", or for a whole run "58.2 days".
std::string time_text(const Planned& planned, const Candidate& candidate) {
  const std::optional<WholeRun> run = planned.run_of(candidate);
  return run ? long_seconds_text(run->seconds) : seconds_text(candidate.seconds) + " a step";
}

std::string price_text(const Planned& planned, const Candidate& candidate) {
  const std::optional<WholeRun> run = planned.run_of(candidate);
  return run ? rounded_text(run->cost.value_or(0))
             : cost_text(candidate.cost_per_step.value_or(0)) + " a step";
}

double budget_seconds_of(const Planned& planned, const Candidate& candidate) {
  return step_budget_seconds(planned.settings(), planned.options, planned.tokens_per_step,
                             candidate.gpus);
}

bool has_time_limit(const Planned& planned) {
  return planned.options.budget_seconds || planned.settings().deadline_seconds;
}

const char* limit_noun(const Planned& planned) {
  if (!planned.settings().deadline_seconds) return "the budget";
  return planned.options.budget_seconds ? "the time allowed" : "the deadline";
}

}  // namespace

std::string limit_text(const Planned& planned) {
  std::vector<std::string> limits;
  if (const auto seconds = planned.options.budget_seconds)
    limits.push_back("the budget of " + seconds_text(*seconds));
  if (const auto seconds = planned.settings().deadline_seconds)
    limits.push_back("the deadline of " + long_seconds_text(*seconds));
  return fmt::to_string(fmt::join(limits, " and "));
}

std::string long_seconds_text(double seconds) {
  return internal::long_duration_text(std::chrono::duration<double>(seconds));
}

std::string rounded_text(double value) {
  if (value < 100 || value >= 1e15) return fmt::format("{:.3g}", value);
  const double step = std::pow(10, std::floor(std::log10(value)) - 2);
  const double rounded = std::round(value / step) * step;
  for (const auto& [size, name] :
       {std::pair(1e12, "trillion"), {1e9, "billion"}, {1e6, "million"}}) {
    if (rounded >= size) return fmt::format("{:.4g} {}", rounded / size, name);
  }
  return with_commas(std::llround(rounded));
}

std::string seconds_text(double seconds) {
  return duration_text(std::chrono::duration<double>(seconds));
}

std::string cost_text(double cost) {
  return cost >= 1 ? fmt::format("{:.2f}", cost) : fmt::format("{:.3g}", cost);
}

bool is_worth_showing(const Parameters& layout, const Option& option) {
  if (!layout.contains(option.name)) return false;
  // These are shown wherever they apply, even with their first choice.
  if (option.name == "context") return layout.integer_or("cp", 1) > 1;
  if (option.name == "dispatcher") return layout.integer_or("ep", 1) > 1;
  static const Parameters kPlain = to_parameters(Layout{});
  return !kPlain.contains(option.name) ||
         kPlain.values().at(option.name) != layout.values().at(option.name);
}

std::string brief_layout(const Candidate& candidate) {
  std::vector<std::string> settings;
  const Parameters& layout = candidate.layout;
  for (const Option& option : layout_options()) {
    if (!is_worth_showing(layout, option)) continue;
    settings.push_back(option.name == "stages"
                           ? "(uneven stages)"
                           : layout_text({{option.name, layout.values().at(option.name)}}));
  }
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
    return fmt::format("Nothing meets {}: time is the limit. For {} the closest is {}, at {}.",
                       limit_text(planned), subject, gpus, time_text(planned, best));
  }
  const std::optional<double> tokens = planned.settings().total_tokens;
  return fmt::format(
      "{} {}{} {}{} in {}{}{}.", gpus, tokens ? "train" : "run", best.gpus == 1 ? "s" : "", subject,
      tokens ? fmt::format(" on {} tokens", rounded_text(*tokens)) : "", time_text(planned, best),
      has_time_limit(planned) ? ", within " + limit_text(planned) : "",
      best.cost_per_step ? ", at a cost of " + price_text(planned, best) : "");
}

std::string fewer_gpus_sentence(const Planned& planned, const Answer& answer) {
  const Candidate& best = planned.plan.candidates[answer.best];
  if (!best.is_feasible()) {
    if (!planned.is_training()) return "No world size or cluster that was tried does better.";
    if (!best.fits_in_memory)
      return "Allow more GPUs or GPUs with more memory, or fix fewer keys with --layout.";
    // A larger batch makes a step longer, and a run shorter.
    return fmt::format(
        "Allow more time, more GPUs (--max-gpus) or other GPUs, or a {} global batch.",
        planned.settings().deadline_seconds ? "larger" : "smaller");
  }
  if (!answer.smaller) {
    return planned.is_training() && best.gpus > 1
               ? "No smaller count of these GPUs was tried, so this one is not a recommendation."
               : "No smaller count of these GPUs was tried.";
  }
  const Candidate& smaller = planned.plan.candidates[*answer.smaller];
  const std::string start = fmt::format("On {} GPU{}, the closest smaller count,",
                                        with_commas(smaller.gpus), smaller.gpus == 1 ? "" : "s");
  if (!smaller.fits_in_memory) {
    return fmt::format("{} nothing fits: the least that is needed is {}.", start,
                       memory_shortfall(planned, smaller));
  }
  if (!smaller.meets_budget) {
    return fmt::format(
        "{} the fastest layout takes {}, which is {:.0f}% over {}.", start,
        time_text(planned, smaller),
        std::ceil(100 * ((smaller.seconds / budget_seconds_of(planned, smaller)) - 1)),
        limit_noun(planned));
  }
  // The smaller count is feasible, so it lost on price, or else on how far it extrapolates.
  return fmt::format("{} the best layout takes {} and costs {}.", start,
                     time_text(planned, smaller), price_text(planned, smaller));
}

std::string bandwidth_sentence(const Planned& planned, const Answer& answer) {
  const Candidate& best = planned.plan.candidates[answer.best];
  if (!best.fits_in_memory) return "More bandwidth would not help, since memory is the limit.";
  const std::string effect = fmt::format(
      "With {:.0f}% less bandwidth within and between nodes, a step takes {} ({:+.1f}%)",
      100 * (1 - kWeakerBandwidthShare), seconds_text(answer.seconds_on_weaker_links),
      best.seconds > 0 ? 100 * ((answer.seconds_on_weaker_links / best.seconds) - 1) : 0);
  if (!has_time_limit(planned) || !best.is_feasible()) return effect + ".";
  // The survivor is the best candidate that is still in time on the slower links.
  const char* limit = limit_noun(planned);
  if (answer.survivor == answer.best)
    return fmt::format("{}, so the choice still meets {}.", effect, limit);
  if (!answer.survivor) return fmt::format("{}, so no candidate meets {}.", effect, limit);
  const Candidate& survivor = planned.plan.candidates[*answer.survivor];
  return fmt::format("{}, so the choice misses {}. The best that still meets it is {}{}.", effect,
                     limit, gpus_text(planned, survivor), with_layout_text(survivor));
}

}  // namespace twinrank::simulate::report
