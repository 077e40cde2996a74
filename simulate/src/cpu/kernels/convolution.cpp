// A task streams through a stretch of tokens, for a band of channels, and keeps only the last
// `width` tokens. Tokens count from the shard's first, so the halo's are negative.

#include <algorithm>
#include <array>
#include <vector>

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/operands.h"
#include "cpu/kernels/scratch.h"
#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/refusals.h"

namespace twinrank::simulate {
namespace {

using internal::divide_up;

/// A task's tokens are one chain of the weights' gradient.
constexpr std::int64_t kTaskTokens = portable::kChainTerms;
constexpr std::int64_t kBandChannels = 512;

struct ConvPart {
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
    body(ConvPart{token, std::min(token + kTaskTokens, tokens), channel,
                  std::min(kBandChannels, channels - channel)});
  });
}

std::vector<std::int64_t> sequence_starts(const op::ConvInputs& in) {
  std::vector<std::int64_t> starts = in.cu_seqlens.to_array().integers();
  if (!std::ranges::is_sorted(starts)) throw KernelRefusal(internal::refusal::unordered_starts());
  return starts;
}

/// The weights and the tokens that one part reads.
class Band {
 public:
  Band(const Cpu& cpu, const op::ConvInputs& in, std::span<const std::int64_t> starts,
       const ConvPart& part, Scratch& scratch)
      : in_(in),
        starts_(starts),
        part_(part),
        width_(in.weight.dim(1)),
        weights_(width_),
        taps_(width_) {
    const Floats weights = scratch.tile({width_, part.channels});
    cpu.simd.widen_transposed(rows_of(in.weight, width_).from(part.first_channel), weights,
                              {part.channels, width_});
    for (std::int64_t k = 0; k < width_; ++k) weights_[k] = weights.row(k);
    if (in.bias) {
      bias_ = scratch.row(part.channels);
      load(cpu, in.bias, part.first_channel, bias_);
    }
  }

  const float* weights(std::int64_t tap) const { return weights_[tap]; }
  Stored row_in(const Operand& x, std::int64_t row) const {
    return rows_of(x, x.dim(1)).from(row, part_.first_channel);
  }
  const std::byte* upcoming_in(const Operand& x, std::int64_t token) const {
    return row_in(x, std::min(token + 1, x.dim(0) - 1)).data;
  }

  /// The taps that lie within the token's sequence, which are the last of the `width`.
  ConvRow row_for(std::int64_t token, std::span<const std::byte* const> upcoming) {
    const std::int64_t place = in_.first_token + token;
    const auto next = std::ranges::upper_bound(starts_, place);
    const std::int64_t start = next == starts_.begin() ? 0 : std::max<std::int64_t>(*(next - 1), 0);
    const std::int64_t count = std::min(width_, place - start + 1);
    for (std::int64_t i = 0, source = token - count + 1; i < count; ++i, ++source) {
      taps_[i] =
          (source < 0 ? row_in(in_.halo, source + in_.halo.dim(0)) : row_in(in_.x, source)).data;
    }
    return {in_.x.dtype(),
            std::span(taps_).first(count),
            &weights_[width_ - count],
            part_.channels,
            bias_.data(),
            in_.silu,
            upcoming};
  }

 private:
  const op::ConvInputs& in_;
  std::span<const std::int64_t> starts_;
  ConvPart part_;
  std::int64_t width_;
  std::vector<const float*> weights_;
  std::vector<const std::byte*> taps_;
  std::span<float> bias_;
};

/// Writes a part's grad_x, and its chains [width + 1, channels] of the weight's and the bias's.
class ConvBackwardTask {
 public:
  ConvBackwardTask(const Cpu& cpu, const op::CausalConvBackward& op,
                   std::span<const std::int64_t> starts, const ConvPart& part)
      : cpu_(cpu),
        op_(op),
        part_(part),
        width_(op.in.weight.dim(1)),
        band_(cpu, op.in, starts, part, scratch_),
        grad_sums_(scratch_.tile({width_, part.channels})),
        chains_(scratch_.tile({width_ + 1, part.channels})),
        tap_counts_(width_) {}

  void run(Stored chains) {
    std::fill(chains_.data, chains_.row(width_ + 1), 0.0F);
    // A token's gradient is complete width - 1 tokens later, so the part runs on into the next.
    for (std::int64_t token = part_.first_token; token < part_.end_token + width_ - 1; ++token) {
      if (token < op_.in.x.dim(0)) differentiate(token);
      const std::int64_t complete = token - (width_ - 1);
      if (complete >= part_.first_token) {
        gather_gradient(complete, band_.row_in(op_.grad_x, complete));
      } else if (part_.first_token == 0 && complete >= -op_.grad_halo.dim(0)) {
        gather_gradient(complete, band_.row_in(op_.grad_halo, complete + op_.grad_halo.dim(0)));
      }
    }
    cpu_.simd.narrow(chains_, chains, {width_ + 1, part_.channels});
  }

