#include "support/twin_steps.h"
#include "support/twins.h"

namespace twinrank::twin {
namespace {

constexpr std::int64_t kBlock = 128;

/// One head of one sequence, by token.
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

float dot_rows(const Head& a, std::int64_t i, const Head& b, std::int64_t j,
               std::int64_t head_dim) {
  return dot(head_dim, [&](std::int64_t d) { return std::pair(a(i, d), b(j, d)); });
}

/// A query sees keys from 0 up to this.
std::int64_t keys_seen(const AttentionMask& mask, std::int64_t query, std::int64_t keys) {
  if (query < mask.first_query) return 0;
  return std::min({keys, mask.key_limit, mask.causal ? query + 1 : keys});
}

TensorType statistic_type(const Shape& q) { return {DType::float32, {q[0], q[2], q[1]}}; }

/// Calls `visit(sequence, head, query, index of its statistic)`.
template <typename Visit>
void for_each_query(const Shape& q, const Visit& visit) {
  for (std::int64_t i = 0; i < q[0] * q[2] * q[1]; ++i) {
    visit(i / q[1] / q[2], i / q[1] % q[2], i % q[1], i);
  }
}

class Backward {
 public:
  Backward(const Arrays& in, const AttentionOptions& options)
      : options_(options), queries_(in.at("q").shape()), keys_(in.at("k").shape()) {
    for (const auto& [name, array] : in) values_[name] = values_of(array);
    values_["dq"] = values_or(in, "dq", queries_.elements(), 0);
    values_["dk"] = values_["dv"] = Values(keys_.elements());
  }

  Arrays run() {
    for (std::int64_t sequence = 0; sequence < queries_[0]; ++sequence) {
      for (std::int64_t first = 0; first < queries_[1]; first += kBlock) {
        for (std::int64_t head = 0; head < queries_[2]; ++head) {
          add_block(sequence, head, first, std::min(first + kBlock, queries_[1]));
        }
      }
    }
    return {{"dq", stored({DType::float32, queries_}, values_["dq"])},
            {"dk", stored({DType::float32, keys_}, values_["dk"])},
            {"dv", stored({DType::float32, keys_}, values_["dv"])}};
  }

 private:
  void add_block(std::int64_t sequence, std::int64_t head, std::int64_t first, std::int64_t end) {
    const auto by_query = [&](const char* name) {
      return Head(values_[name], queries_, sequence, head);
    };
    const auto by_key = [&](const char* name) {
      return Head(values_[name], keys_, sequence, head / (queries_[2] / keys_[2]));
    };
    const Head q = by_query("q");
    const Head dout = by_query("dout");
    const Head dq = by_query("dq");
    const Head k = by_key("k");
    const Head v = by_key("v");
    const std::int64_t head_dim = queries_[3];
    Values dk_chains(keys_[1] * head_dim);
    Values dv_chains = dk_chains;

    for (std::int64_t i = first; i < end; ++i) {
      const std::int64_t statistic = (((sequence * queries_[2]) + head) * queries_[1]) + i;
      const float softmax_lse = values_["softmax_lse"][statistic];
      const float delta = values_["delta"][statistic];
      Values grad_scores(keys_seen(options_.mask, i, keys_[1]));
      for (std::int64_t j = 0; j < std::ssize(grad_scores); ++j) {
        const float p =
            portable::exp((dot_rows(q, i, k, j, head_dim) * options_.scale) - softmax_lse);
        grad_scores[j] = p * (dot_rows(dout, i, v, j, head_dim) - delta) * options_.scale;
        for (std::int64_t d = 0, at = j * head_dim; d < head_dim; ++d, ++at) {
          dv_chains[at] = std::fma(p, dout(i, d), dv_chains[at]);
          dk_chains[at] = std::fma(grad_scores[j], q(i, d), dk_chains[at]);
        }
      }
      for (std::int64_t j0 = 0; j0 < std::ssize(grad_scores); j0 += kBlock) {
        for (std::int64_t d = 0; d < head_dim; ++d) {
          dq(i, d) += chain(j0, std::min(j0 + kBlock, std::ssize(grad_scores)),
                            [&](std::int64_t j) { return std::pair(grad_scores[j], k(j, d)); });
        }
      }
    }
    const Head dk = by_key("dk");
    const Head dv = by_key("dv");
    for (std::int64_t at = 0; at < std::ssize(dk_chains); ++at) {
      dk(at / head_dim, at % head_dim) += dk_chains[at];
      dv(at / head_dim, at % head_dim) += dv_chains[at];
    }
  }

  AttentionOptions options_;
  Shape queries_;
  Shape keys_;
  Named<Values> values_;
};

}  // namespace

Arrays attend(const Arrays& in, const AttentionOptions& options) {
  const Shape& queries = in.at("q").shape();
  const Shape& keys = in.at("k").shape();
  const TensorType statistics = statistic_type(queries);
  Values q = values_of(in.at("q"));
  Values k = values_of(in.at("k"));
  Values v = values_of(in.at("v"));
  Values weighted = values_or(in, "weighted_values", queries.elements(), 0);
  Values max = values_or(in, "max", statistics.shape.elements(), -portable::infinity());
  Values sum = values_or(in, "sum", statistics.shape.elements(), 0);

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
                            first + j, queries[3]) *
                   options.scale;
            new_max = portable::max(new_max, p[j]);
          }
          new_max += 0.0F;
          const float shift = new_max == -portable::infinity() ? 0 : new_max;
          for (float& score : p) score = portable::exp(score - shift);
          const float rescale = portable::exp(std::exchange(max[at], new_max) - shift);
          sum[at] = std::fma(sum[at], rescale, chain(0, std::ssize(p), [&](std::int64_t j) {
                               return std::pair(p[j], 1.0F);
                             }));
          for (std::int64_t d = 0; d < queries[3]; ++d) {
            const auto term = [&](std::int64_t j) { return std::pair(p[j], values(first + j, d)); };
            total(i, d) = std::fma(total(i, d), rescale, chain(0, std::ssize(p), term));
          }
        }
      });
  return {{"weighted_values", stored({DType::float32, queries}, weighted)},
          {"max", stored(statistics, max)},
          {"sum", stored(statistics, sum)}};
}

Arrays finish_attention(const Arrays& state, DType dtype) {
  const Shape& queries = state.at("weighted_values").shape();
  Values out = values_of(state.at("weighted_values"));
  Values softmax_lse = values_of(state.at("max"));
  const Values sum = values_of(state.at("sum"));
  for_each_query(queries,
                 [&](std::int64_t sequence, std::int64_t head, std::int64_t i, std::int64_t at) {
                   softmax_lse[at] += portable::log(sum[at]);
                   for (std::int64_t d = 0; d < queries[3] && sum[at] != 0; ++d) {
                     Head(out, queries, sequence, head)(i, d) /= sum[at];
                   }
                 });
  return {{"out", stored({dtype, queries}, out)},
          {"softmax_lse", stored(statistic_type(queries), softmax_lse)}};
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
  return stored(statistic_type(queries), delta);
}

Arrays attend_backward(const Arrays& in, const AttentionOptions& options) {
  return Backward(in, options).run();
}

}  // namespace twinrank::twin
