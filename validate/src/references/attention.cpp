#include <algorithm>
#include <cmath>

#include "references/references.h"

namespace twinrank::validate::references {
namespace {

/// Where a token of the whole sequence is kept.
struct Place {
  std::size_t rank;
  std::int64_t row;
};

std::vector<Place> sequence_order(const Parameters& parameters, std::size_t ranks,
                                  std::int64_t rows) {
  const bool zigzag = parameters.contains("layout") && parameters.text("layout") == "zigzag";
  require(!zigzag || rows % 2 == 0, "a zigzag shard has an odd length");
  const std::int64_t outward = zigzag ? rows / 2 : rows;
  std::vector<Place> order;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    for (std::int64_t row = 0; row < outward; ++row) order.push_back({rank, row});
  }
  for (std::size_t rank = ranks; rank-- > 0;) {
    for (std::int64_t row = outward; row < rows; ++row) order.push_back({rank, row});
  }
  return order;
}

double dot(std::span<const double> a, std::span<const double> b) {
  double sum = 0;
  for (std::size_t d = 0; d < a.size(); ++d) sum += a[d] * b[d];
  return sum;
}

void add_scaled(std::span<double> sum, double factor, std::span<const double> row) {
  for (std::size_t d = 0; d < sum.size(); ++d) sum[d] += factor * row[d];
}

/// The inputs, and then the results, of one group, by token of the whole sequence.
class Attention {
 public:
  Attention(const Parameters& parameters, Inputs inputs)
      : q_(inputs.front().at("q").shape()),
        kv_heads_(inputs.front().at("k").shape()[2]),
        causal_(parameters.flag("causal")),
        scale_(parameters.contains("softmax_scale") ? parameters.number("softmax_scale")
                                                    : std::pow(q_[3], -0.5)),
        order_(sequence_order(parameters, inputs.size(), q_[1])),
        ranks_(inputs.size()) {
    require(q_[2] % kv_heads_ == 0, "kv_heads does not divide heads");
    for (const Arrays& rank : inputs) {
      for (const auto& [name, array] : rank) {
        tensors_[name].push_back({array.type(), array.numbers()});
      }
    }
  }

  void forward() {
    tensors_["out"].assign(ranks_, zeros(tensors_["q"].front().type));
    tensors_["softmax_lse"].assign(ranks_, zeros({DType::float32, {q_[0], q_[2], q_[1]}}));
    for_each_query([&](const Rows& rows, std::size_t i, const std::vector<double>& scores,
                       double& softmax_lse) {
      const double largest = std::ranges::max(scores);
      double sum = 0;
      for (const double score : scores) sum += std::exp(score - largest);
      softmax_lse = largest + std::log(sum);
      for (std::size_t j = 0; j < scores.size(); ++j) {
        add_scaled(rows.out[i], std::exp(scores[j] - softmax_lse), rows.v[j]);
      }
    });
  }

  /// From `out` and `softmax_lse`, whether they were given or computed.
  void backward(const char* grad_out) {
    tensors_["dout"] = tensors_.at(grad_out);
    tensors_["dq"].assign(ranks_, zeros(tensors_["q"].front().type));
    tensors_["dk"].assign(ranks_, zeros(tensors_["k"].front().type));
    tensors_["dv"] = tensors_["dk"];
    for_each_query([&](const Rows& rows, std::size_t i, const std::vector<double>& scores,
                       double softmax_lse) {
      const double delta = dot(rows.dout[i], rows.out[i]);
      for (std::size_t j = 0; j < scores.size(); ++j) {
        const double probability = std::exp(scores[j] - softmax_lse);
        const double grad_product = scale_ * probability * (dot(rows.dout[i], rows.v[j]) - delta);
        add_scaled(rows.dv[j], probability, rows.dout[i]);
        add_scaled(rows.dk[j], grad_product, rows.q[i]);
        add_scaled(rows.dq[i], grad_product, rows.k[j]);
      }
    });
  }

