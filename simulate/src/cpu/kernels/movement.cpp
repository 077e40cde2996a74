// Kernels that do no arithmetic.

#include <algorithm>
#include <cstring>

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/operands.h"
#include "twinrank/core/internal/refusals.h"

namespace twinrank::simulate {
namespace {

template <typename Element>
void fill_with(const Operand& out, const void* bits) {
  Element element{};
  std::memcpy(&element, bits, sizeof element);
  parallel_ranges(out.elements(), sizeof element, [&](std::int64_t first, std::int64_t end) {
    std::fill(out.data_as<Element>() + first, out.data_as<Element>() + end, element);
  });
}

}  // namespace

void copy_bytes(std::byte* to, const std::byte* from, std::int64_t size_bytes) {
  parallel_ranges(size_bytes, 1, [&](std::int64_t first, std::int64_t end) {
    std::memcpy(to + first, from + first, end - first);
  });
}

void continue_from(const Cpu& cpu, const Operand& out, const Operand& before, float initial) {
  allocate_over(cpu, out, before);
  if (!before) {
    fill_with<float>(out, &initial);
  } else if (out.data() != before.data()) {
    copy_bytes(out.data(), before.data(), out.size_bytes());
  }
}

void execute(const Cpu& cpu, const op::Fill& op) {
  allocate(cpu, op.out);
  const Array element = op.element();
  const std::span<const std::byte> bits = element.bytes();
  if (bits.size() == 2) fill_with<std::uint16_t>(op.out, bits.data());
  if (bits.size() == 4) fill_with<std::uint32_t>(op.out, bits.data());
  if (bits.size() == 8) fill_with<std::uint64_t>(op.out, bits.data());
}

void execute(const Cpu& cpu, const op::Upload& op) {
  allocate(cpu, op.out);
  copy_bytes(op.out.data(), op.values.bytes().data(), op.out.size_bytes());
}

void execute(const Cpu& /*cpu*/, const op::Read& op) { *op.result = op.x.to_array(); }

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

void execute(const Cpu& /*cpu*/, const op::Work& op) {
  throw KernelRefusal(internal::refusal::work_without_values(op.name));
}

}  // namespace twinrank::simulate
