#pragma once

// What one rank of an MoE holds, and the results that need no other rank.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "catalogue/references/moe/mlp.h"
#include "catalogue/references/moe/router.h"

namespace twinrank::validate::references {

struct MoeRank {
  /// The router stays out of FP8.
  MoeRank(const Arrays& inputs, const Precision& precision)
      : router(inputs, "gate_", precision.with_fp8_operands(false), Rounding::Place::router),
        experts(inputs, /*prefix=*/"", precision),
        round_router(precision.float32_then(Rounding::Place::router)),
        x(Matrix::of(inputs.at("hidden_states"))),
        logits(router.forward(x).rounded(round_router)) {
    if (inputs.contains("shared_gate_proj_weight")) shared.emplace(inputs, "shared_", precision);
    if (inputs.contains("e_score_correction_bias")) {
      correction_bias = inputs.at("e_score_correction_bias").numbers();
    }
  }

  TokenScores scores_of(std::int64_t token, const RouterSettings& settings) const {
    return {settings, logits.row(token), round_router};
  }

  LinearLayer router;
  Mlp experts;
  std::optional<Mlp> shared;
  /// Empty if there is no e_score_correction_bias.
  std::vector<double> correction_bias;
  /// The rounding error of one operation in the router.
  Roundoff round_router;
  /// One row for each token.
  Matrix x, logits;
};

}  // namespace twinrank::validate::references
