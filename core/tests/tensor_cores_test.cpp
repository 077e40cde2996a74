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

TEST(TensorCoreModel, AppliesToTheSixteenBitFloatsAlone) {
  for (const internal::NumberFormat& format : internal::kNumberFormats) {
    EXPECT_EQ(internal::TensorCores::of(hopper, format.dtype, format.dtype).has_value(),
              format.dtype == DType::bfloat16 || format.dtype == DType::float16)
        << format.name;
  }
}

TEST(TensorCoreModel, GivesEveryMeasuredResult) {
  int matches = 0;
  for (const Arithmetic arithmetic : {ampere, hopper}) {
    for (const DType dtype : {DType::bfloat16, DType::float16}) {
      const auto [a, b, c, d] = measured_blocks(arithmetic, dtype);
      if (d.empty()) GTEST_SKIP() << kNoMeasuredBlocks;
      const std::size_t terms = a.size() / d.size();
      for (std::size_t i = 0; i < d.size(); ++i) {
        const float sum =
            model_dot(arithmetic, {&a[i * terms], terms}, {&b[i * terms], terms}, c[i], dtype);
        if (portable::to_bits(sum) == portable::to_bits(d[i])) ++matches;
      }
    }
  }
  // 5,000 cases for each of 3 GPUs and 2 types.
  EXPECT_EQ(matches, 30'000);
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
