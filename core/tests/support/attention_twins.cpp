// The twins of the attention operations. A twin is a naive scalar implementation that every back
// end must match bit for bit, so the order of each sum below is part of the contract.
// docs/arithmetic.md defines that order.
//
// Shapes are [batch, tokens, heads, head_dim]. The names follow FlashAttention: i is a query, j is
// a key, p holds the softmax's exponentials, and ds holds the gradients of the scores.
// `tensor_cores` is nullopt in the default arithmetic, `portable`, which uses only IEEE float32
// operations.

#include <array>
#include <numeric>

#include "support/pair_mask.h"
#include "support/twin_steps.h"
#include "support/twins.h"

namespace twinrank::twin {
namespace {

using internal::AttentionSpec;
using internal::TokenRange;

/// Keys and queries are summed in blocks of this many tokens, counted from token 0.
constexpr std::int64_t kBlock = 128;

/// A view of one head of one sequence in [batch, tokens, heads, head_dim], indexed by (token, d).
class Head {
 public:
  Head(Values& values, const Shape& shape, std::int64_t sequence, std::int64_t head)
      : first_(values.data() + (((sequence * shape[1] * shape[2]) + head) * shape[3])),
        stride_(shape[2] * shape[3]),
        width_(shape[3]) {}

  float& operator()(std::int64_t token, std::int64_t d) const {
    return first_[(token * stride_) + d];
  }
  std::int64_t width() const { return width_; }

 private:
  float* first_;
  std::int64_t stride_;
  std::int64_t width_;
};

float dot_rows(const Head& a, std::int64_t i, const Head& b, std::int64_t j,
               const MaybeTensorCores& tensor_cores = {}) {
  return dot_product(tensor_cores, a.width(),
                     [&](std::int64_t d) { return std::pair(a(i, d), b(j, d)); });
}

/// Sums in the tensor-core kernels' order: four partial sums, which take two keys each in turn.
float interleaved_sum(const Values& p) {
  std::array<float, 4> partial{};
  for (std::size_t j = 0; j < p.size(); ++j) partial.at(j / 2 % 4) += p[j];
  return (partial[0] + partial[1]) + (partial[2] + partial[3]);
}

/// The type of a softmax statistic, such as the max or the sum: float32 [batch, heads, queries].
TensorType statistic_type(const Shape& q) { return {DType::float32, {q[0], q[2], q[1]}}; }

/// Calls `visit(sequence, head, query, at)`, where `at` is the query's flat index in a statistic.
template <typename Visit>
void for_each_query(const Shape& q, const Visit& visit) {
  for (std::int64_t i = 0; i < q[0] * q[2] * q[1]; ++i) {
    visit(i / q[1] / q[2], i / q[1] % q[2], i % q[1], i);
  }
}

/// The tokens from `first` to the end of its block for which `is_included` holds. They are always
/// consecutive.
TokenRange tokens_in_block(std::int64_t first, const auto& is_included) {
  TokenRange tokens{first, first + kBlock};
  while (!tokens.empty() && !is_included(tokens.first)) ++tokens.first;
  while (!tokens.empty() && !is_included(tokens.end - 1)) --tokens.end;
  return tokens;
}

/// What the forward and backward passes share: their tensors, the mask, and the scores.
class Pass {
 protected:
  Pass(const Arrays& in, const AttentionSpec& spec, Arithmetic arithmetic)
      : tensor_cores_(
            internal::TensorCores::of(arithmetic, in.at("q").dtype(), in.at("k").dtype())),
        queries_(in.at("q").shape()),
        keys_(in.at("k").shape()),
        mask_(spec.mask, queries_[1], keys_[1]),
        scale_(spec.scores.scale),
        softcap_(spec.scores.softcap) {
    for (const auto& [name, array] : in) tensors_[name] = {array.shape(), values_of(array)};
  }

  /// Makes a float32 accumulator full of `initial`, unless the inputs gave it.
  void start(const char* name, const Shape& shape, float initial = 0) {
    tensors_.try_emplace(name, shape, Values(shape.elements(), initial));
  }
  Arrays results(std::initializer_list<const char*> names) {
    Arrays arrays;
    for (const char* name : names) {
      const auto& [shape, values] = tensors_.at(name);
      arrays.emplace(name, rounded_array({DType::float32, shape}, values));
    }
    return arrays;
  }

