#include "kernels/chunks.h"
#include "kernels/kernels.h"
#include "kernels/operands.h"

namespace twinrank::simulate {
namespace {

constexpr std::int64_t kCostPerElement = 8;

}  // namespace

void execute(const Primitives& simd, const op::Convert& op) {
  allocate(op.out);
  for_each_chunk(op.out.elements(), kCostPerElement, [&](const Chunk& chunk) {
    load(simd, op.x, chunk.first, chunk.a);
    store(simd, chunk.a, op.out, chunk.first);
  });
}

void execute(const Primitives& simd, const op::Scale& op) {
  allocate_over(op.out, op.x);
  for_each_chunk(op.out.elements(), kCostPerElement, [&](const Chunk& chunk) {
    load(simd, op.x, chunk.first, chunk.a);
    (op.divides ? simd.divide : simd.scale)(chunk.a, op.operand);
    store(simd, chunk.a, op.out, chunk.first);
  });
}

void execute(const Primitives& simd, const op::Add& op) {
  allocate_over(op.out, op.a);
  if (op.b.elements() < op.a.elements() && op.out.data() != op.a.data()) {
    copy_bytes(op.out.data(), op.a.data(), op.out.size_bytes());
  }
  for_each_chunk(op.b.elements(), kCostPerElement, [&](const Chunk& chunk) {
    load(simd, op.a, op.first_element + chunk.first, chunk.a);
    simd.add(chunk.a, peek(simd, op.b, chunk.first, chunk.b));
    store(simd, chunk.a, op.out, op.first_element + chunk.first);
  });
}

void execute(const Primitives& simd, const op::Swiglu& op) {
  allocate_over(op.out, op.gate);
  for_each_chunk(op.out.elements(), kCostPerElement, [&](const Chunk& chunk) {
    load(simd, op.gate, chunk.first, chunk.a);
    simd.swiglu(chunk.a, peek(simd, op.up, chunk.first, chunk.b));
    store(simd, chunk.a, op.out, chunk.first);
  });
}

void execute(const Primitives& simd, const op::SwigluBackward& op) {
  allocate_over(op.grad_gate, op.grad_out);
  allocate(op.grad_up);
  for_each_chunk(op.gate.elements(), kCostPerElement, [&](const Chunk& chunk) {
    load(simd, op.gate, chunk.first, chunk.a);
    load(simd, op.up, chunk.first, chunk.b);
    simd.swiglu_backward(chunk.a, chunk.b.data(), peek(simd, op.grad_out, chunk.first, chunk.c));
    store(simd, chunk.a, op.grad_gate, chunk.first);
    store(simd, chunk.b, op.grad_up, chunk.first);
  });
}

}  // namespace twinrank::simulate
