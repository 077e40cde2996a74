// The backward pass of one attention head in float64, with the variances of its rounding errors.

#include <algorithm>
#include <utility>

#include "catalogue/references/attention_head.h"
#include "catalogue/references/attention_scores.h"
#include "catalogue/references/attention_sums.h"
#include "catalogue/references/parallel.h"
#include "catalogue/references/wide_vectors.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::validate::references {
namespace {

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
  const auto roundings = static_cast<double>(tiles - 1);
  const Roundoff after_tiles = precision.at(Rounding::Place::tiles) * roundings;
  SumError error = precision.dot(
      k, precision.at(Rounding::Place::blocks) + ring_merge_roundoff(settings) + after_tiles);
  // Equal terms give equal tiles, which round alike.
  error.if_terms_are_equal += after_tiles.relative * (roundings - 1);
  return error;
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

/// dS may be stored before it is scaled, and then the scale multiplies the underflow error.
Roundoff roundoff_of_p_or_ds(const AttentionSettings& settings) {
  Roundoff roundoff = settings.precision.at(Rounding::Place::probabilities);
  roundoff.underflow *= std::max(1.0, square(settings.scale));
  return roundoff;
}

/// Which gradients a pass over the tiles computes.
struct WantedGradients {
  bool of_queries = false;
  bool of_keys = false;
};

class BackwardPass {
 public:
  BackwardPass(const Head& head, const BackwardInputs& inputs, const AttentionSettings& settings)
      : head_(&head),
        inputs_(&inputs),
        settings_(&settings),
        equal_keys_(head.k, settings.mask, EqualTokens::Role::keys),
        equal_queries_(head.q, settings.mask, EqualTokens::Role::queries),
        q_(head.q, equal_queries_),
        dout_(inputs.dout, equal_queries_),
        k_(head.k, equal_keys_),
        v_(head.v, equal_keys_),
        errors_(gradient_errors(settings)),
        dp_error_(query_key_error(head.v.width, settings.precision)),
        round_p_or_ds_(roundoff_of_p_or_ds(settings)) {
    errors_.over_keys = errors_.over_keys.with_equal_terms(equal_keys_.share);
    errors_.over_queries = errors_.over_queries.with_equal_terms(equal_queries_.share);
  }

  /// The sums over the pairs of these queries and keys. A gradient that is not wanted has no rows.
  HeadGradients gradients(Positions queries, Positions keys, WantedGradients wanted) const {
    HeadGradients grads = zeros_for(std::ssize(queries), std::ssize(keys), wanted);
    // Several tasks add to the same rows of dK and dV, so those additions run in a fixed order. A
    // task takes two blocks, which halves the partial sums to allocate and add.
    const std::int64_t task_queries = (wanted.of_keys ? 2 : 1) * kBlockQueries;
    const std::int64_t tasks = internal::divide_up(std::ssize(queries), task_queries);
    in_parallel_then_in_order(tasks, [&](std::int64_t task) -> SerialStep {
      const Positions own = block_of(queries, task, task_queries);
      const SeenKeys seen = keys_seen_among(keys, own, settings_->mask);
      HeadGradients part = zeros_for(std::ssize(own), seen.count(), wanted);
      for (std::int64_t i = 0; i * kBlockQueries < std::ssize(own); ++i) {
        const Matrix dq = add_block(block_of(own, i, kBlockQueries),
                                    keys.subspan(seen.first, seen.count()), wanted, part);
        part.dq.add_to_rows(i * kBlockQueries, dq);
      }
      return [&grads, seen, first = task * task_queries, sums = std::move(part)] {
        grads.dq.add_to_rows(first, sums.dq);
        grads.dk.add_to_rows(seen.first, sums.dk);
        grads.dv.add_to_rows(seen.first, sums.dv);
      };
    });
    for (Matrix* sums : {&grads.dk, &grads.dv}) {
      for (std::int64_t i = 0; i < std::ssize(sums->values); ++i) {
        sums->set_flat(i, finished(sums->flat(i), errors_.over_queries));
      }
    }
    return grads;
  }

 private:
  /// One tile's weights. dS = slopes (dP - delta) scale, where the slopes are P times the soft
  /// cap's derivative.
  struct Weights {
    Matrix slopes;
    /// This starts as dP, with the sums of its squared terms in place of the variances.
    Matrix ds;
    /// The variances of the weights as terms of one gradient.
    std::vector<double> variances;
  };

