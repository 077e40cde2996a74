// The float64 reference for the depthwise causal convolution over packed sequences. It gathers all
// tokens, so it needs no halo exchange. Each Noisy or Sum also holds the variance of the rounding
// error that correct code has.

#include <algorithm>

#include "catalogue/references/references.h"

namespace twinrank::validate::references {
namespace {

/// The tokens of the whole group. x and grad_x are [tokens, channels].
struct WholeSequence {
  std::vector<double> x;
  std::vector<Sum> grad_x;
  /// For each token, the index of the packed sequence that contains the token.
  std::vector<std::int64_t> sequence_of;
};

WholeSequence gather_tokens(RankTensors inputs) {
  WholeSequence whole;
  for (const Arrays& rank : inputs) {
    std::ranges::copy(rank.at("x").numbers(), std::back_inserter(whole.x));
  }
  whole.grad_x.resize(whole.x.size());
  const std::vector<std::int64_t> starts = inputs.front().at("cu_seqlens").integers();
  require(std::ranges::is_sorted(starts) && starts.front() == 0 &&
              starts.back() == std::ssize(inputs) * inputs.front().at("x").shape()[1],
          "cu_seqlens does not cover the tokens in order");
  for (std::int64_t sequence = 0; sequence + 1 < std::ssize(starts); ++sequence) {
    // Growing the vector to the sequence's end labels that sequence's tokens.
    whole.sequence_of.resize(starts[sequence + 1], sequence);
  }
  return whole;
}

Expected finish_output(const TensorType& type, std::span<const Sum> sums, const SumError& error) {
  Expected results = zeros(type);
  for (std::int64_t i = 0; i < std::ssize(sums); ++i)
    set_element(results, i, sums[i].result(error));
  return results;
}

/// Returns one rank's y and weight gradients, and adds that rank's terms to `whole.grad_x`.
Named<Expected> convolve_shard(const Request& request, std::int64_t rank, WholeSequence& whole) {
  const Arrays& in = request.inputs[rank];
  const Precision precision = request.precision_of("x");
  const Roundoff round_layer = precision.float32_then(Rounding::Place::layers);
  const bool has_activation = request.parameters.text("activation") != "none";
  const std::vector<double> weight = in.at("weight").numbers();
  const std::int64_t tokens = in.at("x").shape()[1];
  const std::int64_t channels = in.at("weight").shape()[0];
  const std::int64_t width = in.at("weight").shape()[1];
  const std::vector<double> bias =
      in.contains("bias") ? in.at("bias").numbers() : std::vector<double>(channels);
  const Array* grad_y = in.contains("grad_y") ? &in.at("grad_y") : nullptr;
  // The bias is one more term, and adding the bias may be a separate operation that rounds.
  const SumError over_taps = precision.dot(width + 1, round_layer);

  Expected y = zeros(in.at("x").type());
  std::vector<Sum> grad_weight(weight.size());
  std::vector<Sum> grad_bias(channels);
  for (std::int64_t i = 0; i < std::ssize(y.values); ++i) {
    const std::int64_t token = (rank * tokens) + (i / channels);
    const std::int64_t channel = i % channels;
    // Calls `visit(index in weight, index in x)` for the taps inside this token's sequence.
    const auto for_each_tap = [&](const auto& visit) {
      for (std::int64_t back = 0; back < width && back <= token &&
                                  whole.sequence_of[token - back] == whole.sequence_of[token];
           ++back) {
        visit((channel * width) + width - 1 - back, ((token - back) * channels) + channel);
      }
    };
    Sum taps;
    taps.add({bias[channel]});
    for_each_tap([&](auto tap, auto source) { taps.add({weight[tap] * whole.x[source]}); });
    const Noisy sum = taps.result(over_taps);
    set_element(y, i, has_activation ? silu(round_layer(sum)) : sum);
    if (grad_y == nullptr) continue;
    Noisy grad{grad_y->number_at(i)};
    if (has_activation) grad = round_layer(grad * silu_derivative(round_layer(sum)));
    grad_bias[channel].add(grad);
    for_each_tap([&](std::int64_t tap, std::int64_t source) {
      grad_weight[tap].add(grad * Noisy{whole.x[source]});
      whole.grad_x[source].add(grad * Noisy{weight[tap]});
    });
  }
  Named<Expected> outputs{{"y", y}};
  // Two more roundings are allowed, for partial gradients that are stored and then added.
  const SumError over_tokens = precision.dot(tokens, round_layer * 2);
  for (const auto& [name, sums] : {std::pair("weight", &grad_weight), {"bias", &grad_bias}}) {
    if (grad_y == nullptr || !in.contains(name)) continue;
    outputs.emplace(std::string("grad_") + name,
                    finish_output(in.at(name).type(), *sums, over_tokens));
  }
  return outputs;
}

}  // namespace

Answer causal_conv1d(const Request& request) {
  const Arrays& first = request.inputs.front();
  const std::int64_t ranks = std::ssize(request.inputs);
  WholeSequence whole = gather_tokens(request.inputs);
  Answer answer(ranks);
  for (std::int64_t rank = 0; rank < ranks; ++rank)
    answer[rank] = convolve_shard(request, rank, whole);
  if (!first.contains("grad_y")) return answer;

  // Eager code may add each tap's contribution to grad_x separately, and round after each tap.
  const Precision precision = request.precision_of("x");
  const std::int64_t width = first.at("weight").shape()[1];
  const SumError error =
      precision.dot(width, precision.at(Rounding::Place::layers) * static_cast<double>(width));
  const TensorType& shard = first.at("x").type();
  for (std::int64_t rank = 0, size = shard.shape.elements(); rank < ranks; ++rank) {
    answer[rank].emplace(
        "grad_x", finish_output(shard, std::span(whole.grad_x).subspan(rank * size, size), error));
  }
  return answer;
}

}  // namespace twinrank::validate::references
