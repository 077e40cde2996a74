// A task streams through a stretch of tokens, for a band of channels, and keeps only the last
// `width` tokens. Tokens count from the shard's first, so the halo's are negative.

#include <algorithm>
#include <vector>

#include "kernels/kernels.h"
#include "kernels/operands.h"
#include "kernels/scratch.h"
#include "twinrank/core/internal/arithmetic.h"

namespace twinrank::simulate {
namespace {

using internal::divide_up;

/// A task's tokens are one chain of the weights' gradient.
constexpr std::int64_t kTaskTokens = portable::kChainTerms;
constexpr std::int64_t kBandChannels = 1024;

struct Part {
  std::int64_t first_token;
  std::int64_t end_token;
  std::int64_t first_channel;
  std::int64_t channels;
};

template <typename Body>
void for_each_part(const op::ConvInputs& in, const Body& body) {
  const std::int64_t tokens = in.x.dim(0);
  const std::int64_t channels = in.x.dim(1);
  const std::int64_t bands = divide_up(channels, kBandChannels);
  const std::int64_t part_cost = kTaskTokens * std::min(channels, kBandChannels) * in.weight.dim(1);
  parallel_each(divide_up(tokens, kTaskTokens) * bands, part_cost, [&](std::int64_t task) {
    const std::int64_t token = task / bands * kTaskTokens;
    const std::int64_t channel = task % bands * kBandChannels;
    body(Part{token, std::min(token + kTaskTokens, tokens), channel,
              std::min(kBandChannels, channels - channel)});
  });
}

std::vector<std::int64_t> sequence_starts(const op::ConvInputs& in) {
  std::vector<std::int64_t> starts = in.cu_seqlens.to_array().integers();
  if (!std::ranges::is_sorted(starts))
    throw KernelRefusal("cu_seqlens is out of order; give running totals of the lengths");
  return starts;
}

/// The taps of one token after another.
class Window {
 public:
  Window(const Primitives& simd, const op::ConvInputs& in, std::span<const std::int64_t> starts,
         const Part& part, Scratch& scratch)
      : simd_(simd),
        in_(in),
        starts_(starts),
        part_(part),
        width_(in.weight.dim(1)),
        buffers_(scratch.tile({width_, part.channels})),
        sums_(scratch.row(part.channels)),
        token_(part.first_token - width_),
        weights_(width_),
        taps_(width_) {
    const Floats weights = scratch.tile({width_, part.channels});
    simd.widen_transposed(rows_of(in.weight, width_).from(part.first_channel), weights,
                          {part.channels, width_});
    for (std::int64_t k = 0; k < width_; ++k) weights_[k] = weights.row(k);
    if (in.bias) bias_ = peek(simd, in.bias, part.first_channel, scratch.row(part.channels));
    while (token_ + 1 < part.first_token) advance();
  }

  /// Moves on to the next token, which at first is the part's first.
  void advance() {
    ++token_;
    std::shift_left(taps_.begin(), taps_.end(), 1);
    if (token_ < -in_.halo.dim(0)) return;
    const std::int64_t row = token_ < 0 ? token_ + in_.halo.dim(0) : token_;
    taps_.back() =
        peek(simd_, token_ < 0 ? in_.halo : in_.x, (row * in_.x.dim(1)) + part_.first_channel,
             {buffers_.row(slot_of(token_)), sums_.size()});
    const std::int64_t place = in_.first_token + token_;
    const auto next = std::ranges::upper_bound(starts_, place);
    const std::int64_t start = next == starts_.begin() ? 0 : std::max<std::int64_t>(*(next - 1), 0);
    first_tap_ = std::max<std::int64_t>(0, width_ - 1 - (place - start));
  }

  /// Taps before this one lie outside the token's sequence.
  std::int64_t first_tap() const { return first_tap_; }
  const float* tap(std::int64_t k) const { return taps_[k]; }
  const float* weight(std::int64_t k) const { return weights_[k]; }
  /// Where a ring of `width` rows keeps a token.
  std::int64_t slot_of(std::int64_t token) const { return (token + width_) % width_; }

  /// The token's result before its activation, in a row that the caller may change.
  std::span<float> sums() const {
    simd_.chain_rows(sums_, std::span(weights_).subspan(first_tap_), &taps_[first_tap_]);
    if (bias_ != nullptr) simd_.add(sums_, bias_);
    return sums_;
  }

