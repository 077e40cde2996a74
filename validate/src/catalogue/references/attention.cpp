// The float64 references for ring attention and Ulysses attention. Both gather each head's whole
// sequence from the shards, apply attention_head.h, and scatter the outputs back. Each value comes
// with the variance of the rounding error that correct code has.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "catalogue/references/attention_head.h"
#include "catalogue/references/references.h"
#include "catalogue/references/sharded_sequence.h"

namespace twinrank::validate::references {
namespace {

void allow_nan(Expected& tensor, std::int64_t index) {
  tensor.may_be_nan.resize(tensor.values.size());
  tensor.may_be_nan[index] = true;
}

/// How the three attention algorithms differ.
struct AttentionVariant {
  /// If false, out and softmax_lse are inputs, and the gradients are named dout, dq, dk and dv.
  bool runs_forward = true;
  /// Whether a rank computes whole heads, as in Ulysses, or its own queries, as in a ring.
  bool shards_heads = false;
};

/// Computes one group's attention one (batch, query head) pair at a time, and accumulates the
/// results in the output shards. The backward pass runs if the inputs include the gradient of out.
class GroupAttention {
 public:
  GroupAttention(const Request& request, AttentionVariant variant)
      : inputs_(request.inputs),
        claimed_(request.claimed),
        variant_(variant),
        names_(variant.runs_forward ? GradientNames{"grad_out", "grad_q", "grad_k", "grad_v"}
                                    : GradientNames{"dout", "dq", "dk", "dv"}),
        q_shape_(type_of("q").shape),
        sequence_(request.parameters, inputs_),
        settings_(AttentionSettings::of(request)),
        sink_gradients_(inputs_.size(), std::vector<Sum>(q_shape_[2])),
        answer_(inputs_.size()) {
    if (!variant.shards_heads) settings_.ring_size = std::ssize(inputs_);
    require(!has("sinks") || type_of("sinks").shape == Shape{q_shape_[2]},
            "sinks does not have one value for each head");
    rows_ = request.rows ? std::vector(request.rows->begin(), request.rows->end())
                         : every_position(q_shape_[1]);
    for (std::int64_t token = 0; token < sequence_.tokens(); ++token) {
      if (std::ranges::binary_search(rows_, sequence_.row_of(token))) tokens_.push_back(token);
    }
  }

  Answer answer() && {
    declare_outputs();
    for (std::int64_t batch = 0; batch < q_shape_[0] && !tokens_.empty(); ++batch) {
      for (std::int64_t head = 0; head < q_shape_[2]; ++head) compute_head({batch, head});
    }
    if (has("sinks") && has(names_.out)) finish_sink_gradients();
    return std::move(answer_);
  }

 private:
  struct GradientNames {
    const char *out, *q, *k, *v;
  };

  bool has(const char* input) const { return inputs_.front().contains(input); }
  const TensorType& type_of(const char* input) const { return inputs_.front().at(input).type(); }
  HeadTensor gather(const char* input, HeadIndex index) const {
    return sequence_.gather_floats(inputs_, input, index);
  }
  bool is_sampled() const { return std::ssize(rows_) < q_shape_[1]; }
  bool is_claimed(const char* output) const {
    return !claimed_.empty() && claimed_.front().contains(output);
  }

  /// The rank that computes a query's softmax, and so reads its sink and gets the sink's gradient.
  std::size_t softmax_rank(std::int64_t head, std::int64_t query) const {
    return variant_.shards_heads ? head / (q_shape_[2] / std::ssize(inputs_))
                                 : sequence_.rank_of(query);
  }

  void declare_outputs() {
    // A token's elements in one head share the error of one softmax.
    const auto declare = [&](const char* output, TensorType type) {
      const int axes = type.shape.axes();
      if (axes > 1) type.shape = type.shape.with(axes == 4 ? 1 : 2, std::ssize(rows_));
      for (Named<Expected>& rank : answer_) {
        rank.emplace(output, zeros(type)).first->second.elements_sharing_error =
            head_width(type.shape);
      }
    };
    if (variant_.runs_forward) {
      declare("out", {type_of("q").dtype, q_shape_.with(3, type_of("v").shape[3])});
      declare("softmax_lse", {DType::float32, {q_shape_[0], q_shape_[2], q_shape_[1]}});
    }
    if (!has(names_.out)) return;
    declare(names_.q, type_of("q"));
    declare(names_.k, type_of("k"));
    declare(names_.v, type_of("v"));
    if (has("sinks")) declare("grad_sinks", type_of("sinks"));
  }

