// Checks the operands of the elementwise operations in ops.h, and queues them.

#include "engine/call.h"
#include "twinrank/core/ops.h"

namespace twinrank {
namespace {

using internal::Call;

Tensor submit_add(Call& call, const Tensor& a, std::int64_t first_element, const Tensor& b) {
  call.require_float("a", a);
  // The output takes over the memory of `a` if the caller moved in the last handle to `a`.
  Tensor out = call.allocate(a.type(), a);
  call.submit(op::Add{first_element, call.use(a), call.use(b), call.use(out)});
  return out;
}

Tensor submit_scale(Call call, const Tensor& x, const op::Scale& scale) {
  call.require_float("x", x);
  Tensor out = call.allocate(x.type());
  call.submit(op::Scale{scale.operand, scale.divides, call.use(x), call.use(out)});
  return out;
}

}  // namespace

Tensor convert(const Tensor& x, DType dtype, Site site) {
  Call call("convert", x, site);
  if (x.dtype() == dtype) return x;
  call.require_float("x", x);
  call.require_float_result(dtype);
  Tensor out = call.allocate({dtype, x.shape()});
  call.submit(op::Convert{call.use(x), call.use(out)});
  return out;
}

// NOLINTBEGIN(performance-unnecessary-value-param): taking `a` by value lets its memory be reused.

Tensor add(Tensor a, const Tensor& b, Site site) {
  Call call("add", a, site);
  call.require_float("b", b, a.shape());
  return submit_add(call, a, /*first_element=*/0, b);
}

Tensor add_to_rows(Tensor a, std::int64_t first_row, const Tensor& b, Site site) {
  Call call("add_to_rows", a, site);
  call.require_float("b", b);
  call.require(a.shape().axes() > 0 && b.shape().axes() > 0 &&
                   a.shape().with(0, b.dim(0)) == b.shape() && first_row >= 0 &&
                   first_row <= a.dim(0) - b.dim(0),
               "{} does not fit in {} from row {}", b.type(), a.type(), first_row);
  return submit_add(call, a, first_row * a.shape().without_leading().elements(), b);
}

// NOLINTEND(performance-unnecessary-value-param)

Tensor multiply(const Tensor& x, float factor, Site site) {
  return submit_scale(Call("multiply", x, site), x, {.operand = factor});
}

Tensor divide(const Tensor& x, float divisor, Site site) {
  return submit_scale(Call("divide", x, site), x, {.operand = divisor, .divides = true});
}

Tensor swiglu(const Tensor& gate, const Tensor& up, Site site) {
  Call call("swiglu", gate, site);
  call.require_float("gate", gate);
  call.require_type("up", up, gate.type());
  Tensor out = call.allocate(gate.type());
  call.submit(op::Swiglu{call.use(gate), call.use(up), call.use(out)});
  return out;
}

SwigluGradients swiglu_backward(const Tensor& grad_out, const Tensor& gate, const Tensor& up,
                                Site site) {
  Call call("swiglu_backward", grad_out, site);
  call.require_float("gate", gate);
  call.require_type("up", up, gate.type());
  call.require_float("grad_out", grad_out, gate.shape());
  SwigluGradients grads{call.allocate(gate.type()), call.allocate(gate.type())};
  call.submit(op::SwigluBackward{call.use(grad_out), call.use(gate), call.use(up),
                                 call.use(grads.gate), call.use(grads.up)});
  return grads;
}

}  // namespace twinrank
