#include "planning/choice.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <tuple>

#include "cpu/kernels/parallel.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::simulate {
namespace {

void judge_candidate(WeighedCandidate& weighed, const PlanOptions& options) {
  constexpr double kSecondsAnHour = 3600;
  Candidate& candidate = weighed.candidate;
  candidate.fits_in_memory = candidate.peak_memory_bytes <= room_bytes(options, candidate.offer);
  candidate.meets_budget = candidate.seconds <= weighed.budget_seconds;
  if (const auto price = options.offers[candidate.offer].price_per_gpu_hour) {
    candidate.cost_per_step = *price * candidate.gpus * candidate.seconds / kSecondsAnHour;
  }
  std::erase_if(candidate.links, [](const LinkLoad& link) { return link.bytes <= 0; });
  std::ranges::stable_sort(candidate.links, std::greater(), &LinkLoad::utilisation);
}

/// The feasible ones by what they take, and then the others by how far they miss.
auto merit_of(const WeighedCandidate& weighed, const PlanOptions& options) {
  const Candidate& candidate = weighed.candidate;
  const double factor = weighed.doubt_factor * weighed.slowdown;
  const auto merit = [&](int standing, double figure) {
    return std::tuple(candidate.problem, standing, figure, factor * candidate.seconds);
  };
  if (!candidate.fits_in_memory)
    return merit(2, candidate.peak_memory_bytes / room_bytes(options, candidate.offer));
  if (!candidate.meets_budget) return merit(1, candidate.seconds / weighed.budget_seconds);
  return merit(0, candidate.cost_per_step ? factor * *candidate.cost_per_step : candidate.gpus);
}

Cluster with_weaker_links(Cluster cluster) {
  cluster.nvlink_bytes_per_second *= kWeakerBandwidthShare;
  if (!internal::has_nvlink(cluster)) cluster.gpu.host_bytes_per_second *= kWeakerBandwidthShare;
  cluster.nic_bytes_per_second *= kWeakerBandwidthShare;
  return cluster;
}

void fill_answer(Answer& answer, std::size_t first, std::size_t end,
                 std::span<const WeighedCandidate> weighed, const Plan& plan,
                 const PlanOptions& options, const SecondLook& look) {
  const std::vector<Candidate>& all = plan.candidates;
  const Candidate& best = all[first];
  answer.best = first;
  answer.timeline = look.timeline_of(best);
  for (std::size_t i = first; i < end; ++i) {
    if (all[i].offer != best.offer || all[i].gpus >= best.gpus) continue;
    if (!answer.smaller || all[i].gpus > all[*answer.smaller].gpus) answer.smaller = i;
    // They come in order of merit, and an awkward count may miss by more than a smaller one.
    if (answer.smaller == i && all[i].fits_in_memory && !all[i].meets_budget) break;
  }
  for (std::size_t i = first; i < end && !answer.survivor && (i == first || all[i].is_feasible());
       ++i) {
    const double seconds =
        look.seconds_on(all[i], with_weaker_links(options.offers[all[i].offer].cluster));
    if (i == first) answer.seconds_on_weaker_links = seconds;
    if (all[i].is_feasible() && seconds <= weighed[i].budget_seconds) answer.survivor = i;
  }
}

}  // namespace

void check_options(const PlanOptions& options) {
  using internal::refuse;
  if (options.offers.empty()) refuse("there is no cluster to plan for; give one");
  check_thread_count(options.threads);
  for (std::size_t i = 0; i < options.offers.size(); ++i) {
    const auto& [cluster, price] = options.offers[i];
    const std::string name = internal::in_quotes(cluster.name);
    internal::check_cluster(cluster);
    if (price.has_value() != options.offers.front().price_per_gpu_hour.has_value() ||
        !std::isnormal(price.value_or(1)) || price.value_or(1) < 0) {
      refuse("cluster {} has a price of {}; give every cluster one above 0, or none", name,
             price.value_or(0));
    }
    if (room_bytes(options, i) <= 0 || options.reserved_bytes < 0) {
      refuse("{} are reserved, and a GPU of cluster {} has {}; reserve less",
             internal::byte_size(options.reserved_bytes), name,
             internal::byte_size(cluster.gpu.memory_bytes));
    }
  }
}

double room_bytes(const PlanOptions& options, std::size_t offer) {
  return options.offers[offer].cluster.gpu.memory_bytes - options.reserved_bytes;
}

void work_through(std::size_t count, const PlanOptions& options,
                  const std::function<void(std::size_t)>& work) {
  std::mutex reporting;
  double done = 0;
  if (options.progress) options.progress(0);
  with_threads(options.threads, [&] {
    parallel_each(static_cast<std::int64_t>(count), kTaskCost, [&](std::int64_t item) {
      work(item);
      const std::scoped_lock lock(reporting);
      if (options.progress) options.progress(++done / static_cast<double>(count));
    });
  });
}

void choose(std::vector<WeighedCandidate>& candidates, const PlanOptions& options,
            const SecondLook& look, Plan& plan) {
  for (WeighedCandidate& each : candidates) judge_candidate(each, options);
  std::ranges::stable_sort(candidates, {},
                           [&](const WeighedCandidate& each) { return merit_of(each, options); });
  plan.candidates.clear();
  for (const WeighedCandidate& each : candidates) plan.candidates.push_back(each.candidate);
  std::size_t first = 0;
  for (std::size_t problem = 0; problem < plan.answers.size(); ++problem) {
    const std::size_t end =
        std::ranges::upper_bound(plan.candidates, problem, {}, &Candidate::problem) -
        plan.candidates.begin();
    fill_answer(plan.answers[problem], std::exchange(first, end), end, candidates, plan, options,
                look);
  }
  plan.assumptions.push_back(fmt::format("{} of each GPU are left to CUDA, NCCL and fragmentation.",
                                         internal::byte_size(options.reserved_bytes)));
  plan.assumptions.emplace_back(
      "Times are those of production kernels and NCCL. The network has no incast, congestion "
      "control or other jobs.");
}

std::string kernel_accuracy(const Cluster& cluster) {
  using enum internal::Family;
  return fmt::format(
      "The error of single kernels and collectives on {} is: {}. These are the median and the 90th "
      "percentile on the timings that were fitted, so expect more on others.",
      cluster.name,
      internal::fit_error_text(
          cluster,
          {gemm, experts, family_of(cluster.extension->attention_library), nvlink, network}));
}

}  // namespace twinrank::simulate
