// The FP8 kernels against their twins, and against an H100's published results. A twin is a naive
// scalar implementation that a kernel must match bit for bit.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "operations/harness.h"
#include "support/tensor_core_results.h"
#include "support/twins.h"
#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::test {
namespace {

constexpr DType kE4m3 = DType::float8_e4m3fn;
constexpr DType kE5m2 = DType::float8_e5m2;
constexpr std::array kScalings = {Scaling::tensorwise, Scaling::rowwise, Scaling::blockwise_1x128,
                                  Scaling::blockwise_128x128};

/// Quantises, and dequantises again. `in` has x, and optionally the scales to use.
void expect_quantize_twin(const Arrays& in, const QuantizeOptions& options) {
  SCOPED_TRACE(fmt::format("{}, scaling {}", to_string(in.at("x").type()),
                           static_cast<int>(options.scaling())));
  const DType dtype = in.at("x").dtype();
  Arrays wanted = twin::quantize(in, options);
  wanted.emplace("again", twin::dequantize(wanted, options.scaling(), dtype));
  expect_kernels_give(wanted, in, [&](const Tensors& t) {
    const Float8Tensor q =
        quantize(t.at("x"), QuantizeOptions(options).scales(find_tensor(t, "scales")));
    return Tensors{{"values", q.values()}, {"scales", q.scales()}, {"again", dequantize(q, dtype)}};
  });
}

TEST(Quantize, EqualsItsTwinUnderEveryScaling) {
  for (const Scaling scaling : kScalings) {
    const Arrays ragged{{"x", random_array("x", {DType::bfloat16, {2, 131, 135}})}};
    expect_quantize_twin(ragged, QuantizeOptions(kE4m3, scaling));
    expect_quantize_twin(ragged,
                         QuantizeOptions(kE5m2, scaling).transpose(true).power_of_two_scales(true));
    expect_quantize_twin({{"x", random_array("x", {DType::float32, {3, 256}})}},
                         QuantizeOptions(kE5m2, scaling));
    for (const Shape& empty : {Shape{0, 5}, Shape{5, 0}, Shape{0, 2, 2}}) {
      expect_quantize_twin({{"x", random_array("x", {DType::float16, empty})}},
                           QuantizeOptions(kE4m3, scaling));
    }
  }
}

TEST(Quantize, EqualsItsTwinOnSpecialValues) {
  for (const DType dtype : {kE4m3, kE5m2}) {
    for (const bool power_of_two : {false, true}) {
      const auto by_row =
          QuantizeOptions(dtype, Scaling::rowwise).power_of_two_scales(power_of_two);
      expect_quantize_twin({{"x", edge_case_array("x", {DType::float32, {40, 19}}, /*count=*/36)}},
                           by_row);
      expect_quantize_twin({{"x", floats({4, 2}, {0, -0.0F, 1e-42F, 1e-44F, NAN, NAN, 448, -896})}},
                           by_row);
    }
  }
}

// The bfloat16 values include every tie between two FP8 values, and every way to overflow.
TEST(Quantize, CastsEveryBfloat16WithAGivenScale) {
  std::vector<float> values(1 << 16);
  for (int bits = 0; bits < 1 << 16; ++bits) values[bits] = portable::from_bfloat16(bits);
  for (const DType dtype : {kE4m3, kE5m2}) {
    expect_quantize_twin(
        {{"x", floats({256, 256}, values, DType::bfloat16)}, {"scales", floats({}, {1})}},
        QuantizeOptions(dtype, Scaling::tensorwise));
  }
}

/// Random codes, which cover the format's whole range, with `specials` infinities and NaNs.
Array random_codes(std::string_view name, const TensorType& type, int specials = 0) {
  internal::Random random(/*seed=*/0, name, /*owner=*/0);
  const int first_special = type.dtype == kE4m3 ? 0x7f : 0x7c;
  return Array::build(type, [&](std::span<std::byte> bytes) {
    const auto code = [&](std::int64_t magnitude) {
      return static_cast<std::byte>(magnitude + (0x80 * random.below(2)));
    };
    for (std::byte& byte : bytes)
      byte = code(random.below(8) == 0 ? 0 : random.below(first_special));
    for (int i = 0; i < specials; ++i) bytes[random.below(std::ssize(bytes))] = code(first_special);
  });
}

struct ScaledCase {
  TensorType x;
  TensorType weight;
  Scaling x_scaling = Scaling::tensorwise;
  Scaling weight_scaling = Scaling::tensorwise;
  ScaledMatmulOptions options = ScaledMatmulOptions(DType::float32);
  std::optional<Shape> bias;
  int specials = 0;
};

void expect_scaled_twin(const ScaledCase& c, Arithmetic arithmetic) {
  SCOPED_TRACE(fmt::format("{} by {}", to_string(c.x), to_string(c.weight)));
  const auto scales = [](const char* name, const TensorType& values, Scaling scaling) {
    std::vector<float> positive;
    const TensorType type{DType::float32, scales_shape(values.shape, scaling)};
    for (const double x : random_array(name, type).numbers())
      positive.push_back(static_cast<float>(std::abs(x) / 64));
    return Array::from_floats(type, positive);
  };
  Arrays in{{"x", random_codes("x", c.x, c.specials)},
            {"weight", random_codes("weight", c.weight, c.specials)},
            {"x_scale", scales("x_scale", c.x, c.x_scaling)},
            {"weight_scale", scales("weight_scale", c.weight, c.weight_scaling)}};
  if (c.bias) in.emplace("bias", random_array("bias", {DType::bfloat16, *c.bias}));
  expect_kernels_give(
      {{"y", twin::scaled_matmul(in, c.x_scaling, c.weight_scaling, c.options, arithmetic)}}, in,
      [&](const Tensors& t) {
        return Tensors{
            {"y", scaled_matmul({t.at("x"), t.at("x_scale"), c.x_scaling},
                                {t.at("weight"), t.at("weight_scale"), c.weight_scaling},
                                ScaledMatmulOptions(c.options).bias(find_tensor(t, "bias")))}};
      },
      arithmetic);
}

/// Runs in `portable`, or on the back end's tensor cores.
class ScaledMatmul : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam() && float8_arithmetics().empty())
      GTEST_SKIP() << "twinrank has no arithmetic for this GPU's FP8 tensor cores";
  }
  static void expect_twin(const ScaledCase& c) {
    for (const Arithmetic arithmetic :
         GetParam() ? float8_arithmetics() : std::vector{Arithmetic::portable}) {
      expect_scaled_twin(c, arithmetic);
    }
  }
  static ScaledMatmulOptions in_float32() { return ScaledMatmulOptions(DType::float32); }
};

