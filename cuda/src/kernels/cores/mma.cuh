#pragma once

// The m16n8k16 instruction and its fragments, as the PTX manual lays them out. A lane holds two
// neighbouring columns in every 8, of one row in every 8.

#include <array>
#include <cstdlib>

#include "kernels/elements.cuh"
#include "twinrank/core/internal/tensor_cores.h"

namespace twinrank::cuda::kernels {

constexpr int kSquareSide = internal::kMmaTerms;

/// A lane's part of 16 x 16 operands, two to a word.
using Operands = std::array<std::uint32_t, 4>;
/// Its part of 16 x 16 sums. They are the results of two instructions, of 8 columns each.
using Square = std::array<float, 8>;

TWINRANK_DEVICE int warp_index() { return static_cast<int>(threadIdx.x / kWarpLanes); }
TWINRANK_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kWarpLanes); }

/// Which of its two rows a lane's value `i` is in.
TWINRANK_DEVICE constexpr int half_of(int i) { return i / 2 % 2; }
TWINRANK_DEVICE int row_of_half(int half) { return (lane_index() / 4) + (8 * half); }
TWINRANK_DEVICE int square_row(int i) { return row_of_half(half_of(i)); }
TWINRANK_DEVICE int square_column(int i) { return (lane_index() % 4 * 2) + (i / 4 * 8) + (i % 2); }

/// On the host, calls `use` with the tag of the operands' format, to choose a kernel. A new working
/// float needs a handler here, and then overloads of the instructions below.
template <typename Use>
void visit_mma_format(DType dtype, const Use& use) {
  internal::visit_float(
      dtype,
      // TensorCores::of sends float32 operands to the portable kernels.
      [](Float32) { std::abort(); }, [&](BFloat16 format) { use(format); },
      [&](Float16 format) { use(format); });
}

// NOLINTNEXTLINE(readability-non-const-parameter): the instruction writes `c`.
TWINRANK_DEVICE void multiply_half(BFloat16, float* c, const Operands& a, const std::uint32_t* b) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// NOLINTNEXTLINE(readability-non-const-parameter): the instruction writes `c`.
TWINRANK_DEVICE void multiply_half(Float16, float* c, const Operands& a, const std::uint32_t* b) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

TWINRANK_DEVICE std::uint32_t round_pair(BFloat16, float low, float high) {
  std::uint32_t pair = 0;  // NOLINT(misc-const-correctness): the instruction writes `pair`.
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

TWINRANK_DEVICE std::uint32_t round_pair(Float16, float low, float high) {
  std::uint32_t pair = 0;  // NOLINT(misc-const-correctness): the instruction writes `pair`.
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/// sums += left right, by the whole warp.
template <typename Format>
TWINRANK_DEVICE void multiply(Square& sums, const Operands& left, const Operands& right) {
  multiply_half(Format{}, sums.data(), left, right.data());
  multiply_half(Format{}, &sums[4], left, &right[2]);
}

/// Sums lie as a left operand does, so one product feeds the next without leaving the registers.
template <typename Format>
TWINRANK_DEVICE Operands rounded_to_left(const Square& values) {
  Operands left{};
  repeat<4>(
      [&](std::size_t i) { left[i] = round_pair(Format{}, values[2 * i], values[(2 * i) + 1]); });
  return left;
}

}  // namespace twinrank::cuda::kernels
