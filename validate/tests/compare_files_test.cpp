// Tests of `compare_files`, which compares two fixture files (each the record of one run) bit for
// bit.

#include "twinrank/validate/compare_files.h"

#include "support/arrays.h"
#include "support/temporary_folder.h"
#include "twinrank/core/ops.h"
#include "twinrank/data/fixture.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::validate {
namespace {

FileComparison write_and_compare(const data::Fixture& left, const data::Fixture& right) {
  const test::TemporaryFolder folder;
  data::write_fixture(folder / "left.h5", left);
  data::write_fixture(folder / "right.h5", right);
  return compare_files(folder / "left.h5", folder / "right.h5");
}

TEST(CompareFiles, CountsDifferencesAcrossBlocks) {
  // The tensor has 12 MB, so it is read in several blocks.
  const Shape shape{3, 1001, 997};
  std::vector<float> values(shape.elements(), 1);
  const auto fixture = [&] {
    return data::Fixture{.algorithm = "all-reduce",
                         .problem = {.inputs = {{{"x", test::floats(shape, values)}}}}};
  };
  const data::Fixture left = fixture();
  EXPECT_TRUE(write_and_compare(left, left).identical());
  // Two elements change: [1, 1, 5], which is in row 1001 + 1 of the flattened tensor, and the last.
  values[(1002 * 997) + 5] = values.back() = 2;
  const std::vector<Difference> differences = write_and_compare(left, fixture()).inputs;
  ASSERT_EQ(differences.size(), 1);
  EXPECT_EQ(differences[0].differing_elements, 2);
  EXPECT_THAT(differences[0].first_index, testing::ElementsAre(1, 1, 5));
}

TEST(CompareFiles, NamesTheOperationThatADifferenceComesFrom) {
  // An operation's label ends with the source line that called it, which `line` records.
  static int line = 0;
  const auto run_with = [](float factor_on_rank_2) {
    const Algorithm algorithm{
        .name = "twice", .describe = [&](const Rank& rank, const Parameters&, const Tensors& in) {
          const Tensor sum = rank.world().all_reduce(in.at("x"));
          line = __LINE__ + 1;
          const Tensor scaled = multiply(sum, rank.world().index() == 2 ? factor_on_rank_2 : 1);
          return Tensors{{"y", rank.world().all_reduce(scaled)}};
        }};
    const Problem problem{.inputs = std::vector<Arrays>(4, {{"x", test::floats({2}, {1, 2})}})};
    const Results results = simulate::Backend({.digests = true}).run(algorithm, problem);
    return data::Fixture{.algorithm = algorithm.name,
                         .problem = problem,
                         .outputs = results.outputs,
                         .operations = results.operations};
  };
  const FileComparison same = write_and_compare(run_with(3), run_with(3));
  EXPECT_TRUE(same.identical());
  EXPECT_EQ(same.operation_count, 4 * 3);  // Four ranks run three operations each.

  // The second all-reduce spreads rank 2's difference to all four ranks.
  const FileComparison other = write_and_compare(run_with(3), run_with(5));
  EXPECT_EQ(other.outputs.size(), 4);
  const OperationDifference first = other.first_operation.value_or(OperationDifference{});
  EXPECT_EQ(first.rank, 2);
  EXPECT_EQ(first.number, 1);
  EXPECT_THAT(first.left_label,
              testing::EndsWith("compare_files_test.cpp:" + std::to_string(line)));
}

}  // namespace
}  // namespace twinrank::validate
