#include "planning/survey.h"

#include <algorithm>
#include <bit>

#include "planning/choice.h"
#include "planning/sustained.h"

namespace twinrank::simulate {

Survey::Survey(const TrainingJob& job, const PlanOptions& options)
    : job_(job), options_(options), space_(job), found_(options.offers.size()) {
  for (const Offer& offer : options.offers)
    searches_.emplace_back(job, space_, under_sustained_load(offer.cluster));
}

void Survey::search_usual_counts() {
  std::vector<Place> places;
  for (std::size_t offer = 0; offer < found_.size(); ++offer) {
    for (const int gpus : space_.gpu_counts()) places.push_back({offer, gpus});
  }
  search(places);
}

void Survey::search_below_the_answers() {
  std::vector<Place> places;
  for (std::size_t offer = 0; offer < found_.size() && !space_.pins_gpus(); ++offer) {
    for (const int gpus : space_.add_counts(finer_counts(offer))) places.push_back({offer, gpus});
  }
  search(places);
}

void Survey::fill(Plan& plan) {
  for (std::size_t offer = 0; offer < found_.size(); ++offer) {
    add_closest(offer);
    plan.timed += searches_[offer].timed();
    for (const auto& [gpus, cell] : found_[offer]) {
      plan.considered += cell.layouts;
      for (const Candidate& each : cell.best) plan.candidates.emplace_back(each).offer = offer;
    }
  }
}

double Survey::seconds_on(const Candidate& each, const Cluster& cluster) const {
  return LayoutSearch(job_, space_, under_sustained_load(cluster))
      .step_of(to_layout(each.layout))
      .seconds();
}

Timeline Survey::timeline_of(const Candidate& each) {
  return searches_[each.offer].step_of(to_layout(each.layout)).timeline();
}

void Survey::search(const std::vector<Place>& places) {
  if (places.empty()) return;
  std::vector<Cell> cells(places.size());
  work_through(places.size(), options_, [&](std::size_t i) {
    const auto [offer, gpus] = places[i];
    const std::vector<Layout> layouts = space_.layouts_on(gpus);
    cells[i] = {std::ssize(layouts),
                searches_[offer].fastest(layouts, room_bytes(options_, offer))};
  });
  for (std::size_t i = 0; i < places.size(); ++i)
    found_[places[i].offer][places[i].gpus] = std::move(cells[i]);
}

// Whole nodes, in about eighths of a doubling, from the last count that fails up to the first
// that does not.
std::vector<int> Survey::finer_counts(std::size_t offer) const {
  int failing = 0;
  int end = job_.most_gpus;
  for (const auto& [gpus, cell] : found_[offer]) {
    if (!cell.best.empty() &&
        cell.best.front().seconds <= options_.budget_seconds.value_or(kUnlimited)) {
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
void Survey::add_closest(std::size_t offer) {
  std::map<int, Cell>& cells = found_[offer];
  const auto fits = [](const auto& entry) { return !entry.second.best.empty(); };
  if (std::ranges::none_of(cells, fits)) {
    std::vector<Layout> all;
    for (const auto& [gpus, cell] : cells)
      std::ranges::copy(space_.layouts_on(gpus), std::back_inserter(all));
    cells.begin()->second.best = {searches_[offer].smallest(all)};
    return;
  }
  for (auto cell = cells.begin(); std::next(cell) != cells.end(); ++cell) {
    if (fits(*cell) || !fits(*std::next(cell))) continue;
    cell->second.best = {searches_[offer].smallest(space_.layouts_on(cell->first))};
  }
}

}  // namespace twinrank::simulate
