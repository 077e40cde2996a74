#pragma once

// Helpers for all kernels: loading and storing single elements of any type, and dot products.
// `portable` is the default arithmetic: IEEE float32 operations in the fixed order of
// docs/arithmetic.md, which gives the same bits on a CPU and on any GPU.

#include <cuda_fp16.h>

#include "kernels/formats.cuh"
#include "kernels/kernels.h"
#include "twinrank/core/internal/arithmetic.h"

namespace twinrank::cuda::kernels {

constexpr int kWarpLanes = 32;
constexpr unsigned kAllLanes = 0xffffffff;

// Unlike std::min and std::max, these functions take their arguments by value, so device code can
// pass namespace-scope constants.
TWINRANK_HOST_DEVICE constexpr Index min_index(Index a, Index b) { return a < b ? a : b; }
TWINRANK_HOST_DEVICE constexpr Index max_index(Index a, Index b) { return a > b ? a : b; }

TWINRANK_HOST_DEVICE constexpr Index divide_up(Index count, Index step) {
  return (count + step - 1) / step;
}

TWINRANK_DEVICE bool in_range(Index index, Index limit) { return index >= 0 && index < limit; }

/// Calls `body(i)` for i in [0, kCount). The loop is unrolled, so that arrays indexed by `i` stay
/// in registers.
template <int kCount, typename Body>
TWINRANK_DEVICE void unrolled_for(const Body& body) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) body(i);
}

/// Returns `value`, but hides that fact from the optimiser. The compiler would otherwise hoist
/// every address derived from `value` out of the loops, run out of registers, and spill.
TWINRANK_DEVICE Index prevent_hoisting(Index value) {
  asm volatile("" : "+l"(value));
  return value;
}

/// The banks of shared memory span this many bytes, and cp.async is fastest on whole spans.
constexpr int kSharedAlignment = 128;

/// The block's dynamic shared memory, viewed as one object of type `Layout`.
template <typename Layout>
TWINRANK_DEVICE Layout& dynamic_shared_memory() {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): the only form that dynamic shared memory takes.
  extern __shared__ __align__(kSharedAlignment) float4 dynamic_memory[];
  return *reinterpret_cast<Layout*>(dynamic_memory);
}

/// Which axis of a GEMM operand is contiguous in memory: K, or else M (for A) or N (for B).
enum class Major : std::uint8_t { k, mn };

/// As std::partition_point, by binary search: the first index in [0, count) for which `holds` is
/// false, or `count`. `holds` must be true for a prefix of the range and false for the rest.
template <typename Predicate>
TWINRANK_DEVICE Index partition_point(Index count, const Predicate& holds) {
  Index first = 0;
  while (first < count) {
    const Index middle = first + ((count - first) >> 1);
    if (holds(middle)) {
      first = middle + 1;
    } else {
      count = middle;
    }
  }
  return first;
}

TWINRANK_DEVICE int float_bytes(DType dtype) {
  return visit_float_storage(dtype, [](Float32) { return 4; }, [](Any16BitFloat) { return 2; });
}

/// Advances a pointer to floats by `first` elements.
TWINRANK_DEVICE TypedPointer offset_by(TypedPointer x, Index first) {
  return {static_cast<std::byte*>(x.data) + (first * float_bytes(x.dtype)), x.dtype};
}

TWINRANK_DEVICE float to_float(std::uint16_t bits, DType dtype) {
  return visit_16_bit_float(
      dtype, [=](BFloat16) { return portable::from_bfloat16(bits); },
      [=](Float16) { return __half2float(__ushort_as_half(bits)); });
}

/// Loads element `i` of a float tensor. The conversion to float32 is exact.
TWINRANK_DEVICE float load(TypedPointer x, Index i) {
  return visit_float_storage(
      x.dtype, [=](Float32) { return static_cast<const float*>(x.data)[i]; },
      [=](Any16BitFloat) {
        return to_float(static_cast<const std::uint16_t*>(x.data)[i], x.dtype);
      });
}

TWINRANK_DEVICE Index load_integer(TypedPointer x, Index i) {
  return visit_index_type(
      x.dtype, [=](Int32) -> Index { return static_cast<const std::int32_t*>(x.data)[i]; },
      [=](Int64) { return static_cast<const Index*>(x.data)[i]; });
}

/// Stores every NaN as one bit pattern, so that results do not depend on how a NaN arose.
TWINRANK_DEVICE void store(float* out, Index i, float value) {
  out[i] = portable::canonical(value);
}

/// Rounds to the output's type, to nearest with ties to even.
TWINRANK_DEVICE void store(TypedPointer out, Index i, float value) {
  auto* halves = static_cast<std::uint16_t*>(out.data);
  visit_working_float(
      out.dtype, [=](Float32) { store(static_cast<float*>(out.data), i, value); },
      [=](BFloat16) { halves[i] = portable::to_bfloat16(value); },
      [=](Float16) {
        halves[i] = portable::is_nan(value) ? portable::kNanBits16
                                            : __half_as_ushort(__float2half_rn(value));
      });
}

/// The two factors of one term of a dot product.
struct Factors {
  float a, b;
};

/// Sums one chain: up to 256 consecutive products from index `first` on, by sequential FMAs that
/// start from +0. `factors(i)` gives the factors of product i.
template <typename GetFactors>
TWINRANK_DEVICE float fma_chain(Index first, Index k_size, const GetFactors& factors) {
  const Index end = min_index(first + portable::kChainTerms, k_size);
  float chain = 0;
  for (Index i = first; i < end; ++i) {
    const Factors pair = factors(i);
    chain = portable::fma(pair.a, pair.b, chain);
  }
  return chain;
}

/// A dot product by one thread: chains of 256 products, whose sums are added in ascending order.
/// The chains bound the rounding error of a long sum, and the fixed order gives the CPU's bits.
template <typename GetFactors>
TWINRANK_DEVICE float dot(Index k_size, const GetFactors& factors) {
  float total = 0;
  for (Index first = 0; first < k_size; first += portable::kChainTerms) {
    total += fma_chain(first, k_size, factors);
  }
  return total;
}

/// The same dot product by a whole warp, with one chain for each lane. The chains are added one
/// after another, since a shuffle tree would change the order. Every lane gets the result.
template <typename GetFactors>
TWINRANK_DEVICE float warp_dot(Index k_size, int lane, const GetFactors& factors) {
  constexpr Index kChain = portable::kChainTerms;
  float total = 0;
  for (Index first = 0; first < k_size; first += kWarpLanes * kChain) {
    const float chain = fma_chain(first + (lane * kChain), k_size, factors);
    const Index chains = min_index(divide_up(k_size - first, kChain), kWarpLanes);
    for (int source_lane = 0; source_lane < chains; ++source_lane)
      total += __shfl_sync(kAllLanes, chain, source_lane);
  }
  return total;
}

}  // namespace twinrank::cuda::kernels