  HeadGradients zeros_for(std::int64_t queries, std::int64_t keys, WantedGradients wanted) const {
    return {Matrix(wanted.of_queries ? queries : 0, head_->q.width),
            Matrix(wanted.of_keys ? keys : 0, head_->k.width),
            Matrix(wanted.of_keys ? keys : 0, head_->v.width)};
  }

  /// Returns the block's rows of dQ, and adds to the dK and dV in `sums`.
  Matrix add_block(Positions queries, Positions keys, WantedGradients wanted,
                   HeadGradients& sums) const {
    QueryBlock block(*head_, q_, k_, queries, *settings_);
    std::vector<Softmax> softmaxes;
    for (const std::int64_t query : queries) {
      softmaxes.push_back({inputs_->softmax_lse[query].value, inputs_->softmax_lse[query].value});
    }
    LoadedRows dout;
    LoadedRows v;
    dout.load(dout_, queries);
    Matrix dq(wanted.of_queries ? std::ssize(queries) : 0, head_->q.width);
    Matrix slopes_times_k = dq;
    Weights weights;
    for_each_tile(queries, keys, settings_->mask, [&](const Tile& tile) {
      block.load(tile, softmaxes);
      v.load(v_, tile.keys);
      set_dot_products(tile, dout.values, v.values, v.width, weights.ds.values);
      set_squared_terms(tile, dout, v, dp_error_, weights.ds.variances);
      const Positions rows = queries.subspan(tile.first_query, tile.queries());
      with_wide_vectors([&] {
        set_slopes(tile, block, weights.slopes);
        set_ds(tile, rows, weights);
      });
      if (wanted.of_queries) {
        with_wide_vectors([&] { set_variances_for_dq(weights); });
        add_sums_over_keys(tile, {&weights.ds.values, &weights.variances}, block.k(), dq);
        add_sums_over_keys(tile, {&weights.slopes.values}, block.k(), slopes_times_k);
      }
      if (!wanted.of_keys) return;
      with_wide_vectors([&] { set_variances_for_dk(tile, rows, weights); });
      add_sums_over_queries(tile, {&weights.ds.values, &weights.variances}, block.q(), sums.dk);
      const Matrix& p = block.probabilities();
      with_wide_vectors([&] { set_variances_for_dv(tile, rows, p, weights.variances); });
      add_sums_over_queries(tile, {&p.values, &weights.variances}, dout, sums.dv);
    });
    return dq.map([&](Noisy sum, std::int64_t row, std::int64_t d) {
      return query_errors(queries[row])(finished(sum, errors_.over_keys),
                                        slopes_times_k(row, d).value);
    });
  }

  /// The errors of a query's delta and lse are the same for all keys, so they do not average out
  /// over keys. They are added after the sum over keys, but before the sums over queries. By the
  /// formula for dS, an error e in delta changes dS by scale P e, and dQ by scale (P K) e, with the
  /// slopes in place of P under a soft cap.
  struct QueryErrors {
    Noisy operator()(Noisy x, double sensitivity) const {
      return {x.value, x.variance + ((square(x.value) + x.variance) * of_lse) +
                           (square(sensitivity) * of_scaled_delta)};
    }

    double of_lse;
    double of_scaled_delta;
  };

  QueryErrors query_errors(std::int64_t query) const {
    return {inputs_->softmax_lse[query].variance,
            square(settings_->scale) * inputs_->delta[query].variance};
  }

  // The loops below copy what they read, and the compiler can then vectorise them.

  void set_slopes(const Tile& tile, const QueryBlock& block, Matrix& slopes) const {
    const Roundoff round_p = round_p_or_ds_;
    slopes = block.probabilities();
    for (std::int64_t i = 0; i < std::ssize(slopes.values); ++i) {
      slopes.variances[i] += round_p.variance_at(slopes.values[i]);
    }
    for (std::int64_t row = 0; settings_->softcap > 0 && row < tile.queries(); ++row) {
      for (std::int64_t key = tile.seen[row].first; key < tile.seen[row].end; ++key) {
        slopes.set(row, key,
                   slopes(row, key) * softcap_derivative(block.scores()(row, key), *settings_));
      }
    }
  }

  void set_ds(const Tile& tile, Positions queries, Weights& weights) const {
    const Roundoff round_ds = round_p_or_ds_;
    const SumError error = dp_error_;
    const double scale = settings_->scale;
    Matrix& ds = weights.ds;
    for (std::int64_t row = 0; row < tile.queries(); ++row) {
      const double delta = inputs_->delta[queries[row]].value;
      const std::int64_t start = row * tile.columns();
      const std::int64_t first = start + tile.seen[row].first;
      const std::int64_t end = start + tile.seen[row].end;
      for (std::int64_t i = start; i < first; ++i) ds.set_flat(i, {});
      for (std::int64_t i = first; i < end; ++i) {
        const Noisy dp = with_dot_error(ds.values[i], ds.variances[i], error);
        const Noisy x = weights.slopes.flat(i) * Noisy{dp.value - delta, dp.variance};
        ds.set_flat(i, round_ds({x.value * scale, x.variance * square(scale)}));
      }
      for (std::int64_t i = end; i < start + tile.columns(); ++i) ds.set_flat(i, {});
    }
  }

