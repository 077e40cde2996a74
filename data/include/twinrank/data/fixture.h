#pragma once

// A fixture is an HDF5 file with one test case: an algorithm's name, its parameters, every rank's
// inputs, and optionally every rank's outputs. docs/fixtures.md gives the file's layout.

#include <filesystem>
#include <string>
#include <vector>

#include "twinrank/core/algorithm.h"
#include "twinrank/core/operation_digest.h"

namespace twinrank::data {

/// The format version that this library writes, and the newest that it reads.
constexpr int kFixtureVersion = 1;

struct Fixture {
  std::string algorithm;
  /// The program that wrote the fixture, in free text.
  std::string producer;
  /// How twinrank rounded the outputs' sums: "portable" for IEEE float32 operations in a fixed
  /// order, or "ampere" or "hopper" for those GPUs' tensor cores. It is empty if another program
  /// computed the outputs. `read_fixture` sets `problem.arithmetic` from it, if the name is known.
  std::string arithmetic;
  Problem problem;
  // Each of the three vectors below is either empty or has one entry for each rank.
  std::vector<Arrays> outputs;
  /// Reference results in float64, for the outputs that are subject to rounding.
  std::vector<Arrays> exact;
  /// A hash of each operation's results, as `twinrank run --digests` records them.
  std::vector<OperationDigests> operations;
};

/// The arithmetic that `fixture.arithmetic` names, or the problem's if that string is empty. Throws
/// InputError for an unknown name.
Arithmetic arithmetic_of(const Fixture& fixture);

/// Which optional parts to read. The inputs are always read.
struct FixtureParts {
  /// This flag also covers the operations' digests.
  bool outputs = true;
  bool exact = true;
};

/// Throws InputError if the file is not a complete, valid fixture, and ResourceError if its tensors
/// do not fit in memory. Both messages name the file.
Fixture read_fixture(const std::filesystem::path& path, FixtureParts parts = {});

/// Writes a temporary file beside `path` and renames it, so that `path` is never half written.
/// Throws InputError for a path that cannot be written, and ResourceError for a full disk.
void write_fixture(const std::filesystem::path& path, const Fixture& fixture);

/// Throws what `write_fixture` would throw for `path`, so that a long run can fail before it
/// starts.
void require_writable(const std::filesystem::path& path);

}  // namespace twinrank::data
