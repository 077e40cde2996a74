// The MoE routing kernels against their twins. A twin is a naive scalar implementation that a
// kernel must match bit for bit.

#include "twinrank/core/routing.h"

#include <numeric>

#include "operations/harness.h"
#include "support/twins.h"
#include "twinrank/core/internal/random.h"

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

TEST(Routing, RefusesOutOfRangeAndRepeatedIndices) {
  const auto dispatching = [](const std::vector<std::int64_t>& positions) {
    return running(1, [=](const Rank& rank) {
      dispatch(rank.zeros({DType::float32, {2, 4}}), rank.upload(integers({2, 1}, positions)));
    });
  };
  EXPECT_THAT(dispatching({0, 2}), throws_saying<Fault>("rank 0: dispatch at routing_test.cpp:",
                                                        "holds 2, which is outside [0, 2)"));
  EXPECT_THAT(dispatching({1, 1}), throws_saying<Fault>("holds 1 twice"));
  EXPECT_THAT(
      running(1, [](const Rank& rank) { place_by_key(rank.full({DType::int32, {1}}, -1), 4); }),
      throws_saying<Fault>("keys holds -1"));
}

}  // namespace
}  // namespace twinrank::test
