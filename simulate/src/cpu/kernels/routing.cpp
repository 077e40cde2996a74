// The MoE kernels: top-k routing, and the permutation of tokens to experts and back. `positions` is
// [tokens, top_k], and gives the row that each copy of a token has in the permuted tensor.
// The costs are rough counts of bytes moved, which decide only how loops are split over threads.

#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/operands.h"
#include "cpu/kernels/scratch.h"
#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/refusals.h"

namespace twinrank::simulate {
namespace {

template <typename T>
std::span<T> elements_of(const Operand& x) {
  return {x.data_as<T>(), static_cast<std::size_t>(x.elements())};
}

template <typename T>
std::span<T> row_of(const Operand& matrix, std::int64_t row) {
  return elements_of<T>(matrix).subspan(row * matrix.dim(1), matrix.dim(1));
}

/// Indices are tensor values, so only the kernel can check their range.
template <typename Index>
void require_below(std::string_view role, const Operand& indices, std::int64_t limit) {
  for (const Index index : elements_of<Index>(indices)) {
    if (index < 0 || index >= limit) {
      throw KernelRefusal(internal::refusal::out_of_range(role, index, limit));
    }
  }
}

void require_permutation(const Operand& positions) {
  require_below<std::int64_t>("positions", positions, positions.elements());
  std::vector<bool> taken(positions.elements());
  for (const std::int64_t position : elements_of<std::int64_t>(positions)) {
    if (taken[position]) throw KernelRefusal(internal::refusal::repeated_position(position));
    taken[position] = true;
  }
}

/// Fills `best` with the indices of the largest logits, largest first. This insertion sort is
/// stable, so ties go to the lowest index.
void choose_top_k(std::span<const float> logits, std::span<std::int32_t> best) {
  for (std::int32_t expert = 0; expert < std::ssize(logits); ++expert) {
    std::size_t slot = std::min<std::size_t>(expert, best.size());
    for (; slot > 0 && portable::outranks(logits[expert], logits[best[slot - 1]]); --slot) {
      if (slot < best.size()) best[slot] = best[slot - 1];
    }
    if (slot < best.size()) best[slot] = expert;
  }
}

}  // namespace

void execute(const Cpu& cpu, const op::Route& op) {
  for (const Operand* out : {&op.probabilities, &op.experts, &op.weights}) allocate(cpu, *out);
  const std::int64_t experts = op.logits.dim(1);
  const std::int64_t token_cost = experts * 16;
  parallel_ranges(op.logits.dim(0), token_cost, [&](std::int64_t first, std::int64_t end) {
    Scratch scratch;
    const std::span<float> ones = scratch.row(experts);
    std::ranges::fill(ones, 1.0F);
    for (std::int64_t token = first; token < end; ++token) {
      const std::span<const float> logits = row_of<float>(op.logits, token);
      const std::span<std::int32_t> best = row_of<std::int32_t>(op.experts, token);
      choose_top_k(logits, best);

      const std::span<float> probabilities = row_of<float>(op.probabilities, token);
      std::ranges::copy(logits, probabilities.begin());
      // The softmax subtracts the largest logit, so that no exponential overflows.
      cpu.simd.exp_shifted(probabilities, logits[best[0]]);
      // A dot product with ones sums in the order that docs/arithmetic.md defines.
      cpu.simd.divide(probabilities, cpu.simd.dot(probabilities, ones.data()));
      // The values are already in place. Storing them replaces any NaN with the canonical NaN.
      store(cpu, probabilities, op.probabilities, token * experts);
      std::ranges::transform(best, row_of<float>(op.weights, token).begin(),
                             [&](std::int32_t expert) { return probabilities[expert]; });
    }
  });
}

void execute(const Cpu& cpu, const op::RouteBackward& op) {
  const std::int64_t experts = op.probabilities.dim(1);
  require_below<std::int32_t>("experts", op.experts, experts);
  allocate(cpu, op.grad_logits);
  const std::int64_t token_cost = experts * 16;
  parallel_ranges(op.experts.dim(0), token_cost, [&](std::int64_t first, std::int64_t end) {
    Scratch scratch;
    const std::span<float> grad = scratch.row(experts);
    const std::span<float> differences = scratch.row(experts);
    const std::span<float> excess = scratch.row(experts);
    for (std::int64_t token = first; token < end; ++token) {
      const std::span<const float> probabilities = row_of<float>(op.probabilities, token);
      const std::span<const std::int32_t> chosen = row_of<std::int32_t>(op.experts, token);
      // Softmax's gradient is p[i] * (g[i] - dot(p, g)). The bracket, called the excess here,
      // is computed as dot(p, g[i] - g), which avoids cancellation when p[i] is close to 1.
      const auto excess_of = [&](float gradient) {
        std::ranges::transform(grad, differences.begin(),
                               [&](float other) { return gradient - other; });
        return cpu.simd.dot(probabilities, differences.data());
      };
      std::ranges::fill(grad, 0.0F);
      for (std::size_t j = 0; j < chosen.size(); ++j) {
        grad[chosen[j]] += row_of<float>(op.grad_weights, token)[j];
      }
      // Every expert that was not chosen has a gradient of 0, and so the same excess.
      std::ranges::fill(excess, excess_of(0));
      for (const std::int32_t expert : chosen) excess[expert] = excess_of(grad[expert]);
      for (std::int64_t e = 0; e < experts; ++e) excess[e] *= probabilities[e];
      store(cpu, excess, op.grad_logits, token * experts);
    }
  });
}

// A stable counting sort.
void execute(const Cpu& cpu, const op::PlaceByKey& op) {
  require_below<std::int32_t>("keys", op.keys, op.counts.elements());
  allocate(cpu, op.positions);
  allocate(cpu, op.counts);
  const std::span<const std::int32_t> keys = elements_of<std::int32_t>(op.keys);
  const std::span<std::int64_t> counts = elements_of<std::int64_t>(op.counts);
  std::ranges::fill(counts, 0);
  for (const std::int32_t key : keys) ++counts[key];
  std::vector<std::int64_t> next(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), next.begin(), std::int64_t{0});
  const std::span<std::int64_t> positions = elements_of<std::int64_t>(op.positions);
  for (std::size_t i = 0; i < keys.size(); ++i) positions[i] = next[keys[i]]++;
}

