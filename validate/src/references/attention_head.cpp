#include "references/attention_head.h"

#include <utility>

#include "references/parallel.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::validate::references {
namespace {

/// Queries that are taken together, and the keys that any of them sees.
struct Band {
  std::int64_t first = 0;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  bool causal = false;

  std::int64_t keys_seen_by(std::int64_t query) const { return causal ? first + query + 1 : keys; }
  bool sees(std::int64_t query, std::int64_t key) const { return key < keys_seen_by(query); }
};

constexpr std::int64_t kBandQueries = 64;

std::int64_t bands_in(const Head& head) { return internal::divide_up(head.q.rows, kBandQueries); }

Band band_at(std::int64_t index, const Head& head, const AttentionRules& rules) {
  const std::int64_t tokens = head.q.rows;
  const std::int64_t first = index * kBandQueries;
  const std::int64_t queries = std::min(kBandQueries, tokens - first);
  return {first, queries, rules.causal ? first + queries : tokens, rules.causal};
}

/// Each of the band's rows of `by_query` times each row of `by_key`. Where scores are rounded, so
/// are a scaled operand, this product, and its scaling.
Matrix pairs_of(const Matrix& by_query, const Matrix& by_key, const Band& band,
                const Precision& precision) {
  return product(by_query.some_rows(band.first, band.queries),
                 by_key.some_rows(0, band.keys).transposed(),
                 precision.dot(by_key.columns, precision.at(Rounding::Place::scores) * 4));
}

/// weights × values, in which a masked pair adds nothing, whatever its value is.
template <typename Sees>
Matrix masked_product(const Matrix& weights, const Matrix& values, const SumError& error,
                      const Sees& sees) {
  if (values.is_finite()) return partial_product(weights, values, error);
  Matrix sums = partial_product(
      weights, values.map([](Noisy x, auto...) { return std::isfinite(x.value) ? x : Noisy{}; }),
      error);
  for (std::int64_t term = 0; term < values.rows; ++term) {
    for (std::int64_t d = 0; d < values.columns; ++d) {
      if (std::isfinite(values(term, d).value)) continue;
      for (std::int64_t row = 0; row < weights.rows; ++row) {
        if (sees(row, term)) sums.set(row, d, sums(row, d) + weights(row, term) * values(term, d));
      }
    }
  }
  return sums;
}

Matrix sums_over_keys(const Matrix& pairs, const Matrix& by_key, const Band& band,
                      const SumError& error) {
  const auto sees = [&](std::int64_t query, std::int64_t key) { return band.sees(query, key); };
  return finish_sums(masked_product(pairs, by_key.some_rows(0, band.keys), error, sees), error);
}

/// The band's part of them. `pair(query, key)` gives a weight.
template <typename Pair>
Matrix sums_over_queries(const Pair& pair, const Matrix& by_query, const Band& band,
                         const SumError& error) {
  const auto sees = [&](std::int64_t key, std::int64_t query) { return band.sees(query, key); };
  const Matrix weights = Matrix::from(band.keys, band.queries, [&](auto key, auto query) {
    return sees(key, query) ? pair(query, key) : Noisy{};
  });
  return masked_product(weights, by_query.some_rows(band.first, band.queries), error, sees);
}

/// P, as exact code would have it from scores with these errors.
Matrix probabilities_of(const Matrix& products, const Matrix& softmax_lse, const Band& band,
                        const AttentionRules& rules) {
  const Roundoff float32 = Roundoff::of(DType::float32);
  return products.map([&](Noisy pair, std::int64_t query, std::int64_t key) {
    if (!band.sees(query, key)) return Noisy{};
    const double lse = softmax_lse.values[band.first + query];
    const Noisy score = pair * Noisy{rules.scale};
    const double p = std::exp(score.value - lse);
    return float32({p, square(p) * (score.variance + float32.variance_at(lse))});
  });
}

double log_sum_exp(const Matrix& products, std::int64_t query, std::int64_t keys, double scale) {
  double largest = -HUGE_VAL;
  for (std::int64_t key = 0; key < keys; ++key) {
    largest = std::max(largest, scale * products(query, key).value);
  }
  double sum = 0;
  for (std::int64_t key = 0; key < keys; ++key) {
    sum += std::exp((scale * products(query, key).value) - largest);
  }
  return largest + std::log(sum);
}

/// Of the sum of a row of P, which is also that of its logarithm.
double row_sum_variance(const Matrix& p, std::int64_t query, const Precision& precision) {
  // A kernel that will round P may take its exponential from a cubic, whose error has a bias.
  constexpr double kCubicError = 1e-4;
  const bool is_narrow =
      precision.has(Rounding::Place::probabilities) && precision.narrow_type() != DType::float32;
  Sum sum;
  for (std::int64_t key = 0; key < p.columns; ++key) sum.add(p(query, key));
  return sum.result(precision.dot(p.columns)).variance + (is_narrow ? square(kCubicError) : 0);
}

/// A merge in the narrow type takes a difference, a product and a sum.
Roundoff ring_merges(const AttentionRules& rules) {
  return rules.precision.at(Rounding::Place::merges) * (2 * static_cast<double>(rules.ring_size));
}

/// How often PyTorch's kernel for the CPU rounds a sum over that many queries, at most. Its tiles
/// have 32 to 256 of them, and 512 keys.
double query_tiles(std::int64_t tokens) {
  return static_cast<double>(std::max(std::min<std::int64_t>(internal::divide_up(tokens, 32), 12),
                                      internal::divide_up(tokens, 256)));
}

SumError gradient_error(std::int64_t terms, double tiles, const AttentionRules& rules) {
  const Precision& precision = rules.precision;
  // The last tile's rounding is the result's own.
  return precision.dot(terms, precision.at(Rounding::Place::blocks) + ring_merges(rules) +
                                  (precision.at(Rounding::Place::tiles) * (tiles - 1)));
}

/// rowsum(dout * out), which a query subtracts from all its dP.
Noisy delta_of(const Matrix& dout, const Matrix& out, std::int64_t query,
               const Precision& precision) {
  Sum sum;
  for (std::int64_t d = 0; d < out.columns; ++d) sum.add(dout(query, d) * out(query, d));
  return sum.result(precision.dot(out.columns, precision.at(Rounding::Place::scores) * 2));
}

struct GradientErrors {
  SumError over_keys;
  SumError over_queries;
};

/// The band's rows of dq, and its part of the sums for the keys that it sees.
HeadGradients band_gradients(const Band& band, const Head& head, const HeadResults& forward,
                             const Matrix& dout, const AttentionRules& rules,
                             const GradientErrors& errors) {
  const Precision& precision = rules.precision;
  // dS may underflow before its scaling or after.
  Roundoff stored = precision.at(Rounding::Place::probabilities);
  stored.underflow *= std::max(1.0, square(rules.scale));

  const Matrix p =
      probabilities_of(pairs_of(head.q, head.k, band, precision), forward.softmax_lse, band, rules)
          .rounded(stored);
  const Matrix delta = Matrix::from(band.queries, 1, [&](std::int64_t query, auto) {
    return delta_of(dout, forward.out, band.first + query, precision);
  });
  const Matrix ds =
      pairs_of(dout, head.v, band, precision).map([&](Noisy dp, auto query, auto key) {
        if (!band.sees(query, key)) return Noisy{};
        return stored(p(query, key) * (dp - Noisy{delta.values[query]}) * Noisy{rules.scale});
      });
  // The errors of a query's delta and lse are common to all its keys, so they come in after the
  // sum over keys, and before those over queries.
  const auto with_lse_error = [&](Noisy x, std::int64_t query) {
    return x * Noisy{1, forward.softmax_lse.variances[band.first + query]};
  };
  const auto with_query_errors = [&](Noisy x, std::int64_t query, double per_delta) {
    return with_lse_error(x, query) +
           Noisy{0, square(rules.scale * per_delta) * delta.variances[query]};
  };
  const Matrix mean_key = sums_over_keys(p, head.k, band, {});
  Matrix dq =
      sums_over_keys(ds, head.k, band, errors.over_keys).map([&](Noisy x, auto query, auto d) {
        return with_query_errors(x, query, mean_key(query, d).value);
      });
  Matrix dk = sums_over_queries(
      [&](auto i, auto j) { return with_query_errors(ds(i, j), i, p(i, j).value); }, head.q, band,
      errors.over_queries);
  Matrix dv = sums_over_queries([&](auto i, auto j) { return with_lse_error(p(i, j), i); }, dout,
                                band, errors.over_queries);
  return {std::move(dq), std::move(dk), std::move(dv)};
}

}  // namespace

