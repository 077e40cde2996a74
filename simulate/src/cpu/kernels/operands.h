#pragma once

// How kernels get at their operands' memory.

#include <span>

#include "cpu/kernels/cpu.h"
#include "cpu/kernels/parallel.h"
#include "twinrank/core/internal/operand.h"

namespace twinrank::simulate {

using internal::Operand;

inline void allocate(const Cpu& cpu, const Operand& out) {
  out.bind(cpu.memory.allocate(out.size_bytes()));
}

/// For a kernel that reads each element of `spent` before it writes that element of `out`.
inline void allocate_over(const Cpu& cpu, const Operand& out, const Operand& spent) {
  if (spent && spent.type() == out.type() && spent.is_last_reference()) {
    out.bind(spent.storage());
  } else {
    allocate(cpu, out);
  }
}

/// Makes `out` a float32 running sum: the values of `before`, or else `initial` everywhere.
void continue_from(const Cpu& cpu, const Operand& out, const Operand& before, float initial);

/// memcpy, on several threads if it is long. An empty run may have null pointers.
void copy_bytes(std::byte* to, const std::byte* from, std::int64_t size_bytes);

/// The operand as a matrix whose rows have that length.
inline Stored rows_of(const Operand& x, std::int64_t row_length) {
  return {x.dtype(), x.data(), row_length};
}

/// Elements of `x` from `first` on, as float32.
inline void load(const Cpu& cpu, const Operand& x, std::int64_t first, std::span<float> to) {
  cpu.simd.widen(rows_of(x, 0).from(0, first), {to.data()}, {1, std::ssize(to)});
}

/// The same for reading only, which needs no copy if they are float32 already.
inline const float* peek(const Cpu& cpu, const Operand& x, std::int64_t first,
                         std::span<float> buffer) {
  if (x.dtype() == DType::float32) return x.data_as<float>() + first;
  load(cpu, x, first, buffer);
  return buffer.data();
}

inline void store(const Cpu& cpu, std::span<float> from, const Operand& out, std::int64_t first) {
  cpu.simd.narrow({from.data()}, rows_of(out, 0).from(0, first), {1, std::ssize(from)});
}

}  // namespace twinrank::simulate
