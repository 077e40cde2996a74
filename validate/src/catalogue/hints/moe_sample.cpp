// Picks the tokens from which the MoE's hints are inferred, and runs every expert on them in
// float64. "Stored" outputs come from the code under test, and "computed" outputs from twinrank.

#include "catalogue/hints/moe_sample.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "catalogue/references/moe/rank.h"

namespace twinrank::validate::hints {
namespace {

using references::Matrix;
using references::MoeRank;

constexpr std::int64_t kMostSampledTokens = 48;
/// A token holds a dot product for each pair of experts, and the sample holds at most this many.
constexpr std::int64_t kMostDotProducts = std::int64_t{1} << 22;
/// So many elements of an output tell the experts apart, and more would only take longer.
constexpr std::int64_t kMostSampledColumns = 256;

struct TokenError {
  int rank;
  std::int64_t token;
  /// The squared L2 distance between the two outputs, relative to their squared norms.
  double error;
  bool is_among_worst = false;
};

/// The tokens with finite outputs that are not both 0, from the furthest to the closest.
std::vector<TokenError> tokens_by_error(const Evidence& evidence) {
  std::vector<TokenError> tokens;
  for (int rank = 0; rank < std::ssize(evidence.stored); ++rank) {
    const Array& stored = evidence.stored[rank].at("out");
    const Array& computed = evidence.computed[rank].at("out");
    const std::int64_t hidden = stored.shape()[1];
    for (std::int64_t token = 0; token < stored.shape()[0]; ++token) {
      double distance = 0;
      double norms = 0;
      for (std::int64_t i = token * hidden; i < (token + 1) * hidden; ++i) {
        distance += square(stored.number_at(i) - computed.number_at(i));
        norms += square(stored.number_at(i)) + square(computed.number_at(i));
      }
      if (std::isfinite(distance / norms)) tokens.push_back({rank, token, distance / norms});
    }
  }
  std::ranges::stable_sort(tokens, std::greater(), &TokenError::error);
  return tokens;
}

std::vector<TokenError> worst_and_spread(const std::vector<TokenError>& tokens,
                                         std::int64_t count) {
  if (std::ssize(tokens) <= count) return tokens;
  const std::int64_t worst = count / 2;
  std::vector<TokenError> picked(tokens.begin(), tokens.begin() + worst);
  for (TokenError& token : picked) token.is_among_worst = true;
  for (std::int64_t i = 0; i < count - worst; ++i) {
    picked.push_back(tokens[worst + (i * (std::ssize(tokens) - worst) / (count - worst))]);
  }
  return picked;
}

Matrix first_columns(const Matrix& matrix) {
  return Matrix::from(matrix.rows, std::min(matrix.columns, kMostSampledColumns),
                      [&](std::int64_t row, std::int64_t column) { return matrix(row, column); });
}

/// Each expert's outputs, with one row for each row of `x`.
std::vector<Matrix> run_every_expert(const std::vector<MoeRank>& ranks, const Matrix& x) {
  const std::int64_t local_experts = ranks.front().logits.columns / std::ssize(ranks);
  std::vector<Matrix> outputs;
  for (const MoeRank& owner : ranks) {
    for (std::int64_t expert = 0; expert < local_experts; ++expert) {
      outputs.push_back(first_columns(owner.experts.forward(x, expert).output));
    }
  }
  return outputs;
}

}  // namespace

std::vector<SampledToken> sample_moe_tokens(const Evidence& evidence, const Rounding& rounding) {
  const Problem& problem = evidence.problem;
  const std::int64_t experts = problem.parameters.integer("num_experts");
  const std::int64_t count = std::min(kMostSampledTokens, kMostDotProducts / experts / experts);
  std::vector<TokenError> tokens = tokens_by_error(evidence);
  if (tokens.empty() || count == 0) return {};

  // Each data-parallel replica has its own experts, so the sample keeps to the worst token's.
  const auto group_size = static_cast<int>(problem.world_size() / problem.parameters.integer("dp"));
  const int group = tokens.front().rank / group_size;
  std::erase_if(tokens, [&](const TokenError& each) { return each.rank / group_size != group; });
  tokens = worst_and_spread(tokens, count);
  const auto inputs =
      std::span(problem.inputs).subspan(std::int64_t{group} * group_size, group_size);
  const auto precision = references::Precision(rounding, inputs.front().at("hidden_states").dtype())
                             .with_fp8_operands(problem.parameters.flag("fp8"));
  std::vector<MoeRank> ranks;
  for (const Arrays& rank : inputs) ranks.emplace_back(rank, precision);

  const Matrix x =
      Matrix::from(std::ssize(tokens), ranks.front().x.columns, [&](auto i, auto column) {
        return ranks[tokens[i].rank % group_size].x(tokens[i].token, column);
      });
  const std::vector<Matrix> outputs = run_every_expert(ranks, x);
  std::vector<std::int64_t> all_experts(experts);
  std::iota(all_experts.begin(), all_experts.end(), 0);

  std::vector<SampledToken> sample;
  for (std::int64_t i = 0; i < x.rows; ++i) {
    const MoeRank& home = ranks[tokens[i].rank % group_size];
    const Matrix rows =
        Matrix::from(experts, outputs.front().columns,
                     [&](auto expert, auto column) { return outputs[expert](i, column); });
    const auto fit_beside = [&](const std::vector<Noisy>& shared) {
      const Array& stored = evidence.stored[tokens[i].rank].at("out");
      return references::OutputFit(
          all_experts, rows, references::routed_part(stored, tokens[i].token, shared), precision);
    };
    sample.push_back({tokens[i].is_among_worst, home.logits.row(tokens[i].token), home.round_router,
                      home.correction_bias, fit_beside(std::vector<Noisy>(rows.columns))});
    if (home.shared) {
      sample.back().with_shared =
          fit_beside(first_columns(home.shared->forward(x.slice_rows(i, 1)).output).row(0));
    }
  }
  return sample;
}

Noisy estimate_median(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  const double median = *middle;
  for (double& value : values) value = std::abs(value - median);
  std::ranges::nth_element(values, middle);
  // The median of n Gaussian values has a standard error of 1.9 median distances over sqrt(n).
  return {median, square(1.9 * *middle) / static_cast<double>(values.size())};
}

}  // namespace twinrank::validate::hints
