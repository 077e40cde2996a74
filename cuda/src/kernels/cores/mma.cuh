#pragma once

// The m16n8k16 instruction and its fragments, as the PTX manual lays them out. A lane holds two
// neighbouring columns in every 8, of one row in every 8.

#include <array>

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

template <DType kType>
// NOLINTNEXTLINE(readability-non-const-parameter): the instruction writes `c`.
TWINRANK_DEVICE void multiply_half(float* c, const Operands& a, const std::uint32_t* b) {
  if constexpr (kType == DType::bfloat16) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
}

/// sums += left right, by the whole warp.
template <DType kType>
TWINRANK_DEVICE void multiply(Square& sums, const Operands& left, const Operands& right) {
  multiply_half<kType>(sums.data(), left, right.data());
  multiply_half<kType>(&sums[4], left, &right[2]);
}

/// Sums lie as a left operand does, so one product feeds the next without leaving the registers.
template <DType kType>
TWINRANK_DEVICE Operands rounded_to_left(const Square& values) {
  Operands left{};
  repeat<4>([&](std::size_t i) {
    const float low = values[2 * i];
    const float high = values[(2 * i) + 1];
    if constexpr (kType == DType::bfloat16) {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(left[i]) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(left[i]) : "f"(high), "f"(low));
    }
  });
  return left;
}

}  // namespace twinrank::cuda::kernels
