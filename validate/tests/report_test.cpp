// Tests the validation and comparison reports through the library's API. The command's tests check
// the contents of the reports in more detail.

#include "twinrank/validate/report.h"

#include "support/arrays.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::test {
namespace {

using testing::HasSubstr;

TEST(Reports, GiveTheWorstVerdictOfSeveralFixtures) {
  data::Fixture fixture = data::read_fixture(TWINRANK_FIXTURES "/portable/reduce-scatter.h5");
  validate::ValidationReport report("good", fixture,
                                    validate::assess(fixture, simulate::Backend()));
  EXPECT_EQ(report.verdict(), validate::Verdict::identical);

  std::swap(fixture.outputs[0], fixture.outputs[1]);
  report.add("swapped", fixture, validate::assess(fixture, simulate::Backend()));
  EXPECT_EQ(report.verdict(), validate::Verdict::wrong);
  EXPECT_THAT(report.text(),
              testing::AllOf(HasSubstr("good: identical"), HasSubstr("swapped: WRONG")));
  EXPECT_THAT(report.json(), testing::StartsWith(R"({"verdict":"wrong","identical":false,)"));
  EXPECT_THAT(report.html(), HasSubstr(R"(swapped: <span class="bad">)"));
  EXPECT_THAT(report.junit(), HasSubstr("<failure"));
}

TEST(Reports, NameTheTwoSidesOfAComparison) {
  const validate::FileComparison comparison{.settings = {{"the world size", "2", "4"}}};
  EXPECT_EQ(validate::comparison_text(comparison, "a.h5", "b.h5"),
            "The settings differ:\n  the world size is 2 in a.h5 and 4 in b.h5\n");
  EXPECT_THAT(validate::comparison_json(comparison, "a.h5", "b.h5"),
              testing::StartsWith(R"({"left":"a.h5","right":"b.h5","identical":false,)"));
}

}  // namespace
}  // namespace twinrank::test
