// The depthwise causal conv1d. The [tokens, channels] input is cut into tiles of 256 tokens by a
// band of 512 channels. A task goes through one tile token by token, so only the last `width`
// tokens need to be in cache. A tap is one of the `width` input tokens that an output token reads.
//
// The halo is the tokens just before this rank's shard. Token indices count from the start of the
// shard, so the halo's indices are negative.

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

/// The weight gradient is defined as a sum of partial sums over this many tokens each
/// (docs/arithmetic.md), so each task computes exactly one partial sum.
constexpr std::int64_t kTaskTokens = portable::kChainTerms;
/// A float32 row of this many channels is 2 KiB, so a task's few live rows stay in the L1 cache.
constexpr std::int64_t kBandChannels = 512;

/// One task's tile.
struct ConvTile {
  std::int64_t first_token;
  std::int64_t end_token;
  std::int64_t first_channel;
  std::int64_t channels;
};

template <typename Body>
void for_each_conv_tile(const op::ConvInputs& in, const Body& body) {
  const std::int64_t tokens = in.x.dim(0);
  const std::int64_t channels = in.x.dim(1);
  const std::int64_t bands = divide_up(channels, kBandChannels);
  const std::int64_t tile_cost = kTaskTokens * std::min(channels, kBandChannels) * in.weight.dim(1);
  parallel_each(divide_up(tokens, kTaskTokens) * bands, tile_cost, [&](std::int64_t task) {
    const std::int64_t token = task / bands * kTaskTokens;
    const std::int64_t channel = task % bands * kBandChannels;
    body(ConvTile{token, std::min(token + kTaskTokens, tokens), channel,
                  std::min(kBandChannels, channels - channel)});
  });
}

std::vector<std::int64_t> sequence_starts(const op::ConvInputs& in) {
  std::vector<std::int64_t> starts = in.cu_seqlens.to_array().integers();
  if (!std::ranges::is_sorted(starts)) throw KernelRefusal(internal::refusal::unordered_starts());
  return starts;
}

/// One tile's weights and bias in float32, and the addresses of the tile's input rows.
class Band {
 public:
  Band(const Cpu& cpu, const op::ConvInputs& in, std::span<const std::int64_t> starts,
       const ConvTile& tile, Scratch& scratch)
      : in_(in),
        starts_(starts),
        tile_(tile),
        width_(in.weight.dim(1)),
        weights_(width_),
        taps_(width_) {
    const FloatTile weights = scratch.tile({width_, tile.channels});
    cpu.simd.widen_transposed(rows_of(in.weight, width_).from(tile.first_channel), weights,
                              {tile.channels, width_});
    for (std::int64_t k = 0; k < width_; ++k) weights_[k] = weights.row(k);
    if (in.bias) {
      bias_ = scratch.row(tile.channels);
      load(cpu, in.bias, tile.first_channel, bias_);
    }
  }

  const float* weights(std::int64_t tap) const { return weights_[tap]; }
  StoredTile row_in(const Operand& x, std::int64_t row) const {
    return rows_of(x, x.dim(1)).from(row, tile_.first_channel);
  }
  /// The row that follows `token` in `x`, for prefetching.
  const std::byte* upcoming_in(const Operand& x, std::int64_t token) const {
    return row_in(x, std::min(token + 1, x.dim(0) - 1)).data;
  }

  /// The inputs for one token. Taps before the start of the token's sequence are left out, so only
  /// the last `count` of the `width` weights apply.
  ConvRow row_for(std::int64_t token, std::span<const std::byte* const> upcoming) {
    const std::int64_t global_token = in_.first_token + token;
    const auto next = std::ranges::upper_bound(starts_, global_token);
    const std::int64_t start = next == starts_.begin() ? 0 : std::max<std::int64_t>(*(next - 1), 0);
    const std::int64_t count = std::min(width_, global_token - start + 1);
    for (std::int64_t i = 0, source = token - count + 1; i < count; ++i, ++source) {
      taps_[i] =
          (source < 0 ? row_in(in_.halo, source + in_.halo.dim(0)) : row_in(in_.x, source)).data;
    }
    return {.dtype = in_.x.dtype(),
            .taps = std::span(taps_).first(count),
            .weights = &weights_[width_ - count],
            .channels = tile_.channels,
            .bias = bias_.data(),
            .silu = in_.silu,
            .upcoming = upcoming};
  }

 private:
  const op::ConvInputs& in_;
  std::span<const std::int64_t> starts_;
  ConvTile tile_;
  std::int64_t width_;
  std::vector<const float*> weights_;
  std::vector<const std::byte*> taps_;
  std::span<float> bias_;
};

/// Computes one tile of grad_x, and the tile's partial sums of the weight and bias gradients, as
/// [width + 1, channels] with the bias in the last row.
class ConvBackwardTask {
 public:
  ConvBackwardTask(const Cpu& cpu, const op::CausalConvBackward& op,
                   std::span<const std::int64_t> starts, const ConvTile& tile)
      : cpu_(cpu),
        op_(op),
        tile_(tile),
        width_(op.in.weight.dim(1)),
        band_(cpu, op.in, starts, tile, scratch_),
        grad_sums_(scratch_.tile({width_, tile.channels})),
        weight_grads_(scratch_.tile({width_ + 1, tile.channels})),
        tap_counts_(width_) {}

