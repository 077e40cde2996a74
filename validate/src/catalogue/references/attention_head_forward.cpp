// The forward pass of one attention head in float64, with the variances of its rounding errors.

#include <algorithm>
#include <functional>
#include <numeric>

#include "catalogue/references/attention_head.h"
#include "catalogue/references/attention_scores.h"
#include "catalogue/references/attention_sums.h"
#include "catalogue/references/parallel.h"
#include "catalogue/references/wide_vectors.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank::validate::references {
namespace {

class ForwardPass {
 public:
  ForwardPass(const Head& head, const AttentionSettings& settings)
      : head_(&head),
        settings_(&settings),
        keys_(every_position(settings.mask.tokens())),
        equal_keys_(head.k, settings.mask, EqualTokens::Role::keys),
        k_(head.k, equal_keys_),
        v_(head.v, equal_keys_),
        // Only the rows of Q are read here, and not their partners.
        q_(head.q, equal_keys_),
        round_p_(settings.precision.at(Rounding::Place::probabilities)) {
    const Precision& precision = settings.precision;
    const std::int64_t terms = settings.mask.most_keys_seen();
    const Roundoff extra = precision.at(Rounding::Place::blocks) + ring_merge_roundoff(settings);
    over_keys_ = precision.dot(terms, extra).with_equal_terms(equal_keys_.share);
  }

  HeadResults results_for(Positions queries) const {
    // The order is the exact lse, then P, then the variance of lse, which needs P, and then out.
    QueryBlock block(*head_, q_, k_, queries, *settings_);
    const std::vector<Softmax> softmaxes = block.softmaxes(keys_);
    HeadResults results{Matrix(std::ssize(queries), head_->v.width),
                        Matrix(std::ssize(queries), 1)};
    std::vector<RowSums> rows(queries.size());
    LoadedRows v;
    std::vector<double> variances;
    for_each_tile(queries, keys_, settings_->mask, [&](const Tile& tile) {
      block.load(tile, softmaxes);
      const Matrix& p = block.probabilities();
      with_wide_vectors([&] {
        add_to_row_sums(tile, p, rows);
        set_term_variances(p, variances);
      });
      v.load(v_, tile.keys);
      add_sums_over_keys(tile, {&p.values, &variances}, v, results.out);
    });
    for (std::int64_t row = 0; row < results.out.rows; ++row) {
      const double variance = lse_variance(queries[row], softmaxes[row], rows[row]);
      // An absolute error in lse is a relative error in the whole row of out.
      for (std::int64_t d = 0; d < results.out.columns; ++d) {
        results.out.set(row, d, finished(results.out(row, d), over_keys_) * Noisy{1, variance});
      }
      // A kernel may sum the rounded P, which adds P's rounding errors to lse. They are added last,
      // because normalising by that sum does not make `out` less accurate.
      results.softmax_lse.set(row, 0, {softmaxes[row].lse, variance + rows[row].rounding});
    }
    return results;
  }

 private:
  /// Sums over a row of P: of its variances, its squares, and the variances of rounding it.
  struct RowSums {
    double variance = 0;
    double squares = 0;
    double rounding = 0;
  };

  void add_to_row_sums(const Tile& tile, const Matrix& p, std::vector<RowSums>& rows) const {
    const Roundoff round_p = round_p_;
    std::vector<double> copies;
    for (const std::int64_t key : tile.keys) copies.push_back(1 + (2 * equal_keys_.partners[key]));
    // `transform_reduce` adds in a tree, which is faster than one chain. Masked pairs add 0.
    const auto sum = [&](const std::vector<double>& pairs, std::int64_t row, const auto& term) {
      return std::transform_reduce(copies.begin(), copies.end(), pairs.begin() + (row * p.columns),
                                   0.0, std::plus(),
                                   [&](double n, double x) { return n * term(x); });
    };
    for (std::int64_t row = 0; row < tile.queries(); ++row) {
      RowSums& sums = rows[tile.first_query + row];
      sums.variance += sum(p.variances, row, std::identity());
      sums.squares += sum(p.values, row, [](double x) { return x * x; });
      sums.rounding += sum(p.values, row, [&](double x) { return round_p.variance_at(x); });
    }
  }

  void set_term_variances(const Matrix& p, std::vector<double>& variances) const {
    const Roundoff round_p = round_p_;
    const SumError error = over_keys_;
    variances.resize(p.values.size());
    for (std::int64_t i = 0; i < std::ssize(variances); ++i) {
      variances[i] = variance_as_term(round_p(p.flat(i)), error);
    }
  }

  /// The sum of a row of P is 1, so its variance is also that of its logarithm, which is lse.
  double lse_variance(std::int64_t query, Softmax softmax, const RowSums& sums) const {
    // A fast exponential may be a cubic polynomial. The relative error is then about 1e-4, and does
    // not average out over a row.
    constexpr double kCubicError = 1e-4;
    const Precision& precision = settings_->precision;
    const SumError error = precision.dot(settings_->mask.keys_seen_by(query).count() + 1)
                               .with_equal_terms(equal_keys_.share);
    // Each ring step rounds lse. The 1 stands for the relative error of the sum under the log.
    const Roundoff merges =
        (Roundoff::of(DType::float32) * static_cast<double>(settings_->ring_size)) +
        ring_merge_roundoff(*settings_) + precision.at(Rounding::Place::scores);
    return sums.variance + with_dot_error(1, sums.squares, error).variance +
           variance_as_term(sink_probability(*head_, query, softmax, *settings_), error) +
           (settings_->may_approximate() ? square(kCubicError) : 0) +
           merges.variance_at(1 + std::abs(softmax.lse));
  }

  const Head* head_;
  const AttentionSettings* settings_;
  std::vector<std::int64_t> keys_;
  EqualTokens equal_keys_;
  SummedTensor k_, v_, q_;
  Roundoff round_p_;
  SumError over_keys_;
};

}  // namespace

HeadResults attend(const Head& head, Positions queries, const AttentionSettings& settings) {
  const ForwardPass pass(head, settings);
  HeadResults results{Matrix(std::ssize(queries), head.v.width), Matrix(std::ssize(queries), 1)};
  // The forward pass has fewer matrices for each tile, so its blocks can be larger. A few queries
  // are still cut into several blocks, for the threads to share.
  const std::int64_t size =
      std::clamp(std::ssize(queries) / 4, kBlockQueries / 2, 2 * kBlockQueries);
  in_parallel(internal::divide_up(std::ssize(queries), size), [&](std::int64_t index) {
    const HeadResults block = pass.results_for(block_of(queries, index, size));
    results.out.add_to_rows(index * size, block.out);
    results.softmax_lse.add_to_rows(index * size, block.softmax_lse);
  });
  return results;
}

}  // namespace twinrank::validate::references