  /// The current query head of a tensor, or the KV head that it uses.
  Head head(const char* name) {
    auto& [shape, values] = tensors_.at(name);
    return {values, shape, sequence_, head_ / (queries_[2] / shape[2])};
  }
  float& statistic(const char* name, std::int64_t i) {
    return tensors_.at(name).second[(((sequence_ * queries_[2]) + head_) * queries_[1]) + i];
  }

  /// Whether a pair is a term of the sums. Tensor cores add whole squares, in which the masked
  /// pairs have a weight of 0.
  bool is_summed(std::int64_t i, std::int64_t j) const {
    if (i >= queries_[1] || j >= keys_[1]) return false;
    return tensor_cores_ ? mask_.is_in_computed_square(i, j) : mask_.sees(i, j);
  }
  TokenRange keys_summed_by(std::int64_t i, std::int64_t first_key) const {
    return tokens_in_block(first_key, [&](std::int64_t j) { return is_summed(i, j); });
  }

  /// `start` plus the sum over `tokens` of weight(token) * vectors(token, d).
  float weighted_sum(TokenRange tokens, const auto& weight, const Head& vectors, std::int64_t d,
                     float start) const {
    // An MMA instruction starts at a multiple of 16 tokens, and reads excluded tokens as zeros.
    const std::int64_t first = tensor_cores_ ? tokens.first / 16 * 16 : tokens.first;
    const auto term = [&](std::int64_t n) {
      const std::int64_t token = first + n;
      return tokens.has(token) ? std::pair(weight(token), vectors(token, d))
                               : std::pair(0.0F, 0.0F);
    };
    return dot_product(tensor_cores_, tokens.end - first, term, start);
  }

  float cap_tanh(float dot) const { return portable::tanh(dot * (scale_ / softcap_)); }
  float score(float dot) const { return softcap_ > 0 ? softcap_ * cap_tanh(dot) : dot * scale_; }

  // NOLINTBEGIN(misc-non-private-member-variables-in-classes): the two passes share this state.
  MaybeTensorCores tensor_cores_;
  Shape queries_;
  Shape keys_;
  PairMask mask_;
  float scale_;
  float softcap_;
  std::int64_t sequence_ = 0;
  std::int64_t head_ = 0;
  // NOLINTEND(misc-non-private-member-variables-in-classes)

 private:
  Named<std::pair<Shape, Values>> tensors_;
};

/// The online softmax. For each query and each block of keys, it computes the scores, raises the
/// running max, and adds the block to the running sums after rescaling them to the new max.
class Forward : Pass {
 public:
  Forward(const Arrays& in, const AttentionSpec& spec, Arithmetic arithmetic)
      : Pass(in, spec, arithmetic) {
    start("weighted_values", queries_.with(3, in.at("v").shape()[3]));
    start("max", statistic_type(queries_).shape, -portable::infinity());
    start("sum", statistic_type(queries_).shape);
  }

  Arrays run() {
    for_each_query(queries_, [&](std::int64_t sequence, std::int64_t head, std::int64_t i,
                                 std::int64_t /*at*/) {
      sequence_ = sequence;
      head_ = head;
      for (std::int64_t first = 0; first < keys_[1]; first += kBlock) add_block(i, first);
    });
    return results({"weighted_values", "max", "sum"});
  }

 private:
  /// Query i's scores for the block of keys that starts at `first`. A masked key scores -inf.
  Values scores_of_block(std::int64_t i, std::int64_t first) {
    const std::array heads{head("q"), head("k")};
    Values scores(std::min(kBlock, keys_[1] - first), -portable::infinity());
    for (std::int64_t j = first; j < first + std::ssize(scores); ++j) {
      if (!mask_.sees(i, j)) continue;
      scores[j - first] = score(dot_rows(heads[0], i, heads[1], j, tensor_cores_));
    }
    return scores;
  }

