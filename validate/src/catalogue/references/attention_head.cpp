// The forward and backward passes of one attention head in float64, in FlashAttention's notation.
// Each value is a Noisy, which also holds the variance of the rounding error that correct code has.
// `precision.at(place)` is one rounding if the user has declared that the code rounds at that
// place, and otherwise no error. The "narrow" type is the one that such places round to.

#include "catalogue/references/attention_head.h"

#include <utility>

#include "catalogue/references/parallel.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::validate::references {
namespace {

/// A block of consecutive queries, which sees at most the first `keys` keys. Query indices in the
/// member functions count from `first`.
struct QueryBlock {
  std::int64_t first = 0;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  bool causal = false;

  std::int64_t keys_seen_by(std::int64_t query) const { return causal ? first + query + 1 : keys; }
  bool sees(std::int64_t query, std::int64_t key) const { return key < keys_seen_by(query); }
};

/// The reference works on blocks, so that it never holds the whole [tokens, tokens] matrix S.
constexpr std::int64_t kBlockQueries = 64;

std::int64_t query_block_count(const Head& head) {
  return internal::divide_up(head.q.rows, kBlockQueries);
}

QueryBlock query_block_at(std::int64_t index, const Head& head, const AttentionSettings& settings) {
  const std::int64_t tokens = head.q.rows;
  const std::int64_t first = index * kBlockQueries;
  const std::int64_t queries = std::min(kBlockQueries, tokens - first);
  return {first, queries, settings.causal ? first + queries : tokens, settings.causal};
}

/// The block's part of Q K^T, or of dP = dout V^T. The `scores` place counts as 4 roundings of the
/// partial sums, which covers rounding a pre-scaled operand, the GEMM's result and the scaled
/// result.
Matrix query_key_gemm(const Matrix& by_query, const Matrix& by_key, const QueryBlock& block,
                      const Precision& precision) {
  return gemm(by_query.slice_rows(block.first, block.queries),
              by_key.slice_rows(0, block.keys).transposed(),
              precision.dot(by_key.columns, precision.at(Rounding::Place::scores) * 4));
}

/// The partial GEMM of weights and values. A masked pair, for which `sees(row, k)` is false, adds
/// nothing even if its value is NaN or infinite, whereas a plain GEMM would give 0 * NaN = NaN.
template <typename Sees>
Matrix masked_gemm(const Matrix& weights, const Matrix& values, const SumError& error,
                   const Sees& sees) {
  if (values.is_finite()) return partial_gemm(weights, values, error);
  Matrix sums = partial_gemm(
      weights, values.map([](Noisy x, auto...) { return std::isfinite(x.value) ? x : Noisy{}; }),
      error);
  for (std::int64_t k = 0; k < values.rows; ++k) {
    for (std::int64_t d = 0; d < values.columns; ++d) {
      if (std::isfinite(values(k, d).value)) continue;
      for (std::int64_t row = 0; row < weights.rows; ++row) {
        if (sees(row, k)) sums.set(row, d, sums(row, d) + weights(row, k) * values(k, d));
      }
    }
  }
  return sums;
}

/// Multiplies a [queries, keys] matrix by V or K, as for out = P V and dQ = dS K.
Matrix sums_over_keys(const Matrix& pairs, const Matrix& by_key, const QueryBlock& block,
                      const SumError& error) {
  const auto sees = [&](std::int64_t query, std::int64_t key) { return block.sees(query, key); };
  return finish_sums(masked_gemm(pairs, by_key.slice_rows(0, block.keys), error, sees), error);
}

/// The block's partial sums for dV = P^T dout or dK = dS^T Q. `pair(query, key)` gives P or dS.
template <typename Pair>
Matrix sums_over_queries(const Pair& pair, const Matrix& by_query, const QueryBlock& block,
                         const SumError& error) {
  const auto sees = [&](std::int64_t key, std::int64_t query) { return block.sees(query, key); };
  const Matrix weights = Matrix::from(block.keys, block.queries, [&](auto key, auto query) {
    return sees(key, query) ? pair(query, key) : Noisy{};
  });
  return masked_gemm(weights, by_query.slice_rows(block.first, block.queries), error, sees);
}

/// P = exp(S - lse), in float32. An absolute error in the exponent is a relative error in P. The
/// error of lse itself is common to a whole row, so the callers add that error later.
Matrix probabilities_of(const Matrix& qk, const Matrix& softmax_lse, const QueryBlock& block,
                        const AttentionSettings& settings) {
  const Roundoff float32 = Roundoff::of(DType::float32);
  return qk.map([&](Noisy pair, std::int64_t query, std::int64_t key) {
    if (!block.sees(query, key)) return Noisy{};
    const double lse = softmax_lse.values[block.first + query];
    const Noisy score = pair * Noisy{settings.scale};
    const double p = std::exp(score.value - lse);
    return float32({p, square(p) * (score.variance + float32.variance_at(lse))});
  });
}

double log_sum_exp(const Matrix& qk, std::int64_t query, std::int64_t keys, double scale) {
  double largest = -HUGE_VAL;
  for (std::int64_t key = 0; key < keys; ++key) {
    largest = std::max(largest, scale * qk(query, key).value);
  }
  double sum = 0;
  for (std::int64_t key = 0; key < keys; ++key) {
    sum += std::exp((scale * qk(query, key).value) - largest);
  }
  return largest + std::log(sum);
}

/// The variance of the sum of a row of P. The sum is 1, so this is also the variance of the sum's
/// logarithm, which is the error of lse.
double row_sum_variance(const Matrix& p, std::int64_t query, const Precision& precision) {
  // A kernel that rounds P to 16 bits may approximate the exponential by a cubic polynomial. The
  // relative error is then about 1e-4, and does not average out over a row.
  constexpr double kCubicError = 1e-4;
  const bool is_narrow =
      precision.has(Rounding::Place::probabilities) && is_narrow_float(precision.narrow_type());
  Sum sum;
  for (std::int64_t key = 0; key < p.columns; ++key) sum.add(p(query, key));
  return sum.result(precision.dot(p.columns)).variance + (is_narrow ? square(kCubicError) : 0);
}

/// A ring that merges in the narrow type computes out += weight (block - out) at every step. The
/// three operations count as two roundings of the running result, since the weight is below 1.
Roundoff ring_merge_roundoff(const AttentionSettings& settings) {
  return settings.precision.at(Rounding::Place::merges) *
         (2 * static_cast<double>(settings.ring_size));
}

/// An upper bound on the number of query tiles in PyTorch's cpu_flash_attention_backward, which
/// rounds dK and dV after each tile. A tile has 256 queries from 768 tokens on. Shorter sequences
/// use smaller tiles, and have at most 12.
double pytorch_query_tiles(std::int64_t tokens) {
  return static_cast<double>(std::max(std::min<std::int64_t>(internal::divide_up(tokens, 32), 12),
                                      internal::divide_up(tokens, 256)));
}

/// The error of a gradient's sum of `k` terms, which the code under test accumulates in `tiles`.
SumError gradient_error(std::int64_t k, double tiles, const AttentionSettings& settings) {
  const Precision& precision = settings.precision;
  // The rounding after the last tile is the output's final rounding, which the judge adds.
  return precision.dot(k, precision.at(Rounding::Place::blocks) + ring_merge_roundoff(settings) +
                              (precision.at(Rounding::Place::tiles) * (tiles - 1)));
}

/// delta = rowsum(dout * out) for one query, as in dS = P (dP - delta) scale. Unfused attention,
/// which declares `scores`, may round the products and the sum.
Noisy delta_of(const Matrix& dout, const Matrix& out, std::int64_t query,
               const Precision& precision) {
  Sum sum;
  for (std::int64_t d = 0; d < out.columns; ++d) sum.add(dout(query, d) * out(query, d));
  return sum.result(precision.dot(out.columns, precision.at(Rounding::Place::scores) * 2));
}

/// The errors of the sums over keys, which give dQ, and over queries, which give dK and dV.
struct GradientErrors {
  SumError over_keys;
  SumError over_queries;
};

/// Returns the block's rows of dQ, and the block's partial sums of dK and dV.
HeadGradients block_gradients(const QueryBlock& block, const Head& head, const HeadResults& forward,
                              const Matrix& dout, const AttentionSettings& settings,
                              const GradientErrors& errors) {
  const Precision& precision = settings.precision;
  // dS may be stored before it is scaled, and then the scale multiplies the underflow error.
  Roundoff round_p_or_ds = precision.at(Rounding::Place::probabilities);
  round_p_or_ds.underflow *= std::max(1.0, square(settings.scale));

  const Matrix p = probabilities_of(query_key_gemm(head.q, head.k, block, precision),
                                    forward.softmax_lse, block, settings)
                       .rounded(round_p_or_ds);
  const Matrix delta = Matrix::from(block.queries, 1, [&](std::int64_t query, auto) {
    return delta_of(dout, forward.out, block.first + query, precision);
  });
  const Matrix ds =
      query_key_gemm(dout, head.v, block, precision).map([&](Noisy dp, auto query, auto key) {
        if (!block.sees(query, key)) return Noisy{};
        return round_p_or_ds(p(query, key) * (dp - Noisy{delta.values[query]}) *
                             Noisy{settings.scale});
      });
  // The errors of a query's delta and lse are the same for all keys, so they do not average out
  // over keys. They are added after the sum over keys, but before the sums over queries. By the
  // formula for dS, an error e in delta changes dS by scale P e, and dQ by scale (P K) e.
  const auto with_lse_error = [&](Noisy x, std::int64_t query) {
    return x * Noisy{1, forward.softmax_lse.variances[block.first + query]};
  };
  const auto with_query_errors = [&](Noisy x, std::int64_t query, double sensitivity) {
    return with_lse_error(x, query) +
           Noisy{0, square(settings.scale * sensitivity) * delta.variances[query]};
  };
  const Matrix p_times_k = sums_over_keys(p, head.k, block, /*error=*/{});
  Matrix dq =
      sums_over_keys(ds, head.k, block, errors.over_keys).map([&](Noisy x, auto query, auto d) {
        return with_query_errors(x, query, p_times_k(query, d).value);
      });
  Matrix dk = sums_over_queries(
      [&](auto i, auto j) { return with_query_errors(ds(i, j), i, p(i, j).value); }, head.q, block,
      errors.over_queries);
  Matrix dv = sums_over_queries([&](auto i, auto j) { return with_lse_error(p(i, j), i); }, dout,
                                block, errors.over_queries);
  return {std::move(dq), std::move(dk), std::move(dv)};
}

}  // namespace