  std::optional<Matrix> sinks_of(std::int64_t head) const {
    if (!has("sinks")) return std::nullopt;
    return Matrix::from(sequence_.tokens(), 1, [&](std::int64_t query, auto) {
      return Noisy{inputs_[softmax_rank(head, query)].at("sinks").number_at(head)};
    });
  }

  void compute_head(HeadIndex index) {
    const HeadIndex kv{index.batch, index.head / settings_.heads_per_kv_head};
    const Head head{gather("q", index), gather("k", kv), gather("v", kv), sinks_of(index.head)};
    // A kernel that masks by multiplying with 0 spreads a non-finite input through the whole head.
    const bool masks = settings_.mask.hides_keys();
    bool may_be_nan = masks && !(head.q.is_finite && head.k.is_finite && head.v.is_finite);
    HeadResults results;
    if (variant_.runs_forward) {
      results = attend(head, tokens_, settings_);
      add("out", index, results.out, may_be_nan);
      add("softmax_lse", index, results.softmax_lse, may_be_nan);
    }
    if (!has(names_.out)) return;
    // With a sample, these sums over all queries are slow enough to leave out if nothing needs
    // them.
    const bool sums_over_queries =
        !is_sampled() || is_claimed(names_.k) || is_claimed(names_.v) || is_claimed("grad_sinks");
    BackwardInputs saved(gather(names_.out, index));
    if (!variant_.runs_forward) {
      read_forward_results(inputs_, index, saved);
    } else {
      if (is_sampled() && sums_over_queries) complete_forward_results(head, index, results, saved);
      save(results, tokens_, saved);
    }
    const auto is_finite = [](Noisy x) { return std::isfinite(x.value); };
    may_be_nan |= masks && !(saved.dout.is_finite && std::ranges::all_of(saved.delta, is_finite));
    const HeadGradients grads = attend_backward(
        head, saved, tokens_, sums_over_queries ? Positions(tokens_) : Positions(), settings_);
    add(names_.q, index, grads.dq, may_be_nan);
    add(names_.k, kv, grads.dk, may_be_nan);
    add(names_.v, kv, grads.dv, may_be_nan);
    if (head.sinks) add_sink_terms(head, index.head, saved, may_be_nan);
  }

  void save(const HeadResults& results, Positions queries, BackwardInputs& saved) const {
    for (std::int64_t row = 0; row < std::ssize(queries); ++row) {
      saved.set(queries[row], results.out.row(row), results.softmax_lse(row, 0),
                settings_.precision);
    }
  }

  /// Takes out and softmax_lse from `source`. They are exact if they are inputs, and otherwise have
  /// the relative variance `out_error` and the variance `lse_error`.
  void read_forward_results(RankTensors source, HeadIndex index, BackwardInputs& saved,
                            double out_error = 0, double lse_error = 0) const {
    const HeadTensor out = sequence_.gather_floats(source, "out", index);
    const HeadTensor lse = sequence_.gather_floats(source, "softmax_lse", index);
    std::vector<Noisy> row(out.width);
    for (std::int64_t query = 0; query < sequence_.tokens(); ++query) {
      std::ranges::transform(out.row(query), row.begin(),
                             [&](double x) { return Noisy{x, out_error * square(x)}; });
      saved.set(query, row, {lse.values[query], lse_error}, settings_.precision);
    }
  }

  /// A sampled key's gradients need the forward results of every query. The code's own serve, since
  /// their sampled rows are judged too. Without them, the whole forward pass has to run.
  void complete_forward_results(const Head& head, HeadIndex index, const HeadResults& sampled,
                                BackwardInputs& saved) const {
    if (is_claimed("out") && is_claimed("softmax_lse")) {
      // Autograd may not have used the stored results, so they get the sample's typical errors.
      const auto total = [](const std::vector<double>& values, auto term) {
        return std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(),
                                     [&](double x) { return std::isfinite(x) ? term(x) : 0; });
      };
      const double squares = total(sampled.out.values, square);
      read_forward_results(
          claimed_, index, saved,
          squares == 0 ? 0 : total(sampled.out.variances, std::identity()) / squares,
          total(sampled.softmax_lse.variances, std::identity()) /
              static_cast<double>(tokens_.size()));
      return;
    }
    const std::vector<std::int64_t> all = every_position(sequence_.tokens());
    save(attend(head, all, settings_), all, saved);
  }

  /// Adds and does not assign, because several query heads contribute to one key-value head.
  void add(const char* output, HeadIndex index, const Matrix& rows, bool may_be_nan) {
    for (std::int64_t i = 0; i < rows.rows; ++i) {
      Expected& shard = answer_[sequence_.rank_of(tokens_[i])].at(output);
      const auto row = std::ranges::lower_bound(rows_, sequence_.row_of(tokens_[i]));
      const std::int64_t start = offset_in_shard(shard.type.shape, index, row - rows_.begin());
      for (std::int64_t d = 0; d < rows.columns; ++d) {
        set_element(shard, start + d, element_of(shard, start + d) + rows(i, d));
        if (may_be_nan) allow_nan(shard, start + d);
      }
    }
  }