  void add_block(std::int64_t i, std::int64_t first) {
    const TokenRange keys = keys_summed_by(i, first);
    if (keys.empty()) return;
    Values p = scores_of_block(i, first);
    float new_max = portable::max(statistic("max", i), -portable::infinity());
    for (const float score : p) new_max = portable::max(new_max, score);
    // Adding +0 turns -0 into +0. A max of -inf is not subtracted, as -inf - -inf is NaN.
    new_max += 0.0F;
    const float shift = new_max == -portable::infinity() ? 0 : new_max;
    for (float& score : p) score = portable::exp(score - shift);
    const float rescale = portable::exp(std::exchange(statistic("max", i), new_max) - shift);
    const float block_sum =
        tensor_cores_ ? interleaved_sum(p) : std::accumulate(p.begin(), p.end(), 0.0F);
    statistic("sum", i) = std::fma(statistic("sum", i), rescale, block_sum);

    const Head v = head("v");
    const Head total = head("weighted_values");
    const auto weight = [&](std::int64_t j) { return p[j - first]; };
    for (std::int64_t d = 0; d < v.width(); ++d) {
      const auto term = [&](std::int64_t j) { return std::pair(weight(j), v(j, d)); };
      total(i, d) = tensor_cores_
                        ? weighted_sum(keys, weight, v, d, total(i, d) * rescale)
                        : std::fma(total(i, d), rescale, fma_chain(keys.first, keys.end, term));
    }
  }
};

/// The backward pass. dk and dv accumulate block of queries by block of queries, and within a block
/// query head by query head, which fixes the order of the loops in `run`.
class Backward : Pass {
 public:
  Backward(const Arrays& in, const AttentionSpec& spec, Arithmetic arithmetic)
      : Pass(in, spec, arithmetic) {
    start("dq", queries_);
    start("dk", keys_);
    start("dv", in.at("v").shape());
  }

  Arrays run() {
    for (sequence_ = 0; sequence_ < queries_[0]; ++sequence_) {
      for (std::int64_t first = 0; first < queries_[1]; first += kBlock) {
        for (head_ = 0; head_ < queries_[2]; ++head_) {
          add_block(first, std::min(first + kBlock, queries_[1]));
        }
      }
    }
    return results({"dq", "dk", "dv"});
  }

 private:
  void add_block(std::int64_t first, std::int64_t end) {
    // Both tables are indexed [query - first][key], and hold 0 for masked pairs.
    std::vector<Values> p(end - first, Values(keys_[1]));
    std::vector<Values> ds = p;
    for (std::int64_t i = first; i < end; ++i) {
      score_gradients(i, p[i - first], ds[i - first]);
      add_over_keys(i, ds[i - first]);
    }
    add_over_queries(first, p, head("dout"), head("dv"));
    add_over_queries(first, ds, head("q"), head("dk"));
  }

  /// Recomputes query i's probabilities p from its log-sum-exp, and applies the softmax's backward
  /// pass: ds = p * (dp - delta) * scale, where dp = dot(dout, v). A cap multiplies ds by its
  /// slope.
  void score_gradients(std::int64_t i, Values& p, Values& ds) {
    const float softmax_lse = statistic("softmax_lse", i);
    const float delta = statistic("delta", i);
    const std::array heads{head("q"), head("k"), head("dout"), head("v")};
    const auto& [q, k, dout, v] = heads;
    for (std::int64_t j = 0; j < keys_[1]; ++j) {
      if (!mask_.sees(i, j)) continue;
      const float dot = dot_rows(q, i, k, j, tensor_cores_);
      p[j] = portable::exp(score(dot) - softmax_lse);
      ds[j] = p[j] * (dot_rows(dout, i, v, j, tensor_cores_) - delta) * scale_;
      if (softcap_ > 0) ds[j] *= std::fma(-cap_tanh(dot), cap_tanh(dot), 1.0F);
    }
  }

  /// dq[i] += the sum over keys j of ds[j] * k[j].
  void add_over_keys(std::int64_t i, const Values& ds) {
    const Head k = head("k");
    const Head dq = head("dq");
    for (std::int64_t first = 0; first < keys_[1]; first += kBlock) {
      const TokenRange keys = keys_summed_by(i, first);
      for (std::int64_t d = 0; d < k.width() && !keys.empty(); ++d) {
        dq(i, d) = weighted_sum(keys, [&](std::int64_t j) { return ds[j]; }, k, d, dq(i, d));
      }
    }
  }

