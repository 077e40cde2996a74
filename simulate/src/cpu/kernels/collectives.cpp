// Collectives on the CPU. All members are in this process, so a collective is a copy or a reduction
// over their buffers. A result that is the same for all members is computed once and shared.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <type_traits>
#include <vector>

#include "cpu/kernels/chunks.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/operands.h"
#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/number_format.h"

namespace twinrank::simulate {
namespace {

using internal::MatchedCollective;
using internal::member_op;

/// Gives every member the same memory as its output.
template <typename Op>
void share_with_all(const MatchedCollective& collective, const internal::Storage& result) {
  for (std::int64_t i = 0; i < std::ssize(collective); ++i) {
    member_op<Op>(collective, i).out.bind(result);
  }
}

/// Combines the next member's values into `total`. A mean is a sum here, and is divided later.
void combine_floats(const Cpu& cpu, Reduction reduction, std::span<float> total,
                    const float* next) {
  if (reduction == Reduction::sum || reduction == Reduction::mean) {
    cpu.simd.add(total, next);
  } else if (reduction == Reduction::product) {
    std::ranges::transform(total, std::span(next, total.size()), total.begin(), std::multiplies());
  } else {
    std::ranges::transform(total, std::span(next, total.size()), total.begin(),
                           reduction == Reduction::max ? portable::max : portable::min);
  }
}

/// Sums and products wrap around on overflow, as they do on a GPU.
template <std::integral Integer>
Integer combine_values(Reduction reduction, Integer a, Integer b) {
  if (reduction == Reduction::max) return std::max(a, b);
  if (reduction == Reduction::min) return std::min(a, b);
  const auto wide = [](Integer x) {
    return std::uint64_t{static_cast<std::make_unsigned_t<Integer>>(x)};
  };
  return static_cast<Integer>(reduction == Reduction::product ? wide(a) * wide(b)
                                                              : wide(a) + wide(b));
}

/// Unlike the max and min of the narrower floats, those of float64 propagate a NaN.
double combine_values(Reduction reduction, double a, double b) {
  if (reduction == Reduction::max) return std::isnan(b) ? b : std::max(a, b);
  if (reduction == Reduction::min) return std::isnan(b) ? b : std::min(a, b);
  return reduction == Reduction::product ? a * b : a + b;
}

/// Reduces integers or float64 in their own type, in ascending order of member.
template <typename Element, typename Op>
void reduce_as(const MatchedCollective& collective, std::int64_t offset, const Op& target) {
  const auto part = [&](std::int64_t i) {
    return member_op<Op>(collective, i).x.template data_as<Element>() + offset;
  };
  auto* total = target.out.template data_as<Element>();
  const std::int64_t element_cost = std::ssize(collective) * 8;
  parallel_ranges(target.out.elements(), element_cost, [&](std::int64_t first, std::int64_t end) {
    std::copy(part(0) + first, part(0) + end, total + first);
    for (std::int64_t i = 1; i < std::ssize(collective); ++i) {
      std::transform(total + first, total + end, part(i) + first, total + first,
                     [&](Element a, Element b) { return combine_values(target.reduction, a, b); });
    }
    if (target.reduction != Reduction::mean) return;
    for (Element& sum : std::span(total + first, total + end)) {
      sum = static_cast<Element>(sum / std::ssize(collective));
    }
  });
}

/// Reduces float32, bfloat16 or float16 in float32, in ascending order of member, and rounds once.
template <typename Op>
void reduce_floats(const Cpu& cpu, const MatchedCollective& collective, std::int64_t offset,
                   const Op& target) {
  const std::int64_t members = std::ssize(collective);
  for_each_chunk(target.out.elements(), /*cost_per_element=*/members * 4, [&](const Chunk& chunk) {
    load(cpu, member_op<Op>(collective, 0).x, offset + chunk.first, chunk.a);
    for (std::int64_t i = 1; i < members; ++i) {
      combine_floats(
          cpu, target.reduction, chunk.a,
          load_or_view(cpu, member_op<Op>(collective, i).x, offset + chunk.first, chunk.b));
    }
    if (target.reduction == Reduction::mean) cpu.simd.divide(chunk.a, static_cast<float>(members));
    store(cpu, chunk.a, target.out, chunk.first);
  });
}

/// Fills `target.out` from the elements of every member's input that start at `offset`.
template <typename Op>
void reduce(const Cpu& cpu, const MatchedCollective& collective, std::int64_t offset,
            const Op& target) {
  allocate(cpu, target.out);
  internal::visit_dtype(
      target.out.dtype(),
      [&](internal::Int8) { reduce_as<std::int8_t>(collective, offset, target); },
      [&](internal::UInt8) { reduce_as<std::uint8_t>(collective, offset, target); },
      [&](internal::Int32) { reduce_as<std::int32_t>(collective, offset, target); },
      [&](internal::Int64) { reduce_as<std::int64_t>(collective, offset, target); },
      [&](internal::Float64) { reduce_as<double>(collective, offset, target); },
      [&]<DType kFormat>(internal::FormatTag<kFormat>) {
        static_assert(is_working_float(kFormat) || is_float8(kFormat),
                      "this format needs a reduction of its own");
        reduce_floats(cpu, collective, offset, target);
      });
}

}  // namespace

void execute(const Cpu& cpu, const op::AllGather& first, const MatchedCollective& collective) {
  allocate(cpu, first.out);
  const std::int64_t part_bytes = first.x.size_bytes();
  parallel_each(std::ssize(collective), part_bytes, [&](std::int64_t i) {
    copy_bytes(first.out.data() + (i * part_bytes),
               member_op<op::AllGather>(collective, i).x.data(), part_bytes);
  });
  share_with_all<op::AllGather>(collective, first.out.storage());
}

void execute(const Cpu& cpu, const op::AllReduce& first, const MatchedCollective& collective) {
  reduce(cpu, collective, /*offset=*/0, first);
  share_with_all<op::AllReduce>(collective, first.out.storage());
}

void execute(const Cpu& cpu, const op::ReduceScatter& first, const MatchedCollective& collective) {
  parallel_each(std::ssize(collective), first.x.size_bytes(), [&](std::int64_t i) {
    reduce(cpu, collective, i * first.out.elements(), member_op<op::ReduceScatter>(collective, i));
  });
}

void execute(const Cpu& /*cpu*/, const op::Broadcast& first, const MatchedCollective& collective) {
  share_with_all<op::Broadcast>(collective,
                                member_op<op::Broadcast>(collective, first.root).x.storage());
}

void execute(const Cpu& cpu, const op::AllToAll& first, const MatchedCollective& collective) {
  const std::int64_t members = std::ssize(collective);
  const std::int64_t row_bytes = first.row_bytes();
  std::vector<const std::byte*> inputs(members);
  // [sender, receiver]: where the rows for the receiver start in the sender's input.
  std::vector<std::int64_t> first_rows(members * members);
  std::int64_t total_bytes = 0;
  for (std::int64_t i = 0; i < members; ++i) {
    const auto& sender = member_op<op::AllToAll>(collective, i);
    inputs[i] = sender.x.data();
    std::exclusive_scan(sender.send_rows.begin(), sender.send_rows.end(), &first_rows[i * members],
                        std::int64_t{0});
    total_bytes += sender.x.size_bytes();
  }
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a group has at least one member.
  parallel_each(members, /*item_cost=*/(total_bytes / members) + members, [&](std::int64_t to) {
    const auto& receiver = member_op<op::AllToAll>(collective, to);
    allocate(cpu, receiver.out);
    std::byte* next = receiver.out.data();
    for (std::int64_t from = 0; from < members; ++from) {
      const std::int64_t size_bytes = receiver.receive_rows[from] * row_bytes;
      copy_bytes(next, inputs[from] + (first_rows[(from * members) + to] * row_bytes), size_bytes);
      next += size_bytes;
    }
  });
}

}  // namespace twinrank::simulate
