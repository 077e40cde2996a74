// Fits one number at a time, by minimising the sum of the sampled rows' losses.

#include "catalogue/hints/attention_logits.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>
#include <numbers>
#include <utility>

namespace twinrank::validate::hints {
namespace {

using LossFunction = std::function<double(double)>;

/// A search ends when its losses differ by less than this fraction of a gain that would matter.
constexpr double kFlatFraction = 0.01;

struct Probe {
  double x = 0;
  double loss = 0;
};

/// Golden-section search between two ends, around a point that is better than both. It stops when
/// the ends' losses are within `tolerance` of the best, or at float32's precision.
double refine_minimum(const LossFunction& loss, Probe near, Probe best, Probe far,
                      double tolerance) {
  constexpr int kMostIterations = 36;
  for (int i = 0; i < kMostIterations && std::max(near.loss, far.loss) > best.loss + tolerance;
       ++i) {
    if (std::abs(near.x - best.x) > std::abs(far.x - best.x)) std::swap(near, far);
    const double x = std::lerp(best.x, far.x, 2 - std::numbers::phi);
    if (const Probe probe{x, loss(x)}; probe.loss < best.loss) {
      near = std::exchange(best, probe);
    } else {
      far = probe;
    }
  }
  return best.x;
}

/// Minimises `loss` within `reach` of `centre`, starting from the best point in steps of 1.
double minimise(const LossFunction& loss, double centre, int reach, double tolerance) {
  std::vector<Probe> grid;
  for (int i = -reach; i <= reach; ++i) grid.push_back({centre + i, loss(centre + i)});
  const auto best = std::ranges::min_element(grid, {}, &Probe::loss);
  if (best == grid.begin() || best + 1 == grid.end()) return best->x;
  return refine_minimum(loss, best[-1], *best, best[1], tolerance);
}

double with_significant_digits(double value, int digits) {
  const std::string text = fmt::format("{:.{}g}", value, digits);
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

/// The least gain that justifies fitted values. A code's rounding errors are not independent within
/// a row, so beyond the test against chance, the rows' squared errors must fall by about a tenth.
double least_gain_of_fit(const AttentionRows& rows, std::size_t row_count,
                         std::int64_t fitted_values) {
  return std::max(rows.least_clear_gain(fitted_values), 0.1 * static_cast<double>(row_count));
}

/// A fit evaluates each row about 50 times, so for long rows it takes only every few of the sample.
std::vector<QueryRow> affordable_rows(const AttentionRows& rows, std::span<const QueryRow> sample) {
  constexpr std::int64_t kMostKeys = 8192;
  constexpr std::int64_t kFewestRows = 8;
  std::int64_t keys = 0;
  for (const QueryRow& row : sample) keys += rows.mask().keys_seen_by(row.position).count();
  const std::int64_t stride =
      std::max<std::int64_t>(1, std::min(keys / kMostKeys, std::ssize(sample) / kFewestRows));
  std::vector<QueryRow> kept;
  for (std::int64_t i = 0; i < std::ssize(sample); i += stride) kept.push_back(sample[i]);
  return kept;
}

/// The sample's loss under any score function, with the declared mask.
class ScoreFit {
 public:
  ScoreFit(const AttentionRows& rows, std::span<const QueryRow> sample)
      : sample_(affordable_rows(rows, sample)),
        least_gain_(least_gain_of_fit(rows, sample_.size(), /*fitted_values=*/1)) {
    for (const QueryRow& row : sample_) {
      const references::SeenKeys keys = rows.mask().keys_seen_by(row.position);
      first_keys_.push_back(keys.first);
      std::vector<double>& dots = dots_.emplace_back();
      for (std::int64_t key = keys.first; key < keys.end; ++key) dots.push_back(row.dot(key));
    }
  }

  double loss(const ScoreSettings& scores) const {
    double sum = 0;
    for (std::size_t i = 0; i < sample_.size(); ++i) {
      RowSoftmax softmax(sample_[i]);
      std::int64_t key = first_keys_[i];
      for (const double dot : dots_[i]) softmax.add(key++, scores.score(dot));
      sum += softmax.loss() + softmax.loss_of_lse(sample_[i].sink);
    }
    return sum;
  }

  /// The value within a factor of 2^`octaves` of `centre` that minimises `loss_of`, if it is
  /// clearly better than `rival_loss`.
  std::optional<double> best_value(const LossFunction& loss_of, double centre, int octaves,
                                   double rival_loss) const {
    const double best =
        centre * std::exp2(minimise([&](double x) { return loss_of(centre * std::exp2(x)); },
                                    /*centre=*/0, octaves, kFlatFraction * least_gain_));
    const double least = loss_of(best);
    if (least + least_gain_ >= rival_loss) return std::nullopt;
    constexpr int kFloat32Digits = 8;
    for (int digits = 1; digits < kFloat32Digits; ++digits) {
      const double rounded = with_significant_digits(best, digits);
      if (loss_of(rounded) < least + (least_gain_ / 2)) return rounded;
    }
    return with_significant_digits(best, kFloat32Digits);
  }

 private:
  std::vector<QueryRow> sample_;
  double least_gain_;
  /// For each row, the first key that it sees, and its dot products with the keys that it sees.
  std::vector<std::int64_t> first_keys_;
  std::vector<std::vector<double>> dots_;
};

/// The losses of sampled rows under each account of the rows' lengths.
struct SinkLosses {
  double fitted = 0;
  double declared = 0;
  double without_sinks = 0;
  /// The declared rows times one factor for each head, as a bug in a reduction might give.
  double constant_factor = 0;
};

/// Fits one head's sink to its sampled rows, and adds their losses to `losses`.
double fit_sink(const AttentionRows& rows, std::span<const QueryRow> sample, SinkLosses& losses) {
  std::vector<RowSoftmax> softmaxes(sample.begin(), sample.end());
  const double declared = sample.front().sink;
  double mean_lse = 0;
  double mean_factor = 0;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    softmaxes[i].add_keys(rows.mask().keys_seen_by(sample[i].position), rows.scores());
    mean_lse += softmaxes[i].lse() / static_cast<double>(sample.size());
    mean_factor += softmaxes[i].best_factor() / softmaxes[i].factor_of_sink(declared) /
                   static_cast<double>(sample.size());
  }
  const auto loss_with = [&](double sink, double factor = 1) {
    double sum = 0;
    for (const RowSoftmax& row : softmaxes) {
      sum += row.loss_with_factor(factor * row.factor_of_sink(sink)) + row.loss_of_lse(sink);
    }
    return sum;
  };
  // A sink further below the keys' lse has no effect, and one further above leaves nothing.
  constexpr int kReach = 40;
  const double sink =
      minimise(loss_with, mean_lse, kReach, kFlatFraction * rows.least_clear_gain());
  losses.fitted += loss_with(sink);
  losses.declared += loss_with(declared);
  losses.without_sinks += loss_with(-HUGE_VAL);
  losses.constant_factor += loss_with(declared, mean_factor);
  return sink;
}

}  // namespace

std::optional<double> fit_softcap(const AttentionRows& rows, std::span<const QueryRow> sample) {
  const ScoreFit fit(rows, sample);
  const auto loss_of = [&](double softcap) { return fit.loss({rows.scores().scale, softcap}); };
  return fit.best_value(loss_of, /*centre=*/8, /*octaves=*/7,
                        std::min(loss_of(rows.scores().softcap), loss_of(0)));
}

std::optional<double> fit_softmax_scale(const AttentionRows& rows,
                                        std::span<const QueryRow> sample) {
  const ScoreFit fit(rows, sample);
  const auto loss_of = [&](double scale) { return fit.loss({scale, rows.scores().softcap}); };
  return fit.best_value(loss_of, rows.scores().scale, /*octaves=*/5, fit.loss(rows.scores()));
}

std::optional<std::vector<float>> fit_sinks(AttentionRows& rows) {
  std::vector<float> sinks;
  SinkLosses losses;
  std::size_t row_count = 0;
  for (std::int64_t head = 0; head < rows.heads(); ++head) {
    const std::vector<QueryRow> sample = rows.sample(head, head + 1);
    if (sample.empty()) return std::nullopt;
    sinks.push_back(static_cast<float>(fit_sink(rows, sample, losses)));
    row_count += sample.size();
  }
  // A sink may matter in only one head, so the gain is measured against one head's rows.
  const double least_gain = least_gain_of_fit(rows, row_count / sinks.size(), rows.heads());
  if (losses.fitted + least_gain >= std::min(losses.declared, losses.without_sinks) ||
      losses.constant_factor + least_gain < losses.fitted) {
    return std::nullopt;
  }
  return sinks;
}

}  // namespace twinrank::validate::hints