 private:
  const Primitives& simd_;
  const op::ConvInputs& in_;
  std::span<const std::int64_t> starts_;
  Part part_;
  std::int64_t width_;
  Floats buffers_;
  std::span<float> sums_;
  std::int64_t token_;
  std::vector<const float*> weights_;
  std::vector<const float*> taps_;
  const float* bias_ = nullptr;
  std::int64_t first_tap_ = 0;
};

/// Writes the part's grad_x, and its chains [width + 1, channels] of the weight's and the bias's.
void differentiate(const Primitives& simd, const op::CausalConvBackward& op,
                   std::span<const std::int64_t> starts, const Part& part, Floats chains) {
  const std::int64_t width = op.in.weight.dim(1);
  const std::int64_t halo = op.in.halo.dim(0);
  const std::int64_t all_channels = op.in.x.dim(1);
  Scratch scratch;
  Window window(simd, op.in, starts, part, scratch);
  const std::span<float> buffer = scratch.row(part.channels);
  const Floats pending = scratch.tile({width, part.channels});
  const auto row = [&](Floats rows, std::int64_t index) {
    return std::span(rows.row(index), buffer.size());
  };
  for (std::int64_t k = 0; k < width; ++k) std::ranges::fill(row(pending, k), 0.0F);
  for (std::int64_t k = 0; k <= width; ++k) std::ranges::fill(row(chains, k), 0.0F);

  // A token's gradient is complete width - 1 tokens later, so the part runs on into the next.
  for (std::int64_t token = part.first_token; token < part.end_token + width - 1; ++token) {
    const std::int64_t oldest = token - (width - 1);
    if (token < op.in.x.dim(0)) {
      window.advance();
      const float* grad =
          peek(simd, op.grad_y, (token * all_channels) + part.first_channel, buffer);
      if (op.in.silu) {
        const std::span<float> sums = window.sums();
        simd.silu_backward(sums, grad);
        grad = sums.data();
      }
      for (std::int64_t k = window.first_tap(); k < width; ++k) {
        simd.add_product(row(pending, window.slot_of(oldest + k)), window.weight(k), grad);
        if (token < part.end_token) simd.add_product(row(chains, k), window.tap(k), grad);
      }
      if (token < part.end_token) simd.add(row(chains, width), grad);
    }
    const std::span<float> complete = row(pending, window.slot_of(oldest));
    if (oldest >= part.first_token) {
      store(simd, complete, op.grad_x, (oldest * all_channels) + part.first_channel);
    } else if (part.first_token == 0 && oldest >= -halo) {
      store(simd, complete, op.grad_halo, ((oldest + halo) * all_channels) + part.first_channel);
    }
    std::ranges::fill(complete, 0.0F);
  }
}

}  // namespace

void execute(const Primitives& simd, const op::CausalConv& op) {
  const std::vector<std::int64_t> starts = sequence_starts(op.in);
  allocate(op.y);
  for_each_part(op.in, [&](const Part& part) {
    Scratch scratch;
    Window window(simd, op.in, starts, part, scratch);
    for (std::int64_t token = part.first_token; token < part.end_token; ++token) {
      window.advance();
      const std::span<float> y = window.sums();
      if (op.in.silu) simd.silu(y);
      store(simd, y, op.y, (token * op.y.dim(1)) + part.first_channel);
    }
  });
}

void execute(const Primitives& simd, const op::CausalConvBackward& op) {
  const std::vector<std::int64_t> starts = sequence_starts(op.in);
  continue_from(op.grad_halo, {}, 0);
  allocate(op.grad_x);
  const std::int64_t channels = op.in.x.dim(1);
  const std::int64_t width = op.in.weight.dim(1);
  const std::int64_t stretches = divide_up(op.in.x.dim(0), kTaskTokens);
  const std::int64_t chain_floats = (width + 1) * channels;
  const internal::Storage storage =
      internal::allocate_bytes(stretches * chain_floats * std::int64_t{sizeof(float)});
  const Floats chains{reinterpret_cast<float*>(storage.get()), channels};
  for_each_part(op.in, [&](const Part& part) {
    differentiate(simd, op, starts, part,
                  chains.from(part.first_token / kTaskTokens * (width + 1), part.first_channel));
  });

  std::vector<float> totals(chain_floats);
  for (std::int64_t stretch = 0; stretch < stretches; ++stretch)
    simd.add(totals, chains.row(stretch * (width + 1)));
  std::vector<float> by_channel(width * channels);
  simd.widen_transposed({DType::float32, reinterpret_cast<std::byte*>(totals.data()), channels},
                        {by_channel.data(), width}, {width, channels});
  allocate(op.grad_weight);
  store(simd, by_channel, op.grad_weight, 0);
  if (op.grad_bias) {
    allocate(op.grad_bias);
    store(simd, std::span(totals).last(channels), op.grad_bias, 0);
  }
}

}  // namespace twinrank::simulate
