// The GEMM kernels against their twin, and against values worked by hand. A twin is a naive scalar
// implementation that a kernel must match bit for bit. These tests use the default arithmetic,
// `portable`, which sums along K in chains of 256 float32 fused multiply-adds.

#include "operations/harness.h"
#include "support/twins.h"

namespace twinrank::test {
namespace {

struct Sizes {
  std::int64_t m, n, k;
};

/// Everything about a GEMM but its sizes.
struct Form {
  DType dtype = DType::float32;
  bool transpose_a = false;
  bool transpose_b = false;
  bool with_bias_and_accumulator = false;
  /// How many elements of each input are special values, such as infinities, NaN and subnormals.
  int edge_cases = 0;
};

void expect_twin(Sizes sizes, Form form) {
  const auto [m, n, k] = sizes;
  SCOPED_TRACE(testing::Message() << m << " x " << n << " x " << k << ' ' << to_string(form.dtype)
                                  << " transposes " << form.transpose_a << form.transpose_b);
  const auto array = [&](const char* name, const Shape& shape) {
    return edge_case_array(name, {form.dtype, shape}, form.edge_cases);
  };
  Arrays in{{"a", array("a", form.transpose_a ? Shape{k, m} : Shape{m, k})},
            {"b", array("b", form.transpose_b ? Shape{n, k} : Shape{k, n})}};
  if (form.with_bias_and_accumulator) {
    in.insert({{"bias", array("bias", {n})}, {"accumulator", array("accumulator", {m, n})}});
  }
  expect_kernels_give(
      {{"out", twin::matmul(in, form.transpose_a, form.transpose_b, form.dtype)}}, in,
      [&](const Tensors& t) {
        return Tensors{{"out", matmul(t.at("a"), t.at("b"),
                                      {.transpose_a = form.transpose_a,
                                       .transpose_b = form.transpose_b,
                                       .bias = find_tensor(t, "bias"),
                                       .accumulator = find_tensor(t, "accumulator")})}};
      });
}

TEST(Matmul, EqualsItsTwinInEveryForm) {
  for (const DType dtype : kFloatTypes) {
    for (int flags = 0; flags < 8; ++flags) {
      expect_twin({17, 83, 261}, {.dtype = dtype,
                                  .transpose_a = (flags & 1) != 0,
                                  .transpose_b = (flags & 2) != 0,
                                  .with_bias_and_accumulator = (flags & 4) != 0});
    }
  }
}

TEST(Matmul, EqualsItsTwinAtEveryEdgeOfATile) {
  for (std::int64_t m = 1; m <= 15; ++m) {
    for (const std::int64_t n : {1, 15, 17, 33, 49, 64, 65}) {
      expect_twin({m, n, 5}, {.transpose_b = m % 2 == 0});
    }
  }
}

// The CPU kernel cuts the output into blocks of at most 144 x 1,024, and K into slabs of 1,024.
TEST(Matmul, EqualsItsTwinAcrossBlocksAndSlabs) {
  expect_twin({301, 20, 256}, {.transpose_a = true});
  expect_twin({3, 1100, 1030}, {.transpose_b = true, .with_bias_and_accumulator = true});
  expect_twin({150, 70, 2049}, {.dtype = DType::bfloat16});
}

TEST(Matmul, EqualsItsTwinOverSeveralTilesEachWay) {
  for (int flags = 0; flags < 4; ++flags) {
    const bool transpose_a = (flags & 1) != 0;
    const bool transpose_b = (flags & 2) != 0;
    // With sizes that are multiples of 4, the GPU kernel uses its vectorised loads.
    expect_twin({132, 260, 36}, {.dtype = kFloatTypes.at(flags % 3),
                                 .transpose_a = transpose_a,
                                 .transpose_b = transpose_b,
                                 .with_bias_and_accumulator = true,
                                 .edge_cases = 9});
    expect_twin({259, 131, 19},
                {.transpose_a = transpose_a, .transpose_b = transpose_b, .edge_cases = 9});
  }
  expect_twin({1160, 130, 2}, Form{});
}

TEST(Matmul, KeepsASumOfMinusZero) {
  // The product underflows to -0. A kernel that padded K with +0 would lose the sign.
  expect_kernels_give(
      {{"out", floats({1, 1}, {-0.0F})}},
      {{"a", floats({1, 1}, {-1e-30F})},
       {"b", floats({1, 1}, {1e-30F})},
       {"start", floats({1, 1}, {-0.0F})}},
      [](const Tensors& in) {
        return Tensors{{"out", matmul(in.at("a"), in.at("b"), {.accumulator = in.at("start")})}};
      });
}

TEST(Matmul, EqualsItsTwinOnEdgeCases) {
  for (const DType dtype : kFloatTypes) {
    expect_twin({40, 40, 30},
                {.dtype = dtype, .with_bias_and_accumulator = true, .edge_cases = 18});
  }
}

TEST(Matmul, TakesEmptyOperands) {
  for (const Sizes sizes : {Sizes{0, 3, 4}, Sizes{3, 0, 4}, Sizes{3, 4, 0}}) {
    expect_twin(sizes, Form{});
    expect_twin(sizes,
                {.transpose_a = true, .transpose_b = true, .with_bias_and_accumulator = true});
  }
}

TEST(Matmul, StartsANewChainEvery256Terms) {
  // In the first chain, each 1 is lost next to 2^24. The second chain's 256 ones all count.
  std::vector<float> terms(512, 1);
  terms[0] = 0x1p24F;
  expect_kernels_give({{"sum", floats({1}, {0x1p24F + 256})}}, {{"x", floats({512, 1}, terms)}},
                      [](const Tensors& in) { return Tensors{{"sum", sum_rows(in.at("x"))}}; });
}

TEST(Matmul, RoundsAProductAndItsSumOnce) {
  // (1 + 2^-12)^2 = 1 + 2^-11 + 2^-24, whose last term a separate multiplication would drop.
  const Array x = floats({1, 2}, {-1, 1 + 0x1p-12F});
  expect_kernels_give({{"out", floats({1, 1}, {0x1p-11F + 0x1p-24F})}},
                      {{"a", x}, {"b", floats({2, 1}, {1, 1 + 0x1p-12F})}}, [](const Tensors& in) {
                        return Tensors{{"out", matmul(in.at("a"), in.at("b"))}};
                      });
}

TEST(Matmul, GivesEachGroupItsOwnMatrix) {
  const Arrays in{{"x", floats({3, 2}, {1, 2, 3, 4, 5, 6})},
                  {"w", floats({3, 1, 2}, {1, 0, 7, 7, 0, 10})},
                  {"bias", floats({3, 1}, {0.5, 7, 0.25})},
                  {"grad", floats({3, 1}, {1, 10, 100})}};
  const Arrays wanted{{"y", floats({3, 1}, {1.5, 40.25, 60.25})},
                      {"grad_w", floats({3, 1, 2}, {1, 2, 0, 0, 530, 640})},
                      {"grad_bias", floats({3, 1}, {1, 0, 110})}};
  expect_kernels_give(wanted, in, [](const Tensors& t) {
    const std::vector<std::int64_t> groups = {1, 0, 2};
    return Tensors{
        {"y", matmul(t.at("x"), t.at("w"),
                     {.transpose_b = true, .bias = t.at("bias"), .group_rows = groups})},
        {"grad_w", matmul(t.at("grad"), t.at("x"), {.transpose_a = true, .group_rows = groups})},
        {"grad_bias", sum_rows(t.at("grad"), groups)}};
  });
}

TEST(Matmul, DoesNotOverwriteAnAccumulatorThatIsStillInUse) {
  expect_kernels_give({{"first", floats({1, 1}, {9})}, {"third", floats({1, 1}, {27})}},
                      {{"x", floats({1, 1}, {3})}}, [](const Tensors& in) {
                        const Tensor& x = in.at("x");
                        const Tensor first = matmul(x, x);
                        Tensor second = matmul(x, x, {.accumulator = first});
                        return Tensors{{"first", first},
                                       {"third", matmul(x, x, {.accumulator = std::move(second)})}};
                      });
}

}  // namespace
}  // namespace twinrank::test