 private:
  void differentiate(std::int64_t token) {
    const std::array upcoming{
        band_.upcoming_in(op_.in.x, token), band_.upcoming_in(op_.grad_y, token),
        band_.upcoming_in(op_.grad_x, std::max<std::int64_t>(token - width_ + 1, 0))};
    const ConvRow row = band_.row_for(token, upcoming);
    const std::int64_t taps = tap_counts_[token % width_] = std::ssize(row.taps);
    cpu_.simd.convolve_row_backward(
        row, {band_.row_in(op_.grad_y, token).data, grad_sums_.row(token % width_),
              token < part_.end_token ? chains_.from(width_ - taps) : Floats{}});
  }

  /// The same convolution, over the later tokens that read this one.
  void gather_gradient(std::int64_t source, Stored to) {
    readers_.clear();
    weights_.clear();
    for (std::int64_t token = std::max<std::int64_t>(source, 0);
         token < std::min(source + width_, op_.in.x.dim(0)); ++token) {
      if (token - source >= tap_counts_[token % width_]) break;
      readers_.push_back(reinterpret_cast<const std::byte*>(grad_sums_.row(token % width_)));
      weights_.push_back(band_.weights(width_ - 1 - (token - source)));
    }
    cpu_.simd.convolve_row({DType::float32, readers_, weights_.data(), part_.channels}, to);
  }

  const Cpu& cpu_;
  const op::CausalConvBackward& op_;
  ConvPart part_;
  std::int64_t width_;
  Scratch scratch_;
  Band band_;
  /// A ring of the last `width` tokens, as `tap_counts_` is.
  Floats grad_sums_;
  Floats chains_;
  std::vector<std::int64_t> tap_counts_;
  std::vector<const std::byte*> readers_;
  std::vector<const float*> weights_;
};

}  // namespace

void execute(const Cpu& cpu, const op::CausalConv& op) {
  const std::vector<std::int64_t> starts = sequence_starts(op.in);
  allocate(cpu, op.y);
  for_each_part(op.in, [&](const ConvPart& part) {
    Scratch scratch;
    Band band(cpu, op.in, starts, part, scratch);
    for (std::int64_t token = part.first_token; token < part.end_token; ++token) {
      const std::array upcoming{band.upcoming_in(op.in.x, token), band.upcoming_in(op.y, token)};
      cpu.simd.convolve_row(band.row_for(token, upcoming), band.row_in(op.y, token));
    }
  });
}

void execute(const Cpu& cpu, const op::CausalConvBackward& op) {
  const std::vector<std::int64_t> starts = sequence_starts(op.in);
  continue_from(cpu, op.grad_halo, {}, 0);
  allocate(cpu, op.grad_x);
  const std::int64_t channels = op.in.x.dim(1);
  const std::int64_t width = op.in.weight.dim(1);
  const std::int64_t stretches = divide_up(op.in.x.dim(0), kTaskTokens);
  const std::int64_t chain_floats = (width + 1) * channels;
  const internal::Storage storage =
      cpu.memory.allocate(stretches * chain_floats * std::int64_t{sizeof(float)});
  const Stored chains{DType::float32, storage.get(), channels};
  for_each_part(op.in, [&](const ConvPart& part) {
    ConvBackwardTask(cpu, op, starts, part)
        .run(chains.from(part.first_token / kTaskTokens * (width + 1), part.first_channel));
  });

  std::vector<float> totals(chain_floats);
  for (std::int64_t stretch = 0; stretch < stretches; ++stretch) {
    cpu.simd.add(totals, reinterpret_cast<const float*>(chains.from(stretch * (width + 1)).data));
  }
  std::vector<float> by_channel(width * channels);
  cpu.simd.widen_transposed({DType::float32, reinterpret_cast<std::byte*>(totals.data()), channels},
                            {by_channel.data(), width}, {width, channels});
  allocate(cpu, op.grad_weight);
  store(cpu, by_channel, op.grad_weight, 0);
  if (op.grad_bias) {
    allocate(cpu, op.grad_bias);
    store(cpu, std::span(totals).last(channels), op.grad_bias, 0);
  }
}

}  // namespace twinrank::simulate
