// The float64 references for ring attention and Ulysses attention. Both gather each head's whole
// sequence from the shards, apply attention_head.h, and scatter the outputs back. Each value comes
// with the variance of the rounding error that correct code has.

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
  }

  Answer answer() && {
    declare_outputs();
    for (std::int64_t batch = 0; batch < q_shape_[0]; ++batch) {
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
  Matrix gather(const char* input, HeadIndex index) const {
    return sequence_.gather(inputs_, input, index);
  }

  /// The rank that computes a query's softmax, and so reads its sink and gets the sink's gradient.
  std::size_t softmax_rank(std::int64_t head, std::int64_t query) const {
    return variant_.shards_heads ? head / (q_shape_[2] / std::ssize(inputs_))
                                 : sequence_.rank_of(query);
  }

  void declare_outputs() {
    // A token's elements in one head share the error of one softmax.
    const auto declare = [&](const char* output, const TensorType& type) {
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
    HeadResults results = variant_.runs_forward
                              ? attend(head, settings_)
                              : HeadResults{gather("out", index), gather("softmax_lse", index)};
    // A kernel that masks by multiplying with 0 spreads a non-finite input through the whole head.
    const bool masks = settings_.mask.hides_keys();
    bool may_be_nan = masks && !(head.q.is_finite() && head.k.is_finite() && head.v.is_finite());
    if (variant_.runs_forward) {
      add("out", index, results.out, may_be_nan);
      add("softmax_lse", index, results.softmax_lse, may_be_nan);
    }
    if (!has(names_.out)) return;
    // FlashAttention's backward pass reads out as it was stored, and autograd works from values
    // that were never stored. The two differ by this rounding, even if out is an input.
    results.out = results.out.rounded(Roundoff::of(settings_.precision.narrow_type()));
    const Matrix dout = gather(names_.out, index);
    may_be_nan |= masks && !(dout.is_finite() && results.out.is_finite());
    const HeadGradients grads = attend_backward(head, results, dout, settings_);
    add(names_.q, index, grads.dq, may_be_nan);
    add(names_.k, kv, grads.dk, may_be_nan);
    add(names_.v, kv, grads.dv, may_be_nan);
    if (head.sinks) add_sink_terms(index.head, grads.sink_terms, may_be_nan);
  }

  /// Adds and does not assign, because several query heads contribute to one key-value head.
  void add(const char* output, HeadIndex index, const Matrix& rows, bool may_be_nan) {
    for (std::int64_t token = 0; token < rows.rows; ++token) {
      Expected& shard = answer_[sequence_.rank_of(token)].at(output);
      const std::int64_t start = sequence_.offset_of(shard.type.shape, index, token);
      for (std::int64_t d = 0; d < rows.columns; ++d) {
        set_element(shard, start + d, element_of(shard, start + d) + rows(token, d));
        if (may_be_nan) allow_nan(shard, start + d);
      }
    }
  }

  void add_sink_terms(std::int64_t head, const Matrix& terms, bool may_be_nan) {
    for (std::int64_t query = 0; query < terms.rows; ++query) {
      const std::size_t rank = softmax_rank(head, query);
      sink_gradients_[rank][head].add(terms(query, 0));
      if (may_be_nan) allow_nan(answer_[rank].at("grad_sinks"), head);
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
  AttentionVariant variant_;
  GradientNames names_;
  Shape q_shape_;
  ShardedSequence sequence_;
  AttentionSettings settings_;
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