HeadResults attend(const Head& head, const AttentionRules& rules) {
  const Precision& precision = rules.precision;
  const SumError over_keys =
      precision.dot(head.k.rows, precision.at(Rounding::Place::blocks) + ring_merges(rules));
  HeadResults results{Matrix(head.q.rows, head.v.columns), Matrix(head.q.rows, 1)};
  Matrix& lse = results.softmax_lse;
  in_parallel(bands_in(head), [&](std::int64_t index) {
    const Band band = band_at(index, head, rules);
    const Matrix products = pairs_of(head.q, head.k, band, precision);
    for (std::int64_t query = 0; query < band.queries; ++query) {
      lse.values[band.first + query] =
          log_sum_exp(products, query, band.keys_seen_by(query), rules.scale);
    }
    const Matrix p = probabilities_of(products, lse, band, rules);
    const Matrix stored_p = p.rounded(precision.at(Rounding::Place::probabilities));
    for (std::int64_t query = 0, row = band.first; query < band.queries; ++query, ++row) {
      const Roundoff merges =
          (Roundoff::of(DType::float32) * static_cast<double>(rules.ring_size)) +
          ring_merges(rules) + precision.at(Rounding::Place::scores);
      lse.variances[row] =
          row_sum_variance(p, query, precision) + merges.variance_at(1 + std::abs(lse.values[row]));
    }
    const Matrix out = sums_over_keys(stored_p, head.v, band, over_keys);
    results.out.add_to_rows(band.first, out.map([&](Noisy x, std::int64_t query, auto) {
      return x * Noisy{1, lse.variances[band.first + query]};
    }));
    // The sum may be of P as it is stored. Dividing by that makes `out` no worse.
    for (std::int64_t i = 0; i < std::ssize(p.values); ++i) {
      lse.variances[band.first + (i / p.columns)] += stored_p.variances[i] - p.variances[i];
    }
  });
  return results;
}

HeadGradients attend_backward(const Head& head, const HeadResults& forward, const Matrix& dout,
                              const AttentionRules& rules) {
  const std::int64_t tokens = head.q.rows;
  const auto group = static_cast<double>(rules.heads_per_kv_head);
  const GradientErrors errors{
      gradient_error(tokens, static_cast<double>(internal::divide_up(tokens, 512)), rules),
      gradient_error(tokens * rules.heads_per_kv_head, group * query_tiles(tokens), rules)};

  const Matrix none(tokens, head.q.columns);
  HeadGradients grads{none, none, none};
  in_parallel_then_in_order(bands_in(head), [&](std::int64_t index) -> Sequel {
    const Band band = band_at(index, head, rules);
    return [&grads, band, part = band_gradients(band, head, forward, dout, rules, errors)] {
      grads.dq.add_to_rows(band.first, part.dq);
      grads.dk.add_to_rows(0, part.dk);
      grads.dv.add_to_rows(0, part.dv);
    };
  });
  return {grads.dq, finish_sums(grads.dk, errors.over_queries),
          finish_sums(grads.dv, errors.over_queries)};
}

}  // namespace twinrank::validate::references
