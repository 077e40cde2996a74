// Reads single rows of attention from the evidence, and recomputes them in float64.

#include "catalogue/hints/attention_rows.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace twinrank::validate::hints {
namespace {

using references::HeadIndex;
using references::RankTensors;

/// A narrower row says too little by its direction alone.
constexpr std::size_t kLeastWidthOfDirection = 4;

double dot_product(std::span<const double> a, std::span<const double> b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

std::span<const double> matrix_row(const references::Matrix& matrix, std::int64_t row) {
  return std::span(matrix.values).subspan(row * matrix.columns, matrix.columns);
}

RankTensors ranks_of_replica(RankTensors world, const Problem& problem, int replica) {
  const std::size_t size = world.size() / problem.parameters.integer("dp");
  return world.subspan(replica * size, size);
}

}  // namespace

double QueryRow::dot(std::int64_t key) const {
  return dot_product(query, matrix_row(head->k, key));
}

double QueryRow::loss_of(double squared_error) const {
  const double relative = squared_error / squared_norm;
  // A row that is zero or not finite favours no explanation.
  return std::isfinite(relative) ? std::log(relative + roundoff) : 0;
}

double ScoreSettings::score(double dot) const {
  if (softcap == 0) return scale * dot;
  // This is softcap tanh(score / softcap), which std::tanh computes more slowly.
  return softcap * (1 - (2 / (std::exp(2 * scale * dot / softcap) + 1)));
}

void RowSoftmax::add(std::int64_t key, double score) {
  if (score > largest_) {
    const double rescale = std::exp(largest_ - score);
    largest_ = score;
    total_ *= rescale;
    for (double& sum : sums_) sum *= rescale;
  }
  const double weight = std::exp(score - largest_);
  total_ += weight;
  const std::span<const double> value = matrix_row(row_->head->v, key);
  for (std::size_t d = 0; d < sums_.size(); ++d) sums_[d] += weight * value[d];
}

void RowSoftmax::add_keys(references::SeenKeys keys, const ScoreSettings& scores) {
  for (std::int64_t key = keys.first; key < keys.end; ++key) add(key, scores.score(row_->dot(key)));
}

double RowSoftmax::loss() const {
  const bool by_direction = sums_.size() >= kLeastWidthOfDirection && row_->sink == -HUGE_VAL;
  return loss_with_factor(by_direction ? best_factor() : factor_of_sink(row_->sink));
}

double RowSoftmax::loss_with_factor(double factor) const {
  const double scale = factor / total_;
  return row_->loss_of(
      std::transform_reduce(sums_.begin(), sums_.end(), row_->out.begin(), 0.0, std::plus(),
                            [&](double sum, double out) { return square((scale * sum) - out); }));
}

double RowSoftmax::loss_of_lse(double sink) const {
  if (!row_->lse) return 0;
  const double error = lse() - std::log(factor_of_sink(sink)) - *row_->lse;
  const double rounding = Roundoff::of(DType::float32).variance_at(1 + std::abs(*row_->lse));
  const double loss = std::log(square(error) + rounding) / static_cast<double>(sums_.size());
  return std::isfinite(loss) ? loss : 0;
}

double RowSoftmax::best_factor() const {
  return std::max(0.0, total_ * dot_product(sums_, row_->out) / dot_product(sums_, sums_));
}

double RowSoftmax::factor_of_sink(double sink) const {
  return total_ / (total_ + std::exp(sink - largest_));
}

double RowSoftmax::lse() const { return largest_ + std::log(total_); }

bool AttentionRows::are_in(const Evidence& evidence) {
  return evidence.stored.front().contains("out") || evidence.problem.inputs.front().contains("out");
}

AttentionRows::AttentionRows(const Evidence& evidence, int replica)
    : inputs_(ranks_of_replica(evidence.problem.inputs, evidence.problem, replica)),
      computed_(ranks_of_replica(evidence.computed, evidence.problem, replica)),
      stored_(ranks_of_replica(evidence.stored, evidence.problem, replica)),
      q_shape_(inputs_.front().at("q").shape()),
      value_dim_(inputs_.front().at("v").shape()[3]),
      sequence_(evidence.problem.parameters, inputs_),
      settings_(references::AttentionSettings::of({evidence.problem.parameters, inputs_})) {}

QueryRow AttentionRows::at(HeadIndex head, std::int64_t position) {
  const HeadIndex kv{head.batch, head.head / settings_.heads_per_kv_head};
  const auto [entry, is_new] = gathered_.try_emplace({kv.batch, kv.head});
  if (is_new)
    entry->second = {sequence_.gather(inputs_, "k", kv), sequence_.gather(inputs_, "v", kv)};
  const Arrays& rank = inputs_[sequence_.rank_of(position)];
  const RankTensors results = rank.contains("out") ? inputs_ : stored_;
  QueryRow row{.position = position,
               .head = &entry->second,
               .query = row_of(inputs_, "q", head, position),
               .sink = rank.contains("sinks") ? rank.at("sinks").number_at(head.head) : -HUGE_VAL,
               .out = row_of(results, "out", head, position),
               .roundoff = Roundoff::of(rank.at("q").dtype()).relative};
  row.squared_norm = dot_product(row.out, row.out);
  if (results.front().contains("softmax_lse")) {
    row.lse = row_of(results, "softmax_lse", head, position).front();
  }
  return row;
}

std::vector<QueryRow> AttentionRows::sample(std::int64_t first_head, std::int64_t end_head) {
  struct Candidate {
    HeadIndex head;
    std::int64_t position;
    double discrepancy;
  };
  std::vector<Candidate> candidates;
  for (std::int64_t position = 0; position < sequence_.tokens(); ++position) {
    for (HeadIndex head; head.batch < batch(); ++head.batch) {
      for (head.head = first_head; head.head < end_head; ++head.head) {
        candidates.push_back({head, position, discrepancy(head, position)});
      }
    }
  }
  // Each half of the sample has about 1,000 elements.
  const std::int64_t half = std::clamp<std::int64_t>(1024 / value_dim_, 8, 64);
  const std::int64_t count = std::ssize(candidates);
  std::vector<Candidate> chosen = candidates;
  if (count > 2 * half) {
    std::ranges::partial_sort(chosen, chosen.begin() + half, std::greater(),
                              &Candidate::discrepancy);
    chosen.resize(half);
    // Subtracting i keeps an even stride from picking the same head every time.
    for (std::int64_t i = 0; i < half; ++i) {
      chosen.push_back(candidates[((i + 1) * count / half) - 1 - i]);
    }
  }
  std::vector<QueryRow> rows;
  rows.reserve(chosen.size());
  for (const Candidate& each : chosen) rows.push_back(at(each.head, each.position));
  return rows;
}

double AttentionRows::least_clear_gain(std::int64_t fitted_values) const {
  // With Gaussian errors, the gain times a row's width is a likelihood-ratio statistic. By chance,
  // that is chi-squared with one degree of freedom for each fitted value.
  return static_cast<double>(10 + (2 * fitted_values)) / static_cast<double>(value_dim_);
}

std::vector<double> AttentionRows::row_of(RankTensors shards, const char* name, HeadIndex head,
                                          std::int64_t position) const {
  const Array& shard = shards[sequence_.rank_of(position)].at(name);
  const std::int64_t start = sequence_.offset_of(shard.shape(), head, position);
  std::vector<double> row(references::head_width(shard.shape()));
  for (std::int64_t d = 0; d < std::ssize(row); ++d) row[d] = shard.number_at(start + d);
  return row;
}

double AttentionRows::discrepancy(HeadIndex head, std::int64_t position) const {
  const char* name = stored_.front().contains("out") ? "out" : "dq";
  if (!stored_.front().contains(name)) return 0;
  const std::vector<double> theirs = row_of(stored_, name, head, position);
  std::vector<double> errors = row_of(computed_, name, head, position);
  const double squared_norms = dot_product(theirs, theirs) + dot_product(errors, errors);
  std::ranges::transform(errors, theirs, errors.begin(), std::minus());
  const double relative = dot_product(errors, errors) / squared_norms;
  return std::isfinite(relative) ? relative : 0;
}

}  // namespace twinrank::validate::hints
