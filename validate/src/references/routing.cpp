#include "references/routing.h"

#include <numeric>

namespace twinrank::validate::references {
namespace {

/// The distance of a claimed row from what the chosen experts give, and from what others would.
class Fit {
 public:
  Fit(std::span<const Visit> visits, const Matrix& contributions, std::span<const double> claimed)
      : contributions_(&contributions), residue_(claimed.begin(), claimed.end()) {
    for (std::int64_t visit = 0; visit < contributions.rows; ++visit) {
      for (std::int64_t i = 0; visits[visit].is_chosen && i < contributions.columns; ++i) {
        residue_[i] -= contributions(visit, i).value;
        noise_ += contributions(visit, i).variance;
      }
    }
  }

  /// Squared, with one visit in place of another. The same for both gives the present distance.
  double distance_swapping(std::int64_t dropped, std::int64_t taken) const {
    double sum = 0;
    for (std::int64_t i = 0; i < contributions_->columns; ++i) {
      sum += square(residue_[i] + (*contributions_)(dropped, i).value -
                    (*contributions_)(taken, i).value);
    }
    return sum;
  }

  bool explains(double squared_distance) const {
    constexpr double kDeviations = 8;
    return squared_distance <= square(kDeviations) * noise_;
  }

 private:
  const Matrix* contributions_;
  std::vector<double> residue_;
  double noise_ = 0;
};

template <typename Use>
void for_each_swap(std::span<const Visit> visits, const Use& use) {
  for (std::int64_t dropped = 0; dropped < std::ssize(visits); ++dropped) {
    if (visits[dropped].is_settled || !visits[dropped].is_chosen) continue;
    for (std::int64_t taken = 0; taken < std::ssize(visits); ++taken) {
      if (!visits[taken].is_chosen) use(dropped, taken);
    }
  }
}

/// Makes the swap that brings the sum nearest, if any brings it nearer.
bool improve(std::span<Visit> visits, const Fit& fit) {
  double nearest = fit.distance_swapping(0, 0);
  std::pair<std::int64_t, std::int64_t> best{0, 0};
  for_each_swap(visits, [&](std::int64_t dropped, std::int64_t taken) {
    const double distance = fit.distance_swapping(dropped, taken);
    if (distance < 0.99 * nearest) {
      best = {dropped, taken};
      nearest = distance;
    }
  });
  std::swap(visits[best.first].is_chosen, visits[best.second].is_chosen);
  return best.first != best.second;
}

}  // namespace

Matrix softmax(const Matrix& logits, Roundoff roundoff) {
  const Roundoff float32 = Roundoff::of(DType::float32);
  Matrix p(logits.rows, logits.columns);
  for (std::int64_t token = 0; token < p.rows; ++token) {
    const auto row = std::span(logits.values).subspan(token * p.columns, p.columns);
    const double largest = std::ranges::max(row);
    double sum = 0;
    for (const double logit : row) sum += std::exp(logit - largest);
    const auto probability = [&](std::int64_t expert) {
      return std::exp(row[expert] - largest) / sum;
    };
    // A masked expert's logit is -infinity, and has no error.
    const auto error = [&](std::int64_t expert) {
      return probability(expert) == 0
                 ? 0
                 : logits(token, expert).variance + float32.variance_at(largest - row[expert]);
    };
    double common = 0;
    for (std::int64_t e = 0; e < p.columns; ++e) common += square(probability(e)) * error(e);
    const Roundoff steps = roundoff + (float32 * static_cast<double>(p.columns));
    for (std::int64_t e = 0; e < p.columns; ++e) {
      // The derivative of log p[e] by logit j is (j == e) - p[j].
      const double relative = std::max(0.0, common + ((1 - (2 * probability(e))) * error(e)));
      p.set(token, e, steps({probability(e), square(probability(e)) * relative}));
    }
  }
  return p;
}

std::vector<Visit> visits_of(const Matrix& logits, std::int64_t token, std::int64_t top_k,
                             Roundoff roundoff) {
  std::vector<std::int64_t> order(logits.columns);
  std::iota(order.begin(), order.end(), 0);
  // A NaN comes first, so that it shows.
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t expert) {
    const double logit = logits(token, expert).value;
    return std::isnan(logit) ? HUGE_VAL : logit;
  });
  const auto may_swap = [&](std::int64_t better, std::int64_t worse) {
    constexpr double kDeviations = 5;
    const Noisy gap = logits(token, order[better]) - logits(token, order[worse]);
    return std::isfinite(gap.value) &&
           square(gap.value) <= square(kDeviations) * (gap.variance + (2 * roundoff.relative));
  };
  std::vector<Visit> visits;
  for (std::int64_t place = 0; place < logits.columns; ++place) {
    if (place < top_k) {
      visits.push_back({order[place], true, top_k == logits.columns || !may_swap(place, top_k)});
    } else if (may_swap(top_k - 1, place)) {
      visits.push_back({order[place], false, false});
    }
  }
  return visits;
}

void settle(std::span<Visit> visits, const Matrix& contributions, std::span<const double> claimed) {
  std::vector<Visit> trial(visits.begin(), visits.end());
  while (improve(trial, Fit(trial, contributions, claimed))) {
  }
  for (Visit& visit : visits) visit.is_settled = true;
  const Fit fit(trial, contributions, claimed);
  if (!fit.explains(fit.distance_swapping(0, 0))) return;

  for (std::size_t i = 0; i < visits.size(); ++i) visits[i].is_chosen = trial[i].is_chosen;
  // An expert of little weight hardly shows in the row, though its own gradients depend on it.
  for_each_swap(trial, [&](std::int64_t dropped, std::int64_t taken) {
    if (fit.explains(fit.distance_swapping(dropped, taken))) {
      visits[dropped].is_settled = visits[taken].is_settled = false;
    }
  });
}

}  // namespace twinrank::validate::references
