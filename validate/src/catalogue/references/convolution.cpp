// The float64 reference for the depthwise causal convolution over packed sequences. It gathers all
// tokens, so it needs no halo exchange. Each Noisy or Sum also holds the variance of the rounding
// error that correct code has.

#include <algorithm>

#include "catalogue/references/matrix.h"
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

/// One rank's part of the convolution.
class ConvolvedShard {
 public:
  ConvolvedShard(const Request& request, std::int64_t rank, WholeSequence& whole)
      : in_(&request.inputs[rank]),
        whole_(&whole),
        precision_(request.precision_of("x")),
        round_layer_(precision_.float32_then(Rounding::Place::layers)),
        has_activation_(request.parameters.text("activation") != "none"),
        weight_(in_->at("weight").numbers()),
        tokens_(in_->at("x").shape()[1]),
        first_token_(rank * tokens_),
        channels_(in_->at("weight").shape()[0]),
        width_(in_->at("weight").shape()[1]) {}

  /// Returns y and the weights' gradients, and adds this rank's terms to the whole grad_x.
  Named<Expected> outputs() {
    const Matrix sums = sums_over_taps();
    const Matrix y =
        sums.map([&](Noisy x, auto...) { return has_activation_ ? silu(round_layer_(x)) : x; });
    Named<Expected> outputs{{"y", as_output(in_->at("x").type(), y)}};
    if (!in_->contains("grad_y")) return outputs;
    const Array& grad_y = in_->at("grad_y");
    add_gradients(sums.map([&](Noisy sum, std::int64_t token, std::int64_t channel) {
      const Noisy grad{grad_y.number_at((token * channels_) + channel)};
      return has_activation_ ? round_layer_(grad * silu_derivative(round_layer_(sum))) : grad;
    }),
                  outputs);
    if (has_activation_) allow_errors_that_follow_x(sums, outputs.at("grad_weight"));
    return outputs;
  }

 private:
  /// Calls `visit(index in weight, index in x)` for the taps inside the token's sequence.
  template <typename Visit>
  void for_each_tap(std::int64_t local_token, std::int64_t channel, const Visit& visit) const {
    const std::int64_t token = first_token_ + local_token;
    for (std::int64_t back = 0; back < width_ && back <= token &&
                                whole_->sequence_of[token - back] == whole_->sequence_of[token];
         ++back) {
      visit((channel * width_) + width_ - 1 - back, ((token - back) * channels_) + channel);
    }
  }

  Matrix sums_over_taps() const {
    const std::vector<double> bias =
        in_->contains("bias") ? in_->at("bias").numbers() : std::vector<double>(channels_);
    // The bias is one more term, and adding the bias may be a separate operation that rounds.
    const SumError over_taps = precision_.dot(width_ + 1, round_layer_);
    return Matrix::from(tokens_, channels_, [&](std::int64_t token, std::int64_t channel) {
      Sum taps;
      taps.add({bias[channel]});
      for_each_tap(token, channel,
                   [&](auto tap, auto source) { taps.add({weight_[tap] * whole_->x[source]}); });
      return taps.result(over_taps);
    });
  }

  /// `grads` is the gradient before the activation.
  void add_gradients(const Matrix& grads, Named<Expected>& outputs) {
    const Repeats repeats = repeats_among(grads.row_hashes());
    const std::vector<double> copies = copies_of_each(repeats, tokens_);
    std::vector<Sum> grad_weight(weight_.size());
    std::vector<Sum> grad_bias(channels_);
    for (std::int64_t token = 0; token < tokens_; ++token) {
      for (std::int64_t channel = 0; channel < channels_; ++channel) {
        const Noisy grad = grads(token, channel);
        grad_bias[channel].add(grad, copies[token]);
        for_each_tap(token, channel, [&](std::int64_t tap, std::int64_t source) {
          grad_weight[tap].add(grad * Noisy{whole_->x[source]}, copies[token]);
          whole_->grad_x[source].add(grad * Noisy{weight_[tap]});
        });
      }
    }
    // Two more roundings are allowed, for partial gradients that are stored and then added.
    const SumError over_tokens = precision_.dot(tokens_, round_layer_ * 2)
                                     .with_equal_terms(share_of_equal_pairs(repeats, tokens_));
    for (const auto& [name, sums] : {std::pair("weight", &grad_weight), {"bias", &grad_bias}}) {
      if (!in_->contains(name)) continue;
      outputs.emplace(std::string("grad_") + name,
                      finish_output(in_->at(name).type(), *sums, over_tokens));
    }
  }

  /// If x is so small that a sum rounds to the bias, the rounding error is the taps' part of the
  /// sum. That error follows x, and so does not average out in the weight's gradient.
  void allow_errors_that_follow_x(const Matrix& sums, Expected& grad_weight) const {
    const Array& grad_y = in_->at("grad_y");
    const auto rounded = [&](double x) {
      return precision_.rounded_at(Rounding::Place::layers, x);
    };
    std::vector<double> errors(weight_.size());
    for (std::int64_t i = 0; i < std::ssize(sums.values); ++i) {
      const auto grad_at = [&](double sum) {
        return grad_y.number_at(i) * silu_derivative({sum}).value;
      };
      const double error = rounded(grad_at(rounded(sums.values[i]))) - grad_at(sums.values[i]);
      for_each_tap(i / channels_, i % channels_,
                   [&](auto tap, auto source) { errors[tap] += error * whole_->x[source]; });
    }
    for (std::int64_t i = 0; i < std::ssize(errors); ++i) {
      set_element(grad_weight, i, allowing_real_error(element_of(grad_weight, i), errors[i]));
    }
  }

  const Arrays* in_;
  WholeSequence* whole_;
  Precision precision_;
  Roundoff round_layer_;
  bool has_activation_;
  std::vector<double> weight_;
  std::int64_t tokens_;
  std::int64_t first_token_;
  std::int64_t channels_;
  std::int64_t width_;
};

}  // namespace

Answer causal_conv1d(const Request& request) {
  const Arrays& first = request.inputs.front();
  const std::int64_t ranks = std::ssize(request.inputs);
  WholeSequence whole = gather_tokens(request.inputs);
  Answer answer(ranks);
  for (std::int64_t rank = 0; rank < ranks; ++rank)
    answer[rank] = ConvolvedShard(request, rank, whole).outputs();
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
