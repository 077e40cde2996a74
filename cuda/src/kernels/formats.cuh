#pragma once

// Exhaustive dispatch on a number format in device code.
//
// The core library lists the formats in one table, kNumberFormats, with a row for each DType. Its
// visitors switch over every DType and abort on an unexpected type, which would add a jump table
// and a trap to each load in a kernel. The visitors here expand at compile time into one comparison
// for each row that the operand may have (a *candidate*), except the last. They need no check at
// run time, because core has checked each operand's type before an operation reaches the back end.
// A candidate that has no handler does not compile.
//
// A *working float* is a format that operations load and store: float32, bfloat16 or float16.

#include <cstddef>
#include <cstdint>

#include "twinrank/core/internal/number_format.h"

#define TWINRANK_DEVICE __device__ __forceinline__

namespace twinrank::cuda::kernels {

using internal::BFloat16;
using internal::Float16;
using internal::Float32;
using internal::Float8E4m3;
using internal::Float8E5m2;
using internal::Int32;
using internal::Int64;

constexpr bool is_16_bit_float(DType dtype) {
  return is_working_float(dtype) && element_bytes(dtype) == 2;
}

/// The first row of the table, from `row` on, whose type satisfies `kIsCandidate`. Returns the
/// table's size if there is no such row.
template <auto kIsCandidate>
consteval std::size_t next_candidate(std::size_t row) {
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): each row is a DType.
  while (row < internal::kNumberFormats.size() && !kIsCandidate(static_cast<DType>(row))) ++row;
  return row;
}

/// Calls `handle` with the tag of `dtype`, which must satisfy `kIsCandidate`.
template <auto kIsCandidate, std::size_t kRow = next_candidate<kIsCandidate>(0), typename Handler>
TWINRANK_DEVICE auto visit_candidates(DType dtype, const Handler& handle) {
  using Format = internal::FormatTag<static_cast<DType>(kRow)>;
  constexpr std::size_t kNextRow = next_candidate<kIsCandidate>(kRow + 1);
  if constexpr (kNextRow == internal::kNumberFormats.size()) {
    return handle(Format{});
  } else {
    return dtype == Format::kDType ? handle(Format{})
                                   : visit_candidates<kIsCandidate, kNextRow>(dtype, handle);
  }
}

/// Takes one handler for each working float.
template <typename... Handlers>
TWINRANK_DEVICE auto visit_working_float(DType dtype, const Handlers&... handlers) {
  return visit_candidates<is_working_float>(dtype, internal::Overloaded<Handlers...>{handlers...});
}

/// Takes one handler for each 16-bit float format.
template <typename... Handlers>
TWINRANK_DEVICE auto visit_16_bit_float(DType dtype, const Handlers&... handlers) {
  return visit_candidates<is_16_bit_float>(dtype, internal::Overloaded<Handlers...>{handlers...});
}

/// Takes one handler for each FP8 format.
template <typename... Handlers>
TWINRANK_DEVICE auto visit_8_bit_float(DType dtype, const Handlers&... handlers) {
  return visit_candidates<is_float8>(dtype, internal::Overloaded<Handlers...>{handlers...});
}

/// Takes one handler for each integer format that holds indices and counts.
template <typename... Handlers>
TWINRANK_DEVICE auto visit_index_type(DType dtype, const Handlers&... handlers) {
  return visit_candidates<is_integer>(dtype, internal::Overloaded<Handlers...>{handlers...});
}

/// The tag for code that moves the bits of any 16-bit float without interpreting them.
struct Any16BitFloat {};

/// Whether a type is a working float that is not 16 bits wide. Today only float32 is.
constexpr bool is_other_working_float(DType dtype) {
  return is_working_float(dtype) && !is_16_bit_float(dtype);
}

/// Like `visit_working_float`, but the 16-bit formats share one Any16BitFloat handler, so that a
/// kernel has one copy of their loads and not two.
template <typename... Handlers>
TWINRANK_DEVICE auto visit_float_storage(DType dtype, const Handlers&... handlers) {
  const internal::Overloaded<Handlers...> handle{handlers...};
  // A 16-bit type matches no candidate, so it reaches the last one and fails this comparison.
  return visit_candidates<is_other_working_float>(dtype, [&](auto format) {
    return dtype == decltype(format)::kDType ? handle(format) : handle(Any16BitFloat{});
  });
}

}  // namespace twinrank::cuda::kernels
