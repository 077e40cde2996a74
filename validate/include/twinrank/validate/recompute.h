#pragma once

#include <string>
#include <vector>

#include "twinrank/core/backend.h"
#include "twinrank/data/fixture.h"
#include "twinrank/validate/compare.h"

namespace twinrank::validate {

struct Verdict {
  /// The outputs that the fixture stores, and those that it leaves out.
  std::vector<std::string> checked;
  std::vector<std::string> skipped;
  /// Stored on the left, recomputed on the right.
  std::vector<Difference> differences;
};

/// Runs the fixture's algorithm on its inputs, and compares its stored outputs bit for bit.
/// Throws InputError if it stores none, or one that is unknown or missing on some rank.
Verdict recompute(const data::Fixture& fixture, const Backend& backend);

}  // namespace twinrank::validate
