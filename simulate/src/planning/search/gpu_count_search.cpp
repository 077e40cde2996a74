#include "planning/search/gpu_count_search.h"

#include <algorithm>
#include <bit>

#include "planning/whole_run.h"

namespace twinrank::simulate {

GpuCountSearch::GpuCountSearch(const TrainingWork& work, const PlanOptions& options)
    : work_(work),
      options_(options),
      space_(work),
      recomputation_(work, space_.pins()),
      pipelines_(work.units, space_.pins().stages(), work.head_layers),
      found_(options.offers.size()) {
  for (const Offer& offer : options.offers)
    searches_.emplace_back(work, recomputation_, pipelines_, offer.cluster);
}

// The usual counts may double from one to the next, which is too coarse to buy by. So a second
// round tries the counts just below each offer's answer.
std::vector<WeighedCandidate> GpuCountSearch::run(Plan& plan) {
  std::vector<Place> usual;
  for (const int gpus : space_.gpu_counts()) {
    for (std::size_t offer = 0; offer < found_.size(); ++offer) usual.push_back({offer, gpus});
  }
  search(usual);
  std::vector<Place> finer;
  for (std::size_t offer = 0; offer < found_.size() && !space_.pins().contains("gpus"); ++offer) {
    for (const int gpus : space_.add_counts(finer_counts(offer))) finer.push_back({offer, gpus});
  }
  search(finer);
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
  if (places.empty()) return;
  std::vector<std::optional<Cell>> cells(places.size());
  work_through(places.size(), options_, [&](std::size_t i) {
    if (should_stop()) {
      ++skipped_;
      return;
    }
    const auto [offer, gpus] = places[i];
    const std::vector<LayoutFamily> families =
        space_.families_on(gpus, options_.offers[offer].cluster);
    Cell& cell = cells[i].emplace();
    for (const LayoutFamily& family : families) cell.layouts += family.size();
    cell.best = searches_[offer].best(
        families, {room_bytes(options_, offer),
                   step_budget_seconds(work_.settings, options_, work_.job.tokens_per_step, gpus)});
    if (!cell.best.empty()) has_any_fit_ = true;
  });
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (std::optional<Cell>& cell = cells[i])
      found_[places[i].offer][places[i].gpus] = std::move(*cell);
  }
}

// Whole nodes, in about eighths of a doubling, from the last count that fails up to the first
// that does not.
std::vector<int> GpuCountSearch::finer_counts(std::size_t offer) const {
  int failing = 0;
  int end = work_.job.most_gpus;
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
  std::vector<int> counts;
  for (int gpus = ((failing / step) + 1) * step; failing > 0 && gpus <= end; gpus += step)
    counts.push_back(gpus);
  return counts;
}

// Where nothing fits, the least that would be needed says why: on a count just below one that
// fits, or else on any.
void GpuCountSearch::add_closest(std::size_t offer) {
  std::map<int, Cell>& cells = found_[offer];
  if (skipped_ > 0) return;
  const auto fits = [](const auto& entry) { return !entry.second.best.empty(); };
  if (std::ranges::none_of(cells, fits)) {
    std::vector<LayoutFamily> all;
    for (const auto& [gpus, cell] : cells)
      std::ranges::move(space_.families_on(gpus, options_.offers[offer].cluster),
                        std::back_inserter(all));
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