HeadResults attend(const Head& head, const AttentionSettings& settings) {
  const Precision& precision = settings.precision;
  const SumError over_keys = precision.dot(
      head.k.rows, precision.at(Rounding::Place::blocks) + ring_merge_roundoff(settings));
  HeadResults results{Matrix(head.q.rows, head.v.columns), Matrix(head.q.rows, 1)};
  Matrix& lse = results.softmax_lse;
  in_parallel(query_block_count(head), [&](std::int64_t index) {
    // The order is the exact lse, then P, then the variance of lse, which needs P, and then out.
    const QueryBlock block = query_block_at(index, head, settings);
    const Matrix qk = query_key_gemm(head.q, head.k, block, precision);
    for (std::int64_t query = 0; query < block.queries; ++query) {
      lse.values[block.first + query] =
          log_sum_exp(qk, query, block.keys_seen_by(query), settings.scale);
    }
    const Matrix p = probabilities_of(qk, lse, block, settings);
    const Matrix rounded_p = p.rounded(precision.at(Rounding::Place::probabilities));
    for (std::int64_t query = 0, row = block.first; query < block.queries; ++query, ++row) {
      // Each ring step rounds lse. The 1 stands for the relative error of the sum under the log.
      const Roundoff merges =
          (Roundoff::of(DType::float32) * static_cast<double>(settings.ring_size)) +
          ring_merge_roundoff(settings) + precision.at(Rounding::Place::scores);
      lse.variances[row] =
          row_sum_variance(p, query, precision) + merges.variance_at(1 + std::abs(lse.values[row]));
    }
    const Matrix out = sums_over_keys(rounded_p, head.v, block, over_keys);
    // An absolute error in lse is a relative error in the whole row of out.
    results.out.add_to_rows(block.first, out.map([&](Noisy x, std::int64_t query, auto) {
      return x * Noisy{1, lse.variances[block.first + query]};
    }));
    // A kernel may sum the rounded P, which adds P's rounding errors to lse. They are added last,
    // because normalising by that sum does not make `out` less accurate.
    for (std::int64_t i = 0; i < std::ssize(p.values); ++i) {
      lse.variances[block.first + (i / p.columns)] += rounded_p.variances[i] - p.variances[i];
    }
  });
  return results;
}