TEST_P(ScaledMatmul, EqualsItsTwinInEveryPairOfFormats) {
  for (const DType x : {kE4m3, kE5m2}) {
    for (const DType weight : {kE4m3, kE5m2}) {
      for (const bool fast : {false, true}) {
        expect_twin({.x = {x, {9, 300}},
                     .weight = {weight, {67, 300}},
                     .options = in_float32().fast_accum(fast)});
      }
    }
  }
}

TEST_P(ScaledMatmul, EqualsItsTwinUnderEveryPairOfScalings) {
  for (const Scaling x : kScalings) {
    for (const Scaling weight : kScalings) {
      const std::int64_t m = x == Scaling::blockwise_128x128 ? 130 : 5;
      const std::int64_t n = weight == Scaling::blockwise_128x128 ? 130 : 7;
      expect_twin({{kE4m3, {m, 144}}, {kE4m3, {n, 144}}, x, weight});
    }
  }
}

TEST_P(ScaledMatmul, EqualsItsTwinOverSeveralTilesEachWay) {
  expect_twin({{kE4m3, {136, 48}},
               {kE4m3, {264, 48}},
               Scaling::rowwise,
               Scaling::rowwise,
               ScaledMatmulOptions(DType::bfloat16),
               Shape{264}});
  expect_twin({{kE5m2, {2, 1168}},
               {kE4m3, {8, 1168}},
               Scaling::blockwise_1x128,
               Scaling::blockwise_128x128,
               ScaledMatmulOptions(DType::bfloat16)});
  expect_twin({{kE4m3, {1, 3}},
               {kE4m3, {1030, 3}},
               Scaling::rowwise,
               Scaling::blockwise_128x128,
               ScaledMatmulOptions(DType::float16)});
}

TEST_P(ScaledMatmul, EqualsItsTwinAtEveryEdgeOfABlock) {
  for (const int k : {0, 1, 31, 32, 33, 127, 128, 129}) {
    expect_twin({.x = {kE4m3, {k % 7, k}},
                 .weight = {kE5m2, {17, k}},
                 .options = in_float32().fast_accum(k % 2 == 0)});
  }
  expect_twin({.x = {kE4m3, {3, 0}}, .weight = {kE4m3, {4, 0}}, .bias = Shape{4}});
}

