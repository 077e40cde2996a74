#include <algorithm>
#include <cmath>

#include "references/references.h"

namespace twinrank::validate::references {
namespace {

/// The whole sequence's input and its gradient, [tokens, channels], and each token's sequence.
struct Whole {
  std::vector<double> x;
  std::vector<double> grad_x;
  std::vector<std::int64_t> sequence_of;
};

Whole join(Inputs inputs) {
  Whole whole;
  for (const Arrays& rank : inputs) {
    std::ranges::copy(rank.at("x").numbers(), std::back_inserter(whole.x));
  }
  whole.grad_x.resize(whole.x.size());
  const std::vector<std::int64_t> starts = inputs.front().at("cu_seqlens").integers();
  require(std::ranges::is_sorted(starts) && starts.front() == 0 &&
              starts.back() == std::ssize(inputs) * inputs.front().at("x").shape()[1],
          "cu_seqlens does not cover the tokens in order");
  for (std::int64_t sequence = 0; sequence + 1 < std::ssize(starts); ++sequence) {
    whole.sequence_of.resize(starts[sequence + 1], sequence);
  }
  return whole;
}

Named<Expected> convolve_shard(const Arrays& in, std::int64_t first_token, bool silu,
                               Whole& whole) {
  const std::vector<double> weight = in.at("weight").numbers();
  const std::int64_t channels = in.at("weight").shape()[0];
  const std::int64_t width = in.at("weight").shape()[1];
  Expected y = zeros(in.at("x").type());
  LongSums grad_weight(in.at("weight").type());
  LongSums grad_bias(in.contains("bias") ? in.at("bias").type()
                                         : TensorType{DType::float32, {channels}});
  for (std::int64_t i = 0; i < std::ssize(y.values); ++i) {
    const std::int64_t token = first_token + (i / channels);
    const std::int64_t channel = i % channels;
    const auto for_each_tap = [&](const auto& visit) {
      for (std::int64_t back = 0; back < width && back <= token &&
                                  whole.sequence_of[token - back] == whole.sequence_of[token];
           ++back) {
        visit((channel * width) + width - 1 - back, ((token - back) * channels) + channel);
      }
    };
    double sum = in.contains("bias") ? in.at("bias").number_at(channel) : 0;
    for_each_tap(
        [&](std::int64_t tap, std::int64_t source) { sum += weight[tap] * whole.x[source]; });
    const double gate = silu ? 1 / (1 + std::exp(-sum)) : 1;
    y.values[i] = sum * gate;
    const double grad = in.contains("grad_y")
                            ? in.at("grad_y").number_at(i) * (gate + (sum * gate * (1 - gate)))
                            : 0;
    grad_bias.add(channel, grad);
    for_each_tap([&](std::int64_t tap, std::int64_t source) {
      grad_weight.add(tap, grad * whole.x[source]);
      whole.grad_x[source] += grad * weight[tap];
    });
  }
  Named<Expected> outputs{{"y", y}};
  if (in.contains("grad_y")) outputs.emplace("grad_weight", grad_weight.result());
  if (in.contains("grad_y") && in.contains("bias"))
    outputs.emplace("grad_bias", grad_bias.result());
  return outputs;
}

}  // namespace

Answer causal_conv1d(const Parameters& parameters, Inputs inputs) {
  const TensorType& shard = inputs.front().at("x").type();
  Whole whole = join(inputs);
  Answer answer;
  for (const Arrays& in : inputs) {
    answer.push_back(convolve_shard(in, std::ssize(answer) * shard.shape[1],
                                    parameters.text("activation") != "none", whole));
  }
  for (std::int64_t rank = 0; rank < std::ssize(inputs) && inputs[rank].contains("grad_y");
       ++rank) {
    const auto first = whole.grad_x.begin() + (rank * shard.shape.elements());
    answer[rank].emplace("grad_x", Expected{shard, {first, first + shard.shape.elements()}});
  }
  return answer;
}

}  // namespace twinrank::validate::references
