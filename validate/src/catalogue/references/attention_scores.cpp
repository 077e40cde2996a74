// Scores, soft-capping, sinks and probabilities in float64, each with the variance of its rounding
// error. The place `scores` stands for unfused attention, in which every step stores its result in
// the "narrow" type: the tokens' 16-bit type, or autocast's.

#include "catalogue/references/attention_scores.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "catalogue/references/float64_gemm.h"
#include "catalogue/references/wide_vectors.h"

namespace twinrank::validate::references {
namespace {

/// softcap tanh(score / softcap).
Noisy soft_capped(Noisy score, const AttentionSettings& settings) {
  const Precision& precision = settings.precision;
  const double cap = settings.softcap;
  const Roundoff step = precision.float32_then(Rounding::Place::scores);
  const Noisy ratio = step(score * Noisy{1 / cap});
  const double t = std::tanh(ratio.value);
  // A kernel that rounds P to 16 bits may use the GPU's approximate tanh, whose relative error is
  // at most 2^-11, as one rounding to float16 is.
  const Roundoff approximation{settings.may_approximate() ? Roundoff::of(DType::float16).relative
                                                          : 0};
  const Noisy tanh = (step + approximation)({t, square(1 - square(t)) * ratio.variance});
  // Code that takes tanh from an exponential, as 2 sigmoid(2x) - 1, has an absolute error of about
  // 2^-24. A cap far above those in use would make that allowance hide real bugs.
  constexpr double kLargestCapInUse = 100;
  const Noisy cancellation{0, square(0x1p-24 * std::min(cap, kLargestCapInUse))};
  return step(tanh * Noisy{cap}) + cancellation;
}

/// Unfused attention with sinks, as gpt-oss has it, stores each logit less the row's largest.
Roundoff shift_roundoff(const Head& head, const Precision& precision) {
  return head.sinks ? precision.at(Rounding::Place::scores) : Roundoff{};
}

/// p = exp(logit - lse) with its error. An absolute error in the exponent is a relative error in p.
Noisy with_exponent_error(double p, Noisy logit, Softmax softmax, Roundoff shift,
                          Roundoff float32) {
  const double exponent_variance = logit.variance + float32.variance_at(softmax.lse) +
                                   shift.variance_at(logit.value - softmax.largest);
  // A logit of minus infinity has a variance that is infinite or NaN, and gives p = 0 exactly.
  const double capped = std::min(std::numeric_limits<double>::max(), exponent_variance);
  return {p, (square(p) * capped) + float32.variance_at(p)};
}

/// An online softmax: the sum of exp(logit - largest) over the logits so far.
struct RunningSoftmax {
  /// Overwrites the logits.
  void add(std::span<double> logits) {
    const double before = largest;
    largest = std::reduce(logits.begin(), logits.end(), largest,
                          [](double a, double b) { return std::max(a, b); });
    const double shift = largest == -HUGE_VAL ? 0 : largest;
    if (largest != before) sum *= std::exp(before - shift);
    for (double& logit : logits) logit -= shift;
    exponentiate(logits);
    sum += std::reduce(logits.begin(), logits.end());
  }
  Softmax result() const { return {largest == -HUGE_VAL ? NAN : largest + std::log(sum), largest}; }

