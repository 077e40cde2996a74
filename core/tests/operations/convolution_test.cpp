// The causal conv1d kernels against their scalar twins.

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
  std::int64_t first_token;
  std::vector<std::int64_t> starts;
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
  const std::vector<ConvCase> cases = {{{1, 1}, 1, 0, {0}},
                                       {{0, 3}, 4, 9, {0}},
                                       {{2, 17}, 7, 4, {0, 1, 40}},
                                       {{530, 19}, 4, 100, {0, 98, 98, 355, 356, 358, 612}},
                                       {{270, 2}, 300, 280, {0, 5}},
                                       {{9, 600}, 3, 9, {0, 12}},
                                       {{30, 70}, 4, 0, {0, 7, 8, 20}, 27}};
  for (const ConvCase& c : cases) {
    for (const DType dtype : kFloatTypes) {
      expect_twins(c, dtype, false);
      expect_twins(c, dtype, true);
    }
  }
}

TEST(Convolution, LetsNothingLeakBetweenSequences) {
  const Arrays in{{"x", floats({3, 1}, {NAN, 2, 3})},
                  {"weight", floats({1, 2}, {10, 1})},
                  {"starts", integers({3}, {0, 1, 3})}};
  const Description description = [](const Rank&, const Tensors& t) {
    return Tensors{{"y", convolve({t.at("x"), 0, slice(t.at("x"), 0, 0, 0), t.at("starts")},
                                  {t.at("weight")})}};
  };
  EXPECT_THAT(run({in}, description).front().at("y").numbers(),
              testing::ElementsAre(testing::IsNan(), 2, 23));
}

}  // namespace
}  // namespace twinrank::test
