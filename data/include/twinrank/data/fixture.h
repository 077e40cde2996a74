#pragma once

// Fixtures: HDF5 files that hold a problem, and perhaps its results. See docs/fixtures.md.

#include <filesystem>
#include <string>
#include <vector>

#include "twinrank/core/algorithm.h"
#include "twinrank/core/operation_digest.h"

namespace twinrank::data {

constexpr int kFixtureVersion = 1;

struct Fixture {
  std::string algorithm;
  /// What wrote it, in free text.
  std::string producer;
  /// The name of the outputs' arithmetic, or empty unless twinrank computed them. A file holds
  /// this, and reading one sets the problem's arithmetic from it where the name is known.
  std::string arithmetic;
  Problem problem;
  /// Each of these is empty, or has an entry a rank.
  std::vector<Arrays> outputs;
  std::vector<Arrays> exact;
  std::vector<OperationDigests> operations;
};

/// The one that it names, or else its problem's. Throws InputError for an unknown name.
Arithmetic arithmetic_of(const Fixture& fixture);

/// Which optional parts to read. The inputs are always read.
struct FixtureParts {
  /// With the digests of the operations that made them.
  bool outputs = true;
  bool exact = true;
};

/// Throws InputError, which names the file, for anything but a whole fixture, and ResourceError
/// for one that memory cannot hold.
Fixture read_fixture(const std::filesystem::path& path, FixtureParts parts = {});

/// Writes a temporary file beside `path` and renames it, so that `path` is never half written.
/// Throws InputError for a path that cannot be written, and ResourceError for a full disk.
void write_fixture(const std::filesystem::path& path, const Fixture& fixture);

/// Throws as `write_fixture` would for that path, so that a long run can find out first.
void require_writable(const std::filesystem::path& path);

}  // namespace twinrank::data
