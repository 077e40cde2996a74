// The float64 references for ring attention and Ulysses attention. Both gather each head's whole
// sequence from the shards, apply attention_head.h, and scatter the outputs back. Each value comes
// with the variance of the rounding error that correct code has.

#include <array>
#include <cmath>

#include "catalogue/references/attention_head.h"
#include "catalogue/references/references.h"

namespace twinrank::validate::references {
namespace {

/// The rank that holds a token, and the token's index in that rank's shard.
struct TokenLocation {
  std::size_t rank;
  std::int64_t row;
};

/// The location of each token of the whole sequence. In the zigzag layout, the sequence runs
/// through the first halves of the shards in rank order, and then through the second halves in
/// reverse.
std::vector<TokenLocation> sequence_order(bool zigzag, std::size_t group_size, std::int64_t rows) {
  require(!zigzag || rows % 2 == 0, "a zigzag shard has an odd length");
  const std::int64_t first_chunk_rows = zigzag ? rows / 2 : rows;
  std::vector<TokenLocation> order;
  for (std::size_t rank = 0; rank < group_size; ++rank) {
    for (std::int64_t row = 0; row < first_chunk_rows; ++row) order.push_back({rank, row});
  }
  for (std::size_t rank = group_size; rank-- > 0;) {
    for (std::int64_t row = first_chunk_rows; row < rows; ++row) order.push_back({rank, row});
  }
  return order;
}

void allow_nan(Expected& tensor, std::int64_t index) {
  tensor.may_be_nan.resize(tensor.values.size());
  tensor.may_be_nan[index] = true;
}

/// Gathers single heads from one group's input shards, and accumulates results in output shards.
class ShardedHeads {
 public:
  ShardedHeads(const Request& request, bool zigzag)
      : inputs_(request.inputs),
        q_shape_(inputs_.front().at("q").shape()),
        order_(sequence_order(zigzag, inputs_.size(), q_shape_[1])),
        answer_(inputs_.size()) {}

  /// Adds an output of zeros. A row of head_dim elements shares the error of one softmax.
  void declare(const char* output, const TensorType& type) {
    for (Named<Expected>& rank : answer_) {
      rank.emplace(output, zeros(type)).first->second.elements_sharing_error =
          type.shape.axes() == 4 ? q_shape_[3] : 1;
    }
  }

  Matrix gather_head(const char* input, std::int64_t batch, std::int64_t head) const {
    const Shape& shape = inputs_.front().at(input).shape();
    Matrix rows(std::ssize(order_), shape.axes() == 4 ? q_shape_[3] : 1);
    for (std::int64_t token = 0; token < rows.rows; ++token) {
      const Array& shard = inputs_[order_[token].rank].at(input);
      const std::int64_t start = offset_of(shape, batch, head, token);
      for (std::int64_t d = 0; d < rows.columns; ++d)
        rows.set(token, d, {shard.number_at(start + d)});
    }
    return rows;
  }

  /// Adds and does not assign, because several query heads contribute to one key-value head.
  void add(const char* output, std::int64_t batch, std::int64_t head, const Matrix& rows,
           bool may_be_nan) {
    for (std::int64_t token = 0; token < rows.rows; ++token) {
      Expected& shard = answer_[order_[token].rank].at(output);
      const std::int64_t start = offset_of(shard.type.shape, batch, head, token);
      for (std::int64_t d = 0; d < rows.columns; ++d) {
        set_element(shard, start + d, element_of(shard, start + d) + rows(token, d));
        if (may_be_nan) allow_nan(shard, start + d);
      }
    }
  }

  Answer answer() && { return std::move(answer_); }

 private:
  /// A token's offset in a [batch, seq, heads, head_dim] tensor, or in a [batch, heads, seq] tensor
  /// such as softmax_lse.
  std::int64_t offset_of(const Shape& shape, std::int64_t batch, std::int64_t head,
                         std::int64_t token) const {
    const std::int64_t row = order_[token].row;
    return shape.axes() == 4 ? ((((batch * shape[1]) + row) * shape[2]) + head) * shape[3]
                             : (((batch * shape[1]) + head) * shape[2]) + row;
  }

