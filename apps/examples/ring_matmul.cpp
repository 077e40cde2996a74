// An algorithm written outside twinrank: a row-parallel linear layer with its reduce-scatter fused
// in. y is the sum over the ranks of x w, and each rank gets a shard of y's rows. Partial sums
// travel round a ring, and each transfer overlaps the next GEMM.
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
/// last iteration the rows are its own, so the sum stays: a shift by 0 does nothing.
Tensors describe(const Rank& rank, const Parameters& /*parameters*/, const Tensors& in) {
  const Group ring = rank.world();
  const Tensor& x = in.at("x");
  if (x.dim(0) % ring.size() != 0) throw InputError("the ranks must divide the rows of x");
  const std::int64_t rows = x.dim(0) / ring.size();
  Tensor sum;
  for (int hops_left = ring.size() - 1; hops_left >= 0; --hops_left) {
    const Tensor part = slice(x, 0, (ring.index() + hops_left) % ring.size() * rows, rows);
    const Tensor product = matmul(part, in.at("w"), {.dtype = DType::float32});
    sum = ring.shift(sum ? add(product, sum) : product, hops_left > 0 ? 1 : 0);
  }
  return {{"y", convert(sum, x.dtype())}};
}

/// Generates one small test case. Each `size` call picks a value from its list. `odd_rows`
/// sometimes adds a row, which `describe` must refuse.
Problem generate_case(validate::Choices& choices) {
  const std::int64_t rows = choices.size("rows", {1, 3, 0}) * choices.world_size();
  const TensorType x{choices.float_type(), {rows + choices.size("odd_rows", {0, 0, 1}), kInputs}};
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
  const std::int64_t rows = x.shape[0] / problem.world_size();
  const validate::Expected zeros{.type = {x.dtype, {rows, kOutputs}},
                                 .values = std::vector<double>(rows * kOutputs)};
  validate::Answer answer(problem.world_size(), {{"y", zeros}});
  for (const Arrays& in : problem.inputs) {
    for (std::int64_t row = 0; row < rows * problem.world_size(); ++row) {
      std::vector<double>& owners_y = answer[row / rows]["y"].values;
      for (std::int64_t column = 0; column < kOutputs; ++column) {
        for (std::int64_t k = 0; k < kInputs; ++k) {
          owners_y[(row % rows * kOutputs) + column] +=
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
