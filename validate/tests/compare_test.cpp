// Tests of the bitwise comparison and the hash (digest) of each rank's named tensors.

#include "twinrank/validate/compare.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "support/arrays.h"

namespace twinrank::validate {
namespace {

using test::floats;
/// Each rank's tensors by name, so `{{}, {{"y", y}}}` has nothing on rank 0 and y on rank 1.
using Ranks = std::vector<Arrays>;

std::vector<std::string> difference_lines(const Ranks& left, const Ranks& right) {
  std::vector<std::string> text;
  for (const Difference& difference : compare(left, right)) {
    text.push_back(describe(difference, "A", "B"));
  }
  return text;
}

TEST(Compare, FindsTheFirstDifferingBit) {
  const Ranks left = {{}, {{"y", floats({2, 2}, {NAN, 1, 0.0F, 3})}}};
  const Ranks right = {{}, {{"y", floats({2, 2}, {NAN, 1, -0.0F, 4})}}};
  EXPECT_THAT(difference_lines(left, left), testing::IsEmpty());
  EXPECT_THAT(difference_lines(left, right),
              testing::ElementsAre("rank 1: 'y' differs in 2 of 4 elements, first at [1, 0]: 0 "
                                   "(0x00000000) in A and -0 (0x80000000) in B"));
}

TEST(Compare, ReportsTypesAndMissingTensors) {
  const Ranks left = {{{"y", floats({1}, {1})}}};
  const Ranks right = {{{"y", floats({1}, {1}, DType::float16)}}, {{"z", floats({}, {1})}}};
  EXPECT_THAT(difference_lines(left, right),
              testing::ElementsAre("rank 0: 'y' is float32[1] in A and float16[1] in B",
                                   "rank 1: 'z' is missing in A and float32[] in B"));
}

TEST(Digest, DependsOnRankNameTypeShapeAndBits) {
  const Array zero = floats({1}, {0});
  // After the first entry, each differs from it in one way: rank, name, type, shape and bits.
  std::set<std::string> digests;
  for (const Ranks& ranks :
       {Ranks{{{"y", zero}}}, Ranks{{}, {{"y", zero}}}, Ranks{{{"z", zero}}},
        Ranks{{{"y", test::integers({1}, {0}, DType::int32)}}}, Ranks{{{"y", floats({1, 1}, {0})}}},
        Ranks{{{"y", floats({1}, {-0.0F})}}}}) {
    digests.insert(digest(ranks));
  }
  EXPECT_EQ(digests.size(), 6);
}

TEST(Compare, CountsDifferencesInEightBitTypes) {
  const auto ending_in = [](std::byte last) {
    const Array x = Array::build({DType::uint8, {3}}, [&](std::span<std::byte> bytes) {
      std::ranges::fill(bytes, std::byte{0});
      bytes.back() = last;
    });
    return std::vector<Arrays>{Arrays{{"x", x}}};
  };
  const std::vector<Difference> differences =
      compare(ending_in(std::byte{1}), ending_in(std::byte{2}));
  ASSERT_EQ(differences.size(), 1U);
  EXPECT_EQ(differences[0].differing_elements, 1);
  EXPECT_THAT(differences[0].first_index, testing::ElementsAre(2));
}

}  // namespace
}  // namespace twinrank::validate
