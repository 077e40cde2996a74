// The attention kernels against their twins. A twin is a naive scalar implementation that a kernel
// must match bit for bit. The cases' sizes straddle the kernels' tile and block boundaries.

#include <cmath>

#include "operations/harness.h"
#include "support/twins.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::test {
namespace {

struct Case {
  std::string name;
  /// [batch, queries, heads, head_dim]
  Shape q;
  std::int64_t keys;
  std::int64_t kv_heads;
  AttentionMask mask;
  DType dtype = DType::float32;
  /// How many elements of each input are special values, such as infinities, NaN and subnormals.
  int edge_cases = 0;
};

/// Each case lists its name, q's shape, keys, kv_heads and mask, and optionally dtype and
/// edge_cases. Three cases cross a boundary that their names refer to: a chain is 256 terms of a
/// dot product, a slice is 128 elements of head_dim in the GPU kernels, and a region is 1,024
/// queries by 1,024 keys in the CPU's backward kernel.
std::vector<Case> cases() {
  return {{"one_token", {1, 1, 1, 1}, 1, 1, {.causal = true}},
          {"ragged_grouped", {2, 71, 4, 19}, 133, 2, {}},
          {"causal", {1, 267, 2, 24}, 267, 1, {.causal = true}, DType::bfloat16},
          {"causal_with_more_keys", {1, 70, 1, 8}, 300, 1, {.causal = true}, DType::float16},
          {"causal_with_fewer_keys", {1, 300, 1, 8}, 70, 1, {.causal = true}},
          {"later_queries", {1, 202, 2, 65}, 202, 2, {.first_query = 101}},
          {"earlier_keys", {1, 270, 1, 16}, 270, 1, {.key_limit = 135}},
          {"every_limit",
           {1, 290, 1, 5},
           290,
           1,
           {.causal = true, .first_query = 131, .key_limit = 260}},
          {"head_of_two_chains", {1, 9, 1, 300}, 11, 1, {}},
          {"aligned_wide_head", {1, 140, 2, 128}, 136, 1, {.causal = true}, DType::bfloat16},
          {"head_of_two_slices", {1, 70, 1, 132}, 130, 1, {}},
          {"several_regions", {1, 1100, 2, 2}, 1050, 1, {.causal = true}},
          {"edge_cases", {1, 150, 4, 6}, 150, 4, {.causal = true}, DType::float32, 9},
          {"edge_cases_in_float16", {3, 20, 3, 6}, 20, 3, {}, DType::float16, 9},
          {"no_queries", {1, 0, 2, 4}, 5, 2, {}},
          {"no_keys", {1, 5, 2, 4}, 0, 2, {}}};
}

Case random_case(int seed) {
  internal::Random random(seed);
  const auto up_to = [&](std::int64_t most) { return 1 + random.below(most); };
  Case generated{.name = "seed_" + std::to_string(seed),
                 .q = {1, up_to(160), up_to(2), up_to(20)},
                 .keys = up_to(160),
                 .kv_heads = 1};
  generated.mask.causal = up_to(3) > 1;
  if (up_to(2) == 1) generated.mask.first_query = up_to(generated.q[1]);
  if (up_to(2) == 1) generated.mask.key_limit = up_to(generated.keys);
  generated.dtype = up_to(2) == 1 ? DType::bfloat16 : DType::float16;
  generated.edge_cases = up_to(2) == 1 ? 7 : 0;
  return generated;
}

/// Like `cases`, but mostly in the 16-bit types that tensor cores take.
std::vector<Case> tensor_core_cases() {
  constexpr DType kBfloat = DType::bfloat16;
  constexpr DType kHalf = DType::float16;
  std::vector<Case> all = {
      {"one_token", {1, 1, 1, 1}, 1, 1, {.causal = true}, kBfloat},
      {"ragged_grouped", {2, 135, 4, 11}, 37, 2, {}, kHalf},
      {"causal", {1, 267, 1, 24}, 267, 1, {.causal = true}, kBfloat},
      {"causal_with_more_keys", {1, 70, 2, 8}, 300, 1, {.causal = true}, kHalf, 18},
      {"causal_with_fewer_keys", {1, 300, 1, 8}, 70, 1, {.causal = true}, kBfloat},
      {"later_queries", {1, 150, 1, 65}, 40, 1, {.first_query = 101}, kBfloat},
      {"every_limit",
       {1, 290, 1, 5},
       290,
       1,
       {.causal = true, .first_query = 139, .key_limit = 260},
       kHalf},
      {"edge_cases_with_limits",
       {1, 60, 12, 3},
       60,
       12,
       {.causal = true, .first_query = 21, .key_limit = 42},
       kBfloat,
       27},
      {"whole_tiles", {1, 128, 1, 128}, 160, 1, {}, kBfloat},
      {"head_of_three_slices", {1, 20, 2, 264}, 131, 1, {}, kHalf},
      {"several_regions", {1, 1040, 1, 2}, 1030, 1, {.causal = true, .first_query = 1001}, kBfloat},
      {"edge_cases", {1, 150, 4, 6}, 150, 4, {.causal = true}, kBfloat, 9},
      {"float32", {1, 20, 1, 6}, 20, 1, {}},
      {"no_dimensions", {1, 5, 1, 0}, 5, 1, {}, kHalf},
      {"no_queries", {1, 0, 2, 4}, 5, 2, {}, kHalf},
      {"no_keys", {1, 5, 2, 4}, 0, 2, {}, kHalf}};
  for (int seed = 0; seed < 12; ++seed) all.push_back(random_case(seed));
  return all;
}

class Attention : public testing::TestWithParam<Case> {
 protected:
  static void expect_forward_twin(Arithmetic arithmetic);
  static void expect_backward_twin(Arithmetic arithmetic);

