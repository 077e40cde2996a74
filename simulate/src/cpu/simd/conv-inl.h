// The causal conv1d of one token, across its channels. A tap is one of the input tokens that the
// filter reads, and a `Format` is one of the codecs of convert-inl.h. Loads, arithmetic and stores
// are in a single pass, so that the arithmetic overlaps the memory traffic.

// Highway includes this file once for each SIMD target, so the include guard toggles.
#if defined(TWINRANK_SIMD_CONV_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRANK_SIMD_CONV_INL_H
#undef TWINRANK_SIMD_CONV_INL_H
#else
#define TWINRANK_SIMD_CONV_INL_H
#endif

#include <algorithm>
#include <array>

#include "cpu/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrank::simulate::HWY_NAMESPACE {

/// `kVectors` vectors of consecutive channels, processed together so that their independent
/// instructions hide each other's latency. With `kPartial`, a single vector holds the last `count`
/// channels, and goes through a padded buffer because tensor rows have no padding.
template <int kVectors, bool kPartial>
struct Channels {
  using Vectors = Registers<kVectors>;

  std::int64_t first;
  std::int64_t count = kVectors * kLanes;

  std::int64_t start_of(int vector) const { return first + (vector * kLanes); }

  /// Loads one vector of channels from a tensor's row, as float32.
  template <class Format>
  HWY_INLINE Vector load_from_tensor(const std::byte* row, int vector) const {
    const auto* from = reinterpret_cast<const typename Format::Element*>(row) + start_of(vector);
    if constexpr (!kPartial) return Format::load(Tag(), from);
    std::array<typename Format::Element, kLanes> padded{};
    std::copy_n(from, count, padded.begin());
    return Format::load(Tag(), padded.data());
  }

  /// Rounds one vector of channels, and stores the vector in a tensor's row.
  template <class Format>
  HWY_INLINE void store_to_tensor(Vector x, std::byte* row, int vector) const {
    auto* to = reinterpret_cast<typename Format::Element*>(row) + start_of(vector);
    std::array<typename Format::Element, kLanes> padded;
    Format::store(Tag(), x, kPartial ? padded.data() : to);
    if constexpr (kPartial) std::copy_n(padded.begin(), count, to);
  }

  template <class Format>
  HWY_INLINE void prefetch(const ConvRow& row) const {
    constexpr std::int64_t kElementBytes = sizeof(typename Format::Element);
    constexpr std::int64_t kCacheLineBytes = 64;
    for (const std::byte* upcoming : row.upcoming) {
      for (std::int64_t offset = 0; offset < count * kElementBytes; offset += kCacheLineBytes) {
        __builtin_prefetch(upcoming + (first * kElementBytes) + offset);
      }
    }
  }

  /// The pre-activation values: the sum of weight * tap, plus the bias.
  template <class Format>
  HWY_INLINE Vectors sums(const ConvRow& row) const {
    Vectors sums;
    for (std::size_t k = 0; k < row.taps.size(); ++k) {
      const std::byte* tap = row.taps[k];
      const float* weights = row.weights[k];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        sums[v] = fused(load(weights + start_of(v)), load_from_tensor<Format>(tap, v), sums[v]);
      }
    }
    if (row.bias == nullptr) return sums;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) sums[v] = hn::Add(sums[v], load(row.bias + start_of(v)));
    return sums;
  }

  template <class In, class Out>
  HWY_INLINE void forward(const ConvRow& row, std::byte* y) const {
    prefetch<In>(row);
    Vectors results = sums<In>(row);
    if (row.silu) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) results[v] = hn::Mul(results[v], sigmoid(results[v]));
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) store_to_tensor<Out>(results[v], y, v);
  }

  /// Computes the pre-activation gradient. With SiLU, the pre-activation values are recomputed.
  template <class Format>
  HWY_INLINE void backward(const ConvRow& row, const ConvRowGradient& gradient) const {
    prefetch<Format>(row);
    Vectors grads;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) grads[v] = load_from_tensor<Format>(gradient.grad_y, v);
    if (row.silu) {
      const Vectors pre_activation = sums<Format>(row);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        grads[v] =
            hn::Mul(grads[v], silu_derivative(pre_activation[v], sigmoid(pre_activation[v])));
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) store(grads[v], gradient.grad_sums + start_of(v));
    if (gradient.weight_grads.data != nullptr) {
      add_weight_gradients<Format>(row, grads, gradient.weight_grads);
    }
  }

  /// Adds this token's contribution to the gradient of each tap's weight, and then of the bias.
  template <class Format>
  HWY_INLINE void add_weight_gradients(const ConvRow& row, const Vectors& grads,
                                       FloatTile weight_grads) const {
    float* grad_row = weight_grads.data;
    for (const std::byte* tap : row.taps) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        store(fused(load_from_tensor<Format>(tap, v), grads[v], load(grad_row + start_of(v))),
              grad_row + start_of(v));
      }
      grad_row += weight_grads.stride;
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      store(hn::Add(load(grad_row + start_of(v)), grads[v]), grad_row + start_of(v));
    }
  }
};

constexpr int kConvVectors = 4;
constexpr std::int64_t kConvStep = kConvVectors * kLanes;

// These functions take `row` by value, so that the compiler knows that no store changes its fields.

template <class In, class Out>
void convolve_row_as(ConvRow row, std::byte* y) {
  std::int64_t i = 0;
  for (; i + kConvStep <= row.channels; i += kConvStep) {
    Channels<kConvVectors, false>{i}.forward<In, Out>(row, y);
  }
  for (; i < row.channels; i += kLanes) {
    Channels<1, true>{i, std::min(kLanes, row.channels - i)}.forward<In, Out>(row, y);
  }
}

template <class Format>
void convolve_row_backward_as(ConvRow row, ConvRowGradient gradient) {
  std::int64_t i = 0;
  for (; i + kConvStep <= row.channels; i += kConvStep) {
    Channels<kConvVectors, false>{i}.backward<Format>(row, gradient);
  }
  for (; i < row.channels; i += kLanes) {
    Channels<1, true>{i, std::min(kLanes, row.channels - i)}.backward<Format>(row, gradient);
  }
}

inline void convolve_row(const ConvRow& row, StoredTile y) {
  with_codec(y.dtype, [&]<class Out>(Out) {
    // The backward pass convolves float32 gradients into a result of the tokens' type.
    if (row.dtype == y.dtype) {
      convolve_row_as<Out, Out>(row, y.data);
    } else {
      convolve_row_as<Float32Codec, Out>(row, y.data);
    }
  });
}

inline void convolve_row_backward(const ConvRow& row, const ConvRowGradient& gradient) {
  with_codec(row.dtype,
             [&]<class Format>(Format) { convolve_row_backward_as<Format>(row, gradient); });
}

}  // namespace twinrank::simulate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
