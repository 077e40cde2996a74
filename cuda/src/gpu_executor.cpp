#include "gpu_executor.h"

#include <algorithm>
#include <set>
#include <utility>

#include "fetch.h"
#include "operations/operations.h"

namespace twinrank::cuda {
namespace {

using internal::Step;

const op::Read* read_in(const Step& step) {
  return std::get_if<op::Read>(&std::get<op::Compute>(step.operation));
}

}  // namespace

GpuExecutor::GpuExecutor(Machine& machine, const Placement& placement, Arithmetic arithmetic)
    : machine_(machine),
      placement_(placement),
      arithmetic_(arithmetic),
      checks_(machine.devices),
      tickets_(placement.world_size) {}

void GpuExecutor::compute(std::span<internal::Chain> chains) {
  queue_batches();
  std::vector<Step> reads;
  for (internal::Chain& chain : chains) {
    for (; !chain.empty(); chain.pop_front()) {
      queue_step(chain.front());
      if (read_in(chain.front()) != nullptr) reads.push_back(std::move(chain.front()));
    }
  }
  if (!reads.empty()) answer_reads(reads);
}

void GpuExecutor::queue_step(const Step& step) {
  const Part part(step);
  machine_.watch.note(part.activity);
  const int gpu = placement_.gpu_of(step.rank);
  if (!machine_.devices.is_local(gpu)) return;
  Gpu& device = machine_.devices.use(gpu);
  make_wait(device.compute_stream(), part);
  Launcher launcher(machine_.devices, gpu, device.compute_stream(), part.activity);
  queue_operation(launcher, checks_, std::get<op::Compute>(step.operation), arithmetic_);
  set_ticket(part, machine_.devices.timeline().record(device, launcher.stream(), part.activity));
}

void GpuExecutor::answer_reads(std::span<const Step> steps) {
  Devices& devices = machine_.devices;
  std::vector<Held> tensors;
  std::set<int> idle_gpus;
  for (const Step& step : steps) {
    const int gpu = placement_.gpu_of(step.rank);
    tensors.push_back({gpu, read_in(step)->x});
    if (!devices.is_local(gpu) || !idle_gpus.insert(gpu).second) continue;
    Gpu& device = devices.use(gpu);
    Timeline& timeline = devices.timeline();
    timeline.wait(timeline.record(device, device.compute_stream(), Activity::of(step)));
    checks_.raise_failure(gpu);
  }
  const std::vector<Array> values = fetch(machine_, tensors, Activity::of(steps.front()));
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const op::Read& read = *read_in(steps[i]);
    *read.result = values[i];
    reads_[{steps[i].rank, read.name}].push_back(values[i]);
  }
}

void GpuExecutor::run_collectives(std::span<const internal::MatchedCollective> collectives) {
  queue_batches();
  for (const internal::MatchedCollective& collective : collectives) {
    std::vector<Part> parts;
    parts.reserve(collective.size());
    for (const Step* step : collective) parts.emplace_back(*step);
    communicate(channel_of(*collective.front()), parts,
                [&](const Route& route) { queue_collective(route, collective); });
  }
}

// Core hands messages over one at a time. They are held back until something may depend on them,
// so that an exchange's sends and receives run together, as one NCCL group.
void GpuExecutor::transfer(const internal::Transfer& transfer) {
  const auto& [sender, sent, receiver, received] = transfer;
  if (follows_a_batched_step(*sender) || follows_a_batched_step(*receiver)) queue_batches();
  const Channel& channel = channel_of(*sender);
  const auto known = std::ranges::find(batches_, &channel, &Batch::channel);
  Batch& batch = known != batches_.end() ? *known : batches_.emplace_back(Batch{&channel});
  for (const Step* step : {sender, receiver}) {
    if (batched_steps_.emplace(step->rank, step->end).second) batch.parts.emplace_back(*step);
  }
  const Route route = route_for(channel, Activity::of(*receiver));
  const std::int64_t size_bytes = sent->payload.size_bytes();
  const Place to = route.allocate(placement_.gpu_of(receiver->rank), size_bytes);
  received->payload.bind(to.memory);
  batch.messages.push_back({route.place_of(sender->rank, sent->payload), to, size_bytes});
}

bool GpuExecutor::follows_a_batched_step(const Step& step) const {
  const auto batched = batched_steps_.find(step.rank);
  return batched != batched_steps_.end() &&
         (batched->second.stream != step.end.stream || batched->second.steps != step.end.steps);
}

void GpuExecutor::queue_batches() {
  batched_steps_.clear();
  for (const Batch& batch : std::exchange(batches_, {})) {
    communicate(*batch.channel, batch.parts,
                [&](const Route& route) { route.move(batch.messages); });
  }
}

template <typename Queue>
void GpuExecutor::communicate(const Channel& channel, std::span<const Part> parts,
                              const Queue& queue) {
  std::map<int, std::vector<const Part*>> local_parts;
  for (const Part& part : parts) {
    const int gpu = placement_.gpu_of(part.activity.rank);
    if (!machine_.devices.is_local(gpu)) continue;
    make_wait(channel.ports.at(gpu).stream, part);
    local_parts[gpu].push_back(&part);
  }
  if (local_parts.empty()) return;
  queue(route_for(channel, local_parts.begin()->second.front()->activity));
  for (const auto& [gpu, on_gpu] : local_parts) {
    const Ticket ticket = machine_.devices.timeline().record(
        machine_.devices.use(gpu), channel.ports.at(gpu).stream, on_gpu.front()->activity);
    for (const Part* part : on_gpu) set_ticket(*part, ticket);
  }
}

const Channel& GpuExecutor::channel_of(const Step& step) {
  const Channel*& channel = channels_[step.group];
  if (channel == nullptr) channel = &machine_.transport.channel_for(*step.group, placement_);
  return *channel;
}

Route GpuExecutor::route_for(const Channel& channel, const Activity& activity) {
  machine_.watch.note(activity);
  return {machine_.devices, machine_.transport, placement_, channel, activity};
}

void GpuExecutor::make_wait(cudaStream_t stream, const Part& part) {
  for (const internal::StreamEvent& wait : part.waits) {
    machine_.devices.timeline().make_wait(
        stream, tickets_[part.activity.rank].at(wait.stream).at(wait.steps - 1));
  }
}

// An exchange whose messages were matched at different times keeps the ticket of the last.
void GpuExecutor::set_ticket(const Part& part, Ticket ticket) {
  std::vector<std::vector<Ticket>>& streams = tickets_[part.activity.rank];
  streams.resize(std::max<std::size_t>(streams.size(), part.end.stream + 1));
  streams[part.end.stream].resize(part.end.steps);
  streams[part.end.stream].back() = ticket;
}

std::vector<Array> GpuExecutor::to_host(std::span<const internal::RankTensor> tensors) {
  finish();
  std::vector<Held> held;
  held.reserve(tensors.size());
  for (const auto& [rank, tensor] : tensors) held.push_back({placement_.gpu_of(rank), tensor});
  return fetch(machine_, held, {"gathering results for their digests"});
}

void GpuExecutor::finish() {
  queue_batches();
  machine_.devices.timeline().drain();
}

void GpuExecutor::raise_failed_checks() {
  for (int gpu = 0; gpu < placement_.gpus; ++gpu) checks_.raise_failure(gpu);
}

}  // namespace twinrank::cuda
