// Core's value types (Shape, Array, Parameters), its random numbers, and its message helpers.

#include <cmath>

#include "support/arrays.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/number_format.h"
#include "twinrank/core/internal/random.h"
#include "twinrank/core/parameters.h"

namespace twinrank::test {
namespace {

using testing::ElementsAre;

TEST(Shape, CountsAxesFromEitherEnd) {
  const Shape shape{2, 3, 5};
  EXPECT_EQ(shape[-1], 5);
  EXPECT_EQ(shape.elements(), 30);
  EXPECT_EQ(shape.with(-2, 0), (Shape{2, 0, 5}));
  EXPECT_EQ(shape.with_leading(7).without_leading(), shape);
  EXPECT_EQ(Shape().elements(), 1);
  EXPECT_THAT([&] { return shape[3]; }, throws_saying<InputError>("[2, 3, 5]", "no axis 3"));
}

TEST(Shape, RefusesNegativeAndOversizedShapes) {
  EXPECT_THAT([] { return (Shape{4, -1}); }, throws_saying<InputError>("negative"));
  EXPECT_THAT([] { return (Shape{0, 1LL << 40, 1LL << 40}); }, throws_saying<InputError>("2^52"));
  EXPECT_THAT([] { return (Shape{1, 1, 1, 1, 1, 1, 1, 1, 1}); },
              throws_saying<InputError>("9 axes"));
}

TEST(Array, RoundsToItsType) {
  // 1 + 2^-8 is a tie in bfloat16 and exact in float16. 70,000 is beyond float16's range.
  EXPECT_THAT(floats({2}, {1.00390625F, 70000}, DType::bfloat16).numbers(), ElementsAre(1, 70144));
  EXPECT_THAT(floats({2}, {1.00390625F, 70000}, DType::float16).numbers(),
              ElementsAre(1.00390625, INFINITY));
  EXPECT_THAT(integers({1}, {(1LL << 60) + 1}).integers(), ElementsAre((1LL << 60) + 1));
  EXPECT_THAT([] { integers({1}, {1LL << 31}, DType::int32); },
              throws_saying<InputError>("2147483648", "int64"));
  EXPECT_THAT([] { floats({3}, {1}); }, throws_saying<InputError>("takes 3 values, not 1"));
}

TEST(Array, ComparesBits) {
  EXPECT_EQ(floats({1}, {NAN}), floats({1}, {NAN}));
  EXPECT_NE(floats({1}, {0.0F}), floats({1}, {-0.0F}));
  EXPECT_NE(floats({1}, {1}), floats({}, {1}));
}

// A working float is a type that the kernels compute with.
TEST(NumberFormats, MessagesListEveryWorkingFloat) {
  EXPECT_EQ(internal::working_float_list(), "float32, bfloat16 or float16");
}

TEST(Random, IsSplitMix64WithUnitVariance) {
  EXPECT_EQ(internal::Random(0).next(), 0xe220a8397b1dcdaf);
  double sum = 0;
  double squares = 0;
  for (const double x : random_array("x", {DType::float32, {100'000}}).numbers()) {
    sum += x;
    squares += x * x;
  }
  EXPECT_NEAR(sum / 1e5, 0, 0.02);
  EXPECT_NEAR(squares / 1e5, 1, 0.02);
}

/// Parses and checks `given` against options of every kind, and adds the defaults.
Parameters resolved(const Parameters& given) {
  const std::vector<Option> options = {
      {.name = "size", .fallback = 4, .minimum = 1},
      {.name = "causal", .kind = Option::Kind::flag},
      {.name = "scale", .kind = Option::Kind::number},
      {.name = "layout", .kind = Option::Kind::choice, .choices = {"plain", "zigzag"}},
      {.name = "splits", .kind = Option::Kind::integers, .minimum = 0}};
  return resolve(options, given);
}

TEST(Parameters, TakeTextAndStoredValuesAlike) {
  const Parameters wanted{
      {"size", 1000}, {"causal", 1}, {"scale", 2.0}, {"splits", std::vector<std::int64_t>{3, 0}}};
  EXPECT_EQ(resolved({{"size", "1e3"}, {"causal", "true"}, {"scale", "2"}, {"splits", "3,0"}}),
            wanted);
  EXPECT_EQ(resolved({{"size", 1000.0},
                      {"causal", 1},
                      {"scale", 2},
                      {"splits", std::vector<std::int64_t>{3, 0}}}),
            wanted);
  EXPECT_EQ(resolved({{"splits", "[3, 0]"}}).integers("splits"), wanted.integers("splits"));
  EXPECT_EQ(resolved({}), (Parameters{{"size", 4}}));
}

TEST(Parameters, RefusalsGiveNameValueAndRemedy) {
  const auto with = [](const std::string& name, const ParameterValue& value) {
    return [=] { resolved({{name, value}}); };
  };
  EXPECT_THAT(with("casual", 1),
              throws_saying<InputError>("'casual' (set to 1)", "did you mean 'causal'?"));
  EXPECT_THAT(with("xyz", 1), throws_saying<InputError>("choose from size, causal"));
  EXPECT_THAT(with("size", 0), throws_saying<InputError>("'size' is 0", "whole number from 1"));
  EXPECT_THAT(with("size", 2.5), throws_saying<InputError>("'size' is 2.5"));
  EXPECT_THAT(with("size", "4x"), throws_saying<InputError>("'size' is '4x'"));
  EXPECT_THAT(with("causal", 2), throws_saying<InputError>("0 or 1"));
  EXPECT_THAT(with("scale", "nan"), throws_saying<InputError>("finite"));
  EXPECT_THAT(with("scale", 1e300), throws_saying<InputError>("finite in float32"));
  EXPECT_THAT(with("size", "1e18"), throws_saying<InputError>("below 2^53"));
  EXPECT_THAT(with("layout", "zigzg"), throws_saying<InputError>("one of plain, zigzag"));
  EXPECT_THAT(with("splits", "1,-2"), throws_saying<InputError>("whole numbers from 0"));
}

TEST(Messages, ListRanksAsRanges) {
  EXPECT_EQ(internal::rank_list(std::vector{4}), "rank 4");
  EXPECT_EQ(internal::rank_list(std::vector{0, 1, 2, 5, 7, 8}), "ranks 0-2, 5, 7-8");
  EXPECT_EQ(internal::rank_list(std::vector{0, 2, 4, 6, 8, 10, 12, 14}),
            "ranks 0, 2, 4, 6, 8, 10, ... (8 in all)");
}

TEST(Messages, KeepControlCharactersOffTheTerminal) {
  EXPECT_EQ(internal::in_quotes("a\n\x1b[2J"), "'a\\x0a\\x1b[2J'");
}

}  // namespace
}  // namespace twinrank::test
