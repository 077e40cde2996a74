#include <cmath>

#include "operations/harness.h"
#include "support/twins.h"

namespace twinrank::test {
namespace {

struct Case {
  const char* name;
  /// batch, queries, heads, head_dim
  Shape q;
  std::int64_t keys;
  std::int64_t kv_heads;
  AttentionMask mask;
  DType dtype = DType::float32;
  int awkward_values = 0;
};

std::vector<Case> cases() {
  return {{"one_token", {1, 1, 1, 1}, 1, 1, {.causal = true}},
          {"ragged_grouped", {2, 71, 4, 19}, 133, 2, {}},
          {"causal", {1, 267, 2, 24}, 267, 1, {.causal = true}, DType::bfloat16},
          {"causal_with_more_keys", {1, 70, 1, 8}, 300, 1, {.causal = true}, DType::float16},
          {"causal_with_fewer_keys", {1, 300, 1, 8}, 70, 1, {.causal = true}},
          {"later_queries", {1, 202, 2, 65}, 202, 2, {.first_query = 101}},
          {"earlier_keys", {1, 270, 1, 16}, 270, 1, {.key_limit = 135}},
          {"every_limit", {1, 290, 1, 5}, 290, 1, {true, 131, 260}},
          {"head_of_two_chains", {1, 9, 1, 300}, 11, 1, {}},
          {"aligned_wide_head", {1, 140, 2, 128}, 136, 1, {.causal = true}, DType::bfloat16},
          {"head_of_two_bands", {1, 70, 1, 132}, 130, 1, {}},
          {"several_regions", {1, 1100, 2, 2}, 1050, 1, {.causal = true}},
          {"awkward_values", {1, 150, 4, 6}, 150, 4, {.causal = true}, DType::float32, 9},
          {"awkward_halves", {3, 20, 3, 6}, 20, 3, {}, DType::float16, 9},
          {"no_queries", {1, 0, 2, 4}, 5, 2, {}},
          {"no_keys", {1, 5, 2, 4}, 0, 2, {}}};
}

class Attention : public testing::TestWithParam<Case> {
 protected:
  static Arrays draw(std::initializer_list<const char*> like_q) {
    const Case& c = GetParam();
    Arrays in;
    for (const char* name : like_q) {
      in.emplace(name, awkward_array(name, {c.dtype, c.q}, c.awkward_values));
    }
    for (const char* name : {"k", "v"}) {
      in.emplace(name, awkward_array(name, {c.dtype, {c.q[0], c.keys, c.kv_heads, c.q[3]}},
                                     c.awkward_values));
    }
    return in;
  }
  static AttentionOptions options() { return {0.3F, GetParam().mask}; }
};

Arrays joined(Arrays a, Arrays b) {
  a.merge(b);
  return a;
}

TEST_P(Attention, ForwardEqualsItsTwin) {
  const Arrays in = draw({"q"});
  // The second call, with keys and values swapped, continues from a state that is not empty.
  const Arrays swapped{{"q", in.at("q")}, {"k", in.at("v")}, {"v", in.at("k")}};
  const Arrays state = twin::attend(joined(swapped, twin::attend(in, options())), options());
  expect_kernels_give(
      joined(state, twin::finish_attention(state, GetParam().dtype)), in, [](const Tensors& t) {
        const AttentionState after = attend(t.at("q"), t.at("v"), t.at("k"), options(),
                                            attend(t.at("q"), t.at("k"), t.at("v"), options()));
        const AttentionResult result = finish_attention(after, GetParam().dtype);
        return Tensors{{"weighted_values", after.weighted_values},
                       {"max", after.max},
                       {"sum", after.sum},
                       {"out", result.out},
                       {"softmax_lse", result.softmax_lse}};
      });
}

TEST_P(Attention, BackwardEqualsItsTwin) {
  const Shape& q = GetParam().q;
  const Arrays in =
      joined(draw({"q", "dout", "out"}),
             {{"softmax_lse", random_array("lse", {DType::float32, {q[0], q[2], q[1]}})},
              {"dq", random_array("dq", {DType::float32, q})}});
  const Arrays delta{{"delta", twin::attention_delta(in.at("dout"), in.at("out"))}};
  expect_kernels_give(
      joined(delta, twin::attend_backward(joined(in, delta), options())), in, [](const Tensors& t) {
        const AttentionQueries queries{t.at("q"), t.at("dout"), t.at("softmax_lse"),
                                       attention_delta(t.at("dout"), t.at("out"))};
        const auto [dq, dk, dv] =
            attend_backward(queries, t.at("k"), t.at("v"), options(), t.at("dq"));
        return Tensors{{"delta", queries.delta}, {"dq", dq}, {"dk", dk}, {"dv", dv}};
      });
}

INSTANTIATE_TEST_SUITE_P(Kernels, Attention, testing::ValuesIn(cases()),
                         [](const auto& each) { return each.param.name; });

TEST(AttentionMasks, HideEvenANan) {
  const Arrays in{{"q", floats({1, 2, 1, 1}, {0, 0})}, {"v", floats({1, 2, 1, 1}, {5, NAN})}};
  const Arrays out = run({in}, [](const Rank&, const Tensors& t) {
                       const AttentionState state =
                           attend(t.at("q"), t.at("v"), t.at("v"), {.mask = {.causal = true}});
                       return Tensors{{"out", finish_attention(state, DType::float32).out}};
                     }).front();
  EXPECT_THAT(out.at("out").numbers(), testing::ElementsAre(5, testing::IsNan()));
}

}  // namespace
}  // namespace twinrank::test
