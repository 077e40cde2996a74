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
  return stored(type, out);
}

}  // namespace

Array convert(const Array& x, DType dtype) {
  return dtype == x.dtype() ? x : stored({dtype, x.shape()}, values_of(x));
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
  return {{"gate", elementwise(gate.type(),
                               [&](auto at) {
                                 return at(grad_out) * at(up) * portable::silu_slope(at(gate));
                               })},
          {"up", elementwise(gate.type(),
                             [&](auto at) { return at(grad_out) * portable::silu(at(gate)); })}};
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
  const Values bias = values_or(in, "bias", 0, 0);
  Values out = values_or(in, "accumulator", m * n, 0);
  for (std::int64_t row = 0; row < m; ++row) {
    for (std::int64_t column = 0; column < n; ++column) {
      const auto term = [&](std::int64_t i) {
        return std::pair(a[transpose_a ? (i * m) + row : (row * k) + i],
                         b[transpose_b ? (column * k) + i : (i * n) + column]);
      };
      float& sum = out[(row * n) + column];
      sum = dot_in(tensor_cores, k, term, sum);
      if (!bias.empty()) sum += bias[column];
    }
  }
  return stored({dtype, {m, n}}, out);
}

Array reduce(const std::vector<Array>& members, Reduction reduction) {
  return elementwise(members.front().type(), [&](auto at) {
    float total = at(members.front());
    for (const Array& member : std::span(members).subspan(1)) {
      if (reduction == Reduction::product) {
        total *= at(member);
      } else if (reduction == Reduction::max) {
        total = portable::max(total, at(member));
      } else {
        total = reduction == Reduction::min ? portable::min(total, at(member)) : total + at(member);
      }
    }
    return reduction == Reduction::mean ? total / static_cast<float>(members.size()) : total;
  });
}

}  // namespace twinrank::twin
