// Elementwise kernels. Each converts a chunk to float32, computes, and rounds to the output's type.

#include "cpu/kernels/chunks.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/operands.h"

namespace twinrank::simulate {
namespace {

/// A rough count of the bytes that one element moves, which decides how work is split over threads.
constexpr std::int64_t kCostPerElement = 8;

}  // namespace

void execute(const Cpu& cpu, const op::Convert& op) {
  allocate(cpu, op.out);
  for_each_chunk(op.out.elements(), kCostPerElement, [&](const Chunk& chunk) {
    load(cpu, op.x, chunk.first, chunk.a);
    store(cpu, chunk.a, op.out, chunk.first);
  });
}

void execute(const Cpu& cpu, const op::Scale& op) {
  allocate_over(cpu, op.out, op.x);
  for_each_chunk(op.out.elements(), kCostPerElement, [&](const Chunk& chunk) {
    load(cpu, op.x, chunk.first, chunk.a);
    (op.divides ? cpu.simd.divide : cpu.simd.scale)(chunk.a, op.operand);
    store(cpu, chunk.a, op.out, chunk.first);
  });
}

void execute(const Cpu& cpu, const op::Add& op) {
  allocate_over(cpu, op.out, op.a);
  // The rows that `b` does not cover need copying, unless the addition is in place.
  if (op.b.elements() < op.a.elements() && op.out.data() != op.a.data()) {
    copy_bytes(op.out.data(), op.a.data(), op.out.size_bytes());
  }
  for_each_chunk(op.b.elements(), kCostPerElement, [&](const Chunk& chunk) {
    load(cpu, op.a, op.first_element + chunk.first, chunk.a);
    cpu.simd.add(chunk.a, load_or_view(cpu, op.b, chunk.first, chunk.b));
    store(cpu, chunk.a, op.out, op.first_element + chunk.first);
  });
}

void execute(const Cpu& cpu, const op::Swiglu& op) {
  allocate_over(cpu, op.out, op.gate);
  for_each_chunk(op.out.elements(), kCostPerElement, [&](const Chunk& chunk) {
    load(cpu, op.gate, chunk.first, chunk.a);
    cpu.simd.swiglu(chunk.a, load_or_view(cpu, op.up, chunk.first, chunk.b));
    store(cpu, chunk.a, op.out, chunk.first);
  });
}

void execute(const Cpu& cpu, const op::SwigluBackward& op) {
  allocate_over(cpu, op.grad_gate, op.grad_out);
  allocate(cpu, op.grad_up);
  for_each_chunk(op.gate.elements(), kCostPerElement, [&](const Chunk& chunk) {
    load(cpu, op.gate, chunk.first, chunk.a);
    load(cpu, op.up, chunk.first, chunk.b);
    cpu.simd.swiglu_backward(chunk.a, chunk.b.data(),
                             load_or_view(cpu, op.grad_out, chunk.first, chunk.c));
    store(cpu, chunk.a, op.grad_gate, chunk.first);
    store(cpu, chunk.b, op.grad_up, chunk.first);
  });
}

}  // namespace twinrank::simulate
