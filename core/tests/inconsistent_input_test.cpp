// Inputs that pass the type checks but contradict each other. They must be refused before any
// kernel runs.

#include "support/arrays.h"
#include "twinrank/core/catalogue.h"

namespace twinrank::test {
namespace {

/// Returns a callable that checks a problem of two ranks. Both ranks have `inputs`, except that
/// `changed` replaces some of them on rank 1.
auto checking(const char* algorithm, const Parameters& parameters, const Arrays& inputs,
              Arrays changed = {}) {
  changed.insert(inputs.begin(), inputs.end());
  return [=] {
    check_problem(find_algorithm(algorithm),
                  {.parameters = parameters, .inputs = {inputs, changed}});
  };
}

Array int64_vector(const std::vector<std::int64_t>& values) {
  return integers({std::ssize(values)}, values);
}

// Each rank has 2 keys x 2 examples, whose lengths add up to its 3 values.
TEST(JaggedInputs, MustAddUp) {
  const Parameters splits{{"key_splits", std::vector<std::int64_t>{1, 1}}};
  const Arrays good{{"batch_size", integers({}, {2})},
                    {"lengths", int64_vector({1, 0, 0, 2})},
                    {"values", int64_vector({7, 8, 9})}};
  const auto with = [&](const Arrays& changed) {
    return checking("jagged-all-to-all", splits, good, changed);
  };
  EXPECT_NO_THROW(with({})());
  EXPECT_THAT(with({{"values", int64_vector({7, 8})}}),
              throws_saying<InputError>("rank 1: input 'lengths' sums to 3, but 'values' has 2"));
  EXPECT_THAT(with({{"lengths", int64_vector({2, -1, 0, 2})}}),
              throws_saying<InputError>("rank 1: input 'lengths' holds -1 at index 1", "negative"));
  EXPECT_THAT(with({{"lengths", int64_vector({INT64_MAX, INT64_MAX, 3, 2})}}),
              throws_saying<InputError>("more than any tensor has"));
  EXPECT_THAT(with({{"batch_size", integers({}, {3})}}),
              throws_saying<InputError>("4 elements, not 2 keys x a batch_size of 3"));
  EXPECT_THAT(with({{"lengths", integers({4}, {1, 0, 0, 2}, DType::int32)}}),
              throws_saying<InputError>("must be int64, as in rank 0's"));
  EXPECT_THAT(with({{"stride_per_key", int64_vector({2, 2})}}),
              throws_saying<InputError>("'stride_per_key'", "the ranks disagree"));

  Arrays variable = good;
  variable.emplace("stride_per_key", int64_vector({3, 2}));
  EXPECT_THAT(checking("jagged-all-to-all", splits, variable),
              throws_saying<InputError>("'stride_per_key' sums to 5"));
  EXPECT_THAT(checking("jagged-all-to-all", {{"key_splits", "1,1"}, {"stagger", 3}}, good),
              throws_saying<InputError>("'stagger' is 3", "divisor of 2"));
  EXPECT_THAT(checking("jagged-all-to-all", {{"key_splits", "2"}}, good),
              throws_saying<InputError>("1 entries", "2 ranks"));
}

// Two ranks hold 2 tokens each, so cu_seqlens must run from 0 to 4.
TEST(ConvInputs, NeedBoundariesThatCoverTheTokens) {
  const Arrays good{{"x", floats({1, 2, 1}, {1, 2})},
                    {"weight", floats({1, 2}, {1, 1})},
                    {"cu_seqlens", int64_vector({0, 1, 3, 4})}};
  const auto with = [&](const std::vector<std::int64_t>& starts) {
    return checking("causal-conv1d", /*parameters=*/{}, good,
                    {{"cu_seqlens", int64_vector(starts)}});
  };
  EXPECT_NO_THROW(with({0, 1, 3, 4})());
  EXPECT_THAT(with({0, 3, 1, 4}),
              throws_saying<InputError>("rank 1: input 'cu_seqlens' falls from 3 to 1 at index 2"));
  EXPECT_THAT(with({0, 1, 1, 2}), throws_saying<InputError>("runs from 0 to 2", "from 0 to 4"));
  EXPECT_THAT(with({0, 2, 3, 4}),
              throws_saying<InputError>("has 2 at index 1, but rank 0's has 1"));
}

TEST(SequenceInputs, NeedPadsAndAxesThatFit) {
  const Arrays x{{"x", floats({1, 3, 1}, {1, 2, 3})}};
  EXPECT_NO_THROW(checking("split-sequence", {{"pad", 1}}, x)());
  EXPECT_THAT(checking("split-sequence", {{"pad", 2}}, x),
              throws_saying<InputError>("rank 0: input 'x'", "a pad of 2", "use a pad of 1"));
  EXPECT_THAT(checking("gather-sequence", {{"pad", 7}}, x),
              throws_saying<InputError>("a pad of 7", "0 to 6"));
  EXPECT_THAT(checking("gather-sequence", {{"dim", -4}}, x),
              throws_saying<InputError>("'dim' is -4", "3 axes"));
  EXPECT_THAT(checking("all-to-all", /*parameters=*/{}, x),
              throws_saying<InputError>("axis 2", "use a pad of 1"));
  EXPECT_THAT(checking("split-from-second-dim", {{"batch_size", 2}}, x),
              throws_saying<InputError>("'batch_size' is 2"));
  EXPECT_THAT(checking("all-gather", /*parameters=*/{}, x, {{"x", floats({1, 2, 1}, {1, 2})}}),
              throws_saying<InputError>("rank 1", "must be float32[1, 3, 1]"));
  EXPECT_THAT(checking("all-gather", /*parameters=*/{}, {{"x", x.at("x")}, {"grad_y", x.at("x")}}),
              throws_saying<InputError>("'grad_y'", "must be float32[2, 1, 3, 1]"));
}

}  // namespace
}  // namespace twinrank::test
