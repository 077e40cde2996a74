// The causal conv1d kernels against their twins. A twin is a naive scalar implementation that a
// kernel must match bit for bit.

#include "twinrank/core/convolution.h"

#include <algorithm>
#include <cmath>

#include "operations/harness.h"
#include "support/twins.h"

namespace twinrank::test {
namespace {

struct ConvCase {
  /// [tokens, channels]
  Shape x;
  std::int64_t width;
  /// The position of this shard's first token among the tokens of all shards.
  std::int64_t first_token;
  /// cu_seqlens: the positions at which sequences start.
  std::vector<std::int64_t> starts;
  /// How many elements of x, grad_y and the weight are special values, such as infinities and NaN.
  int edge_cases = 0;
};

void expect_twins(const ConvCase& c, DType dtype, bool silu_and_bias) {
  SCOPED_TRACE(testing::Message() << to_string(TensorType{dtype, c.x}) << " width " << c.width
                                  << " silu " << silu_and_bias);
  const auto array = [&](const char* name, const Shape& shape) {
    return edge_case_array(name, {dtype, shape}, c.edge_cases);
  };
  Arrays in{
      {"x", array("x", c.x)},
      {"grad_y", array("grad_y", c.x)},
      {"halo", random_array("halo", {dtype, c.x.with(0, std::min(c.width - 1, c.first_token))})},
      {"weight", array("weight", {c.x[1], c.width})},
      {"cu_seqlens", integers({std::ssize(c.starts)}, c.starts)}};
  if (silu_and_bias) in.emplace("bias", random_array("bias", {DType::float32, {c.x[1]}}));
  Arrays wanted = twin::convolve_backward(in, c.first_token, silu_and_bias);
  wanted.emplace("y", twin::convolve(in, c.first_token, silu_and_bias));

  expect_kernels_give(wanted, in, [&](const Tensors& t) {
    const ConvShard shard{t.at("x"), c.first_token, t.at("halo"), t.at("cu_seqlens")};
    const ConvLayer layer{t.at("weight"), find_tensor(t, "bias"),
                          silu_and_bias ? Activation::silu : Activation::none};
    const ConvGradients grads = convolve_backward(t.at("grad_y"), shard, layer);
    Tensors out{{"y", convolve(shard, layer)},
                {"halo", grads.halo},
                {"x", grads.x},
                {"weight", grads.weight}};
    if (grads.bias) out.emplace("bias", grads.bias);
    return out;
  });
}

TEST(Convolution, EqualsItsTwins) {
  const std::vector<ConvCase> cases = {
      {.x = {1, 1}, .width = 1, .first_token = 0, .starts = {0}},
      {.x = {0, 3}, .width = 4, .first_token = 9, .starts = {0}},
      {.x = {2, 17}, .width = 7, .first_token = 4, .starts = {0, 1, 40}},
      {.x = {530, 19}, .width = 4, .first_token = 100, .starts = {0, 98, 98, 355, 356, 358, 612}},
      {.x = {270, 2}, .width = 300, .first_token = 280, .starts = {0, 5}},
      {.x = {9, 600}, .width = 3, .first_token = 9, .starts = {0, 12}},
      {.x = {30, 70}, .width = 4, .first_token = 0, .starts = {0, 7, 8, 20}, .edge_cases = 27}};
  for (const ConvCase& c : cases) {
    for (const DType dtype : kFloatTypes) {
      expect_twins(c, dtype, /*silu_and_bias=*/false);
      expect_twins(c, dtype, /*silu_and_bias=*/true);
    }
  }
}

// The NaN is a sequence of its own, so the next token must not read it.
TEST(Convolution, LetsNothingLeakBetweenSequences) {
  const Arrays in{{"x", floats({3, 1}, {NAN, 2, 3})},
                  {"weight", floats({1, 2}, {10, 1})},
                  {"starts", integers({3}, {0, 1, 3})}};
  const Description description = [](const Rank&, const Tensors& t) {
    const ConvShard shard{.x = t.at("x"),
                          .first_token = 0,
                          .halo = slice(t.at("x"), /*axis=*/0, /*begin=*/0, /*length=*/0),
                          .cu_seqlens = t.at("starts")};
    return Tensors{{"y", convolve(shard, {.weight = t.at("weight")})}};
  };
  EXPECT_THAT(run({in}, description).front().at("y").numbers(),
              testing::ElementsAre(testing::IsNan(), 2, 23));
}

}  // namespace
}  // namespace twinrank::test
