// The MoE routing kernels against their twins. A twin is a naive scalar implementation that a
// kernel must match bit for bit.

#include "twinrank/core/routing.h"

#include <numeric>

#include "operations/harness.h"
#include "support/twin_steps.h"
#include "support/twins.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/core/internal/routing.h"

namespace twinrank::test {
namespace {

void expect_routes(const Array& logits, std::int64_t top_k) {
  const Array grad =
      edge_case_array("grad", {DType::float32, {logits.shape()[0], top_k}}, /*count=*/2);
  Arrays wanted = twin::route(logits, top_k);
  wanted.emplace("grad_logits", twin::route_backward(wanted, grad));
  wanted.merge(twin::place_by_key(wanted.at("experts"), logits.shape()[1]));
  expect_kernels_give(wanted, {{"logits", logits}, {"grad", grad}}, [&](const Tensors& in) {
    const Routing routing = route(in.at("logits"), top_k);
    const Placement placement = place_by_key(routing.experts, logits.shape()[1]);
    return Tensors{{"probabilities", routing.probabilities},
                   {"experts", routing.experts},
                   {"weights", routing.weights},
                   {"grad_logits", route_backward(routing, in.at("grad"))},
                   {"positions", placement.positions},
                   {"counts", placement.counts}};
  });
}

TEST(Routing, EqualsItsTwins) {
  expect_routes(random_array("logits", {DType::float32, {1, 1}}), /*top_k=*/1);
  expect_routes(random_array("logits", {DType::float32, {0, 4}}), /*top_k=*/2);
  expect_routes(random_array("logits", {DType::float32, {9, 5}}, /*deviation=*/60), /*top_k=*/5);
  expect_routes(random_array("logits", {DType::float32, {70, 300}}, /*deviation=*/3), /*top_k=*/8);
  expect_routes(edge_case_array("logits", {DType::float32, {40, 19}}, /*count=*/36), /*top_k=*/3);
}

TEST(Routing, GivesTiesToTheLowestIndex) {
  expect_kernels_give(
      {{"experts", integers({2, 3}, {0, 1, 2, 1, 3, 0}, DType::int32)}},
      {{"logits", floats({2, 4}, {0, -0.0F, 0, 0, 1, 2, 1, 2})}},
      [](const Tensors& in) { return Tensors{{"experts", route(in.at("logits"), 3).experts}}; });
}

/// `bias` is the selection bias, if there is one.
void expect_routes_with(const internal::RouterSettings& settings, const Array& logits,
                        std::int64_t top_k, const std::optional<Array>& bias) {
  const Array grad = random_array("grad", {DType::float32, {logits.shape()[0], top_k}});
  Arrays inputs{{"logits", logits}, {"grad", grad}};
  if (bias) inputs.emplace("bias", *bias);
  Arrays wanted = twin::route(logits, top_k, settings, twin::values_if_given(inputs, "bias"));
  wanted.emplace("grad_logits", twin::route_backward(wanted, grad, settings));
  expect_kernels_give(wanted, inputs, [&](const Tensors& in) {
    const Routing routing =
        internal::route_with(settings, in.at("logits"), find_tensor(in, "bias"), top_k);
    return Tensors{
        {"probabilities", routing.probabilities},
        {"experts", routing.experts},
        {"weights", routing.weights},
        {"grad_logits", internal::route_backward_with(settings, routing, in.at("grad"))}};
  });
}

/// Each scoring function, with and without renormalising and a selection bias.
void expect_each_router(const Array& logits, std::int64_t top_k, std::int64_t n_group,
                        std::int64_t topk_group, const Array& bias) {
  for (const bool sigmoid : {false, true}) {
    for (const bool renormalises : {false, true}) {
      SCOPED_TRACE(testing::Message()
                   << "sigmoid " << sigmoid << ", renormalised " << renormalises);
      const internal::RouterSettings settings{sigmoid, renormalises, 2.5F, n_group, topk_group};
      expect_routes_with(settings, logits, top_k, std::nullopt);
      expect_routes_with(settings, logits, top_k, bias);
    }
  }
}

TEST(Routing, EqualsItsTwinsWithEachRouter) {
  const auto expect = [](const Shape& shape, float deviation, std::int64_t top_k,
                         std::int64_t n_group, std::int64_t topk_group) {
    expect_each_router(random_array("logits", {DType::float32, shape}, deviation), top_k, n_group,
                       topk_group, random_array("bias", {DType::bfloat16, {shape[1]}}, 0.1F));
  };
  expect({1, 1}, /*deviation=*/1, /*top_k=*/1, /*n_group=*/1, /*topk_group=*/1);
  expect({0, 4}, 1, 2, 2, 1);
  expect({3, 264}, 2, 8, 8, 4);
  // There are more groups than a warp has lanes, and each has one expert.
  expect({3, 37}, 1, 35, 37, 35);
  // Most scores round to 0 or 1, so they tie, and some tokens' scores add up to less than 1e-20.
  expect({24, 4}, 70, 1, 2, 1);
}

TEST(Routing, EqualsItsTwinsWithEachRouterOnEdgeCases) {
  const Array logits = edge_case_array("logits", {DType::float32, {16, 21}}, /*count=*/20);
  expect_each_router(logits, /*top_k=*/4, /*n_group=*/7, /*topk_group=*/2,
                     edge_case_array("bias", {DType::float32, {21}}, /*count=*/9));
}

TEST(Routing, LimitsGroupsByTheirBestTwoAndWeighsWithoutTheBias) {
  // Every score is 1/2. With the bias, the groups score 1.9, 1.95 and 1.95, so the second wins the
  // tie, although the first has the best expert and the third the best sum.
  const Array bias = floats({9}, {0.9F, 0, 0, 0.45F, -0.4F, 0.5F, 0.5F, 0.45F, 0.4F});
  expect_kernels_give(
      {{"experts", integers({1, 2}, {5, 3}, DType::int32)},
       {"weights", floats({1, 2}, {1.5, 1.5})}},
      {{"logits", floats({1, 9}, std::vector<float>(9, 0))}, {"bias", bias}},
      [](const Tensors& in) {
        const Routing routing = internal::route_with(
            {.sigmoid = true, .norm_topk_prob = true, .routed_scaling_factor = 3, .n_group = 3},
            in.at("logits"), in.at("bias"), /*top_k=*/2);
        return Tensors{{"experts", routing.experts}, {"weights", routing.weights}};
      });
}

TEST(Routing, PlacesAndSumsAcrossSeveralGpuThreadBlocks) {
  constexpr std::int64_t kCount = 20'011;
  constexpr std::int64_t kKeys = 700;
  internal::Random random(/*seed=*/0, "keys", /*owner=*/0);
  std::vector<std::int64_t> values(kCount);
  for (std::int64_t& value : values) value = random.below(kKeys);
  const Array keys = integers({kCount}, values, DType::int32);
  Arrays wanted = twin::place_by_key(keys, kKeys);
  const auto rest = std::accumulate(values.begin() + 1, values.end(), std::int64_t{0});
  wanted.emplace("sums", integers({2}, {values.front(), rest}));
  expect_kernels_give(wanted, {{"keys", keys}}, [](const Tensors& in) {
    const Placement placement = place_by_key(in.at("keys"), kKeys);
    return Tensors{{"positions", placement.positions},
                   {"counts", placement.counts},
                   {"sums", sum_segments(in.at("keys"), {1, kCount - 1})}};
  });
}

void expect_moves_rows(DType dtype, std::int64_t tokens, std::int64_t width) {
  constexpr std::int64_t kExperts = 7;
  constexpr std::int64_t kTopK = 3;
  const Arrays routing =
      twin::route(random_array("logits", {DType::float32, {tokens, kExperts}}), kTopK);
  const Array positions = twin::place_by_key(routing.at("experts"), kExperts).at("positions");
  const Array& weights = routing.at("weights");
  const Array x = edge_case_array("x", {dtype, {tokens, width}}, /*count=*/9);
  const Array rows = edge_case_array("rows", {dtype, {tokens * kTopK, width}}, /*count=*/9);

  Arrays wanted = twin::combine_backward(x, rows, positions, weights);
  wanted.insert(
      {{"dispatched", twin::dispatch(x, positions)},
       {"combined", twin::combine(rows, positions, weights)},
       {"summed", twin::combine(rows, positions,
                                floats(weights.shape(), std::vector<float>(tokens * kTopK, 1)))}});
  expect_kernels_give(
      wanted, {{"x", x}, {"rows", rows}, {"positions", positions}, {"weights", weights}},
      [](const Tensors& in) {
        const Tensor& row_of = in.at("positions");
        const CombineGradients grad =
            combine_backward(in.at("x"), in.at("rows"), row_of, in.at("weights"));
        return Tensors{{"rows", grad.rows},
                       {"weights", grad.weights},
                       {"dispatched", dispatch(in.at("x"), row_of)},
                       {"combined", combine(in.at("rows"), row_of, in.at("weights"))},
                       {"summed", combine(in.at("rows"), row_of, /*weights=*/{})}};
      });
}

TEST(DispatchAndCombine, EqualTheirTwins) {
  for (const DType dtype : kFloatTypes) {
    expect_moves_rows(dtype, /*tokens=*/0, /*width=*/4);
    expect_moves_rows(dtype, /*tokens=*/5, /*width=*/1);
    expect_moves_rows(dtype, /*tokens=*/90, /*width=*/275);
  }
}

void expect_moves_some_rows(DType dtype, std::int64_t tokens,
                            const internal::Destinations& destinations) {
  const Arrays routing =
      twin::route(random_array("logits", {DType::float32, {tokens, 12}}), /*top_k=*/4);
  Arrays wanted = twin::place_sparse(routing.at("experts"), destinations);
  const Array positions = wanted.at("positions");
  const Array x = edge_case_array("x", {dtype, {tokens, 35}}, /*count=*/9);
  const Array dispatched = twin::dispatch(x, positions);
  const Array rows = edge_case_array("rows", dispatched.type(), /*count=*/9);
  wanted.merge(twin::combine_backward(x, rows, positions, routing.at("weights")));
  wanted.insert({{"dispatched", dispatched},
                 {"combined", twin::combine(rows, positions, routing.at("weights"))}});
  Arrays inputs = routing;
  inputs.insert({{"x", x}, {"rows", rows}});
  expect_kernels_give(wanted, inputs, [&](const Tensors& in) {
    const auto [row_of, counts] = internal::place_sparse(in.at("experts"), destinations);
    const CombineGradients grad =
        internal::combine_sparse_backward(in.at("x"), in.at("rows"), row_of, in.at("weights"));
    return Tensors{
        {"positions", row_of},
        {"counts", counts},
        {"rows", grad.rows},
        {"weights", grad.weights},
        {"dispatched", internal::dispatch_sparse(in.at("x"), row_of, rows.shape()[0])},
        {"combined", internal::combine_sparse(in.at("rows"), row_of, in.at("weights"), dtype)}};
  });
}

TEST(DispatchAndCombine, EqualTheirTwinsWhenSomeChoicesHaveNoRow) {
  for (const DType dtype : kFloatTypes) {
    expect_moves_some_rows(dtype, /*tokens=*/40,
                           {.count = 2, .experts_each = 3, .first_expert = 3});
  }
  expect_moves_some_rows(DType::float32, /*tokens=*/0, {.count = 2, .experts_each = 6});
  expect_moves_some_rows(DType::float32, /*tokens=*/9, {.count = 1, .experts_each = 12});
  // No token wants these experts.
  expect_moves_some_rows(DType::float32, /*tokens=*/9, {.count = 3, .first_expert = 12});
}

TEST(Routing, RefusesOutOfRangeAndRepeatedIndices) {
  const auto dispatching = [](const std::vector<std::int64_t>& positions) {
    return running(1, [=](const Rank& rank) {
      dispatch(rank.zeros({DType::float32, {2, 4}}), rank.upload(integers({2, 1}, positions)));
    });
  };
  EXPECT_THAT(dispatching({0, 2}), throws_saying<Fault>("rank 0: dispatch at routing_test.cpp:",
                                                        "holds 2, which is outside [0, 2)"));
  EXPECT_THAT(dispatching({0, -1}), throws_saying<Fault>("holds -1"));
  EXPECT_THAT(dispatching({1, 1}), throws_saying<Fault>("holds 1 twice"));
  EXPECT_THAT(
      running(1, [](const Rank& rank) { place_by_key(rank.full({DType::int32, {1}}, -1), 4); }),
      throws_saying<Fault>("keys holds -1"));
}

}  // namespace
}  // namespace twinrank::test
