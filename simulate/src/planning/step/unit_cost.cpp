#include "planning/step/unit_cost.h"

#include <algorithm>
#include <cmath>

#include "cost/prices/kernels.h"

namespace twinrank::simulate {
namespace {

std::size_t traffic_index(LayerGroup group) {
  using enum LayerTraffic;
  constexpr std::array kByGroup = {tensor, context, expert, expert};
  return static_cast<std::size_t>(kByGroup.at(static_cast<std::size_t>(group)));
}

// The host runs ahead of the GPU, so the slower of the two sets a pass's time. But a pass has both
// long and short kernels, and the host cannot run far ahead. The 4-norm is 19% above either time
// where they are equal, and close to the larger one elsewhere.
double with_launches(double gpu_seconds, double launch_seconds) {
  const double gpu = gpu_seconds * gpu_seconds;
  const double host = launch_seconds * launch_seconds;
  return std::sqrt(std::sqrt((gpu * gpu) + (host * host)));
}

std::vector<SavedTensor> merged(const std::vector<SavedTensor>& tensors) {
  std::vector<SavedTensor> sums;
  for (const SavedTensor& tensor : tensors) {
    const auto alike = std::ranges::find_if(sums, [&](const SavedTensor& sum) {
      return sum.freed_by == tensor.freed_by && sum.only_under == tensor.only_under;
    });
    if (alike == sums.end()) {
      sums.push_back(tensor);
    } else {
      alike->bytes += tensor.bytes;
    }
  }
  return sums;
}

}  // namespace

GroupShape shape_of(LayerGroup group, const Layout& layout) {
  const std::array<GroupShape, 4> shapes = {
      {{layout.tp, 1}, {layout.cp, layout.tp}, {layout.ep, layout.etp}, {layout.etp, 1}}};
  return shapes.at(static_cast<std::size_t>(group));
}

void PassCost::add(const PassCost& other, double times) {
  compute_seconds += times * other.compute_seconds;
  for (std::size_t i = 0; i < exposed.size(); ++i) exposed[i] += times * other.exposed[i];
  launch_seconds += times * other.launch_seconds;
  extrapolated_seconds += times * other.extrapolated_seconds;
}

PassCost UnitCost::recomputation(Modules recomputed) const {
  PassCost cost;
  for (const auto& [modules, part] : forward_by_modules) {
    if ((modules & recomputed) != 0) cost.add(part);
  }
  return cost;
}

// With ep_overlap, one micro-batch's forward all-to-alls run beside another's backward compute, and
// the reverse.
PassSeconds UnitCost::seconds(Modules recomputed) const {
  const auto& [forward, input_gradient, weight_gradient] = passes;
  PassCost backward = recomputation(recomputed);
  backward.add(input_gradient);
  backward.add(weight_gradient);
  const double forward_seconds = with_launches(forward.gpu_seconds(), forward.launch_seconds);
  const double backward_seconds = with_launches(backward.gpu_seconds(), backward.launch_seconds);
  const auto hidden = [&](const PassCost& pass, double seconds, double compute_beside_seconds) {
    const double overlapped = std::min(pass.expert_traffic_seconds(), compute_beside_seconds);
    if (ep_hidden_share * overlapped == 0) return 0.0;
    return seconds -
           with_launches(pass.gpu_seconds() - (ep_hidden_share * overlapped), pass.launch_seconds);
  };
  return {
      .forward = forward_seconds,
      .input_gradient = backward_seconds - weight_gradient.gpu_seconds(),
      .weight_gradient = weight_gradient.gpu_seconds(),
      .hidden_forward = hidden(forward, forward_seconds,
                               input_gradient.compute_seconds + weight_gradient.compute_seconds),
      .hidden_backward = hidden(backward, backward_seconds, forward.compute_seconds)};
}

double UnitCost::saved_bytes(Modules recomputed) const {
  double bytes = 0;
  for (const SavedTensor& tensor : sizes.saved)
    bytes += tensor.is_saved_under(recomputed) ? tensor.bytes : 0;
  return bytes;
}

double UnitCost::transient_bytes(Modules recomputed) const {
  double bytes = sizes.transient_bytes;
  for (const SavedTensor& tensor : sizes.saved)
    bytes += (tensor.freed_by & recomputed) != 0 ? tensor.bytes : 0;
  return bytes;
}

PassCost UnitPricer::cost_of(const Operation& operation, TrafficLog* log, double runs) const {
  const double launch_seconds = layout_.cuda_graphs ? 0 : framework_.launch_seconds;
  PassCost cost;
  if (operation.kernel) {
    cost.compute_seconds = stream_seconds(*operation.kernel, cluster_);
    cost.launch_seconds = launch_seconds;
  }
  if (std::holds_alternative<std::monostate>(operation.communication)) return cost;
  const auto* call = std::get_if<NcclCall>(&operation.communication);
  const LayerGroup group = call != nullptr ? call->group : LayerGroup::ep;
  const LogEntry entry{log, kLayerTrafficNames.at(traffic_index(group)), runs};
  const GroupShape shape = shape_of(group, layout_);
  const CallTime time =
      call != nullptr ? network_.time_of(call->collective, shape, placement_, call->bytes, entry)
                      : network_.time_of(std::get<DeepEpCall>(operation.communication), shape,
                                         placement_, entry);
  // A kernel beside the call is slowed for as long as both run.
  const double alone = cost.compute_seconds;
  const double both = std::min(alone, time.seconds);
  const double seconds =
      operation.is_pipelined
          ? std::max(alone, time.seconds) + (framework_.overlap_exposed * both)
          : std::max(alone + (cluster_.gpu.overlap_slowdown * both), time.seconds);
  cost.exposed.at(traffic_index(group)) = seconds - alone;
  cost.launch_seconds += launch_seconds;
  cost.extrapolated_seconds = time.extrapolated_seconds;
  return cost;
}

UnitCost UnitPricer::cost_of(Recording recording) const {
  UnitCost cost{.ep_hidden_share = layout_.ep_overlap ? 1 - framework_.overlap_exposed : 0};
  for (const Operation& operation : std::exchange(recording.operations, {})) {
    const PassCost once = cost_of(operation);
    cost.passes.at(static_cast<std::size_t>(operation.pass)).add(once, operation.times);
    if (operation.pass != Pass::forward) continue;
    auto& parts = cost.forward_by_modules;
    auto part = std::ranges::find(parts, operation.rerun_by, &std::pair<Modules, PassCost>::first);
    if (part == parts.end()) part = parts.emplace(part, operation.rerun_by, PassCost{});
    part->second.add(once, operation.times);
  }
  recording.saved = merged(recording.saved);
  cost.sizes = std::move(recording);
  return cost;
}

}  // namespace twinrank::simulate
