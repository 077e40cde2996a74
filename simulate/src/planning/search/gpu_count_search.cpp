#include "planning/search/gpu_count_search.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "planning/whole_run.h"

namespace twinrank::simulate {

GpuCountSearch::GpuCountSearch(const TrainingWork& work, const PlanOptions& options)
    : work_(work),
      options_(options),
      space_(work),
      recomputation_(work, space_.pins()),
      pipelines_(work.units, {work.head_layers, /*stays_even=*/space_.pins().contains("pp"),
                              space_.pins().stages()}),
      found_(options.offers.size()) {
  for (const Offer& offer : options.offers)
    searches_.emplace_back(work, recomputation_, pipelines_, offer.cluster);
}

// The largest counts come first, so that a search that is stopped has seen whether any is in time.
// The usual counts may double from one to the next, which is too coarse to buy by. So further
// rounds try the counts just below each offer's answer, until that answer no longer moves.
std::vector<WeighedCandidate> GpuCountSearch::run(Plan& plan) {
  std::vector<Place> places;
  const std::vector<int> usual_counts = space_.gpu_counts();
  for (const int gpus : std::views::reverse(usual_counts)) {
    for (std::size_t offer = 0; offer < found_.size(); ++offer) places.push_back({offer, gpus});
  }
  std::vector<std::set<int>> refined(found_.size());
  while (!places.empty()) {
    search(std::exchange(places, {}));
    if (space_.pins().contains("gpus") || was_stopped_) break;
    for (std::size_t offer = 0; offer < found_.size(); ++offer) {
      std::vector<int> counts = finer_counts(offer);
      std::erase_if(counts, [&](int gpus) { return !refined[offer].insert(gpus).second; });
      for (const int gpus : space_.add_counts(counts)) places.push_back({offer, gpus});
    }
  }
  std::vector<WeighedCandidate> candidates;
  for (std::size_t offer = 0; offer < found_.size(); ++offer) {
    add_closest(offer);
    plan.timed += searches_[offer].timed();
    for (const auto& [gpus, cell] : found_[offer]) {
      plan.considered += cell.layouts;
      for (const WeighedCandidate& each : cell.best)
        candidates.emplace_back(each).candidate.offer = offer;
    }
  }
  return candidates;
}

double GpuCountSearch::seconds_on(const Candidate& each, const Cluster& cluster) {
  return LayoutSearch(work_, recomputation_, pipelines_, cluster)
      .seconds_of(to_layout(each.layout));
}

Timeline GpuCountSearch::timeline_of(const Candidate& each) {
  return searches_[each.offer].timeline_of(to_layout(each.layout));
}

// There is no best so far until something fits.
bool GpuCountSearch::should_stop() const {
  return has_any_fit_ && work_.settings.should_stop && work_.settings.should_stop();
}

void GpuCountSearch::search(const std::vector<Place>& places) {
  std::vector<std::optional<Cell>> cells(places.size());
  work_through(places.size(), options_, [&](std::size_t i) {
    if (should_stop()) {
      was_stopped_ = true;
      return;
    }
    const auto [offer, gpus] = places[i];
    const std::vector<LayoutFamily> families =
        space_.families_on(gpus, options_.offers[offer].cluster);
    Cell& cell = cells[i].emplace();
    for (const LayoutFamily& family : families) cell.layouts += family.size();
    cell.best = searches_[offer].best(
        families, {room_bytes(options_, offer),
                   step_budget_seconds(work_.settings, options_, work_.job.tokens_per_step, gpus),
                   [this] { return should_stop(); }});
    if (!cell.best.empty()) {
      has_any_fit_ = true;
    } else if (should_stop()) {
      cells[i].reset();
      was_stopped_ = true;
    }
  });
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (std::optional<Cell>& cell = cells[i])
      found_[places[i].offer][places[i].gpus] = std::move(*cell);
  }
}

// Whole nodes, in about eighths of a doubling, from the last count that fails up to the first
// that does not. Both are tried again, since a stage or a ring of another size may do better there.
std::vector<int> GpuCountSearch::finer_counts(std::size_t offer) const {
  int failing = 0;
  int end = std::min(work_.job.most_gpus, kMaxWorldSize);
  for (const auto& [gpus, cell] : found_[offer]) {
    if (!cell.best.empty() &&
        cell.best.front().candidate.seconds <=
            step_budget_seconds(work_.settings, options_, work_.job.tokens_per_step, gpus)) {
      end = std::min(end, gpus);
      break;
    }
    failing = gpus;
  }
  const int node = options_.offers[offer].cluster.gpus_per_node;
  const int step =
      node * static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(1, end / node / 16))));
  if (failing == 0) return {};
  std::vector<int> counts{failing};
  for (int gpus = ((failing / step) + 1) * step; gpus <= end; gpus += step) counts.push_back(gpus);
  return counts;
}

// Where nothing fits, the least that would be needed says why: on a count just below one that
// fits, or else on any.
void GpuCountSearch::add_closest(std::size_t offer) {
  std::map<int, Cell>& cells = found_[offer];
  if (was_stopped_) return;
  const auto fits = [](const auto& entry) { return !entry.second.best.empty(); };
  if (std::ranges::none_of(cells, fits)) {
    std::vector<LayoutFamily> all;
    for (const auto& [gpus, cell] : cells) {
      std::ranges::move(space_.families_on(gpus, options_.offers[offer].cluster),
                        std::back_inserter(all));
    }
    cells.begin()->second.best = {searches_[offer].smallest(all)};
    return;
  }
  for (auto cell = cells.begin(); std::next(cell) != cells.end(); ++cell) {
    if (fits(*cell) || !fits(*std::next(cell))) continue;
    cell->second.best = {
        searches_[offer].smallest(space_.families_on(cell->first, options_.offers[offer].cluster))};
  }
}

}  // namespace twinrank::simulate