  RankTensors inputs_;
  Shape q_shape_;
  std::vector<TokenLocation> order_;
  Answer answer_;
};

/// How the three attention algorithms differ.
struct AttentionVariant {
  /// If false, out and softmax_lse are inputs, and the gradients are named dout, dq, dk and dv.
  bool runs_forward = true;
  bool zigzag = false;
  /// The number of key blocks whose results the code under test merges.
  std::int64_t ring_size = 1;
};

AttentionVariant ring_variant(const Request& request, bool runs_forward) {
  // A generator calls the reference before the parameters' defaults are filled in.
  const Parameters& parameters = request.parameters;
  return {.runs_forward = runs_forward,
          .zigzag = parameters.contains("layout") && parameters.text("layout") == "zigzag",
          .ring_size = std::ssize(request.inputs)};
}

/// q and k are [batch, seq, heads, head_dim].
AttentionSettings attention_settings(const Request& request, const AttentionVariant& variant) {
  const Parameters& parameters = request.parameters;
  const Shape& q = request.inputs.front().at("q").shape();
  const Shape& k = request.inputs.front().at("k").shape();
  require(q[2] % k[2] == 0, "kv_heads does not divide heads");
  return {.precision = request.precision_of("q"),
          .causal = parameters.flag("causal"),
          .scale = parameters.contains("softmax_scale") ? parameters.number("softmax_scale")
                                                        : std::pow(q[3], -0.5),
          .ring_size = variant.ring_size,
          .heads_per_kv_head = q[2] / k[2]};
}

/// Computes one (batch, query head) pair at a time. The backward pass runs if the inputs include
/// the gradient of out.
Answer attention(const Request& request, const AttentionVariant& variant) {
  const Arrays& first = request.inputs.front();
  const TensorType& q = first.at("q").type();
  const TensorType& k = first.at("k").type();
  const AttentionSettings settings = attention_settings(request, variant);
  const bool forward = variant.runs_forward;
  const char* dout = forward ? "grad_out" : "dout";
  const auto [dq, dk, dv] =
      forward ? std::array{"grad_q", "grad_k", "grad_v"} : std::array{"dq", "dk", "dv"};

  ShardedHeads shards(request, variant.zigzag);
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
    const std::int64_t kv = h / settings.heads_per_kv_head;
    const Head head{shards.gather_head("q", b, h), shards.gather_head("k", b, kv),
                    shards.gather_head("v", b, kv)};
    HeadResults results = forward ? attend(head, settings)
                                  : HeadResults{shards.gather_head("out", b, h),
                                                shards.gather_head("softmax_lse", b, h)};
    // A kernel that masks by multiplying with 0 spreads a non-finite input through the whole head.
    bool masks_non_finite =
        settings.causal && !(head.q.is_finite() && head.k.is_finite() && head.v.is_finite());
    if (forward) {
      shards.add("out", b, h, results.out, masks_non_finite);
      shards.add("softmax_lse", b, h, results.softmax_lse, masks_non_finite);
      // The backward pass reads out as it was stored.
      results.out = results.out.rounded(Roundoff::of(settings.precision.narrow_type()));
    }
    if (!first.contains(dout)) continue;
    const Matrix grad = shards.gather_head(dout, b, h);
    masks_non_finite |= settings.causal && !(grad.is_finite() && results.out.is_finite());
    const HeadGradients grads = attend_backward(head, results, grad, settings);
    shards.add(dq, b, h, grads.dq, masks_non_finite);
    shards.add(dk, b, kv, grads.dk, masks_non_finite);
    shards.add(dv, b, kv, grads.dv, masks_non_finite);
  }
  return std::move(shards).answer();
}

Answer ring_backward_of_group(const Request& request) {
  return attention(request, ring_variant(request, /*runs_forward=*/false));
}

}  // namespace

Answer ring_attention_forward(const Request& request) {
  return attention(request, ring_variant(request, /*runs_forward=*/true));
}

Answer ulysses_attention(const Request& request) {
  require(request.inputs.front().at("q").shape()[2] % std::ssize(request.inputs) == 0,
          "the group size does not divide the heads");
  // Ulysses gives each rank whole sequences, so it is plain attention with no blocks to merge.
  Answer answer = attention(request, /*variant=*/{});
  for (Named<Expected>& rank : answer) rank.erase("softmax_lse");
  return answer;
}

Answer ring_attention_backward(const Request& request) {
  Answer answer = for_each_group(ring_backward_of_group, request);
  const std::size_t data_parallel_size = request.parameters.integer("dp");
  if (data_parallel_size == 1) return answer;
  // Each replica rounds its gradients to the type that it computes in, and a data-parallel
  // all-reduce then averages them. The averages are computed in the first replica's outputs, and
  // copied to the other replicas.
  const std::size_t group_size = answer.size() / data_parallel_size;
  const Precision precision = request.precision_of("q");
  const Roundoff round_gradient = Roundoff::of(precision.narrow_type());
  const Noisy inverse_size{1 / static_cast<double>(data_parallel_size)};
  for (std::size_t rank = 0; rank < group_size; ++rank) {
    for (auto& [name, average] : answer[rank]) {
      std::vector<SumOverRanks> sums(average.values.size());
      for (std::size_t peer = rank; peer < answer.size(); peer += group_size) {
        const Expected& term = answer[peer].at(name);
        for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
          sums[i].add(round_gradient(element_of(term, i)), precision);
          if (!term.may_be_nan.empty() && term.may_be_nan[i]) allow_nan(average, i);
        }
      }
      for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
        set_element(average, i, sums[i].result(precision) * inverse_size);
      }
    }
  }
  for (std::size_t rank = group_size; rank < answer.size(); ++rank)
    answer[rank] = answer[rank % group_size];
  return answer;
}

}  // namespace twinrank::validate::references
