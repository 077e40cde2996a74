#pragma once

// The mma.sync m16n8k16 instruction, and the register layout of its operands. The kernels work on
// 16 x 16 fragments, which take two instructions, one for each 8 columns of B.
//
// A fragment is spread over the 32 lanes of a warp, as the PTX manual defines. With r = lane / 4
// and c = 2 * (lane % 4), a lane's 8 accumulators are at:
//
//              column c   c + 1   c + 8   c + 9
//   row r             0       1       4       5
//   row r + 8         2       3       6       7
//
// An A fragment has the same layout, with each pair of 16-bit values packed into one register.

#include <array>
#include <cstdlib>

#include "kernels/elements.cuh"
#include "twinrank/core/internal/tensor_cores.h"

namespace twinrank::cuda::kernels {

/// A fragment is 16 x 16, since one mma instruction sums 16 values of K.
constexpr int kFragmentSide = internal::kMmaTerms;

/// One lane's part of a 16 x 16 fragment of A or B, with two 16-bit values in each register.
using OperandFragment = std::array<std::uint32_t, 4>;
/// One lane's part of a 16 x 16 float32 accumulator.
using AccumulatorFragment = std::array<float, 8>;

TWINRANK_DEVICE int warp_index() { return static_cast<int>(threadIdx.x / kWarpLanes); }
TWINRANK_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kWarpLanes); }

/// 0 if a lane's accumulator `i` is in the upper 8 rows of the fragment, and 1 if in the lower 8.
TWINRANK_DEVICE constexpr int row_half_of(int i) { return i / 2 % 2; }
/// The row of this lane's values in the upper (0) or lower (1) half of a fragment.
TWINRANK_DEVICE int row_of_half(int half) { return (lane_index() / 4) + (8 * half); }
/// The column, within the fragment, of this lane's accumulator `i`.
TWINRANK_DEVICE int fragment_column(int i) {
  return (lane_index() % 4 * 2) + (i / 4 * 8) + (i % 2);
}

/// On the host, calls `use` with the tag of the operands' format, to choose a kernel. A new float
/// format needs a handler here, and then overloads of the instructions below.
template <typename Use>
void visit_mma_format(DType dtype, const Use& use) {
  internal::visit_float(
      dtype,
      // float32 operands never get here, because they go to the kernels on CUDA cores.
      [](Float32) { std::abort(); }, [&](BFloat16 format) { use(format); },
      [&](Float16 format) { use(format); });
}

/// c += a b, where `c` points to 4 accumulators and `b` to 2 registers.
// NOLINTNEXTLINE(readability-non-const-parameter): the instruction writes `c`.
TWINRANK_DEVICE void mma_m16n8k16(BFloat16, float* c, const OperandFragment& a,
                                  const std::uint32_t* b) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// NOLINTNEXTLINE(readability-non-const-parameter): the instruction writes `c`.
TWINRANK_DEVICE void mma_m16n8k16(Float16, float* c, const OperandFragment& a,
                                  const std::uint32_t* b) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

/// Rounds two floats to nearest even, and packs them into one register.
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

/// accumulators += a b, for 16 x 16 fragments. All 32 lanes must call this function together.
template <typename Format>
TWINRANK_DEVICE void mma_16x16(AccumulatorFragment& accumulators, const OperandFragment& a,
                               const OperandFragment& b) {
  mma_m16n8k16(Format{}, accumulators.data(), a, b.data());
  mma_m16n8k16(Format{}, &accumulators[4], a, &b[2]);
}

/// Rounds an accumulator to an A operand. The two have the same layout, so attention feeds P into
/// the P V GEMM without leaving the registers.
template <typename Format>
TWINRANK_DEVICE OperandFragment to_a_fragment(const AccumulatorFragment& values) {
  OperandFragment a{};
  unrolled_for<4>(
      [&](std::size_t i) { a[i] = round_pair(Format{}, values[2 * i], values[(2 * i) + 1]); });
  return a;
}

}  // namespace twinrank::cuda::kernels