  double largest = -HUGE_VAL;
  double sum = 0;
};

}  // namespace

SumError query_key_error(std::int64_t width, const Precision& precision) {
  // The `scores` place counts as 4 roundings of the partial sums, which covers rounding a
  // pre-scaled operand, the GEMM's result and the scaled result.
  return precision.dot(width, precision.at(Rounding::Place::scores) * 4);
}

Noisy softcap_derivative(Noisy score, const AttentionSettings& settings) {
  // Unfused attention differentiates the multiplication, tanh and the division one at a time.
  const Roundoff steps = settings.precision.float32_then(Rounding::Place::scores) * 3;
  const Noisy tanh = score * Noisy{1 / settings.softcap};
  const Noisy squared{square(tanh.value), square(2 * tanh.value) * tanh.variance};
  return steps(Noisy{1} - Roundoff::of(DType::float32)(squared));
}

Noisy sink_probability(const Head& head, std::int64_t query, Softmax softmax,
                       const AttentionSettings& settings) {
  if (!head.sinks || head.sinks->values[query] == -HUGE_VAL) return {};
  // A kernel converts the sink to base 2, and unfused attention to the scores' type.
  const Precision& precision = settings.precision;
  const Noisy sink = precision.float32_then(Rounding::Place::scores)((*head.sinks)(query, 0));
  return with_exponent_error(std::exp(sink.value - softmax.lse), sink, softmax,
                             shift_roundoff(head, precision), Roundoff::of(DType::float32));
}

QueryBlock::QueryBlock(const Head& head, const SummedTensor& q, const SummedTensor& k,
                       std::span<const std::int64_t> queries, const AttentionSettings& settings)
    : head_(&head),
      keys_(&k),
      queries_(queries),
      settings_(&settings),
      dot_error_(query_key_error(head.q.width, settings.precision)),
      shift_(shift_roundoff(head, settings.precision)) {
  q_.load(q, queries);
}

std::vector<Softmax> QueryBlock::softmaxes(std::span<const std::int64_t> keys) {
  std::vector<RunningSoftmax> running(queries_.size());
  for (std::size_t i = 0; head_->sinks && i < queries_.size(); ++i) {
    double sink = head_->sinks->values[queries_[i]];
    running[i].add({&sink, 1});
  }
  const double scale = settings_->scale;
  const double cap = settings_->softcap;
  std::vector<double> dots;
  // This is 24 MiB, which the allocator still reuses from block to block.
  constexpr std::int64_t kMostKeptDots = 3 << 20;
  const std::int64_t pairs =
      std::ssize(queries_) * keys_seen_among(keys, queries_, settings_->mask).count();
  kept_dots_.reserve(std::min(pairs, kMostKeptDots));
  std::int64_t dots_computed = 0;
  for_each_tile(queries_, keys, settings_->mask, [&](const Tile& tile) {
    k_.load(*keys_, tile.keys);
    set_dot_products(tile, q_.values, k_.values, q_.width, dots);
    dots_computed += std::ssize(dots);
    if (dots_computed <= kMostKeptDots)
      kept_dots_.insert(kept_dots_.end(), dots.begin(), dots.end());
    with_wide_vectors([&] {
      for (std::int64_t row = 0; row < tile.queries(); ++row) {
        const std::span<double> logits = std::span(dots).subspan(
            (row * tile.columns()) + tile.seen[row].first, tile.seen[row].count());
        for (double& logit : logits) logit *= scale;
        if (cap > 0) {
          for (double& logit : logits) logit = std::tanh(logit * (1 / cap)) * cap;
        }
        running[tile.first_query + row].add(logits);
      }
    });
  });
  std::vector<Softmax> results(running.size());
  std::ranges::transform(running, results.begin(), &RunningSoftmax::result);
  return results;
}

void QueryBlock::load(const Tile& tile, std::span<const Softmax> softmaxes) {
  k_.load(*keys_, tile.keys);
  // Until `load_row`, the variances hold the sums of the squared terms.
  scores_.rows = tile.queries();
  scores_.columns = tile.columns();
  if (dots_read_ < std::ssize(kept_dots_)) {
    const auto first = kept_dots_.begin() + dots_read_;
    scores_.values.assign(first, first + (tile.queries() * tile.columns()));
    dots_read_ += std::ssize(scores_.values);
  } else {
    set_dot_products(tile, q_.values, k_.values, q_.width, scores_.values);
  }
  set_squared_terms(tile, q_, k_, dot_error_, scores_.variances);
  probabilities_.reset(tile.queries(), tile.columns());
  with_wide_vectors([&] {
    for (std::int64_t row = 0; row < tile.queries(); ++row) {
      const std::int64_t start = row * tile.columns();
      load_row(start + tile.seen[row].first, start + tile.seen[row].end,
               softmaxes[tile.first_query + row]);
    }
  });
}

/// `first` and `end` are flat indices in the tile. Each loop is simple enough to be vectorised.
void QueryBlock::load_row(std::int64_t first, std::int64_t end, Softmax softmax) {
  const SumError error = dot_error_;
  const double scale = settings_->scale;
  for (std::int64_t i = first; i < end; ++i) {
    const Noisy dot = with_dot_error(scores_.values[i], scores_.variances[i], error);
    scores_.set_flat(i, {dot.value * scale, dot.variance * square(scale)});
  }
  for (std::int64_t i = first; settings_->softcap > 0 && i < end; ++i) {
    scores_.set_flat(i, soft_capped(scores_.flat(i), *settings_));
  }
  std::vector<double>& p = probabilities_.values;
  for (std::int64_t i = first; i < end; ++i) p[i] = scores_.values[i] - softmax.lse;
  exponentiate(std::span(p).subspan(first, end - first));
  const Roundoff shift = shift_;
  const Roundoff float32 = float32_;
  for (std::int64_t i = first; i < end; ++i) {
    probabilities_.variances[i] =
        with_exponent_error(p[i], scores_.flat(i), softmax, shift, float32).variance;
  }
}

}  // namespace twinrank::validate::references