  void add_sink_terms(const Head& head, std::int64_t index, const BackwardInputs& saved,
                      bool may_be_nan) {
    // A term's error comes mostly from delta, and equal deltas have equal errors.
    std::vector<LineHash> hashes(sequence_.tokens());
    for (std::size_t i = 0; i < hashes.size(); ++i) hashes[i].add(saved.delta[i].value);
    const std::vector<double> copies = copies_of_each(repeats_among(hashes), sequence_.tokens());
    for (std::int64_t query = 0; query < sequence_.tokens(); ++query) {
      const std::size_t rank = softmax_rank(index, query);
      const Noisy term = sink_gradient_term(head, saved, query, settings_);
      sink_gradients_[rank][index].add(term, copies[query]);
      if (may_be_nan) allow_nan(answer_[rank].at("grad_sinks"), index);
    }
  }

  void finish_sink_gradients() {
    // The sum may pass through the tokens' type, even if the sinks are float32.
    const Precision& precision = settings_.precision;
    const std::int64_t queries = variant_.shards_heads ? sequence_.tokens() : q_shape_[1];
    const SumError error =
        precision.dot(q_shape_[0] * queries, precision.at(Rounding::Place::blocks));
    for (std::size_t rank = 0; rank < answer_.size(); ++rank) {
      for (std::int64_t head = 0; head < q_shape_[2]; ++head) {
        set_element(answer_[rank].at("grad_sinks"), head,
                    sink_gradients_[rank][head].result(error));
      }
    }
  }

  RankTensors inputs_;
  RankTensors claimed_;
  AttentionVariant variant_;
  GradientNames names_;
  Shape q_shape_;
  ShardedSequence sequence_;
  AttentionSettings settings_;
  /// The rows of each shard that the outputs hold, and their positions in the whole sequence.
  std::vector<std::int64_t> rows_;
  std::vector<std::int64_t> tokens_;
  /// By rank and head.
  std::vector<std::vector<Sum>> sink_gradients_;
  Answer answer_;
};

Answer ring_backward_of_group(const Request& request) {
  return GroupAttention(request, {.runs_forward = false}).answer();
}

/// Replaces one gradient by its average over the data-parallel replicas. Each replica rounds the
/// gradient to the type that it computes in, before the all-reduce.
void average_over_replicas(std::span<Expected* const> replicas, const Precision& precision) {
  const Roundoff round_gradient = Roundoff::of(precision.narrow_type());
  const Noisy inverse_size{1 / static_cast<double>(replicas.size())};
  Expected average = *replicas.front();
  for (std::int64_t i = 0; i < std::ssize(average.values); ++i) {
    SumOverRanks sum;
    for (const Expected* term : replicas) {
      sum.add(round_gradient(element_of(*term, i)), precision);
      if (!term->may_be_nan.empty() && term->may_be_nan[i]) allow_nan(average, i);
    }
    set_element(average, i, sum.result(precision) * inverse_size);
  }
  for (Expected* replica : replicas) *replica = average;
}

}  // namespace

Answer ring_attention_forward(const Request& request) {
  return GroupAttention(request, /*variant=*/{}).answer();
}

Answer ulysses_attention(const Request& request) {
  require(request.inputs.front().at("q").shape()[2] % std::ssize(request.inputs) == 0,
          "the group size does not divide the heads");
  Answer answer = GroupAttention(request, {.shards_heads = true}).answer();
  for (Named<Expected>& rank : answer) rank.erase("softmax_lse");
  return answer;
}

Answer ring_attention_backward(const Request& request) {
  Answer answer = for_each_group(ring_backward_of_group, request);
  const std::size_t data_parallel_size = request.parameters.integer("dp");
  if (data_parallel_size == 1) return answer;
  const std::size_t group_size = answer.size() / data_parallel_size;
  for (std::size_t rank = 0; rank < group_size; ++rank) {
    // grad_sinks is a weight's gradient, which stays local.
    for (const char* name : {"dq", "dk", "dv"}) {
      std::vector<Expected*> replicas;
      for (std::size_t peer = rank; peer < answer.size(); peer += group_size) {
        replicas.push_back(&answer[peer].at(name));
      }
      average_over_replicas(replicas, request.precision_of("q"));
    }
  }
  return answer;
}

}  // namespace twinrank::validate::references