  /// Generates k and v, and a tensor with the shape of q for each name in `like_q`.
  static Arrays make_inputs(std::initializer_list<const char*> like_q) {
    const Case& c = GetParam();
    Arrays in;
    for (const char* name : like_q) {
      in.emplace(name, edge_case_array(name, {c.dtype, c.q}, c.edge_cases));
    }
    for (const char* name : {"k", "v"}) {
      in.emplace(name, edge_case_array(name, {c.dtype, {c.q[0], c.keys, c.kv_heads, c.q[3]}},
                                       c.edge_cases));
    }
    return in;
  }
  static AttentionOptions options() { return {.scale = 0.3F, .mask = GetParam().mask}; }
};

Arrays merged(Arrays a, Arrays b) {
  a.merge(b);
  return a;
}

void Attention::expect_forward_twin(Arithmetic arithmetic) {
  const Arrays in = make_inputs({"q"});
  // The second call, with keys and values swapped, continues from a state that is not empty.
  const Arrays swapped{{"q", in.at("q")}, {"k", in.at("v")}, {"v", in.at("k")}};
  const Arrays state =
      twin::attend(merged(swapped, twin::attend(in, options(), arithmetic)), options(), arithmetic);
  expect_kernels_give(
      merged(state, twin::finish_attention(state, GetParam().dtype)), in,
      [](const Tensors& t) {
        const AttentionState after = attend(t.at("q"), t.at("v"), t.at("k"), options(),
                                            attend(t.at("q"), t.at("k"), t.at("v"), options()));
        const AttentionResult result = finish_attention(after, GetParam().dtype);
        return Tensors{{"weighted_values", after.weighted_values},
                       {"max", after.max},
                       {"sum", after.sum},
                       {"out", result.out},
                       {"softmax_lse", result.softmax_lse}};
      },
      arithmetic);
}

void Attention::expect_backward_twin(Arithmetic arithmetic) {
  const Shape& q = GetParam().q;
  const Arrays in =
      merged(make_inputs({"q", "dout", "out"}),
             {{"softmax_lse", random_array("lse", {DType::float32, {q[0], q[2], q[1]}})},
              {"dq", random_array("dq", {DType::float32, q})}});
  const Arrays delta{{"delta", twin::attention_delta(in.at("dout"), in.at("out"))}};
  expect_kernels_give(
      merged(delta, twin::attend_backward(merged(in, delta), options(), arithmetic)), in,
      [](const Tensors& t) {
        const AttentionQueries queries{t.at("q"), t.at("dout"), t.at("softmax_lse"),
                                       attention_delta(t.at("dout"), t.at("out"))};
        const auto [dq, dk, dv] =
            attend_backward(queries, t.at("k"), t.at("v"), options(), t.at("dq"));
        return Tensors{{"delta", queries.delta}, {"dq", dq}, {"dk", dk}, {"dv", dv}};
      },
      arithmetic);
}

TEST_P(Attention, ForwardEqualsItsTwin) { expect_forward_twin(Arithmetic::portable); }
TEST_P(Attention, BackwardEqualsItsTwin) { expect_backward_twin(Arithmetic::portable); }

class TensorCoreAttention : public Attention {
  void SetUp() override { TWINRANK_NEEDS_TENSOR_CORES(); }
};

TEST_P(TensorCoreAttention, ForwardEqualsItsTwin) {
  for (const Arithmetic arithmetic : tensor_core_arithmetics()) expect_forward_twin(arithmetic);
}

TEST_P(TensorCoreAttention, BackwardEqualsItsTwin) {
  for (const Arithmetic arithmetic : tensor_core_arithmetics()) expect_backward_twin(arithmetic);
}

std::string name_of(const testing::TestParamInfo<Case>& each) { return each.param.name; }

INSTANTIATE_TEST_SUITE_P(Kernels, Attention, testing::ValuesIn(cases()), name_of);
INSTANTIATE_TEST_SUITE_P(Kernels, TensorCoreAttention, testing::ValuesIn(tensor_core_cases()),
                         name_of);

// Races show only when a kernel fills the GPU, so `check-gpu` runs this large case on real GPUs.
INSTANTIATE_TEST_SUITE_P(
    DISABLED_OnAFullGpu, TensorCoreAttention,
    testing::Values(Case{"causal", {1, 384, 48, 128}, 384, 24, {.causal = true}, DType::bfloat16}),
    name_of);

// The second key and value are NaN, and the causal mask hides them from the first query.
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
