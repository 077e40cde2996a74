// The range arithmetic of attention masks, against their pair-by-pair definition.

#include "twinrank/core/internal/attention_mask.h"

#include <gtest/gtest.h>

#include "support/pair_mask.h"
#include "support/random_mask.h"

namespace twinrank::internal {
namespace {

constexpr std::int64_t kMaskTokens = 12;

/// Calls `check(mask, definition)` for many small random masks.
void for_random_masks(const auto& check) {
  for (int seed = 0; seed < 3000 && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const test::RandomMask drawn(random, random.below(kMaskTokens), random.below(kMaskTokens));
    Mask mask = drawn.mask();
    if (random.below(4) == 0) mask.queries.first = mask.queries.clamp(random.below(kMaskTokens));
    check(mask, twin::PairMask(mask, kMaskTokens, kMaskTokens));
  }
}

void expect_same_pairs(const Mask& mask, const twin::PairMask& definition) {
  for (std::int64_t i = 0; i < kMaskTokens; ++i) {
    for (std::int64_t j = 0; j < kMaskTokens; ++j) {
      const bool both_take_part = mask.queries.has(i) && mask.keys.has(j);
      ASSERT_EQ(both_take_part && mask.keys_of(i).has(j), definition.sees(i, j)) << i << ", " << j;
      ASSERT_EQ(both_take_part && mask.queries_of(j).has(i), definition.sees(i, j))
          << i << ", " << j;
    }
  }
}

TEST(AttentionMask, RangesHoldTheVisiblePairs) { for_random_masks(expect_same_pairs); }

// The kernels find a tile's keys from its first and last query alone.
TEST(AttentionMask, RangesNeverMoveBack) {
  for_random_masks([](const Mask& mask, const twin::PairMask&) {
    for (std::int64_t i = mask.queries.first + 1; i < mask.queries.end; ++i) {
      EXPECT_LE(mask.keys_of(i - 1).first, mask.keys_of(i).first);
      EXPECT_LE(mask.keys_of(i - 1).end, mask.keys_of(i).end);
    }
  });
}

TEST(AttentionMask, TrimmingKeepsThePairsAndDropsIdleTokens) {
  for_random_masks([](const Mask& mask, const twin::PairMask& definition) {
    const Mask trimmed = mask.trimmed();
    expect_same_pairs(trimmed, definition);
    EXPECT_EQ(trimmed.queries, definition.active_queries());
    EXPECT_EQ(trimmed.keys, definition.active_keys());
  });
}

TEST(AttentionMask, CountsItsPairs) {
  for_random_masks([](const Mask& mask, const twin::PairMask& definition) {
    EXPECT_EQ(mask.pairs(), definition.pairs());
    EXPECT_EQ(mask.trimmed().pairs(), definition.pairs());
  });
}

TEST(AttentionMask, CountsThePairsOfALongSequence) {
  constexpr double kTokens = 1 << 30;
  constexpr double kWindow = 4096;
  // Each query sees a whole window, except the first 4,095, which lack a triangle.
  const Mask mask{
      .queries = {0, 1 << 30}, .keys = {0, 1 << 30}, .causal = true, .sliding_window = 4096};
  EXPECT_NEAR(mask.pairs() / ((kTokens * kWindow) - (kWindow * (kWindow - 1) / 2)), 1, 1e-9);
}

}  // namespace
}  // namespace twinrank::internal
