// The twins of the elementwise operations, the GEMM and the reductions. A twin is a naive scalar
// implementation that every back end must match bit for bit, so the order of each sum below is part
// of the contract. docs/arithmetic.md defines that order. The `portable::` functions are the scalar
// float32 functions that the kernels use too.

#include "support/twins.h"

#include "support/twin_steps.h"

namespace twinrank::twin {
namespace {

/// Builds an array element by element. `element` receives a function `at`, where at(x) is the
/// current element of the array x.
template <typename Element>
Array elementwise(const TensorType& type, const Element& element) {
  Values out(type.shape.elements());
  for (std::int64_t i = 0; i < std::ssize(out); ++i) {
    out[i] = element([i](const Array& x) { return static_cast<float>(x.number_at(i)); });
  }
  return rounded_array(type, out);
}

float reduce_pair(float a, float b, Reduction reduction) {
  if (reduction == Reduction::product) return a * b;
  if (reduction == Reduction::max) return portable::max(a, b);
  if (reduction == Reduction::min) return portable::min(a, b);
  // A mean is a sum until the final division.
  return a + b;
}

}  // namespace

Array convert(const Array& x, DType dtype) {
  return dtype == x.dtype() ? x : rounded_array({dtype, x.shape()}, values_of(x));
}

Array add(const Array& a, const Array& b) {
  return elementwise(a.type(), [&](auto at) { return at(a) + at(b); });
}

Array multiply(const Array& x, float factor) {
  return elementwise(x.type(), [&](auto at) { return at(x) * factor; });
}

Array divide(const Array& x, float divisor) {
  return elementwise(x.type(), [&](auto at) { return at(x) / divisor; });
}

Array swiglu(const Array& gate, const Array& up) {
  return elementwise(gate.type(), [&](auto at) { return portable::silu(at(gate)) * at(up); });
}

Arrays swiglu_backward(const Array& grad_out, const Array& gate, const Array& up) {
  // The product rule on silu(gate) * up.
  const Array grad_gate = elementwise(gate.type(), [&](auto at) {
    return at(grad_out) * at(up) * portable::silu_derivative(at(gate));
  });
  const Array grad_up =
      elementwise(gate.type(), [&](auto at) { return at(grad_out) * portable::silu(at(gate)); });
  return {{"gate", grad_gate}, {"up", grad_up}};
}

Array matmul(const Arrays& in, bool transpose_a, bool transpose_b, DType dtype,
             Arithmetic arithmetic) {
  const MaybeTensorCores tensor_cores =
      internal::TensorCores::of(arithmetic, in.at("a").dtype(), in.at("b").dtype());
  const std::int64_t m = in.at("a").shape()[transpose_a ? 1 : 0];
  const std::int64_t k = in.at("a").shape()[transpose_a ? 0 : 1];
  const std::int64_t n = in.at("b").shape()[transpose_b ? 0 : 1];
  const Values a = values_of(in.at("a"));
  const Values b = values_of(in.at("b"));
  const Values bias = values_if_given(in, "bias");
  Values out = values_or(in, "accumulator", m * n, /*fallback=*/0);
  for (std::int64_t row = 0; row < m; ++row) {
    for (std::int64_t column = 0; column < n; ++column) {
      const auto term = [&](std::int64_t i) {
        return std::pair(a[transpose_a ? (i * m) + row : (row * k) + i],
                         b[transpose_b ? (column * k) + i : (i * n) + column]);
      };
      // The sum along K starts from the accumulator, and the bias is added last.
      float& sum = out[(row * n) + column];
      sum = dot_product(tensor_cores, k, term, sum);
      if (!bias.empty()) sum += bias[column];
    }
  }
  return rounded_array({dtype, {m, n}}, out);
}

Array reduce(const std::vector<Array>& members, Reduction reduction) {
  return elementwise(members.front().type(), [&](auto at) {
    float total = at(members.front());
    for (const Array& member : std::span(members).subspan(1)) {
      total = reduce_pair(total, at(member), reduction);
    }
    return reduction == Reduction::mean ? total / static_cast<float>(members.size()) : total;
  });
}

}  // namespace twinrank::twin
