#include "twinrank/core/tensor.h"

#include <utility>

#include "engine/call.h"
#include "twinrank/core/ops.h"

namespace twinrank {

const TensorType& Tensor::type() const {
  if (!value_) throw Fault("a Tensor that holds nothing has no type; was it moved from?");
  return value_->type;
}

Tensor find_tensor(const Tensors& tensors, std::string_view name) {
  const auto found = tensors.find(name);
  return found == tensors.end() ? Tensor{} : found->second;
}

Array read(const Tensor& x, std::string name, Site site) {
  internal::Call call("read", x, site);
  const auto result = std::make_shared<Array>();
  call.submit(op::Read{std::move(name), call.use(x), result});
  call.wait_for_compute();
  return *result;
}

}  // namespace twinrank
