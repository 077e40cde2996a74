#include <array>
#include <cmath>

#include "references/attention_head.h"
#include "references/references.h"

namespace twinrank::validate::references {
namespace {

/// Where a token of the whole sequence is kept.
struct TokenPlace {
  std::size_t rank;
  std::int64_t row;
};

std::vector<TokenPlace> sequence_order(const Parameters& parameters, std::size_t ranks,
                                       std::int64_t rows) {
  const bool zigzag = parameters.contains("layout") && parameters.text("layout") == "zigzag";
  require(!zigzag || rows % 2 == 0, "a zigzag shard has an odd length");
  const std::int64_t outward = zigzag ? rows / 2 : rows;
  std::vector<TokenPlace> order;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    for (std::int64_t row = 0; row < outward; ++row) order.push_back({rank, row});
  }
  for (std::size_t rank = ranks; rank-- > 0;) {
    for (std::int64_t row = outward; row < rows; ++row) order.push_back({rank, row});
  }
  return order;
}

void allow_nan(Expected& tensor, std::int64_t index) {
  tensor.may_be_nan.resize(tensor.values.size());
  tensor.may_be_nan[index] = true;
}

/// Takes heads out of one group's shards, and puts their results back in shards.
class ShardedHeads {
 public:
  explicit ShardedHeads(const Question& question)
      : inputs_(question.inputs),
        q_(inputs_.front().at("q").shape()),
        order_(sequence_order(question.parameters, inputs_.size(), q_[1])),
        answer_(inputs_.size()) {}

  void declare(const char* output, const TensorType& type) {
    for (Named<Expected>& rank : answer_) {
      rank.emplace(output, zeros(type)).first->second.elements_sharing_error =
          type.shape.axes() == 4 ? q_[3] : 1;
    }
  }

  Matrix take(const char* input, std::int64_t sequence, std::int64_t head) const {
    const Shape& shape = inputs_.front().at(input).shape();
    Matrix rows(std::ssize(order_), shape.axes() == 4 ? q_[3] : 1);
    for (std::int64_t token = 0; token < rows.rows; ++token) {
      const Array& shard = inputs_[order_[token].rank].at(input);
      const std::int64_t start = start_of(shape, sequence, head, token);
      for (std::int64_t d = 0; d < rows.columns; ++d)
        rows.set(token, d, {shard.number_at(start + d)});
    }
    return rows;
  }

  void add(const char* output, std::int64_t sequence, std::int64_t head, const Matrix& rows,
           bool may_be_nan) {
    for (std::int64_t token = 0; token < rows.rows; ++token) {
      Expected& shard = answer_[order_[token].rank].at(output);
      const std::int64_t start = start_of(shard.type.shape, sequence, head, token);
      for (std::int64_t d = 0; d < rows.columns; ++d) {
        set_element(shard, start + d, element_of(shard, start + d) + rows(token, d));
        if (may_be_nan) allow_nan(shard, start + d);
      }
    }
  }

  Answer answer() && { return std::move(answer_); }

 private:
  /// In [batch, seq, heads, head_dim], or in softmax_lse's [batch, heads, seq].
  std::int64_t start_of(const Shape& shape, std::int64_t sequence, std::int64_t head,
                        std::int64_t token) const {
    const std::int64_t row = order_[token].row;
    return shape.axes() == 4 ? ((((sequence * shape[1]) + row) * shape[2]) + head) * shape[3]
                             : (((sequence * shape[1]) + head) * shape[2]) + row;
  }

