#pragma once

// Helpers with which kernels allocate, read and write their operands.

#include <span>

#include "cpu/kernels/cpu.h"
#include "cpu/kernels/parallel.h"
#include "twinrank/core/internal/operand.h"

namespace twinrank::simulate {

using internal::Operand;

inline void allocate(const Cpu& cpu, const Operand& out) {
  out.bind(cpu.memory.allocate(out.size_bytes()));
}

/// Allocates `out`, reusing the memory of `input` if nothing else refers to that memory. The kernel
/// must read each element of `input` before writing the same element of `out`.
inline void allocate_over(const Cpu& cpu, const Operand& out, const Operand& input) {
  if (input && input.type() == out.type() && input.is_last_reference()) {
    out.bind(input.storage());
  } else {
    allocate(cpu, out);
  }
}

/// Allocates the float32 accumulator `out`. It starts with the values of `before`, or with
/// `initial` in every element if `before` is empty.
void start_accumulator(const Cpu& cpu, const Operand& out, const Operand& before, float initial);

/// memcpy, split over threads if the size is large. With a size of 0 the pointers may be null.
void copy_bytes(std::byte* to, const std::byte* from, std::int64_t size_bytes);

/// Views the operand as a row-major matrix with rows of `row_length` elements.
inline StoredTile rows_of(const Operand& x, std::int64_t row_length) {
  return {x.dtype(), x.data(), row_length};
}

/// Fills `to` with the elements of `x` that start at index `first`, converted to float32.
inline void load(const Cpu& cpu, const Operand& x, std::int64_t first, std::span<float> to) {
  cpu.simd.widen(rows_of(x, 0).from(0, first), {to.data()}, {1, std::ssize(to)});
}

/// Like `load`, for read-only use. Returns a pointer into `x` itself if `x` is float32, and
/// otherwise converts into `buffer`.
inline const float* load_or_view(const Cpu& cpu, const Operand& x, std::int64_t first,
                                 std::span<float> buffer) {
  if (x.dtype() == DType::float32) return x.data_as<float>() + first;
  load(cpu, x, first, buffer);
  return buffer.data();
}

/// Rounds `from` to the type of `out`, and writes the values to `out` from index `first`.
inline void store(const Cpu& cpu, std::span<float> from, const Operand& out, std::int64_t first) {
  cpu.simd.narrow({from.data()}, rows_of(out, 0).from(0, first), {1, std::ssize(from)});
}

}  // namespace twinrank::simulate
