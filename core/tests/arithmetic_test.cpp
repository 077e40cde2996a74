// twinrank's own float32 exp, log, tanh, SiLU and 16-bit conversions, against the C++ library in
// float64. They are in the namespace `portable` because they give the same bits on CPUs and GPUs.

#include "twinrank/core/internal/arithmetic.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>

#include "twinrank/core/internal/float8.h"

namespace twinrank::portable {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// The error in float32 units in the last place.
double ulps_from(float got, double exact) {
  int exponent = 0;
  std::frexp(exact, &exponent);
  return std::abs(got - exact) / std::ldexp(1.0, exponent - std::numeric_limits<float>::digits);
}

/// The worst error over every `stride`-th float32 in a range. A NaN counts as infinitely wrong.
template <typename Ours, typename Exact>
double worst_ulps(Ours ours, Exact exact, float lowest, float highest, std::uint64_t stride) {
  double worst = 0;
  for (std::uint64_t bits = 0; bits < (std::uint64_t{1} << 32); bits += stride) {
    const float x = from_bits(static_cast<std::uint32_t>(bits));
    if (x >= lowest && x <= highest) {
      const double error = ulps_from(ours(x), exact(x));
      worst = std::isnan(error) ? infinity() : std::max(worst, error);
    }
  }
  return worst;
}

double worst_exp_ulps(std::uint64_t stride) {
  return worst_ulps(exp, [](double x) { return std::exp(x); }, kExpLowest, kExpHighest, stride);
}

double worst_log_ulps(std::uint64_t stride) {
  return worst_ulps(
      log, [](double x) { return std::log(x); }, /*lowest=*/1e-45F, /*highest=*/3.4e38F, stride);
}

double worst_tanh_ulps(std::uint64_t stride) {
  return worst_ulps(tanh, [](double x) { return std::tanh(x); }, -infinity(), infinity(), stride);
}

TEST(Exp, IsWithinAnUlp) { EXPECT_LT(worst_exp_ulps(/*stride=*/1009), 1); }

TEST(Log, IsWithinAnUlp) { EXPECT_LT(worst_log_ulps(/*stride=*/1009), 1); }

TEST(Tanh, IsWithinTwoUlps) { EXPECT_LT(worst_tanh_ulps(/*stride=*/1009), 2); }

// `./dev test --full` runs the next three tests, which try every float32 in the range.
TEST(Exp, DISABLED_IsWithinAnUlpOfEveryArgument) { EXPECT_LT(worst_exp_ulps(/*stride=*/1), 1); }
TEST(Log, DISABLED_IsWithinAnUlpOfEveryArgument) { EXPECT_LT(worst_log_ulps(/*stride=*/1), 1); }
TEST(Tanh, DISABLED_IsWithinTwoUlpsOfEveryArgument) { EXPECT_LT(worst_tanh_ulps(/*stride=*/1), 2); }

TEST(Tanh, HandlesSpecialValues) {
  EXPECT_EQ(to_bits(tanh(-0.0F)), to_bits(-0.0F));
  EXPECT_EQ(tanh(infinity()), 1);
  EXPECT_EQ(tanh(-infinity()), -1);
  EXPECT_TRUE(is_nan(tanh(kNan)));
}

TEST(Exp, HandlesSpecialValuesAndTheEndsOfItsRange) {
  EXPECT_EQ(exp(0), 1);
  EXPECT_EQ(exp(-infinity()), 0);
  EXPECT_EQ(exp(infinity()), infinity());
  EXPECT_TRUE(is_nan(exp(kNan)));
  EXPECT_TRUE(std::isnormal(exp(kExpLowest)));
  EXPECT_TRUE(std::isnormal(exp(kExpHighest)));
  EXPECT_EQ(exp(std::nextafter(kExpLowest, -infinity())), 0);
  EXPECT_EQ(exp(std::nextafter(kExpHighest, infinity())), infinity());
}

TEST(Log, HandlesSpecialValues) {
  EXPECT_EQ(to_bits(log(1)), 0);
  EXPECT_EQ(log(0), -infinity());
  EXPECT_EQ(log(infinity()), infinity());
  EXPECT_TRUE(is_nan(log(-1)));
  EXPECT_TRUE(is_nan(log(kNan)));
}

/// Every finite value must survive a round trip, and a tie must round to the even neighbour. The
/// bit patterns below `infinity_bits` are the finite values from +0 up, in ascending order.
void expect_rounds_to_nearest_even(float (*widen)(std::uint16_t), std::uint16_t (*narrow)(float),
                                   int infinity_bits) {
  for (int magnitude = 0; magnitude < infinity_bits; ++magnitude) {
    const float below = widen(magnitude);
    // The gap to the next value. The largest finite value reuses the gap below it.
    const float step =
        magnitude + 1 < infinity_bits ? widen(magnitude + 1) - below : below - widen(magnitude - 1);
    const float half = below + (step / 2);
    ASSERT_EQ(narrow(below), magnitude);
    ASSERT_EQ(narrow(-below), magnitude | 0x8000);
    ASSERT_EQ(narrow(std::nextafter(half, 0.0F)), magnitude);
    ASSERT_EQ(narrow(half), magnitude + (magnitude % 2));
    ASSERT_EQ(narrow(std::nextafter(half, infinity())), magnitude + 1);
  }
  EXPECT_EQ(widen(infinity_bits), infinity());
  EXPECT_EQ(narrow(infinity()), infinity_bits);
  EXPECT_EQ(narrow(-kNan), kNanBits16);
  EXPECT_TRUE(is_nan(widen(infinity_bits + 1)));
}

TEST(Bfloat16, RoundsToNearestEven) {
  EXPECT_EQ(from_bfloat16(0xc049), -3.140625F);
  expect_rounds_to_nearest_even(from_bfloat16, to_bfloat16, /*infinity_bits=*/0x7f80);
}

TEST(Float16, RoundsToNearestEven) {
  EXPECT_EQ(from_float16(0x3c00), 1);
  EXPECT_EQ(from_float16(0x7bff), 65504);
  EXPECT_EQ(from_float16(0x8001), -0x1p-24F);
  EXPECT_EQ(to_float16(1e30F), 0x7c00);
  expect_rounds_to_nearest_even(from_float16, to_float16, /*infinity_bits=*/0x7c00);
}

TEST(MaxAndMin, FollowPtx) {
  EXPECT_EQ(to_bits(max(-0.0F, 0.0F)), 0);
  EXPECT_EQ(to_bits(max(0.0F, -0.0F)), 0);
  EXPECT_EQ(to_bits(min(0.0F, -0.0F)), kSignBit);
  EXPECT_EQ(max(kNan, -2), -2);
  EXPECT_EQ(min(3, kNan), 3);
  EXPECT_TRUE(is_nan(max(kNan, kNan)));
}

TEST(Silu, DerivativeMatchesFiniteDifferences) {
  for (const double x : {-20.0, -1.5, 0.0, 0.3, 4.0, 100.0}) {
    const auto exact = [](double at) { return at / (1 + std::exp(-at)); };
    EXPECT_NEAR(silu(static_cast<float>(x)), exact(x), 1e-6);
    // A central difference approximates the derivative.
    EXPECT_NEAR(silu_derivative(static_cast<float>(x)), (exact(x + 1e-5) - exact(x - 1e-5)) / 2e-5,
                1e-6);
  }
}

template <typename Codes>
void expect_float8_rounds_to_nearest_even() {
  for (std::uint8_t code = 0; code < Codes::kLargest; ++code) {
    const float below = Codes::widen(code);
    const float half = (below + Codes::widen(code + 1)) / 2;
    ASSERT_EQ(Codes::narrow(below), code);
    ASSERT_EQ(Codes::narrow(-below), code | 0x80);
    ASSERT_EQ(Codes::narrow(std::nextafter(half, 0.0F)), code);
    ASSERT_EQ(Codes::narrow(half), code + (code % 2));
    ASSERT_EQ(Codes::narrow(std::nextafter(half, infinity())), code + 1);
  }
  EXPECT_EQ(Codes::narrow(-kNan), 0x7f);
  EXPECT_TRUE(is_nan(Codes::widen(0xff)));
}

TEST(Float8, E4m3RoundsToNearestEvenAndSaturates) {
  using internal::E4m3Codes;
  expect_float8_rounds_to_nearest_even<E4m3Codes>();
  EXPECT_EQ(E4m3Codes::widen(1), 0x1p-9F);
  EXPECT_EQ(E4m3Codes::widen(E4m3Codes::narrow(1000)), 448);
  EXPECT_EQ(E4m3Codes::widen(E4m3Codes::narrow(-infinity())), -448);
}

TEST(Float8, E5m2RoundsToNearestEvenAndOverflows) {
  using internal::E5m2Codes;
  expect_float8_rounds_to_nearest_even<E5m2Codes>();
  EXPECT_EQ(E5m2Codes::widen(1), 0x1p-16F);
  EXPECT_EQ(E5m2Codes::widen(E5m2Codes::narrow(61'439)), 57'344);
  EXPECT_EQ(E5m2Codes::widen(E5m2Codes::narrow(-61'440)), -infinity());
}

}  // namespace
}  // namespace twinrank::portable
