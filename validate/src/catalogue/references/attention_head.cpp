// The forward and backward passes of one attention head in float64, in FlashAttention's notation.
// Each value is a Noisy, which also holds the variance of the rounding error that correct code has.
// `precision.at(place)` is one rounding if the user has declared that the code rounds at that
// place, and otherwise no error. The "narrow" type is the one that such places round to.

#include "catalogue/references/attention_head.h"

#include <utility>

#include "catalogue/references/attention_scores.h"
#include "catalogue/references/parallel.h"
#include "catalogue/references/references.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::validate::references {
namespace {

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
  return finish_sums(masked_gemm(pairs, block.key_rows(by_key), error, sees), error);
}

/// The block's partial sums for dV = P^T dout or dK = dS^T Q. `pair(query, key)` gives P or dS.
template <typename Pair>
Matrix sums_over_queries(const Pair& pair, const Matrix& by_query, const QueryBlock& block,
                         const SumError& error) {
  const auto sees = [&](std::int64_t key, std::int64_t query) { return block.sees(query, key); };
  const Matrix weights = Matrix::from(block.keys, block.queries, [&](auto key, auto query) {
    return sees(key, query) ? pair(query, key) : Noisy{};
  });
  return masked_gemm(weights, block.query_rows(by_query), error, sees);
}

double log_sum_exp(const Logits& logits, std::int64_t query, SeenKeys keys) {
  const double largest = logits.largest[query];
  double sum = std::exp(logits.sinks.values[query] - largest);
  for (std::int64_t key = keys.first; key < keys.end; ++key) {
    sum += std::exp(logits.scores(query, key).value - largest);
  }
  return largest + std::log(sum);
}