  Inputs inputs_;
  Shape q_;
  std::vector<TokenPlace> order_;
  Answer answer_;
};

/// It runs the forward pass unless `out` is an input, and the backward one if a gradient is.
Answer attention(const Question& question, std::int64_t ring_size) {
  const Arrays& first = question.inputs.front();
  const Parameters& parameters = question.parameters;
  const TensorType& q = first.at("q").type();
  const TensorType& k = first.at("k").type();
  require(q.shape[2] % k.shape[2] == 0, "kv_heads does not divide heads");
  const AttentionRules rules{question.precision_of("q"), parameters.flag("causal"),
                             parameters.contains("softmax_scale")
                                 ? parameters.number("softmax_scale")
                                 : std::pow(q.shape[3], -0.5),
                             ring_size, q.shape[2] / k.shape[2]};
  const bool forward = !first.contains("out");
  const char* dout = forward ? "grad_out" : "dout";
  const auto [dq, dk, dv] =
      forward ? std::array{"grad_q", "grad_k", "grad_v"} : std::array{"dq", "dk", "dv"};

  ShardedHeads shards(question);
  if (forward) {
    shards.declare("out", q);
    shards.declare("softmax_lse", {DType::float32, {q.shape[0], q.shape[2], q.shape[1]}});
  }
  if (first.contains(dout)) {
    shards.declare(dq, q);
    shards.declare(dk, k);
    shards.declare(dv, k);
  }
  for (std::int64_t pair = 0; pair < q.shape[0] * q.shape[2]; ++pair) {
    const std::int64_t b = pair / q.shape[2];
    const std::int64_t h = pair % q.shape[2];
    const std::int64_t kv = h / rules.heads_per_kv_head;
    const Head head{shards.take("q", b, h), shards.take("k", b, kv), shards.take("v", b, kv)};
    HeadResults results =
        forward ? attend(head, rules)
                : HeadResults{shards.take("out", b, h), shards.take("softmax_lse", b, h)};
    bool hides_non_finite =
        rules.causal && !(head.q.is_finite() && head.k.is_finite() && head.v.is_finite());
    if (forward) {
      shards.add("out", b, h, results.out, hides_non_finite);
      shards.add("softmax_lse", b, h, results.softmax_lse, hides_non_finite);
      results.out = results.out.rounded(Roundoff::of(rules.precision.narrow_type()));
    }
    if (!first.contains(dout)) continue;
    const Matrix grad = shards.take(dout, b, h);
    hides_non_finite |= rules.causal && !(grad.is_finite() && results.out.is_finite());
    const HeadGradients grads = attend_backward(head, results, grad, rules);
    shards.add(dq, b, h, grads.dq, hides_non_finite);
    shards.add(dk, b, kv, grads.dk, hides_non_finite);
    shards.add(dv, b, kv, grads.dv, hides_non_finite);
  }
  return std::move(shards).answer();
}

}  // namespace

Answer ring_attention_forward(const Question& question) {
  return attention(question, std::ssize(question.inputs));
}

Answer ulysses_attention(const Question& question) {
  require(question.inputs.front().at("q").shape()[2] % std::ssize(question.inputs) == 0,
          "the ranks do not divide the heads");
  Answer answer = attention(question, 1);
  for (Named<Expected>& rank : answer) rank.erase("softmax_lse");
  return answer;
}

Answer ring_attention_backward(const Question& question) {
  Answer answer = for_each_copy(ring_attention_forward, question);
  const std::size_t copies = question.parameters.integer("dp");
  if (copies == 1) return answer;
  const std::size_t ranks = answer.size() / copies;
  const Precision precision = question.precision_of("q");
  const Roundoff stored = Roundoff::of(precision.narrow_type());
  const Noisy share{1 / static_cast<double>(copies)};
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    for (auto& [name, average] : answer[rank]) {
      std::vector<SumOverRanks> sums(average.values.size());
      for (std::size_t peer = rank; peer < answer.size(); peer += ranks) {
        const Expected& term = answer[peer].at(name);
        for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
          sums[i].add(stored(element_of(term, i)), precision);
          if (!term.may_be_nan.empty() && term.may_be_nan[i]) allow_nan(average, i);
        }
      }
      for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
        set_element(average, i, sums[i].result(precision) * share);
      }
    }
  }
  for (std::size_t rank = ranks; rank < answer.size(); ++rank) answer[rank] = answer[rank % ranks];
  return answer;
}

}  // namespace twinrank::validate::references