  /// sums[j] += the sum over the block's queries i of weights[i][j] * vectors[i].
  void add_over_queries(std::int64_t first, const std::vector<Values>& weights, const Head& vectors,
                        const Head& sums) const {
    for (std::int64_t j = 0; j < keys_[1]; ++j) {
      const TokenRange queries =
          tokens_in_block(first, [&](std::int64_t i) { return is_summed(i, j); });
      const auto weight = [&](std::int64_t i) { return weights[i - first][j]; };
      for (std::int64_t d = 0; d < vectors.width() && !queries.empty(); ++d) {
        sums(j, d) = weighted_sum(queries, weight, vectors, d, sums(j, d));
      }
    }
  }
};

}  // namespace

Arrays attend(const Arrays& in, const AttentionSpec& spec, Arithmetic arithmetic) {
  return Forward(in, spec, arithmetic).run();
}

Arrays attend_backward(const Arrays& in, const AttentionSpec& spec, Arithmetic arithmetic) {
  return Backward(in, spec, arithmetic).run();
}

Arrays finish_attention(const Arrays& in, DType dtype) {
  const Shape& queries = in.at("weighted_values").shape();
  Values out = values_of(in.at("weighted_values"));
  Values max = values_of(in.at("max"));
  Values sum = values_of(in.at("sum"));
  const Values sinks = values_if_given(in, "sinks");
  Values softmax_lse(max.size());
  for_each_query(queries,
                 [&](std::int64_t sequence, std::int64_t head, std::int64_t i, std::int64_t at) {
                   const Head total(out, queries, sequence, head);
                   if (!sinks.empty()) {
                     // One more step of the online softmax, for one key that has no value.
                     const float new_max = portable::max(max[at], sinks[head]) + 0.0F;
                     const float shift = new_max == -portable::infinity() ? 0 : new_max;
                     const float rescale = portable::exp(std::exchange(max[at], new_max) - shift);
                     sum[at] = std::fma(sum[at], rescale, portable::exp(sinks[head] - shift));
                     for (std::int64_t d = 0; d < queries[3]; ++d) total(i, d) *= rescale;
                   }
                   softmax_lse[at] = max[at] + portable::log(sum[at]);
                   // A query that saw no key has a sum of 0, and is not divided.
                   for (std::int64_t d = 0; d < queries[3] && sum[at] != 0; ++d)
                     total(i, d) /= sum[at];
                 });
  return {{"out", rounded_array({dtype, queries}, out)},
          {"softmax_lse", rounded_array(statistic_type(queries), softmax_lse)}};
}

Array attention_delta(const Array& dout, const Array& out) {
  const Shape& queries = dout.shape();
  Values a = values_of(dout);
  Values b = values_of(out);
  Values delta(statistic_type(queries).shape.elements());
  for_each_query(
      queries, [&](std::int64_t sequence, std::int64_t head, std::int64_t i, std::int64_t at) {
        delta[at] = dot_rows({a, queries, sequence, head}, i, {b, queries, sequence, head}, i);
      });
  return rounded_array(statistic_type(queries), delta);
}

Array sinks_backward(const Arrays& in) {
  const Shape& shape = in.at("delta").shape();
  const Values softmax_lse = values_of(in.at("softmax_lse"));
  const Values delta = values_of(in.at("delta"));
  Values grad = values_of(in.at("sinks"));
  for (std::int64_t head = 0; head < shape[1]; ++head) {
    const auto term = [&, sink = grad[head]](std::int64_t n) {
      const std::int64_t at = (((n / shape[2] * shape[1]) + head) * shape[2]) + (n % shape[2]);
      return std::pair(portable::exp(sink - softmax_lse[at]), delta[at]);
    };
    grad[head] = -portable_dot(shape[0] * shape[2], term);
  }
  return rounded_array(in.at("sinks").type(), grad);
}

}  // namespace twinrank::twin
