// Scores, soft-capping, sinks and probabilities in float64, each with the variance of its rounding
// error. The place `scores` stands for unfused attention, in which every step stores its result in
// the "narrow" type: the tokens' 16-bit type, or autocast's.

#include "catalogue/references/attention_scores.h"

#include <algorithm>
#include <cmath>

#include "twinrank/core/internal/memory.h"

namespace twinrank::validate::references {
namespace {

constexpr std::int64_t kBlockQueries = 64;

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

}  // namespace

std::int64_t QueryBlock::count(const ReferenceMask& mask) {
  return internal::divide_up(mask.tokens(), kBlockQueries);
}

QueryBlock QueryBlock::at(std::int64_t index, const ReferenceMask& mask) {
  const std::int64_t first = index * kBlockQueries;
  const std::int64_t end = std::min(first + kBlockQueries, mask.tokens());
  const std::int64_t first_key = mask.keys_seen_by(first).first;
  QueryBlock block{.first_query = first,
                   .queries = end - first,
                   .first_key = first_key,
                   .keys = mask.keys_seen_by(end - 1).end - first_key};
  for (std::int64_t query = first; query < end; ++query) {
    const SeenKeys keys = mask.keys_seen_by(query);
    block.seen.push_back({keys.first - first_key, keys.end - first_key});
  }
  return block;
}

Matrix query_key_gemm(const Matrix& by_query, const Matrix& by_key, const QueryBlock& block,
                      const Precision& precision) {
  // The `scores` place counts as 4 roundings of the partial sums, which covers rounding a
  // pre-scaled operand, the GEMM's result and the scaled result.
  return gemm(block.query_rows(by_query), block.key_rows(by_key).transposed(),
              precision.dot(by_key.columns, precision.at(Rounding::Place::scores) * 4));
}

Logits logits_of(const Head& head, const QueryBlock& block, const AttentionSettings& settings) {
  Logits logits{query_key_gemm(head.q, head.k, block, settings.precision),
                Matrix(block.queries, 1)};
  for (std::int64_t query = 0; query < block.queries; ++query) {
    double largest = head.sinks ? head.sinks->values[block.first_query + query] : -HUGE_VAL;
    logits.sinks.set(query, 0, {largest});
    for (std::int64_t key = block.seen[query].first; key < block.seen[query].end; ++key) {
      Noisy score = logits.scores(query, key) * Noisy{settings.scale};
      if (settings.softcap > 0) score = soft_capped(score, settings);
      logits.scores.set(query, key, score);
      largest = std::max(largest, score.value);
    }
    logits.largest.push_back(largest);
  }
  return logits;
}

Noisy softcap_derivative(Noisy score, const AttentionSettings& settings) {
  // Unfused attention differentiates the multiplication, tanh and the division one at a time.
  const Roundoff steps = settings.precision.float32_then(Rounding::Place::scores) * 3;
  const Noisy tanh = score * Noisy{1 / settings.softcap};
  const Noisy squared{square(tanh.value), square(2 * tanh.value) * tanh.variance};
  return steps(Noisy{1} - Roundoff::of(DType::float32)(squared));
}

Probabilities probabilities_of(const Logits& logits, const Matrix& softmax_lse,
                               const QueryBlock& block, const AttentionSettings& settings) {
  const Roundoff float32 = Roundoff::of(DType::float32);
  const auto probability = [&](Noisy logit, std::int64_t query) {
    const double lse = softmax_lse.values[block.first_query + query];
    // Unfused attention with sinks, as gpt-oss has it, stores each logit less the row's largest.
    const bool has_sink = logits.sinks.values[query] != -HUGE_VAL;
    const Roundoff shift = has_sink ? settings.precision.at(Rounding::Place::scores) : Roundoff{};
    // An absolute error in the exponent is a relative error in P.
    const double exponent_variance = logit.variance + float32.variance_at(lse) +
                                     shift.variance_at(logit.value - logits.largest[query]);
    const double p = std::exp(logit.value - lse);
    return p == 0 ? Noisy{} : float32({p, square(p) * exponent_variance});
  };
  return {logits.scores.map([&](Noisy score, std::int64_t query, std::int64_t key) {
            return block.sees(query, key) ? probability(score, query) : Noisy{};
          }),
          logits.sinks.map([&](Noisy sink, std::int64_t query, auto) {
            if (sink.value == -HUGE_VAL) return Noisy{};
            // A kernel converts the sink to base 2, and unfused attention to the scores' type.
            return probability(settings.precision.float32_then(Rounding::Place::scores)(sink),
                               query);
          })};
}

}  // namespace twinrank::validate::references