/// The variance of the sum of a row of P. The sum is 1, so this is also the variance of the sum's
/// logarithm, which is the error of lse.
double row_sum_variance(const Probabilities& p, std::int64_t query,
                        const AttentionSettings& settings) {
  // A fast exponential may be a cubic polynomial. The relative error is then about 1e-4, and does
  // not average out over a row.
  constexpr double kCubicError = 1e-4;
  Sum sum;
  sum.add(p.sinks(query, 0));
  for (std::int64_t key = 0; key < p.keys.columns; ++key) sum.add(p.keys(query, key));
  return sum.result(settings.precision.dot(p.keys.columns)).variance +
         (settings.may_approximate() ? square(kCubicError) : 0);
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
std::int64_t pytorch_query_tiles(std::int64_t tokens) {
  return std::max(std::min<std::int64_t>(internal::divide_up(tokens, 32), 12),
                  internal::divide_up(tokens, 256));
}

/// The same kernel rounds dQ after each tile of 512 keys.
std::int64_t pytorch_key_tiles(std::int64_t tokens) { return internal::divide_up(tokens, 512); }

/// The error of a gradient's sum of `k` terms, which the code under test accumulates in `tiles`.
SumError gradient_error(std::int64_t k, std::int64_t tiles, const AttentionSettings& settings) {
  const Precision& precision = settings.precision;
  // The rounding after the last tile is the output's final rounding, which the judge adds.
  return precision.dot(k,
                       precision.at(Rounding::Place::blocks) + ring_merge_roundoff(settings) +
                           (precision.at(Rounding::Place::tiles) * static_cast<double>(tiles - 1)));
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

GradientErrors gradient_errors(const AttentionSettings& settings) {
  const std::int64_t tokens = settings.mask.tokens();
  const std::int64_t terms = settings.mask.most_keys_seen();
  // A masked tile adds zeros, which round nothing. Terms that start inside a tile touch one more.
  const auto tiles_touched = [&](const auto& tiles_in) {
    return std::min(tiles_in(tokens), tiles_in(terms) + 1);
  };
  // dK and dV also sum over all the query heads that share a key-value head.
  const std::int64_t heads = settings.heads_per_kv_head;
  return {gradient_error(terms, tiles_touched(pytorch_key_tiles), settings),
          gradient_error(terms * heads, tiles_touched(pytorch_query_tiles) * heads, settings)};
}

/// Each query's term in the sink's gradient. This is dS = P (dP - delta), where a sink's dP is 0.
Matrix sink_terms_of(const Matrix& p, const Matrix& delta, const Matrix& softmax_lse) {
  return p.map([&](Noisy weight, std::int64_t query, auto) {
    // An error in lse scales both the weight and `out`, and so reaches their product twice over.
    return weight * (Noisy{} - delta(query, 0)) * Noisy{1, 4 * softmax_lse.variances[query]};
  });
}

/// Returns the block's rows of dQ and of the sink's terms, and its partial sums of dK and dV.
HeadGradients block_gradients(const QueryBlock& block, const Head& head, const HeadResults& forward,
                              const Matrix& dout, const AttentionSettings& settings,
                              const GradientErrors& errors) {
  const Precision& precision = settings.precision;
  // dS may be stored before it is scaled, and then the scale multiplies the underflow error.
  Roundoff round_p_or_ds = precision.at(Rounding::Place::probabilities);
  round_p_or_ds.underflow *= std::max(1.0, square(settings.scale));

  const Logits logits = logits_of(head, block, settings);
  const Probabilities weights = probabilities_of(logits, forward.softmax_lse, block, settings);
  const Matrix p = weights.keys.rounded(round_p_or_ds);
  // dS = slopes (dP - delta) scale, where the slopes are P times the soft cap's derivative.
  const Matrix slopes = settings.softcap == 0 ? p : p.map([&](Noisy x, auto query, auto key) {
    return block.sees(query, key) ? x * softcap_derivative(logits.scores(query, key), settings) : x;
  });
  const Matrix delta = Matrix::from(block.queries, 1, [&](std::int64_t query, auto) {
    return delta_of(dout, forward.out, block.first_query + query, precision);
  });
  const Matrix ds =
      query_key_gemm(dout, head.v, block, precision).map([&](Noisy dp, auto query, auto key) {
        if (!block.sees(query, key)) return Noisy{};
        return round_p_or_ds(slopes(query, key) * (dp - Noisy{delta.values[query]}) *
                             Noisy{settings.scale});
      });
  // The errors of a query's delta and lse are the same for all keys, so they do not average out
  // over keys. They are added after the sum over keys, but before the sums over queries. By the
  // formula for dS, an error e in delta changes dS by scale P e, and dQ by scale (P K) e,
  // with the slopes in place of P under a soft cap.
  const auto with_lse_error = [&](Noisy x, std::int64_t query) {
    return x * Noisy{1, forward.softmax_lse.variances[block.first_query + query]};
  };
  const auto with_query_errors = [&](Noisy x, std::int64_t query, double sensitivity) {
    return with_lse_error(x, query) +
           Noisy{0, square(settings.scale * sensitivity) * delta.variances[query]};
  };
  const Matrix slopes_times_k = sums_over_keys(slopes, head.k, block, /*error=*/{});
  Matrix dq =
      sums_over_keys(ds, head.k, block, errors.over_keys).map([&](Noisy x, auto query, auto d) {
        return with_query_errors(x, query, slopes_times_k(query, d).value);
      });
  Matrix dk = sums_over_queries(
      [&](auto i, auto j) { return with_query_errors(ds(i, j), i, slopes(i, j).value); }, head.q,
      block, errors.over_queries);
  Matrix dv = sums_over_queries([&](auto i, auto j) { return with_lse_error(p(i, j), i); }, dout,
                                block, errors.over_queries);
  return {std::move(dq), std::move(dk), std::move(dv),
          sink_terms_of(weights.sinks.rounded(round_p_or_ds), delta,
                        block.query_rows(forward.softmax_lse))};
}

}  // namespace

AttentionSettings AttentionSettings::of(const Request& request) {
  const Parameters& parameters = request.parameters;
  // q and k are [batch, seq, heads, head_dim].
  const Shape& q = request.inputs.front().at("q").shape();
  const Shape& k = request.inputs.front().at("k").shape();
  require(q[2] % k[2] == 0, "kv_heads does not divide heads");
  return {.precision = request.precision_of("q"),
          .mask = ReferenceMask::of(parameters, request.inputs),
          .scale = parameters.contains("softmax_scale") ? parameters.number("softmax_scale")
                                                        : std::pow(q[3], -0.5),
          .softcap = parameters.number("softcap"),
          .heads_per_kv_head = q[2] / k[2]};
}

HeadResults attend(const Head& head, const AttentionSettings& settings) {
  const Precision& precision = settings.precision;
  const SumError over_keys =
      precision.dot(settings.mask.most_keys_seen(),
                    precision.at(Rounding::Place::blocks) + ring_merge_roundoff(settings));
  HeadResults results{Matrix(head.q.rows, head.v.columns), Matrix(head.q.rows, 1)};
  Matrix& lse = results.softmax_lse;
  in_parallel(QueryBlock::count(settings.mask), [&](std::int64_t index) {
    // The order is the exact lse, then P, then the variance of lse, which needs P, and then out.
    const QueryBlock block = QueryBlock::at(index, settings.mask);
    const Logits logits = logits_of(head, block, settings);
    for (std::int64_t query = 0; query < block.queries; ++query) {
      lse.values[block.first_query + query] = log_sum_exp(logits, query, block.seen[query]);
    }
    const Probabilities p = probabilities_of(logits, lse, block, settings);
    const Matrix rounded_p = p.keys.rounded(precision.at(Rounding::Place::probabilities));
    for (std::int64_t query = 0, row = block.first_query; query < block.queries; ++query, ++row) {
      // Each ring step rounds lse. The 1 stands for the relative error of the sum under the log.
      const Roundoff merges =
          (Roundoff::of(DType::float32) * static_cast<double>(settings.ring_size)) +
          ring_merge_roundoff(settings) + precision.at(Rounding::Place::scores);
      lse.variances[row] =
          row_sum_variance(p, query, settings) + merges.variance_at(1 + std::abs(lse.values[row]));
    }
    const Matrix out = sums_over_keys(rounded_p, head.v, block, over_keys);
    // An absolute error in lse is a relative error in the whole row of out.
    results.out.add_to_rows(block.first_query, out.map([&](Noisy x, std::int64_t query, auto) {
      return x * Noisy{1, lse.variances[block.first_query + query]};
    }));
    // A kernel may sum the rounded P, which adds P's rounding errors to lse. They are added last,
    // because normalising by that sum does not make `out` less accurate.
    for (std::int64_t i = 0; i < std::ssize(rounded_p.values); ++i) {
      lse.variances[block.first_query + (i / block.keys)] +=
          rounded_p.variances[i] - p.keys.variances[i];
    }
  });
  return results;
}

HeadGradients attend_backward(const Head& head, const HeadResults& forward, const Matrix& dout,
                              const AttentionSettings& settings) {
  const std::int64_t tokens = head.q.rows;
  const GradientErrors errors = gradient_errors(settings);
  HeadGradients grads{Matrix(tokens, head.q.columns), Matrix(tokens, head.k.columns),
                      Matrix(tokens, head.v.columns), Matrix(tokens, 1)};
  // Several blocks add to the same rows of dK and dV, so those additions run in a fixed order.
  in_parallel_then_in_order(
      QueryBlock::count(settings.mask), [&](std::int64_t index) -> SerialStep {
        const QueryBlock block = QueryBlock::at(index, settings.mask);
        return
            [&grads, block, part = block_gradients(block, head, forward, dout, settings, errors)] {
              grads.dq.add_to_rows(block.first_query, part.dq);
              grads.dk.add_to_rows(block.first_key, part.dk);
              grads.dv.add_to_rows(block.first_key, part.dv);
              grads.sink_terms.add_to_rows(block.first_query, part.sink_terms);
            };
      });
  grads.dk = finish_sums(grads.dk, errors.over_queries);
  grads.dv = finish_sums(grads.dv, errors.over_queries);
  return grads;
}

}  // namespace twinrank::validate::references
