#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/arrays.h"
#include "support/shell.h"
#include "twinrank/data/fixture.h"

namespace twinrank::test {

/// Runs the command in a folder of the test's own.
class Command : public testing::Test {
 protected:
  Outcome in_folder(const std::string& code) const {
    return shell("cd '" + path("") + "' || exit; " + code);
  }

  /// `prefix` is shell code that comes first.
  Outcome twinrank(const std::string& arguments, const std::string& prefix = "") const {
    return in_folder(prefix + " twinrank " + arguments);
  }

  nlohmann::json json_of(const std::string& arguments, int status = 0,
                         const std::string& prefix = "") const {
    const Outcome outcome = twinrank(arguments + " --json", prefix);
    EXPECT_EQ(outcome.status, status) << arguments << ": " << outcome.err;
    return nlohmann::json::parse(outcome.out);
  }

  /// One line on standard error with all these parts, and no file made or left.
  void expect_refusal(const std::string& arguments, const std::vector<std::string>& parts,
                      int status = 2, const std::string& prefix = "") const {
    const std::vector<std::string> files = folder_.file_names();
    const Outcome outcome = twinrank(arguments, prefix);
    EXPECT_EQ(outcome.status, status) << arguments;
    EXPECT_EQ(outcome.out, "");
    EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1) << outcome.err;
    for (const std::string& part : parts) EXPECT_THAT(outcome.err, testing::HasSubstr(part));
    EXPECT_THAT(folder_.file_names(), testing::UnorderedElementsAreArray(files));
  }

  /// Writes bad.h5: a good fixture on 4 ranks, after `spoil`.
  void make_bad(const std::string& algorithm,
                const std::function<void(data::Fixture&)>& spoil) const {
    json_of("generate " + algorithm + " --world 4 -o bad.h5");
    data::Fixture fixture = data::read_fixture(path("bad.h5"));
    spoil(fixture);
    data::write_fixture(path("bad.h5"), fixture);
  }

  std::string path(const std::string& name) const { return folder_ / name; }

 private:
  TemporaryFolder folder_;
};

}  // namespace twinrank::test
