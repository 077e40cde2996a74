#include "planning/layers/recorder.h"

#include <algorithm>

#include "twinrank/core/internal/memory.h"

namespace twinrank::simulate {

Recorder::Recorder(const StepShape& shape, const Unit& unit)
    : shape_(shape),
      whole_unit_(unit.is_layer() ? kWholeLayer | modules_of(Module::per_op) : 0),
      modules_(whole_unit_) {
  if (unit.is_layer())
    recording_.saved.push_back({.bytes = hidden_bytes(), .only_under = whole_unit_});
}

std::int64_t Recorder::split(std::int64_t size) const {
  return internal::divide_up(size, layout().tp);
}

void Recorder::add(Operation operation) {
  if (whole_unit_ != 0) operation.rerun_by = modules_;
  recording_.operations.push_back(std::move(operation));
}

void Recorder::add_with_saved_output(Operation operation, double output_bytes) {
  add(std::move(operation));
  if (whole_unit_ == 0) return;
  recording_.operations.back().rerun_by &= ~modules_of(Module::per_op);
  recording_.saved.push_back({.bytes = output_bytes, .only_under = modules_of(Module::per_op)});
}

void Recorder::elementwise(Pass pass, double bytes, int kernels) {
  add({.pass = pass,
       .kernel = trace::Declared{.memory_traffic_bytes = bytes / kernels},
       .times = static_cast<double>(kernels)});
}

void Recorder::elementwise_both(double forward_bytes, double backward_bytes, int kernels) {
  elementwise(Pass::forward, forward_bytes, kernels);
  elementwise(Pass::input_gradient, backward_bytes, kernels);
}

decltype(Operation::communication) Recorder::if_needed(const NcclCall& call) const {
  const std::array sizes = {layout().tp, layout().cp, layout().ep, layout().etp};
  if (sizes.at(static_cast<std::size_t>(call.group)) == 1) return {};
  return call;
}

void Recorder::communicate(Pass pass, const NcclCall& call) {
  Operation operation{.pass = pass, .communication = if_needed(call)};
  if (std::holds_alternative<NcclCall>(operation.communication)) add(std::move(operation));
}

void Recorder::save(double bytes, Modules producers) {
  recording_.saved.push_back({bytes, whole_unit_ == 0 ? 0 : modules_ | producers});
}

void Recorder::save_input(double bytes, Modules producers) {
  recording_.saved.push_back({bytes, whole_unit_ == 0 ? 0 : whole_unit_ | producers});
}

void Recorder::hold_briefly(double bytes) {
  recording_.transient_bytes = std::max(recording_.transient_bytes, bytes);
}

void Recorder::add_weights(std::int64_t count) {
  recording_.dense.add({.all = count, .trained = shape_.settings.lora_rank > 0 ? 0 : count});
}

}  // namespace twinrank::simulate
