#include <cstdlib>
#include <type_traits>

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {
namespace {

TWINRANK_DEVICE float fold_two(Fold fold, float a, float b) {
  if (fold == Fold::max) return portable::max(a, b);
  if (fold == Fold::product) return a * b;
  return fold == Fold::min ? portable::min(a, b) : a + b;
}

constexpr std::int32_t integer_of(Int32) { return 0; }
constexpr std::int64_t integer_of(Int64) { return 0; }

/// Sums and products wrap round.
template <typename Integer>
void reduce_integers(Queue& queue, Extent extent, const Integer* parts, Fold fold, Integer* out) {
  using Unsigned = std::make_unsigned_t<Integer>;
  for_each_index(queue, extent.columns, [=] __device__(Index i) {
    Integer total = parts[i];
    for (Index row = 1; row < extent.rows; ++row) {
      const Integer next = parts[(row * extent.columns) + i];
      if (fold == Fold::sum) {
        total = static_cast<Integer>(static_cast<Unsigned>(total) + static_cast<Unsigned>(next));
      } else if (fold == Fold::product) {
        total = static_cast<Integer>(static_cast<Unsigned>(total) * static_cast<Unsigned>(next));
      } else if ((next > total) == (fold == Fold::max)) {
        total = next;
      }
    }
    out[i] = total;
  });
}

void reduce_floats(Queue& queue, Extent extent, Typed parts, Fold fold, Typed out) {
  const auto members = static_cast<float>(extent.rows);
  for_each_index(queue, extent.columns, [=] __device__(Index i) {
    float total = load(parts, i);
    for (Index row = 1; row < extent.rows; ++row) {
      total = fold_two(fold, total, load(parts, (row * extent.columns) + i));
    }
    store(out, i, fold == Fold::mean ? total / members : total);
  });
}

}  // namespace

void convert(Queue& queue, Index count, Typed x, Typed out) {
  for_each_index(queue, count, [=] __device__(Index i) { store(out, i, load(x, i)); });
}

void scale(Queue& queue, Index count, Typed x, float operand, bool divides, Typed out) {
  for_each_index(queue, count, [=] __device__(Index i) {
    store(out, i, divides ? load(x, i) / operand : load(x, i) * operand);
  });
}

void add(Queue& queue, Index count, Typed a, Typed b, Typed out) {
  for_each_index(queue, count, [=] __device__(Index i) { store(out, i, load(a, i) + load(b, i)); });
}

void swiglu(Queue& queue, Index count, Typed gate, Typed up, Typed out) {
  for_each_index(queue, count, [=] __device__(Index i) {
    store(out, i, portable::silu(load(gate, i)) * load(up, i));
  });
}

void swiglu_backward(Queue& queue, Index count, Typed grad_out, Typed gate, Typed up,
                     Typed grad_gate, Typed grad_up) {
  for_each_index(queue, count, [=] __device__(Index i) {
    const float grad = load(grad_out, i);
    const float opening = load(gate, i);
    store(grad_gate, i, grad * load(up, i) * portable::silu_slope(opening));
    store(grad_up, i, grad * portable::silu(opening));
  });
}

void reduce(Queue& queue, Extent extent, Typed parts, Fold fold, void* out) {
  internal::visit_dtype(parts.dtype, [&]<typename Format>(Format format) {
    if constexpr (is_working_float(Format::kDType)) {
      reduce_floats(queue, extent, parts, fold, {out, parts.dtype});
    } else if constexpr (is_integer(Format::kDType)) {
      using Integer = decltype(integer_of(format));
      reduce_integers(queue, extent, static_cast<const Integer*>(parts.data), fold,
                      static_cast<Integer*>(out));
    } else {
      // Only the torch layer reduces the other types, and it never runs on this back end.
      std::abort();
    }
  });
}

}  // namespace twinrank::cuda::kernels
