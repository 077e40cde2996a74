#include "engine/call.h"
#include "twinrank/core/ops.h"

namespace twinrank {

using internal::Call;

Tensor convert(const Tensor& x, DType dtype, Site site) {
  Call call("convert", x, site);
  if (x.dtype() == dtype) return x;
  call.require_float("x", x);
  call.require_float_result(dtype);
  Tensor out = call.allocate({dtype, x.shape()});
  call.submit(op::Convert{call.use(x), call.use(out)});
  return out;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): taking `a` is what frees it for reuse.
Tensor add(Tensor a, const Tensor& b, Site site) {
  Call call("add", a, site);
  call.require_float("a", a);
  call.require_float("b", b, a.shape());
  Tensor out = call.allocate(a.type(), a);
  call.submit(op::Add{call.use(a), call.use(b), call.use(out)});
  return out;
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
