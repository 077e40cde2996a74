#pragma once

// Reading and writing single elements, and the scalar sums that are made of them.

#include <cuda_fp16.h>

#include "kernels/formats.cuh"
#include "kernels/kernels.h"
#include "twinrank/core/internal/arithmetic.h"

namespace twinrank::cuda::kernels {

constexpr int kWarpLanes = 32;
constexpr unsigned kAllLanes = 0xffffffff;

// Unlike std::min and std::max they take values, so device code can pass them constants.
TWINRANK_HOST_DEVICE constexpr Index least(Index a, Index b) { return a < b ? a : b; }
TWINRANK_HOST_DEVICE constexpr Index most(Index a, Index b) { return a > b ? a : b; }

TWINRANK_HOST_DEVICE constexpr Index divide_up(Index count, Index step) {
  return (count + step - 1) / step;
}

TWINRANK_DEVICE bool is_below(Index index, Index limit) { return index >= 0 && index < limit; }

/// Unrolled, so that arrays indexed by `i` stay in registers.
template <int kCount, typename Body>
TWINRANK_DEVICE void repeat(const Body& body) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) body(i);
}

/// The same value, from which the compiler must derive all else afresh. It would otherwise hoist
/// every address out of the loops, and keep more of them than there are registers.
TWINRANK_DEVICE Index rederived(Index value) {
  asm volatile("" : "+l"(value));
  return value;
}

template <typename Layout>
TWINRANK_DEVICE Layout& dynamic_shared_memory() {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): the only form that dynamic shared memory takes.
  extern __shared__ float4 dynamic_memory[];
  return *reinterpret_cast<Layout*>(dynamic_memory);
}

/// Along which of a matrix's axes its elements are neighbours in memory.
enum class Contiguous : std::uint8_t { terms, extent };

/// How many of [0, count) satisfy `holds`, which is true up to some point and false after it.
template <typename Predicate>
TWINRANK_DEVICE Index count_leading(Index count, const Predicate& holds) {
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

/// The floating elements from `first` on.
TWINRANK_DEVICE Typed from(Typed x, Index first) {
  return {static_cast<std::byte*>(x.data) + (first * float_bytes(x.dtype)), x.dtype};
}

TWINRANK_DEVICE float widen(std::uint16_t bits, DType dtype) {
  return visit_16_bit_float(
      dtype, [=](BFloat16) { return portable::from_bfloat16(bits); },
      [=](Float16) { return __half2float(__ushort_as_half(bits)); });
}

TWINRANK_DEVICE float load(Typed x, Index i) {
  return visit_float_storage(
      x.dtype, [=](Float32) { return static_cast<const float*>(x.data)[i]; },
      [=](Any16BitFloat) { return widen(static_cast<const std::uint16_t*>(x.data)[i], x.dtype); });
}

TWINRANK_DEVICE Index load_integer(Typed x, Index i) {
  return visit_integer(
      x.dtype, [=](Int32) -> Index { return static_cast<const std::int32_t*>(x.data)[i]; },
      [=](Int64) { return static_cast<const Index*>(x.data)[i]; });
}

TWINRANK_DEVICE void store(float* out, Index i, float value) {
  out[i] = portable::canonical(value);
}

TWINRANK_DEVICE void store(Typed out, Index i, float value) {
  auto* halves = static_cast<std::uint16_t*>(out.data);
  visit_working_float(
      out.dtype, [=](Float32) { store(static_cast<float*>(out.data), i, value); },
      [=](BFloat16) { halves[i] = portable::to_bfloat16(value); },
      [=](Float16) {
        halves[i] = portable::is_nan(value) ? portable::kNanBits16
                                            : __half_as_ushort(__float2half_rn(value));
      });
}

struct Factors {
  float a, b;
};

/// The chain that starts at term `first`, of a dot product whose terms are `factors(i)`.
template <typename Term>
TWINRANK_DEVICE float chain_from(Index first, Index terms, const Term& factors) {
  const Index end = least(first + portable::kChainTerms, terms);
  float chain = 0;
  for (Index i = first; i < end; ++i) {
    const Factors term = factors(i);
    chain = portable::fma(term.a, term.b, chain);
  }
  return chain;
}

template <typename Term>
TWINRANK_DEVICE float dot(Index terms, const Term& factors) {
  float total = 0;
  for (Index first = 0; first < terms; first += portable::kChainTerms) {
    total += chain_from(first, terms, factors);
  }
  return total;
}

/// The same by a whole warp, with a chain a lane. Every lane gets the result.
template <typename Term>
TWINRANK_DEVICE float warp_dot(Index terms, int lane, const Term& factors) {
  constexpr Index kChain = portable::kChainTerms;
  float total = 0;
  for (Index first = 0; first < terms; first += kWarpLanes * kChain) {
    const float chain = chain_from(first + (lane * kChain), terms, factors);
    const Index chains = least(divide_up(terms - first, kChain), kWarpLanes);
    for (int other = 0; other < chains; ++other) total += __shfl_sync(kAllLanes, chain, other);
  }
  return total;
}

}  // namespace twinrank::cuda::kernels