void execute(const Cpu& cpu, const op::Dispatch& op) {
  require_permutation(op.positions);
  allocate(cpu, op.rows);
  const std::int64_t row_bytes = op.tokens.dim(1) * element_bytes(op.tokens.dtype());
  parallel_each(op.tokens.dim(0), row_bytes * op.positions.dim(1), [&](std::int64_t token) {
    for (const std::int64_t position : row_of<std::int64_t>(op.positions, token)) {
      copy_bytes(op.rows.data() + (position * row_bytes), op.tokens.data() + (token * row_bytes),
                 row_bytes);
    }
  });
}

void execute(const Cpu& cpu, const op::Combine& op) {
  require_below<std::int64_t>("positions", op.positions, op.rows.dim(0));
  allocate(cpu, op.out);
  const std::int64_t width = op.rows.dim(1);
  const std::int64_t token_cost = width * op.positions.dim(1) * 4;
  parallel_ranges(op.out.dim(0), token_cost, [&](std::int64_t first, std::int64_t end) {
    Scratch scratch;
    const std::span<float> total = scratch.row(width);
    const std::span<float> buffer = scratch.row(width);
    for (std::int64_t token = first; token < end; ++token) {
      const std::span<const std::int64_t> positions = row_of<std::int64_t>(op.positions, token);
      std::ranges::fill(total, 0.0F);
      for (std::size_t j = 0; j < positions.size(); ++j) {
        cpu.simd.add_scaled(total, load_or_view(cpu, op.rows, positions[j] * width, buffer),
                            op.weights ? row_of<float>(op.weights, token)[j] : 1);
      }
      store(cpu, total, op.out, token * width);
    }
  });
}

void execute(const Cpu& cpu, const op::CombineBackward& op) {
  require_permutation(op.positions);
  allocate(cpu, op.grad_rows);
  allocate(cpu, op.grad_weights);
  const std::int64_t width = op.rows.dim(1);
  const std::int64_t top_k = op.positions.dim(1);
  const std::int64_t row_cost = width * 8;
  parallel_ranges(op.positions.elements(), row_cost, [&](std::int64_t first, std::int64_t end) {
    Scratch scratch;
    const std::span<float> grad = scratch.row(width);
    const std::span<float> buffer = scratch.row(width);
    for (std::int64_t choice = first; choice < end; ++choice) {
      const std::int64_t row_start = op.positions.data_as<std::int64_t>()[choice] * width;
      load(cpu, op.grad_out, choice / top_k * width, grad);
      op.grad_weights.data_as<float>()[choice] =
          portable::canonical(cpu.simd.dot(grad, load_or_view(cpu, op.rows, row_start, buffer)));
      cpu.simd.scale(grad, op.weights.data_as<float>()[choice]);
      store(cpu, grad, op.grad_rows, row_start);
    }
  });
}

}  // namespace twinrank::simulate