  void set_variances_for_dq(Weights& weights) const {
    const SumError error = errors_.over_keys;
    weights.variances.resize(weights.ds.values.size());
    for (std::int64_t i = 0; i < std::ssize(weights.variances); ++i) {
      weights.variances[i] = variance_as_term(weights.ds.flat(i), error);
    }
  }

  void set_variances_for_dk(const Tile& tile, Positions queries, Weights& weights) const {
    const SumError error = errors_.over_queries;
    weights.variances.assign(weights.ds.values.size(), 0);
    for (std::int64_t row = 0; row < tile.queries(); ++row) {
      const QueryErrors with_errors = query_errors(queries[row]);
      const std::int64_t start = row * tile.columns();
      const std::int64_t end = start + tile.seen[row].end;
      for (std::int64_t i = start + tile.seen[row].first; i < end; ++i) {
        weights.variances[i] =
            variance_as_term(with_errors(weights.ds.flat(i), weights.slopes.values[i]), error);
      }
    }
  }

  void set_variances_for_dv(const Tile& tile, Positions queries, const Matrix& p,
                            std::vector<double>& variances) const {
    const Roundoff round_p = round_p_or_ds_;
    const SumError error = errors_.over_queries;
    // The masked pairs keep the zeros that dK's variances gave them.
    for (std::int64_t row = 0; row < tile.queries(); ++row) {
      const QueryErrors with_lse_error{inputs_->softmax_lse[queries[row]].variance, 0};
      const std::int64_t start = row * tile.columns();
      const std::int64_t end = start + tile.seen[row].end;
      for (std::int64_t i = start + tile.seen[row].first; i < end; ++i) {
        variances[i] = variance_as_term(with_lse_error(round_p(p.flat(i)), 0), error);
      }
    }
  }

  const Head* head_;
  const BackwardInputs* inputs_;
  const AttentionSettings* settings_;
  EqualTokens equal_keys_, equal_queries_;
  SummedTensor q_, dout_, k_, v_;
  GradientErrors errors_;
  SumError dp_error_;
  Roundoff round_p_or_ds_;
};

}  // namespace

void BackwardInputs::set(std::int64_t query, std::span<const Noisy> out, Noisy lse,
                         const Precision& precision) {
  // FlashAttention's backward pass reads out as it was stored, and autograd works from values that
  // were never stored. The two differ by this rounding, even if out is an input.
  const Roundoff stored = Roundoff::of(precision.narrow_type());
  Sum sum;
  for (std::int64_t d = 0; d < dout.width; ++d) sum.add(Noisy{dout.row(query)[d]} * stored(out[d]));
  // Unfused attention, which declares `scores`, may round the products and the sum.
  delta[query] = sum.result(precision.dot(dout.width, precision.at(Rounding::Place::scores) * 2));
  softmax_lse[query] = lse;
}

HeadGradients attend_backward(const Head& head, const BackwardInputs& inputs, Positions queries,
                              Positions keys, const AttentionSettings& settings) {
  const BackwardPass pass(head, inputs, settings);
  const std::vector<std::int64_t> all = every_position(settings.mask.tokens());
  if (queries.size() == all.size() && keys.size() == all.size()) {
    return pass.gradients(all, all, {.of_queries = true, .of_keys = true});
  }
  HeadGradients grads = pass.gradients(all, keys, {.of_keys = true});
  grads.dq = pass.gradients(queries, all, {.of_queries = true}).dq;
  return grads;
}

Noisy sink_gradient_term(const Head& head, const BackwardInputs& inputs, std::int64_t query,
                         const AttentionSettings& settings) {
  const Noisy lse = inputs.softmax_lse[query];
  const Noisy weight = roundoff_of_p_or_ds(settings)(
      sink_probability(head, query, {lse.value, lse.value}, settings));
  // This is dS = P (dP - delta), where a sink's dP is 0. An error in lse scales both the weight and
  // `out`, and so reaches their product twice over.
  return weight * (Noisy{} - inputs.delta[query]) * Noisy{1, 4 * lse.variance};
}

}  // namespace twinrank::validate::references
