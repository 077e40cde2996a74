// An algorithm written outside twinrank: a row-parallel linear layer with its reduce-scatter fused
// in. y is the sum over all ranks r of x_r @ w_r, and each rank gets a shard of y's rows. Partial
// sums travel round a ring, and each transfer overlaps the next GEMM.
//
// The program checks the algorithm against a float64 reference, and predicts its time on 8 H100s.

#include <iostream>

#include "twinrank/core/ops.h"
#include "twinrank/data/clusters.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/validate/sweep.h"

using namespace twinrank;

namespace {

/// In the test cases, x is [rows, kInputs] and w is [kInputs, kOutputs].
constexpr std::int64_t kInputs = 7;
constexpr std::int64_t kOutputs = 5;

/// What one rank does. In each iteration it computes its contribution to the rows of y whose owner
/// is `hops_left` ranks ahead, adds the partial sum that has arrived, and passes the sum on. In the
/// last iteration the rows are its own, so it keeps the sum.
Tensors describe(const Rank& rank, const Parameters& /*parameters*/, const Tensors& in) {
  const Group ring = rank.world();
  const Tensor& x = in.at("x");
  if (x.dim(0) % ring.size() != 0)
    throw InputError("the row count of x must be divisible by the world size");
  const std::int64_t rows_per_rank = x.dim(0) / ring.size();
  Tensor sum;
  for (int hops_left = ring.size() - 1; hops_left >= 0; --hops_left) {
    const int owner = (ring.index() + hops_left) % ring.size();
    const Tensor part = slice(x, 0, owner * rows_per_rank, rows_per_rank);
    const Tensor product = matmul(part, in.at("w"), {.dtype = DType::float32});
    const bool is_first = hops_left == ring.size() - 1;
    sum = is_first ? product : add(product, sum);
    if (hops_left > 0) sum = ring.shift(sum, 1);
  }
  return {{"y", convert(sum, x.dtype())}};
}

/// Generates one small test case. `size` picks one value from a list, and the name identifies that
/// choice to the seeded generator. A failing case is shrunk towards each list's first value.
Problem generate_case(validate::Choices& choices) {
  // 0 tests empty shards.
  const std::int64_t rows_per_rank = choices.size("rows_per_rank", {1, 3, 0});
  // One case in three has a row too many, which `describe` must refuse.
  const std::int64_t extra_rows = choices.size("extra_rows", {0, 0, 1});
  const std::int64_t rows = (rows_per_rank * choices.world_size()) + extra_rows;
  const TensorType x{choices.float_type(), {rows, kInputs}};
  Problem problem;
  for (int r = 0; r < choices.world_size(); ++r) {
    problem.inputs.push_back({{"x", choices.values("x", r, x)},
                              {"w", choices.values("w", r, {x.dtype, {kInputs, kOutputs}})}});
  }
  return problem;
}

/// The expected result, computed in float64 without sharding.
validate::Answer reference(const Problem& problem) {
  const TensorType& x = problem.inputs[0].at("x").type();
  const std::int64_t rows_per_rank = x.shape[0] / problem.world_size();
  const validate::Expected zeros{.type = {x.dtype, {rows_per_rank, kOutputs}},
                                 .values = std::vector<double>(rows_per_rank * kOutputs)};
  validate::Answer answer(problem.world_size(), {{"y", zeros}});
  for (const Arrays& in : problem.inputs) {
    for (std::int64_t row = 0; row < rows_per_rank * problem.world_size(); ++row) {
      std::vector<double>& y_shard = answer[row / rows_per_rank]["y"].values;
      for (std::int64_t column = 0; column < kOutputs; ++column) {
        for (std::int64_t k = 0; k < kInputs; ++k) {
          y_shard[(row % rows_per_rank * kOutputs) + column] +=
              in.at("x").number_at((row * kInputs) + k) *
              in.at("w").number_at((k * kOutputs) + column);
        }
      }
    }
  }
  return answer;
}

}  // namespace

int main() {
  const Algorithm algorithm{.name = "ring-matmul", .describe = describe};
  // Runs generated cases on simulated ranks, at several world sizes, against the reference.
  const auto checked = validate::sweep({algorithm, generate_case, reference}, simulate::Backend());
  std::cout << checked.passed << " right, " << checked.refused << " refused, " << checked.wrong
            << " wrong\n";
  if (checked.failure) std::cout << checked.failure->reason << '\n';

  // A prediction needs only shapes, so the problem can be large.
  const Workload large{.world_size = 8, .input_types = [](int) {
                         return TensorTypes{{"x", {DType::bfloat16, {32768, 3584}}},
                                            {"w", {DType::bfloat16, {3584, 8192}}}};
                       }};
  const Prediction cost = simulate::estimate(algorithm, large, data::find_cluster("dgx-h100"));
  std::cout << "predicted on 8 H100s: " << cost.time / std::chrono::microseconds(1) << " us\n";
  return checked.ok() ? 0 : 1;
}
