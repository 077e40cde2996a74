// GEMMs in the tensor-core arithmetics, `ampere` and `hopper`, against the model: a scalar,
// bit-exact implementation of how those GPUs accumulate (docs/arithmetic.md). A block is the 8 or
// 16 products along K that a tensor core adds at once.
//
// Most results are kept in float32, because rounding them to 16 bits would hide almost every
// difference from the model.

#include <fmt/format.h>

#include "operations/harness.h"
#include "support/tensor_core_results.h"
#include "support/twins.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::test {
namespace {

constexpr std::array kHalfTypes = {DType::bfloat16, DType::float16};

class TensorCoreMatmul : public testing::Test {
  void SetUp() override { TWINRANK_NEEDS_TENSOR_CORES(); }
};

/// `in` has a and b, and optionally bias and accumulator.
void expect_model(const Arrays& in, bool transpose_a = false, bool transpose_b = false,
                  DType result = DType::float32) {
  SCOPED_TRACE(fmt::format("{} by {}", to_string(in.at("a").type()), to_string(in.at("b").type())));
  const auto product = [&](const Tensors& t) {
    return Tensors{{"out", matmul(t.at("a"), t.at("b"),
                                  {.transpose_a = transpose_a,
                                   .transpose_b = transpose_b,
                                   .bias = find_tensor(t, "bias"),
                                   .accumulator = find_tensor(t, "accumulator"),
                                   .dtype = result})}};
  };
  for (const Arithmetic arithmetic : tensor_core_arithmetics()) {
    expect_kernels_give({{"out", twin::matmul(in, transpose_a, transpose_b, result, arithmetic)}},
                        in, product, arithmetic);
  }
}

/// Each entry of `forms` is a bit mask: 1 transposes a, 2 transposes b, and 4 adds a bias and an
/// accumulator. Form 7 also has a 16-bit accumulator and result.
void expect_model_in_forms(std::int64_t m, std::int64_t n, std::int64_t k, DType dtype,
                           std::initializer_list<int> forms) {
  for (const int form : forms) {
    const bool transpose_a = (form & 1) != 0;
    const bool transpose_b = (form & 2) != 0;
    const DType result = form == 7 ? dtype : DType::float32;
    Arrays in{{"a", random_array("a", {dtype, transpose_a ? Shape{k, m} : Shape{m, k}})},
              {"b", random_array("b", {dtype, transpose_b ? Shape{n, k} : Shape{k, n}})}};
    if ((form & 4) != 0) {
      in.emplace("bias", random_array("bias", {dtype, {n}}));
      in.emplace("accumulator", random_array("accumulator", {result, {m, n}}));
    }
    expect_model(in, transpose_a, transpose_b, result);
  }
}

TEST_F(TensorCoreMatmul, EqualsTheModelInEveryForm) {
  for (const DType dtype : kHalfTypes) {
    expect_model_in_forms(17, 83, 165, dtype, /*forms=*/{0, 1, 2, 3, 4, 7});
  }
}

TEST_F(TensorCoreMatmul, EqualsTheModelOverSeveralTilesEachWay) {
  // With sizes that are multiples of 8, the GPU kernel uses its asynchronous copies.
  expect_model_in_forms(136, 264, 40, DType::bfloat16, /*forms=*/{0, 3, 5, 6});
  expect_model_in_forms(128, 256, 200, DType::float16, /*forms=*/{1, 2});
  expect_model_in_forms(1160, 260, 2, DType::float16, /*forms=*/{2});
  expect_model_in_forms(2, 1100, 1030, DType::float16, /*forms=*/{6});
}

// Races show only when a kernel fills the GPU, so `check-gpu` runs this large case on real GPUs.
TEST_F(TensorCoreMatmul, DISABLED_EqualsTheModelOnAFullGpu) {
  expect_model_in_forms(2048, 2304, 256, DType::bfloat16, /*forms=*/{1, 6});
}

TEST_F(TensorCoreMatmul, EqualsTheModelAtEveryEdgeOfABlock) {
  for (const int k : {0, 1, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129}) {
    // The remainders only serve to vary M, N and the form along with K.
    expect_model_in_forms(k % 19, 70 - (k % 67), k, DType::bfloat16, /*forms=*/{k % 8});
  }
  expect_model_in_forms(3, 4, 0, DType::float16, /*forms=*/{0, 4});
}

// Operands of different types use the default arithmetic, `portable`, and not tensor cores.
TEST_F(TensorCoreMatmul, LeavesOtherTypesPortable) {
  for (const DType other : {DType::float32, DType::float16}) {
    const Arrays in{{"a", random_array("a", {DType::bfloat16, {5, 70}})},
                    {"b", random_array("b", {other, {70, 5}})}};
    const auto product = [](const Tensors& t) {
      return Tensors{{"out", matmul(t.at("a"), t.at("b"), {.dtype = DType::float32})}};
    };
    expect_kernels_give(
        {{"out", twin::matmul(in, /*transpose_a=*/false, /*transpose_b=*/false, DType::float32)}},
        in, product, tensor_core_arithmetics().front());
  }
}

/// Counts the measured cases that a back end reproduces. Each group of a grouped GEMM multiplies
/// kSide rows of `a` by kSide rows of `b`, so the measured cases are on the groups' diagonals.
std::int64_t matches_on(const Backend& backend, Arithmetic arithmetic, DType dtype,
                        const MeasuredBlocks& blocks) {
  constexpr std::int64_t kSide = 20;
  const std::int64_t cases = std::ssize(blocks.d);
  const std::int64_t terms = std::ssize(blocks.a) / cases;
  std::vector<float> accumulators;
  for (const float c : blocks.c) accumulators.insert(accumulators.end(), kSide, c);
  const Arrays in{{"a", floats({cases, terms}, blocks.a, dtype)},
                  {"b", floats({cases / kSide, kSide, terms}, blocks.b, dtype)},
                  {"c", floats({cases, kSide}, accumulators)}};
  const Algorithm products = algorithm_of([&](const Rank&, const Tensors& t) {
    return Tensors{{"d", matmul(t.at("a"), t.at("b"),
                                {.transpose_b = true,
                                 .accumulator = t.at("c"),
                                 .group_rows = std::vector(cases / kSide, kSide)})}};
  });
  const Array d =
      backend.run(products, {.inputs = {in}, .arithmetic = arithmetic}).outputs.front().at("d");
  std::int64_t matches = 0;
  for (std::int64_t i = 0; i < cases; ++i) {
    if (d.number_at((i * kSide) + (i % kSide)) == blocks.d[i]) ++matches;
  }
  return matches;
}

TEST_F(TensorCoreMatmul, GivesEveryMeasuredResult) {
  for (const Arithmetic arithmetic : tensor_core_arithmetics()) {
    for (const DType dtype : kHalfTypes) {
      const MeasuredBlocks blocks = measured_blocks(arithmetic, dtype);
      if (blocks.d.empty()) GTEST_SKIP() << kNoMeasuredBlocks;
      for (const auto& [name, backend] : kernel_variants()) {
        EXPECT_EQ(matches_on(*backend, arithmetic, dtype, blocks), std::ssize(blocks.d)) << name;
      }
    }
  }
}

// These tests probe cases that no published measurement covers. On a real GPU, a failure here may
// mean that the model is wrong, rather than the kernel.

using TensorCoreProbe = TensorCoreMatmul;

/// Random values of either sign, with exponents in [least, most]. One in `zeros_one_in` is zero.
struct ExponentRange {
  int least = 0;
  int most = 0;
  int zeros_one_in = 1000;
};

Array array_in_range(std::string_view name, const TensorType& type, ExponentRange range) {
  internal::Random random(/*seed=*/0, name, range.least);
  std::vector<float> values(type.shape.elements());
  for (float& value : values) {
    // A float32 significand is an integer in [2^23, 2^24), times 2^-23.
    const auto significand = static_cast<float>((1 << 23) + random.below(1 << 23));
    const auto exponent =
        range.least + static_cast<int>(random.below(range.most - range.least + 1));
    value = random.below(range.zeros_one_in) == 0 ? 0 : std::ldexp(significand, exponent - 23);
    if (random.below(2) == 0) value = -value;
  }
  return Array::from_floats(type, values);
}

/// Checks c + a b against the model, with M = N = 32 and K = `terms`. Each range is written {least
/// exponent, greatest exponent, zeros_one_in}.
void probe(DType dtype, std::int64_t terms, ExponentRange a, ExponentRange b, ExponentRange c) {
  expect_model({{"a", array_in_range("a", {dtype, {32, terms}}, a)},
                {"b", array_in_range("b", {dtype, {terms, 32}}, b)},
                {"accumulator", array_in_range("c", {DType::float32, {32, 32}}, c)}});
}

TEST_F(TensorCoreProbe, LongSums) {
  for (const DType dtype : kHalfTypes) {
    probe(dtype, 16, {-9, 9}, {-3, 3}, {-20, 20});
    probe(dtype, 4096, {-3, 1}, {-3, 1}, {-3, 6});
    // The largest significands, all of one sign, so that the sum needs the adder's full width.
    const Array largest =
        floats({16, 16}, std::vector(256, dtype == DType::float16 ? 0x1.ffcp0F : 0x1.fep0F), dtype);
    expect_model({{"a", largest},
                  {"b", largest},
                  {"accumulator", array_in_range("c", {DType::float32, {16, 16}}, {})}});
  }
}

TEST_F(TensorCoreProbe, ZerosAndTheirSign) {
  for (const DType dtype : kHalfTypes) {
    probe(dtype, 1, {0, 0, 2}, {0, 0, 2}, {0, 0, 1});
    // A zero times a large value must not set the block's exponent.
    probe(dtype, 16, {-14, -14, 2}, {-14, 15, 2}, {-40, -20, 2});
    expect_model({{"a", floats({2, 16}, std::vector(32, -0.0F), dtype)},
                  {"b", floats({16, 1}, std::vector(16, 1.0F), dtype)},
                  {"accumulator", floats({2, 1}, {-0.0F, 0.0F})}});
    expect_model({{"a", floats({2, 2}, {3, -3, -3, 0}, dtype)},
                  {"b", floats({2, 1}, {5, 5}, dtype)},
                  {"accumulator", floats({2, 1}, {-0.0F, 15})}});
  }
}

TEST_F(TensorCoreProbe, SubnormalOperands) {
  probe(DType::float16, 16, {-24, -13}, {-24, 3}, {-60, -10, 2});
  probe(DType::bfloat16, 16, {-133, -125}, {90, 110}, {-60, -10, 2});
}

TEST_F(TensorCoreProbe, SubnormalResults) {
  for (const int exponent : {-78, -72, -66, -52}) {
    probe(DType::bfloat16, 32, {exponent - 4, exponent + 2}, {exponent - 4, exponent + 2},
          {-149, -120, 2});
  }
  probe(DType::float16, 1, {0, 0, 1}, {}, {-149, -120});
}

TEST_F(TensorCoreProbe, Overflow) {
  for (const int exponent : {59, 62, 63, 100}) {
    probe(DType::bfloat16, 32, {exponent - 1, exponent + 1}, {exponent - 1, exponent + 1},
          {110, 127, 2});
  }
}

TEST_F(TensorCoreProbe, InfinitiesAndNans) {
  for (const DType dtype : kHalfTypes) {
    expect_model(
        {{"a", edge_case_array("a", {dtype, {40, 30}}, /*count=*/27)},
         {"b", edge_case_array("b", {dtype, {30, 40}}, /*count=*/27)},
         {"accumulator", edge_case_array("c", {DType::float32, {40, 40}}, /*count=*/900)}});
  }
}

}  // namespace
}  // namespace twinrank::test
