#pragma once

// Finds the scales of an FP8 GEMM's operands. A row or a column beyond the problem's end gets the
// last one's scale, so a tile at the edge needs no other check.

#include "kernels/tile_scheduler.cuh"

namespace twinrank::cuda::kernels {

using ScaledTile = TileOf<ScaledProblem>;

/// The address of the scale of x for term `k` of a row of the output. The problem must have that
/// term.
TWINRANK_DEVICE const float* x_scale(const ScaledGemmOperands& op, const ScaledProblem& problem,
                                     Index row, Index k) {
  return op.x.scales + op.x.layout.index(0, problem.first_row + min_index(row, problem.m - 1),
                                         problem.first_k + k);
}

/// The address of the scale of the weight for term `k` of a column of the output.
TWINRANK_DEVICE const float* weight_scale(const ScaledGemmOperands& op,
                                          const ScaledProblem& problem, Index column, Index k) {
  return op.weight.scales + op.weight.layout.index(problem.weight_matrix,
                                                   min_index(column, problem.n - 1),
                                                   problem.first_k + k);
}

}  // namespace twinrank::cuda::kernels
