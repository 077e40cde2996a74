// The scalar model of tensor cores, against real GPUs' results and against sums worked by hand. A
// tensor core adds a block of 8 (Ampere) or 16 (Hopper) products at once, after aligning them to
// the largest exponent and truncating them. docs/arithmetic.md has the details.

#include "twinrank/core/internal/tensor_cores.h"

#include "support/arrays.h"
#include "support/tensor_core_results.h"
#include "twinrank/core/internal/arithmetic.h"

namespace twinrank::test {
namespace {

using Arithmetic::ampere;
using Arithmetic::hopper;
using Terms = std::vector<float>;

/// c + dot(a, b), as the tensor cores of `arithmetic` compute it.
float model_dot(Arithmetic arithmetic, std::span<const float> a, std::span<const float> b, float c,
                DType dtype) {
  const auto cores = internal::TensorCores::of(arithmetic, dtype, dtype);
  return cores ? cores->dot(a, b, c) : NAN;
}

float model_dot(Arithmetic arithmetic, const Terms& a, const Terms& b, float c = 0) {
  return model_dot(arithmetic, a, b, c, DType::bfloat16);
}

TEST(TensorCoreModel, AppliesToTheSixteenBitFloatsAndOnHopperToFp8) {
  for (const internal::NumberFormat& format : internal::kNumberFormats) {
    const DType dtype = format.dtype;
    const bool has_16_bits = dtype == DType::bfloat16 || dtype == DType::float16;
    EXPECT_EQ(internal::TensorCores::of(ampere, dtype, dtype).has_value(), has_16_bits)
        << format.name;
    EXPECT_EQ(internal::TensorCores::of(hopper, dtype, dtype).has_value(),
              has_16_bits || is_float8(dtype))
        << format.name;
  }
}

int measured_results_reproduced(Arithmetic arithmetic, DType dtype) {
  const auto [a, b, c, d] = measured_blocks(arithmetic, dtype);
  int matches = 0;
  for (std::size_t i = 0; i < d.size(); ++i) {
    const std::size_t terms = a.size() / d.size();
    const float sum =
        model_dot(arithmetic, {&a[i * terms], terms}, {&b[i * terms], terms}, c[i], dtype);
    if (portable::to_bits(sum) == portable::to_bits(d[i])) ++matches;
  }
  return matches;
}

// There are 5,000 cases for each GPU and type. In 16 bits, `hopper` has an H100's and a B200's.
TEST(TensorCoreModel, GivesEveryMeasuredResult) {
  if (measured_blocks(ampere, DType::float16).d.empty()) GTEST_SKIP() << kNoMeasuredBlocks;
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    EXPECT_EQ(measured_results_reproduced(ampere, dtype), 5'000);
    EXPECT_EQ(measured_results_reproduced(hopper, dtype), 10'000);
  }
  EXPECT_EQ(measured_results_reproduced(hopper, DType::float8_e4m3fn), 5'000);
  EXPECT_EQ(measured_results_reproduced(hopper, DType::float8_e5m2), 5'000);
}

TEST(TensorCoreModel, KeepsThirteenFractionBitsInFp8) {
  const auto dot = [](const Terms& a, const Terms& b) {
    return model_dot(hopper, a, b, 0, DType::float8_e5m2);
  };
  EXPECT_EQ(dot({1, 0x1p-13F}, {1, 1}), 1 + 0x1p-13F);
  EXPECT_EQ(dot({1, 0x1p-14F, 0x1p-14F}, {1, 1, 1}), 1);
  // Each term is kept, but the sum has reached 2, so its last bit is worth 2^-12.
  EXPECT_EQ(dot({1, 1, 0x1p-13F}, {1, 1, 1}), 2);
}

TEST(TensorCoreModel, TruncatesEachTermAndThenTheSum) {
  // Next to an accumulator of 1, Hopper keeps a product of 2^-25 and Ampere truncates it to 0.
  // Four such products make one float32 ulp.
  EXPECT_EQ(model_dot(hopper, Terms(4, 0x1p-25F), Terms(4, 1), 1), 1 + 0x1p-23F);
  EXPECT_EQ(model_dot(ampere, Terms(4, 0x1p-25F), Terms(4, 1), 1), 1);
  // Three quarters of an ulp are truncated toward zero, also when the sum is negative.
  EXPECT_EQ(model_dot(hopper, Terms(3, 0x1p-25F), Terms(3, -1), -1), -1);
  // 1.5 x 1.5 has the exponent 0, so the 2^-25 survives. The equal 2.25 x 1 has the exponent 1,
  // which truncates the 2^-25.
  EXPECT_EQ(model_dot(hopper, {1.5, -1.5}, {1.5, 1.5}, 0x1p-25F), 0x1p-25F);
  EXPECT_EQ(model_dot(hopper, {2.25, -2.25}, {1, 1}, 0x1p-25F), 0);
}

TEST(TensorCoreModel, StartsANewBlockEvery8Or16Terms) {
  // On Ampere the final 1 is in a second block, after the large terms have cancelled. On Hopper it
  // shares their block, and is truncated away.
  const Terms a = {0x1p30F, -0x1p30F, 0, 0, 0, 0, 0, 0, 1};
  EXPECT_EQ(model_dot(ampere, a, Terms(9, 1)), 1);
  EXPECT_EQ(model_dot(hopper, a, Terms(9, 1)), 0);
}

TEST(TensorCoreModel, HandlesZerosUnderflowOverflowAndNans) {
  EXPECT_FALSE(std::signbit(model_dot(hopper, {-0.0F}, {1}, -0.0F)));
  EXPECT_EQ(model_dot(hopper, {0x1.8p-100F}, {0x1p-49F}), 0x1p-149F);
  // Hopper's alignment exponent stops at -133, so it keeps multiples of 2^-158 and nothing finer.
  EXPECT_EQ(model_dot(hopper, {0x1p-100F, -0x1p-100F}, {0x1p-49F, 0x1p-58F}), 0);
  EXPECT_EQ(model_dot(hopper, {0x1p-100F, -0x1p-100F}, {0x1p-49F, 0x1p-59F}), 0x1p-149F);
  EXPECT_EQ(model_dot(hopper, {0x1p100F, -0x1p100F}, {0x1p100F, 0x1p100F}), 0);
  EXPECT_EQ(model_dot(ampere, {0x1p100F}, {-0x1p28F}), -INFINITY);
  EXPECT_TRUE(std::isnan(model_dot(ampere, {0}, {INFINITY})));
  EXPECT_TRUE(std::isnan(model_dot(ampere, {1}, {INFINITY}, -INFINITY)));
}

}  // namespace
}  // namespace twinrank::test
