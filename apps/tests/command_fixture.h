#pragma once

// The GoogleTest base class of the tests that run the `twinrank` command. Elsewhere in these tests,
// "fixture" means twinrank's HDF5 file of every rank's tensors.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/arrays.h"
#include "support/shell.h"
#include "twinrank/data/fixture.h"

namespace twinrank::test {

// The command's exit statuses.
constexpr int kSuccess = 0;
constexpr int kDiffersOrFaulty = 1;
constexpr int kBadInput = 2;
constexpr int kMissingResource = 3;

/// Runs the built `twinrank` in a temporary folder, which each test has to itself.
class Command : public testing::Test {
 protected:
  /// Runs shell code in the folder.
  Outcome in_folder(const std::string& code) const {
    return shell("cd '" + path("") + "' || exit; " + code);
  }

  /// `prefix` is shell code to put before the command, such as "ulimit -f 1;" or "NAME=value".
  Outcome twinrank(const std::string& arguments, const std::string& prefix = "") const {
    return in_folder(prefix + " twinrank " + arguments);
  }

  /// Runs the command with --json, expects the exit status `status`, and returns the parsed output.
  /// Tests also call it only to run a command that must succeed.
  nlohmann::json json_of(const std::string& arguments, int status = kSuccess,
                         const std::string& prefix = "") const {
    const Outcome outcome = twinrank(arguments + " --json", prefix);
    EXPECT_EQ(outcome.status, status) << arguments << ": " << outcome.err;
    return nlohmann::json::parse(outcome.out);
  }

  /// Expects the command to fail with one line on standard error that contains all of `parts`, and
  /// to leave no new file in the folder.
  void expect_refusal(const std::string& arguments, const std::vector<std::string>& parts,
                      int status = kBadInput, const std::string& prefix = "") const {
    const std::vector<std::string> files = folder_.file_names();
    const Outcome outcome = twinrank(arguments, prefix);
    EXPECT_EQ(outcome.status, status) << arguments;
    EXPECT_EQ(outcome.out, "");
    EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1) << outcome.err;
    for (const std::string& part : parts) EXPECT_THAT(outcome.err, testing::HasSubstr(part));
    EXPECT_THAT(folder_.file_names(), testing::UnorderedElementsAreArray(files));
  }

  /// Generates a valid fixture on 4 ranks, lets `corrupt` change it, and writes it as bad.h5.
  void write_bad_fixture(const std::string& algorithm,
                         const std::function<void(data::Fixture&)>& corrupt) const {
    json_of("generate " + algorithm + " --world 4 -o bad.h5");
    data::Fixture fixture = data::read_fixture(path("bad.h5"));
    corrupt(fixture);
    data::write_fixture(path("bad.h5"), fixture);
  }

  std::string path(const std::string& name) const { return folder_ / name; }

 private:
  TemporaryFolder folder_;
};

}  // namespace twinrank::test
