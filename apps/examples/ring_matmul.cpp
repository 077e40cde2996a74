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

/// What one rank does. At each step it computes the rows of y whose owner is `hops_left` ranks
/// ahead.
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

/// Generates one small test case. `odd_rows` sometimes adds a row, which `describe` must refuse.
Problem generate_case(validate::Choices& choices) {
  const std::int64_t rows = choices.size("rows", {1, 3, 0}) * choices.world_size();
  const TensorType x{choices.float_type(), {rows + choices.size("odd_rows", {0, 0, 1}), 7}};
  Problem problem;
  for (int r = 0; r < choices.world_size(); ++r) {
    problem.inputs.push_back(
        {{"x", choices.values("x", r, x)}, {"w", choices.values("w", r, {x.dtype, {7, 5}})}});
  }
  return problem;
}

/// The expected result, computed in float64 without sharding. x is [rows, 7] and w is [7, 5].
validate::Answer reference(const Problem& problem) {
  const TensorType& x = problem.inputs[0].at("x").type();
  const std::int64_t rows = x.shape[0] / problem.world_size();
  validate::Answer answer(problem.world_size(),
                          {{"y", {{x.dtype, {rows, 5}}, std::vector<double>(rows * 5)}}});
  for (const Arrays& in : problem.inputs) {
    for (std::int64_t i = 0; i < rows * problem.world_size() * 5; ++i) {
      double& y = answer[i / (rows * 5)]["y"].values[i % (rows * 5)];
      for (std::int64_t k = 0; k < 7; ++k) {
        y += in.at("x").number_at((i / 5 * 7) + k) * in.at("w").number_at((k * 5) + (i % 5));
      }
    }
  }
  return answer;
}

}  // namespace

int main() {
  const Algorithm algorithm{.name = "ring-matmul", .describe = describe};
  const auto checked = validate::sweep({algorithm, generate_case, reference}, simulate::Backend());
  std::cout << checked.passed << " right, " << checked.refused << " refused, " << checked.wrong
            << " wrong\n";
  if (checked.failure) std::cout << checked.failure->reason << '\n';

  const Workload large{.world_size = 8, .input_types = [](int) {
                         return TensorTypes{{"x", {DType::bfloat16, {32768, 3584}}},
                                            {"w", {DType::bfloat16, {3584, 8192}}}};
                       }};
  const Prediction cost = simulate::estimate(algorithm, large, data::find_cluster("dgx-h100"));
  std::cout << "predicted on 8 H100s: " << cost.time / std::chrono::microseconds(1) << " us\n";
  return checked.ok() ? 0 : 1;
}
