// Elementwise kernels, and the local reduction step of all-reduce and reduce-scatter. Floats are
// loaded as float32, and each result is rounded once, when it is stored. The `portable::` functions
// give the same bits on a CPU and on a GPU.

#include <cstdlib>
#include <type_traits>

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {
namespace {

/// A mean adds like a sum, and its caller divides at the end.
TWINRANK_DEVICE float reduce_pair(ReduceOp reduce_op, float a, float b) {
  if (reduce_op == ReduceOp::max) return portable::max(a, b);
  if (reduce_op == ReduceOp::product) return a * b;
  return reduce_op == ReduceOp::min ? portable::min(a, b) : a + b;
}

/// The return types map each integer format to its C++ type.
constexpr std::int32_t integer_of(Int32) { return 0; }
constexpr std::int64_t integer_of(Int64) { return 0; }

/// `inputs` has one row for each rank. Sums and products are computed as unsigned, so that overflow
/// wraps and is not undefined.
template <typename Integer>
void reduce_integers(LaunchContext& context, MatrixShape shape, const Integer* inputs,
                     ReduceOp reduce_op, Integer* out) {
  using Unsigned = std::make_unsigned_t<Integer>;
  for_each_index(context, shape.columns, [=] __device__(Index i) {
    Integer total = inputs[i];
    for (Index row = 1; row < shape.rows; ++row) {
      const Integer next = inputs[(row * shape.columns) + i];
      if (reduce_op == ReduceOp::sum) {
        total = static_cast<Integer>(static_cast<Unsigned>(total) + static_cast<Unsigned>(next));
      } else if (reduce_op == ReduceOp::product) {
        total = static_cast<Integer>(static_cast<Unsigned>(total) * static_cast<Unsigned>(next));
      } else if ((next > total) == (reduce_op == ReduceOp::max)) {
        // `next` is the new maximum, or for a minimum, is no larger than the total.
        total = next;
      }
    }
    out[i] = total;
  });
}

/// One thread reduces each element over all ranks, in rank order and in float32.
void reduce_floats(LaunchContext& context, MatrixShape shape, TypedPointer inputs,
                   ReduceOp reduce_op, TypedPointer out) {
  const auto group_size = static_cast<float>(shape.rows);
  for_each_index(context, shape.columns, [=] __device__(Index i) {
    float total = load(inputs, i);
    for (Index row = 1; row < shape.rows; ++row) {
      total = reduce_pair(reduce_op, total, load(inputs, (row * shape.columns) + i));
    }
    store(out, i, reduce_op == ReduceOp::mean ? total / group_size : total);
  });
}

}  // namespace

void convert(LaunchContext& context, Index count, TypedPointer x, TypedPointer out) {
  for_each_index(context, count, [=] __device__(Index i) { store(out, i, load(x, i)); });
}

void scale(LaunchContext& context, Index count, TypedPointer x, float operand, bool divides,
           TypedPointer out) {
  for_each_index(context, count, [=] __device__(Index i) {
    store(out, i, divides ? load(x, i) / operand : load(x, i) * operand);
  });
}

void add(LaunchContext& context, Index count, TypedPointer a, TypedPointer b, TypedPointer out) {
  for_each_index(context, count,
                 [=] __device__(Index i) { store(out, i, load(a, i) + load(b, i)); });
}

void swiglu(LaunchContext& context, Index count, TypedPointer gate, TypedPointer up,
            TypedPointer out) {
  for_each_index(context, count, [=] __device__(Index i) {
    store(out, i, portable::silu(load(gate, i)) * load(up, i));
  });
}

void swiglu_backward(LaunchContext& context, Index count, TypedPointer grad_out, TypedPointer gate,
                     TypedPointer up, TypedPointer grad_gate, TypedPointer grad_up) {
  for_each_index(context, count, [=] __device__(Index i) {
    const float grad = load(grad_out, i);
    const float gate_value = load(gate, i);
    store(grad_gate, i, grad * load(up, i) * portable::silu_derivative(gate_value));
    store(grad_up, i, grad * portable::silu(gate_value));
  });
}

void reduce(LaunchContext& context, MatrixShape shape, TypedPointer inputs, ReduceOp reduce_op,
            void* out) {
  internal::visit_dtype(inputs.dtype, [&]<typename Format>(Format format) {
    // The working floats are float32, bfloat16 and float16.
    if constexpr (is_working_float(Format::kDType)) {
      reduce_floats(context, shape, inputs, reduce_op, {out, inputs.dtype});
    } else if constexpr (is_integer(Format::kDType)) {
      using Integer = decltype(integer_of(format));
      reduce_integers(context, shape, static_cast<const Integer*>(inputs.data), reduce_op,
                      static_cast<Integer*>(out));
    } else {
      // Only twinrank.torch reduces the other types, and it never runs on this back end.
      std::abort();
    }
  });
}

}  // namespace twinrank::cuda::kernels