TEST_P(ScaledMatmul, EqualsItsTwinOnInfinitiesAndNans) {
  for (const bool fast : {false, true}) {
    expect_twin({.x = {kE5m2, {20, 160}},
                 .weight = {kE5m2, {70, 160}},
                 .options = in_float32().fast_accum(fast),
                 .specials = 12});
  }
  expect_twin({.x = {kE4m3, {20, 40}}, .weight = {kE4m3, {20, 40}}, .specials = 4});
}

TEST_P(ScaledMatmul, EqualsItsTwinInGroups) {
  expect_twin({{kE4m3, {140, 144}},
               {kE4m3, {4, 9, 144}},
               Scaling::blockwise_1x128,
               Scaling::blockwise_128x128,
               in_float32().group_rows({3, 0, 130, 7}),
               Shape{4, 9}});
  expect_twin({{kE5m2, {5, 384}},
               {kE4m3, {18, 384}},
               Scaling::blockwise_1x128,
               Scaling::blockwise_1x128,
               in_float32().group_terms({256, 0, 128})});
}

INSTANTIATE_TEST_SUITE_P(Portable, ScaledMatmul, testing::Values(false));
INSTANTIATE_TEST_SUITE_P(TensorCores, ScaledMatmul, testing::Values(true));

// Each group of a grouped GEMM multiplies kSide rows of `a` by kSide rows of `b`, so the measured
// cases are on the groups' diagonals.
TEST(TensorCoreScaledMatmul, GivesEveryMeasuredResult) {
  constexpr std::int64_t kSide = 50;
  if (std::ranges::count(float8_arithmetics(), Arithmetic::hopper) == 0)
    GTEST_SKIP() << "this GPU is not a Hopper";
  for (const DType dtype : {kE4m3, kE5m2}) {
    const MeasuredBlocks blocks = measured_blocks(Arithmetic::hopper, dtype);
    const std::int64_t cases = std::ssize(blocks.d);
    if (cases == 0) GTEST_SKIP() << kNoMeasuredBlocks;
    const Arrays in{{"a", floats({cases, 32}, blocks.a, dtype)},
                    {"b", floats({cases / kSide, kSide, 32}, blocks.b, dtype)},
                    {"one", floats({}, {1})}};
    const Algorithm products = algorithm_of([&](const Rank&, const Tensors& t) {
      return Tensors{{"d", scaled_matmul({t.at("a"), t.at("one"), Scaling::tensorwise},
                                         {t.at("b"), t.at("one"), Scaling::tensorwise},
                                         ScaledMatmulOptions(DType::float32)
                                             .group_rows(std::vector(cases / kSide, kSide)))}};
    });
    for (const auto& [name, backend] : kernel_variants()) {
      const Array d = backend->run(products, {.inputs = {in}, .arithmetic = Arithmetic::hopper})
                          .outputs.front()
                          .at("d");
      std::int64_t matches = 0;
      for (std::int64_t i = 0; i < cases; ++i) {
        if (d.number_at((i * kSide) + (i % kSide)) == blocks.d[i]) ++matches;
      }
      EXPECT_EQ(matches, 5'000) << name;
    }
  }
}

TEST(Float8Operations, RefuseOperandsThatDoNotFit) {
  const auto misusing =
      [](const std::function<void(const Tensor& x, const Float8Tensor& q)>& misuse) {
        return running(1, [=](const Rank& rank) {
          const Tensor x = rank.zeros({DType::bfloat16, {4, 256}});
          misuse(x, quantize(x, {kE4m3, Scaling::blockwise_1x128}));
        });
      };
  EXPECT_THAT(misusing([](auto& x, auto&) { quantize(x, {DType::float16, Scaling::rowwise}); }),
              throws_saying<Fault>("quantize", "must be float8_e4m3fn or float8_e5m2"));
  EXPECT_THAT(
      misusing([](auto&, auto& q) { Float8Tensor(q.values(), q.scales(), Scaling::rowwise); }),
      throws_saying<Fault>("must be float32[4, 1]"));
  EXPECT_THAT(
      misusing([](auto&, auto& q) { scaled_matmul(q, q, ScaledMatmulOptions().fast_accum(true)); }),
      throws_saying<Fault>("fast_accum"));
  EXPECT_THAT(misusing([](auto&, auto& q) {
                scaled_matmul(q, q, ScaledMatmulOptions().group_terms({100, 156}));
              }),
              throws_saying<Fault>("multiple of 128"));
  EXPECT_THAT(
      misusing([](auto&, auto& q) { matmul(q.values(), q.values(), {.transpose_b = true}); }),
      throws_saying<Fault>("float8_e4m3fn[4, 256]", "must be float32"));
}

}  // namespace
}  // namespace twinrank::test