HeadGradients attend_backward(const Head& head, const HeadResults& forward, const Matrix& dout,
                              const AttentionSettings& settings) {
  const std::int64_t tokens = head.q.rows;
  const auto heads_per_kv_head = static_cast<double>(settings.heads_per_kv_head);
  // PyTorch's CPU kernel rounds dQ after each tile of 512 keys. dK and dV also sum over all the
  // query heads that share a key-value head.
  const GradientErrors errors{
      gradient_error(tokens, static_cast<double>(internal::divide_up(tokens, 512)), settings),
      gradient_error(tokens * settings.heads_per_kv_head,
                     heads_per_kv_head * pytorch_query_tiles(tokens), settings)};

  const Matrix zero(tokens, head.q.columns);
  HeadGradients grads{zero, zero, zero};
  // Every block adds to the same rows of dK and dV, so those additions run in a fixed order.
  in_parallel_then_in_order(query_block_count(head), [&](std::int64_t index) -> SerialStep {
    const QueryBlock block = query_block_at(index, head, settings);
    return [&grads, block, part = block_gradients(block, head, forward, dout, settings, errors)] {
      grads.dq.add_to_rows(block.first, part.dq);
      grads.dk.add_to_rows(0, part.dk);
      grads.dv.add_to_rows(0, part.dv);
    };
  });
  return {grads.dq, finish_sums(grads.dk, errors.over_queries),
          finish_sums(grads.dv, errors.over_queries)};
}

}  // namespace twinrank::validate::references
