#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "twinrank/core/algorithm.h"
#include "twinrank/core/prediction.h"

namespace twinrank {

/// The name of the order of arithmetic in docs/arithmetic.md.
constexpr std::string_view kPortableArithmetic = "portable";

struct Results {
  /// One entry a rank.
  std::vector<Arrays> outputs;
  /// Present where the back end was given a cluster.
  std::optional<Prediction> prediction;
};

/// Something that runs descriptions. All back ends give the same bits.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Throws InputError for a problem that the algorithm refuses, and Fault for a mistake in its
  /// description.
  virtual Results run(const Algorithm& algorithm, const Problem& problem) const = 0;
};

}  // namespace twinrank
