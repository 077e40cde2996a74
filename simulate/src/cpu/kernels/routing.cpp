// The permutation of an MoE's tokens to experts and back. `positions` is [tokens, top_k], and gives
// the row that each copy of a token has in the permuted tensor, or kNoRow.
// The costs are rough counts of bytes moved, which decide only how loops are split over threads.

#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/kernels/indices.h"
#include "cpu/kernels/scratch.h"

namespace twinrank::simulate {
namespace {

using internal::kNoRow;

void require_distinct_rows(const Operand& positions, const Operand& rows, bool sparse) {
  require_below<std::int64_t>("positions", positions, rows.dim(0), sparse);
  std::vector<bool> taken(rows.dim(0));
  for (const std::int64_t position : elements_of<std::int64_t>(positions)) {
    if (position == kNoRow) continue;
    if (taken[position]) throw KernelRefusal(internal::refusal::repeated_position(position));
    taken[position] = true;
  }
}

}  // namespace

// A stable counting sort. Until its last loop, `positions` holds each key's destination.
void execute(const Cpu& cpu, const op::PlaceByKey& op) {
  const internal::Destinations destinations = op.destinations;
  if (!op.sparse) require_below<std::int32_t>("keys", op.keys, destinations.count);
  allocate(cpu, op.positions);
  allocate(cpu, op.counts);
  const std::span<const std::int32_t> keys = elements_of<std::int32_t>(op.keys);
  const std::span<std::int64_t> positions = elements_of<std::int64_t>(op.positions);
  const std::span<std::int64_t> counts = elements_of<std::int64_t>(op.counts);
  std::ranges::fill(counts, 0);
  const std::int64_t top_k = op.keys_per_token();
  for (std::int64_t first = 0; first < std::ssize(keys); first += top_k) {
    for (std::int64_t choice = 0; choice < top_k; ++choice) {
      const std::int64_t destination = destinations.of_choice(&keys[first], choice);
      positions[first + choice] = destination;
      if (destination < destinations.count) ++counts[destination];
    }
  }
  std::vector<std::int64_t> next(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), next.begin(), std::int64_t{0});
  for (std::int64_t& entry : positions) entry = entry < destinations.count ? next[entry]++ : kNoRow;
}

void execute(const Cpu& cpu, const op::Dispatch& op) {
  require_distinct_rows(op.positions, op.rows, op.sparse);
  allocate(cpu, op.rows);
  const std::int64_t row_bytes = op.tokens.dim(1) * element_bytes(op.tokens.dtype());
  parallel_each(op.tokens.dim(0), row_bytes * op.positions.dim(1), [&](std::int64_t token) {
    for (const std::int64_t position : row_of<std::int64_t>(op.positions, token)) {
      if (position == kNoRow) continue;
      copy_bytes(op.rows.data() + (position * row_bytes), op.tokens.data() + (token * row_bytes),
                 row_bytes);
    }
  });
}

void execute(const Cpu& cpu, const op::Combine& op) {
  require_below<std::int64_t>("positions", op.positions, op.rows.dim(0), op.sparse);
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
        if (positions[j] == kNoRow) continue;
        cpu.simd.add_scaled(total, load_or_view(cpu, op.rows, positions[j] * width, buffer),
                            op.weights ? row_of<float>(op.weights, token)[j] : 1);
      }
      store(cpu, total, op.out, token * width);
    }
  });
}

void execute(const Cpu& cpu, const op::CombineBackward& op) {
  require_distinct_rows(op.positions, op.rows, op.sparse);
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
      const std::int64_t position = op.positions.data_as<std::int64_t>()[choice];
      if (position == kNoRow) {
        op.grad_weights.data_as<float>()[choice] = 0;
        continue;
      }
      const std::int64_t row_start = position * width;
      load(cpu, op.grad_out, choice / top_k * width, grad);
      op.grad_weights.data_as<float>()[choice] =
          portable::canonical(cpu.simd.dot(grad, load_or_view(cpu, op.rows, row_start, buffer)));
      cpu.simd.scale(grad, op.weights.data_as<float>()[choice]);
      store(cpu, grad, op.grad_rows, row_start);
    }
  });
}

}  // namespace twinrank::simulate