  /// Each pair is an output's name, and the tensor's here.
  Answer answer(const std::vector<std::pair<const char*, const char*>>& names) const {
    Answer answer(ranks_);
    for (std::size_t rank = 0; rank < ranks_; ++rank) {
      for (const auto& [output, ours] : names) {
        answer[rank].emplace(output, tensors_.at(ours)[rank]);
      }
    }
    return answer;
  }

 private:
  using Sequence = std::vector<std::span<double>>;

  /// One head of each tensor. Those that do not exist yet are empty.
  struct Rows {
    Sequence q, out, dout, dq, k, v, dk, dv;
  };

  Sequence head_of(const char* name, std::int64_t sequence, std::int64_t head) {
    Sequence rows;
    if (!tensors_.contains(name)) return rows;
    for (const Place& place : order_) {
      Expected& shard = tensors_[name][place.rank];
      const std::int64_t row = (((sequence * q_[1]) + place.row) * shard.type.shape[2]) + head;
      rows.push_back(std::span(shard.values).subspan(row * q_[3], q_[3]));
    }
    return rows;
  }

  template <typename Visit>
  void for_each_query(const Visit& visit) {
    for (std::int64_t pair = 0; pair < q_[0] * q_[2]; ++pair) {
      const auto by_query = [&](const char* name) {
        return head_of(name, pair / q_[2], pair % q_[2]);
      };
      const auto by_key = [&](const char* name) {
        return head_of(name, pair / q_[2], pair % q_[2] * kv_heads_ / q_[2]);
      };
      const Rows rows{by_query("q"), by_query("out"), by_query("dout"), by_query("dq"),
                      by_key("k"),   by_key("v"),     by_key("dk"),     by_key("dv")};
      for (std::size_t i = 0; i < order_.size(); ++i) {
        std::vector<double> scores(causal_ ? i + 1 : order_.size());
        for (std::size_t j = 0; j < scores.size(); ++j) {
          scores[j] = scale_ * dot(rows.q[i], rows.k[j]);
        }
        visit(rows, i, scores,
              tensors_["softmax_lse"][order_[i].rank].values[(pair * q_[1]) + order_[i].row]);
      }
    }
  }

  Shape q_;
  std::int64_t kv_heads_;
  bool causal_;
  double scale_;
  std::vector<Place> order_;
  std::size_t ranks_;
  Named<std::vector<Expected>> tensors_;
};

Answer gradients_of_one_copy(const Parameters& parameters, Inputs inputs) {
  Attention attention(parameters, inputs);
  attention.backward("dout");
  return attention.answer({{"dq", "dq"}, {"dk", "dk"}, {"dv", "dv"}});
}

}  // namespace

Answer ring_attention_forward(const Parameters& parameters, Inputs inputs) {
  Attention attention(parameters, inputs);
  attention.forward();
  if (!inputs.front().contains("grad_out")) {
    return attention.answer({{"out", "out"}, {"softmax_lse", "softmax_lse"}});
  }
  attention.backward("grad_out");
  return attention.answer({{"out", "out"},
                           {"softmax_lse", "softmax_lse"},
                           {"grad_q", "dq"},
                           {"grad_k", "dk"},
                           {"grad_v", "dv"}});
}

Answer ulysses_attention(const Parameters& parameters, Inputs inputs) {
  require(inputs.front().at("q").shape()[2] % std::ssize(inputs) == 0,
          "the ranks do not divide the heads");
  Answer answer = ring_attention_forward(parameters, inputs);
  for (Named<Expected>& rank : answer) rank.erase("softmax_lse");
  return answer;
}

Answer ring_attention_backward(const Problem& problem) {
  const Answer copies = for_each_copy(gradients_of_one_copy, problem);
  const std::size_t count = problem.parameters.integer("dp");
  const std::size_t ranks = copies.size() / count;
  Answer averages = copies;
  for (std::size_t rank = 0; rank < copies.size(); ++rank) {
    for (auto& [name, average] : averages[rank]) {
      average = zeros(average.type);
      for (std::size_t peer = rank % ranks; peer < copies.size(); peer += ranks) {
        add_scaled(average.values, 1 / static_cast<double>(count), copies[peer].at(name).values);
      }
    }
  }
  return averages;
}

}  // namespace twinrank::validate::references