  void run(StoredTile partial_sums) {
    std::fill(weight_grads_.data, weight_grads_.row(width_ + 1), 0.0F);
    // A token's gradient depends on the next width - 1 tokens, so the loop runs past the tile's
    // end.
    for (std::int64_t token = tile_.first_token; token < tile_.end_token + width_ - 1; ++token) {
      if (token < op_.in.x.dim(0)) differentiate(token);
      // Every token that reads this one has now been differentiated.
      const std::int64_t complete = token - (width_ - 1);
      if (complete >= tile_.first_token) {
        gather_gradient(complete, band_.row_in(op_.grad_x, complete));
      } else if (tile_.first_token == 0 && complete >= -op_.grad_halo.dim(0)) {
        gather_gradient(complete, band_.row_in(op_.grad_halo, complete + op_.grad_halo.dim(0)));
      }
    }
    cpu_.simd.narrow(weight_grads_, partial_sums, {width_ + 1, tile_.channels});
  }

 private:
  /// Computes a token's pre-activation gradient. A token inside the tile also adds to the weight
  /// and bias gradients.
  void differentiate(std::int64_t token) {
    const std::array upcoming{
        band_.upcoming_in(op_.in.x, token), band_.upcoming_in(op_.grad_y, token),
        band_.upcoming_in(op_.grad_x, std::max<std::int64_t>(token - width_ + 1, 0))};
    const ConvRow row = band_.row_for(token, upcoming);
    const std::int64_t taps = std::ssize(row.taps);
    tap_counts_[token % width_] = taps;
    cpu_.simd.convolve_row_backward(
        row, {band_.row_in(op_.grad_y, token).data, grad_sums_.row(token % width_),
              token < tile_.end_token ? weight_grads_.from(width_ - taps) : FloatTile{}});
  }

  /// Writes the gradient of input token `source`: a convolution, with the weights reversed, of the
  /// pre-activation gradients of the tokens that read `source`.
  void gather_gradient(std::int64_t source, StoredTile to) {
    readers_.clear();
    weights_.clear();
    for (std::int64_t token = std::max<std::int64_t>(source, 0);
         token < std::min(source + width_, op_.in.x.dim(0)); ++token) {
      if (token - source >= tap_counts_[token % width_]) break;
      readers_.push_back(reinterpret_cast<const std::byte*>(grad_sums_.row(token % width_)));
      weights_.push_back(band_.weights(width_ - 1 - (token - source)));
    }
    cpu_.simd.convolve_row({DType::float32, readers_, weights_.data(), tile_.channels}, to);
  }

  const Cpu& cpu_;
  const op::CausalConvBackward& op_;
  ConvTile tile_;
  std::int64_t width_;
  Scratch scratch_;
  Band band_;
  /// The pre-activation gradients of the last `width` tokens, in a ring buffer at token % width.
  FloatTile grad_sums_;
  FloatTile weight_grads_;
  /// How many taps each of the last `width` tokens has, also at token % width.
  std::vector<std::int64_t> tap_counts_;
  std::vector<const std::byte*> readers_;
  std::vector<const float*> weights_;
};

}  // namespace

void execute(const Cpu& cpu, const op::CausalConv& op) {
  const std::vector<std::int64_t> starts = sequence_starts(op.in);
  allocate(cpu, op.y);
  for_each_conv_tile(op.in, [&](const ConvTile& tile) {
    Scratch scratch;
    Band band(cpu, op.in, starts, tile, scratch);
    for (std::int64_t token = tile.first_token; token < tile.end_token; ++token) {
      const std::array upcoming{band.upcoming_in(op.in.x, token), band.upcoming_in(op.y, token)};
      cpu.simd.convolve_row(band.row_for(token, upcoming), band.row_in(op.y, token));
    }
  });
}

void execute(const Cpu& cpu, const op::CausalConvBackward& op) {
  const std::vector<std::int64_t> starts = sequence_starts(op.in);
  start_accumulator(cpu, op.grad_halo, /*before=*/{}, /*initial=*/0);
  allocate(cpu, op.grad_x);
  const std::int64_t channels = op.in.x.dim(1);
  const std::int64_t width = op.in.weight.dim(1);
  const std::int64_t token_tiles = divide_up(op.in.x.dim(0), kTaskTokens);
  const std::int64_t partial_floats = (width + 1) * channels;
  const internal::Storage storage =
      cpu.memory.allocate(token_tiles * partial_floats * std::int64_t{sizeof(float)});
  const StoredTile partial_sums{DType::float32, storage.get(), channels};
  for_each_conv_tile(op.in, [&](const ConvTile& tile) {
    ConvBackwardTask(cpu, op, starts, tile)
        .run(partial_sums.from(tile.first_token / kTaskTokens * (width + 1), tile.first_channel));
  });

  // The partial sums are added in token order, so the bits do not depend on the threads.
  std::vector<float> totals(partial_floats);
  for (std::int64_t tile = 0; tile < token_tiles; ++tile) {
    cpu.simd.add(totals,
                 reinterpret_cast<const float*>(partial_sums.from(tile * (width + 1)).data));
  }
  // The totals are [width, channels], and the weight's gradient is [channels, width].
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
