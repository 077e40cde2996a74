// Kernels that only fill or copy memory.

#include <algorithm>
#include <boost/integer.hpp>
#include <cstring>

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/operands.h"
#include "twinrank/core/internal/number_format.h"
#include "twinrank/core/internal/refusals.h"

namespace twinrank::simulate {
namespace {

/// Copies the `kBytes` bytes at `bits` into every element of `out`.
template <std::size_t kBytes>
void fill_with(const Operand& out, const void* bits) {
  using Element = typename boost::uint_t<8 * kBytes>::exact;
  Element element{};
  std::memcpy(&element, bits, sizeof element);
  parallel_ranges(out.elements(), sizeof element, [&](std::int64_t first, std::int64_t end) {
    std::fill(out.data_as<Element>() + first, out.data_as<Element>() + end, element);
  });
}

}  // namespace

void copy_bytes(std::byte* to, const std::byte* from, std::int64_t size_bytes) {
  parallel_ranges(size_bytes, /*item_cost=*/1, [&](std::int64_t first, std::int64_t end) {
    std::memcpy(to + first, from + first, end - first);
  });
}

void start_accumulator(const Cpu& cpu, const Operand& out, const Operand& before, float initial) {
  allocate_over(cpu, out, before);
  if (!before) {
    fill_with<sizeof initial>(out, &initial);
  } else if (out.data() != before.data()) {
    copy_bytes(out.data(), before.data(), out.size_bytes());
  }
}

void execute(const Cpu& cpu, const op::Fill& op) {
  allocate(cpu, op.out);
  // Filling only repeats bytes, so the element's size is all that matters about its type.
  const Array element = op.element();
  internal::visit_dtype(element.dtype(), [&]<DType kFormat>(internal::FormatTag<kFormat>) {
    fill_with<element_bytes(kFormat)>(op.out, element.bytes().data());
  });
}

void execute(const Cpu& cpu, const op::Upload& op) {
  allocate(cpu, op.out);
  copy_bytes(op.out.data(), op.values.bytes().data(), op.out.size_bytes());
}

void execute(const Cpu& /*cpu*/, const op::Read& op) { *op.result = op.x.to_array(); }

// Each piece is a strided copy, as in cudaMemcpy2D: `runs` runs of `run_bytes` contiguous bytes.
void execute(const Cpu& cpu, const op::Copy& op) {
  allocate(cpu, op.out);
  if (op.out.elements() == 0) return;
  const std::int64_t pieces = std::ssize(op.pieces);
  parallel_each(pieces, op.out.size_bytes() / pieces, [&](std::int64_t index) {
    const op::Copy::Piece& piece = op.pieces[index];
    if (piece.run_bytes == 0) return;
    const std::byte* from = op.sources[piece.source].data() + piece.from_bytes;
    std::byte* to = op.out.data() + piece.to_bytes;
    parallel_each(piece.runs, piece.run_bytes, [&](std::int64_t run) {
      copy_bytes(to + (run * piece.to_pitch_bytes), from + (run * piece.from_pitch_bytes),
                 piece.run_bytes);
    });
  });
}

// `Rank::work` declares a kernel's cost for predictions, but not its values, so it cannot run.
void execute(const Cpu& /*cpu*/, const op::Work& op) {
  throw KernelRefusal(internal::refusal::work_without_values(op.name));
}

}  // namespace twinrank::simulate
