// The attention kernels against their twins. A twin is a naive scalar implementation that a kernel
// must match bit for bit. The cases' sizes straddle the kernels' tile and block boundaries.

#include <cmath>

#include "operations/harness.h"
#include "support/random_mask.h"
#include "support/twins.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::test {
namespace {

using internal::AttentionSpec;
using internal::Positions;

/// What AttentionOptions cannot express.
struct Features {
  std::int64_t sliding_window = 0;
  std::vector<std::int64_t> document_starts;
  Positions query_positions;
  Positions key_positions;
  float softcap = 0;
  /// The default is head_dim.
  std::optional<std::int64_t> value_dim;
  bool has_sinks = false;
};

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
  Features features;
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

Case random_case_with_features(int seed) {
  Case generated = random_case(seed);
  internal::Random random(seed, "features", 0);
  const RandomMask drawn(random, generated.q[1], generated.keys);
  generated.name = "features_" + generated.name;
  generated.features = {.sliding_window = drawn.mask().sliding_window,
                        .document_starts = drawn.document_starts(),
                        .query_positions = drawn.mask().query_positions,
                        .key_positions = drawn.mask().key_positions,
                        .softcap = static_cast<float>(random.below(3)),
                        .value_dim = 1 + random.below(20),
                        .has_sinks = random.below(2) == 0};
  return generated;
}

/// Cases for both kinds of kernel. Their types are 16-bit, so that tensor cores take them.
std::vector<Case> cases_with_features() {
  const auto with = [](std::string name, Shape q, bool causal, Features features, int edge_cases) {
    return Case{.name = std::move(name),
                .q = q,
                .keys = q[1],
                .kv_heads = 1,
                .mask = {.causal = causal},
                .dtype = DType::bfloat16,
                .edge_cases = edge_cases,
                .features = std::move(features)};
  };
  std::vector<Case> all = {
      with("window", {1, 300, 2, 8}, true, {.sliding_window = 37}, 0),
      with("window_of_one", {2, 70, 1, 4}, true, {.sliding_window = 1}, 5),
      with("window_on_both_sides", {1, 290, 1, 5}, false, {.sliding_window = 70}, 5),
      with("window_over_regions", {1, 2100, 1, 2}, true, {.sliding_window = 20}, 0),
      with("documents", {1, 300, 2, 6}, true, {.document_starts = {1, 16, 16, 128, 131, 299}}, 7),
      with("documents_not_causal", {1, 270, 1, 6}, false, {.document_starts = {100, 257}}, 7),
      // Some queries in the middle see nothing, and some keys in the middle are not seen.
      with("zigzag_window", {1, 280, 1, 4}, true,
           {.sliding_window = 50,
            .query_positions = {.first = 140, .second_chunk = 140, .gap = 280},
            .key_positions = {.first = 0, .second_chunk = 140, .gap = 560}},
           5),
      with("zigzag_window_on_both_sides", {1, 280, 1, 4}, false,
           {.sliding_window = 50,
            .query_positions = {.first = 0, .second_chunk = 140, .gap = 560},
            .key_positions = {.first = 140, .second_chunk = 140, .gap = 280}},
           5),
      with("out_of_reach", {1, 20, 1, 4}, true,
           {.sliding_window = 9, .query_positions = {.first = 40}, .has_sinks = true}, 0),
      with("softcap", {1, 150, 2, 24}, true, {.softcap = 1.5F}, 5),
      with("high_softcap", {1, 70, 1, 24}, false, {.softcap = 50}, 0),
      with("sinks", {2, 150, 3, 4}, true, {.has_sinks = true}, 0),
      with("sinks_with_edge_cases", {1, 9, 24, 2}, true, {.has_sinks = true}, 12),
      with("latent_attention", {1, 140, 1, 192}, true, {.value_dim = 128}, 0),
      with("wider_values", {1, 70, 2, 8}, false, {.value_dim = 136}, 0)};
  for (int seed = 100; seed < 124; ++seed) all.push_back(random_case_with_features(seed));
  return all;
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

  static Shape keys_shape() {
    const Case& c = GetParam();
    return {c.q[0], c.keys, c.kv_heads, c.q[3]};
  }
  static Shape with_value_dim(const Shape& shape) {
    return shape.with(3, GetParam().features.value_dim.value_or(shape[3]));
  }

  /// Generates q, k, v, any sinks, and the tensors of `more`.
  static Arrays make_inputs(Named<Shape> more) {
    const Case& c = GetParam();
    more.insert({{"q", c.q}, {"k", keys_shape()}, {"v", with_value_dim(keys_shape())}});
    if (c.features.has_sinks) more.emplace("sinks", Shape{c.q[2]});
    Arrays in;
    for (const auto& [name, shape] : more) {
      in.emplace(name, edge_case_array(name, {c.dtype, shape}, c.edge_cases));
    }
    return in;
  }

  static AttentionSpec spec() {
    const Features& features = GetParam().features;
    AttentionSpec spec = AttentionSpec::of({.mask = GetParam().mask});
    spec.mask.sliding_window = features.sliding_window;
    spec.mask.documents = {features.document_starts.data(), std::ssize(features.document_starts)};
    spec.mask.query_positions = features.query_positions;
    spec.mask.key_positions = features.key_positions;
    spec.scores = internal::ScoreFunction::of(/*scale=*/0.3F, features.softcap);
    return spec;
  }
};

Arrays merged(Arrays a, Arrays b) {
  a.merge(b);
  return a;
}

void Attention::expect_forward_twin(Arithmetic arithmetic) {
  // The second call, with other keys and values, continues from a state that is not empty.
  const Arrays in = make_inputs({{"k2", keys_shape()}, {"v2", with_value_dim(keys_shape())}});
  const Arrays second{{"q", in.at("q")}, {"k", in.at("k2")}, {"v", in.at("v2")}};
  const Arrays state =
      twin::attend(merged(second, twin::attend(in, spec(), arithmetic)), spec(), arithmetic);
  expect_kernels_give(
      merged(state, twin::finish_attention(merged(state, in), GetParam().dtype)), in,
      [](const Tensors& t) {
        const AttentionState after = attend_as(spec(), t.at("q"), t.at("k2"), t.at("v2"),
                                               attend_as(spec(), t.at("q"), t.at("k"), t.at("v")));
        const AttentionResult result = internal::finish_with_sinks(
            after, t.contains("sinks") ? t.at("sinks") : Tensor(), GetParam().dtype);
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
      merged(make_inputs({{"dout", with_value_dim(q)}, {"out", with_value_dim(q)}}),
             {{"softmax_lse", random_array("lse", {DType::float32, {q[0], q[2], q[1]}})},
              {"dq", random_array("dq", {DType::float32, q})}});
  const Arrays delta{{"delta", twin::attention_delta(in.at("dout"), in.at("out"))}};
  Arrays wanted = merged(delta, twin::attend_backward(merged(in, delta), spec(), arithmetic));
  if (in.contains("sinks")) wanted.emplace("grad_sinks", twin::sinks_backward(merged(in, delta)));
  expect_kernels_give(
      wanted, in,
      [](const Tensors& t) {
        const AttentionQueries queries{t.at("q"), t.at("dout"), t.at("softmax_lse"),
                                       attention_delta(t.at("dout"), t.at("out"))};
        const auto [dq, dk, dv] =
            attend_backward_as(spec(), queries, t.at("k"), t.at("v"), t.at("dq"));
        Tensors out{{"delta", queries.delta}, {"dq", dq}, {"dk", dk}, {"dv", dv}};
        if (t.contains("sinks")) {
          out.emplace("grad_sinks", internal::sinks_backward(t.at("sinks"), queries));
        }
        return out;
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
INSTANTIATE_TEST_SUITE_P(Features, Attention, testing::ValuesIn(cases_with_features()), name_of);
INSTANTIATE_TEST_SUITE_P(Features, TensorCoreAttention, testing::ValuesIn(cases_with_features()),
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
