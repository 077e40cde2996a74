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

#include "support/twin_steps.h"
#include "support/twins.h"

namespace twinrank::twin {
namespace {

/// Keys and queries are summed in blocks of this many tokens, counted from token 0.
constexpr std::int64_t kBlock = 128;
/// The number of queries that one tensor-core (MMA) instruction covers.
constexpr std::int64_t kMmaQueries = 16;

/// A view of one head of one sequence in [batch, tokens, heads, head_dim], indexed by (token, d).
class Head {
 public:
  Head(Values& values, const Shape& shape, std::int64_t sequence, std::int64_t head)
      : first_(values.data() + (((sequence * shape[1] * shape[2]) + head) * shape[3])),
        stride_(shape[2] * shape[3]) {}

  float& operator()(std::int64_t token, std::int64_t d) const {
    return first_[(token * stride_) + d];
  }

 private:
  float* first_;
  std::int64_t stride_;
};

float dot_rows(const Head& a, std::int64_t i, const Head& b, std::int64_t j, std::int64_t head_dim,
               const MaybeTensorCores& tensor_cores = {}) {
  return dot_product(tensor_cores, head_dim,
                     [&](std::int64_t d) { return std::pair(a(i, d), b(j, d)); });
}

/// How many keys a query attends to. They are always the first keys.
std::int64_t keys_seen(const AttentionMask& mask, std::int64_t query, std::int64_t keys) {
  if (query < mask.first_query) return 0;
  return std::min({keys, mask.key_limit, mask.causal ? query + 1 : keys});
}

/// How many keys enter a query's sums on tensor cores. An MMA instruction covers 16 queries, so the
/// sums run to the last key that any of those 16 sees, with a weight of 0 for masked keys.
std::int64_t keys_in_mma(const AttentionMask& mask, std::int64_t query, std::int64_t queries,
                         std::int64_t keys) {
  if (query < mask.first_query) return 0;
  const std::int64_t last_in_mma = query - (query % kMmaQueries) + kMmaQueries - 1;
  return keys_seen(mask, std::min(last_in_mma, queries - 1), keys);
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

MaybeTensorCores tensor_cores_for(const Arrays& in, Arithmetic arithmetic) {
  return internal::TensorCores::of(arithmetic, in.at("q").dtype(), in.at("k").dtype());
}

/// The backward pass. dk and dv accumulate block of queries by block of queries, and within a block
/// query head by query head, which fixes the order of the loops in `run`.
class Backward {
 public:
  Backward(const Arrays& in, const AttentionOptions& options, const MaybeTensorCores& tensor_cores)
      : options_(options),
        tensor_cores_(tensor_cores),
        queries_(in.at("q").shape()),
        keys_(in.at("k").shape()) {
    for (const auto& [name, array] : in) values_[name] = values_of(array);
    values_["dq"] = values_or(in, "dq", queries_.elements(), /*fallback=*/0);
    values_["dk"] = values_["dv"] = Values(keys_.elements());
  }

  Arrays run() {
    for (std::int64_t sequence = 0; sequence < queries_[0]; ++sequence) {
      for (std::int64_t first = 0; first < queries_[1]; first += kBlock) {
        for (std::int64_t head = 0; head < queries_[2]; ++head) {
          sequence_ = sequence;
          head_ = head;
          add_block(first, std::min(first + kBlock, queries_[1]));
        }
      }
    }
    return {{"dq", rounded_array({DType::float32, queries_}, values_["dq"])},
            {"dk", rounded_array({DType::float32, keys_}, values_["dk"])},
            {"dv", rounded_array({DType::float32, keys_}, values_["dv"])}};
  }

 private:
  /// The current head of a tensor that has the shape of q.
  Head query_head(const char* name) { return {values_[name], queries_, sequence_, head_}; }
  /// The KV head that the current query head uses, in a tensor that has the shape of k.
  Head kv_head(const char* name) {
    return {values_[name], keys_, sequence_, head_ / (queries_[2] / keys_[2])};
  }
  std::int64_t seen_by(std::int64_t i) const { return keys_seen(options_.mask, i, keys_[1]); }

  void add_block(std::int64_t first, std::int64_t end) {
    // Both tables are indexed [query - first][key], and hold 0 for masked pairs.
    std::vector<Values> p(end - first, Values(keys_[1]));
    std::vector<Values> ds = p;
    for (std::int64_t i = first; i < end; ++i) {
      score_gradients(i, p[i - first], ds[i - first]);
      add_over_keys(i, ds[i - first]);
    }
    add_over_queries(first, p, query_head("dout"), kv_head("dv"));
    add_over_queries(first, ds, query_head("q"), kv_head("dk"));
  }

  /// Recomputes query i's probabilities p from its log-sum-exp, and applies the softmax's backward
  /// pass: ds = p * (dp - delta) * scale, where dp = dot(dout, v).
  void score_gradients(std::int64_t i, Values& p, Values& ds) {
    const std::int64_t statistic = (((sequence_ * queries_[2]) + head_) * queries_[1]) + i;
    const float softmax_lse = values_["softmax_lse"][statistic];
    const float delta = values_["delta"][statistic];
    const std::array heads{query_head("q"), kv_head("k"), query_head("dout"), kv_head("v")};
    const auto& [q, k, dout, v] = heads;
    for (std::int64_t j = 0; j < seen_by(i); ++j) {
      p[j] = portable::exp((dot_rows(q, i, k, j, queries_[3], tensor_cores_) * options_.scale) -
                           softmax_lse);
      ds[j] = p[j] * (dot_rows(dout, i, v, j, queries_[3], tensor_cores_) - delta) * options_.scale;
    }
  }

  /// dq[i] += the sum over keys j of ds[j] * k[j].
  void add_over_keys(std::int64_t i, const Values& ds) {
    const Head k = kv_head("k");
    const Head dq = query_head("dq");
    const std::int64_t keys =
        tensor_cores_ ? keys_in_mma(options_.mask, i, queries_[1], keys_[1]) : seen_by(i);
    for (std::int64_t first = 0; first < keys; first += kBlock) {
      for (std::int64_t d = 0; d < queries_[3]; ++d) {
        const auto term = [&](std::int64_t j) { return std::pair(ds[first + j], k(first + j, d)); };
        dq(i, d) = dot_product(tensor_cores_, std::min(kBlock, keys - first), term, dq(i, d));
      }
    }
  }

  /// sums[j] += the sum over the block's queries i of weights[i][j] * vectors[i].
  void add_over_queries(std::int64_t first, const std::vector<Values>& weights, const Head& vectors,
                        const Head& sums) {
    const std::int64_t end = first + std::ssize(weights);
    for (std::int64_t j = 0; j < seen_by(end - 1); ++j) {
      // The sum starts at the first query that sees key j, or on tensor cores at the first query of
      // the same MMA instruction.
      std::int64_t start = first;
      while (j >= seen_by(start)) ++start;
      if (tensor_cores_) start -= start % kMmaQueries;
      for (std::int64_t d = 0; d < queries_[3]; ++d) {
        const auto term = [&](std::int64_t n) {
          const std::int64_t i = start + n;
          // Queries that the mask excludes altogether are read as zeros, even if they hold NaN.
          return std::pair(weights[i - first][j],
                           i < options_.mask.first_query ? 0 : vectors(i, d));
        };
        sums(j, d) = dot_product(tensor_cores_, end - start, term, sums(j, d));
      }
    }
  }

  AttentionOptions options_;
  MaybeTensorCores tensor_cores_;
  Shape queries_;
  Shape keys_;
  Named<Values> values_;
  std::int64_t sequence_ = 0;
  std::int64_t head_ = 0;
};

}  // namespace

// The online softmax. For each query and each block of keys, it computes the scores, raises the
// running max, and adds the block to the running sums after rescaling them to the new max.
Arrays attend(const Arrays& in, const AttentionOptions& options, Arithmetic arithmetic) {
  const MaybeTensorCores tensor_cores = tensor_cores_for(in, arithmetic);
  const Shape& queries = in.at("q").shape();
  const Shape& keys = in.at("k").shape();
  const TensorType statistics = statistic_type(queries);
  Values q = values_of(in.at("q"));
  Values k = values_of(in.at("k"));
  Values v = values_of(in.at("v"));
  Values weighted = values_or(in, "weighted_values", queries.elements(), /*fallback=*/0);
  Values max =
      values_or(in, "max", statistics.shape.elements(), /*fallback=*/-portable::infinity());
  Values sum = values_or(in, "sum", statistics.shape.elements(), /*fallback=*/0);

  for_each_query(
      queries, [&](std::int64_t sequence, std::int64_t head, std::int64_t i, std::int64_t at) {
        const std::int64_t kv_head = head / (queries[2] / keys[2]);
        const Head values(v, keys, sequence, kv_head);
        const Head total(weighted, queries, sequence, head);
        const std::int64_t seen = keys_seen(options.mask, i, keys[1]);
        for (std::int64_t first = 0; first < seen; first += kBlock) {
          Values p(std::min(kBlock, seen - first));
          float new_max = portable::max(max[at], -portable::infinity());
          for (std::int64_t j = 0; j < std::ssize(p); ++j) {
            p[j] = dot_rows({q, queries, sequence, head}, i, {k, keys, sequence, kv_head},
                            first + j, queries[3], tensor_cores) *
                   options.scale;
            new_max = portable::max(new_max, p[j]);
          }
          // Adding +0 turns -0 into +0. A max of -inf is not subtracted, as -inf - -inf is NaN.
          new_max += 0.0F;
          const float shift = new_max == -portable::infinity() ? 0 : new_max;
          for (float& score : p) score = portable::exp(score - shift);
          const float rescale = portable::exp(std::exchange(max[at], new_max) - shift);
          const float block_sum =
              tensor_cores ? interleaved_sum(p) : std::accumulate(p.begin(), p.end(), 0.0F);
          sum[at] = std::fma(sum[at], rescale, block_sum);
          if (tensor_cores) {
            // The masked keys that share an MMA instruction with this query get a weight of 0.
            p.resize(std::min(kBlock, keys_in_mma(options.mask, i, queries[1], keys[1]) - first));
          }
          for (std::int64_t d = 0; d < queries[3]; ++d) {
            const auto term = [&](std::int64_t j) { return std::pair(p[j], values(first + j, d)); };
            total(i, d) =
                tensor_cores ? dot_product(tensor_cores, std::ssize(p), term, total(i, d) * rescale)
                             : std::fma(total(i, d), rescale, fma_chain(0, std::ssize(p), term));
          }
        }
      });
  return {{"weighted_values", rounded_array({DType::float32, queries}, weighted)},
          {"max", rounded_array(statistics, max)},
          {"sum", rounded_array(statistics, sum)}};
}

Arrays finish_attention(const Arrays& state, DType dtype) {
  const Shape& queries = state.at("weighted_values").shape();
  Values out = values_of(state.at("weighted_values"));
  Values softmax_lse = values_of(state.at("max"));
  const Values sum = values_of(state.at("sum"));
  for_each_query(queries,
                 [&](std::int64_t sequence, std::int64_t head, std::int64_t i, std::int64_t at) {
                   softmax_lse[at] += portable::log(sum[at]);
                   // A query that saw no key has a sum of 0, and is not divided.
                   for (std::int64_t d = 0; d < queries[3] && sum[at] != 0; ++d) {
                     Head(out, queries, sequence, head)(i, d) /= sum[at];
                   }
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
        delta[at] =
            dot_rows({a, queries, sequence, head}, i, {b, queries, sequence, head}, i, queries[3]);
      });
  return rounded_array(statistic_type(queries), delta);
}

Arrays attend_backward(const Arrays& in, const AttentionOptions& options, Arithmetic arithmetic) {
  return Backward(in, options, tensor_cores_for(in, arithmetic)).run();
}

}  // namespace twinrank::twin
