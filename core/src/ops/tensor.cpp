// Tensor, the handle to a rank's GPU memory, and `read`, which copies a tensor to the host.
//
// Handles are counted separately from the shared_ptr, which queued operations also hold. In a
// rank's predicted memory, a tensor is then freed when the algorithm's code drops its last handle,
// however many queued operations have yet to run. A view counts as a handle to its `owner()`, the
// tensor whose memory it shares.

#include "twinrank/core/tensor.h"

#include <utility>

#include "engine/call.h"
#include "twinrank/core/ops.h"

namespace twinrank {

Tensor::Tensor(std::shared_ptr<internal::Value> value) : value_(std::move(value)) {
  if (value_) ++value_->owner().tensors;
}

Tensor::Tensor(const Tensor& other) : Tensor(other.value_) {}

Tensor& Tensor::operator=(Tensor other) noexcept {
  value_.swap(other.value_);
  return *this;
}

Tensor::~Tensor() {
  if (!value_) return;
  internal::Value& owner = value_->owner();
  if (--owner.tensors == 0) owner.memory->free(owner);
}

const TensorType& Tensor::type() const {
  if (!value_) throw Fault("an empty Tensor has no type; was the Tensor moved from?");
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
  // Suspends this rank until the executor has filled in `result`.
  call.wait_for_compute();
  return *result;
}

}  // namespace twinrank
