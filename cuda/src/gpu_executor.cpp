// Queues a run's steps on this process's GPUs, and orders them across streams with CUDA events. A
// step is one operation on one rank. The core library produces the steps by running each rank's
// description, which is the function that defines the algorithm.

#include "gpu_executor.h"

#include <algorithm>
#include <set>
#include <utility>

#include "gather_to_host.h"
#include "operations/operations.h"

namespace twinrank::cuda {
namespace {

using internal::Step;

const op::Read* as_read(const Step& step) {
  return std::get_if<op::Read>(&std::get<op::Compute>(step.operation));
}

}  // namespace

GpuExecutor::GpuExecutor(Runtime& runtime, const Placement& placement, Arithmetic arithmetic)
    : runtime_(runtime),
      placement_(placement),
      arithmetic_(arithmetic),
      checks_(runtime.devices),
      end_events_(placement.world_size) {}

// Batched messages are launched first, here and in `run_collectives`, because the new steps may
// wait for them. Reads are answered last, so that all ranks share one wait for each GPU.
void GpuExecutor::compute(std::span<internal::ComputeTask> tasks) {
  flush_batches();
  std::vector<Step> reads;
  for (internal::ComputeTask& task : tasks) {
    for (; !task.empty(); task.pop_front()) {
      queue_step(task.front());
      if (as_read(task.front()) != nullptr) reads.push_back(std::move(task.front()));
    }
  }
  if (!reads.empty()) answer_reads(reads);
}

void GpuExecutor::queue_step(const Step& step) {
  const StepInfo info(step);
  runtime_.watchdog.note_progress(info.activity);
  const int gpu = placement_.gpu_of(step.rank);
  if (!runtime_.devices.is_local(gpu)) return;
  Gpu& device = runtime_.devices.use(gpu);
  stream_wait(device.compute_stream(), info);
  Launcher launcher(runtime_.devices, gpu, device.compute_stream(), info.activity);
  queue_operation(launcher, checks_, std::get<op::Compute>(step.operation), arithmetic_);
  set_end_event(info, runtime_.devices.events().record(device, launcher.stream(), info.activity));
}

// A `read` needs a value on the host, so this function synchronises each GPU's compute stream.
// Every process runs every description, so every process needs every value.
void GpuExecutor::answer_reads(std::span<const Step> steps) {
  Devices& devices = runtime_.devices;
  std::vector<GpuTensor> tensors;
  std::set<int> idle_gpus;
  for (const Step& step : steps) {
    const int gpu = placement_.gpu_of(step.rank);
    tensors.push_back({gpu, as_read(step)->x});
    if (!devices.is_local(gpu) || !idle_gpus.insert(gpu).second) continue;
    Gpu& device = devices.use(gpu);
    EventQueue& events = devices.events();
    events.wait(events.record(device, device.compute_stream(), Activity::of(step)));
    checks_.raise_failure(gpu);
  }
  const std::vector<Array> values = gather_to_host(runtime_, tensors, Activity::of(steps.front()));
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const op::Read& read = *as_read(steps[i]);
    *read.result = values[i];
    reads_[{steps[i].rank, read.name}].push_back(values[i]);
  }
}

void GpuExecutor::run_collectives(std::span<const internal::MatchedCollective> collectives) {
  flush_batches();
  for (const internal::MatchedCollective& collective : collectives) {
    std::vector<StepInfo> steps;
    steps.reserve(collective.size());
    for (const Step* step : collective) steps.emplace_back(*step);
    communicate(comm_of(*collective.front()), steps,
                [&](const CommContext& context) { queue_collective(context, collective); });
  }
}

// The core library delivers matched messages one at a time. They are batched until a later step may
// depend on them, so that the sends and receives of one step (an exchange) run concurrently, in one
// NCCL group.
void GpuExecutor::transfer(const internal::Transfer& transfer) {
  const auto& [sender, sent, receiver, received] = transfer;
  if (follows_a_batched_step(*sender) || follows_a_batched_step(*receiver)) flush_batches();
  const GroupComm& comm = comm_of(*sender);
  const auto known = std::ranges::find(batches_, &comm, &Batch::comm);
  Batch& batch = known != batches_.end() ? *known : batches_.emplace_back(Batch{&comm});
  for (const Step* step : {sender, receiver}) {
    if (batched_steps_.emplace(step->rank, step->end).second) batch.steps.emplace_back(*step);
  }
  // The receiver's tensor gets its memory now, although the message is launched later.
  const CommContext context = context_for(comm, Activity::of(*receiver));
  const std::int64_t size_bytes = sent->payload.size_bytes();
  const DeviceBuffer to = context.allocate(placement_.gpu_of(receiver->rank), size_bytes);
  received->payload.bind(to.memory);
  batch.messages.push_back({context.buffer_of(sender->rank, sent->payload), to, size_bytes});
}

// Whether the step's rank already has a different step in the open batches.
bool GpuExecutor::follows_a_batched_step(const Step& step) const {
  const auto batched = batched_steps_.find(step.rank);
  return batched != batched_steps_.end() &&
         (batched->second.stream != step.end.stream || batched->second.steps != step.end.steps);
}

void GpuExecutor::flush_batches() {
  batched_steps_.clear();
  for (const Batch& batch : std::exchange(batches_, {})) {
    communicate(*batch.comm, batch.steps,
                [&](const CommContext& context) { context.exchange(batch.messages); });
  }
}

template <typename Queue>
void GpuExecutor::communicate(const GroupComm& comm, std::span<const StepInfo> steps,
                              const Queue& queue) {
  std::map<int, std::vector<const StepInfo*>> steps_by_gpu;
  for (const StepInfo& info : steps) {
    const int gpu = placement_.gpu_of(info.activity.rank);
    if (!runtime_.devices.is_local(gpu)) continue;
    stream_wait(comm.endpoints.at(gpu).stream, info);
    steps_by_gpu[gpu].push_back(&info);
  }
  if (steps_by_gpu.empty()) return;
  queue(context_for(comm, steps_by_gpu.begin()->second.front()->activity));
  // The steps on one GPU run on the same stream, so they share one end event.
  for (const auto& [gpu, on_gpu] : steps_by_gpu) {
    const EventId id = runtime_.devices.events().record(
        runtime_.devices.use(gpu), comm.endpoints.at(gpu).stream, on_gpu.front()->activity);
    for (const StepInfo* info : on_gpu) set_end_event(*info, id);
  }
}

const GroupComm& GpuExecutor::comm_of(const Step& step) {
  const GroupComm*& comm = comms_[step.group];
  if (comm == nullptr) comm = &runtime_.transport.comm_for(*step.group, placement_);
  return *comm;
}

CommContext GpuExecutor::context_for(const GroupComm& comm, const Activity& activity) {
  runtime_.watchdog.note_progress(activity);
  return {runtime_.devices, runtime_.transport, placement_, comm, activity};
}

// `wait.steps` is the awaited step's number on its stream, counted from 1.
void GpuExecutor::stream_wait(cudaStream_t stream, const StepInfo& info) {
  for (const internal::StreamEvent& wait : info.waits) {
    runtime_.devices.events().stream_wait(
        stream, end_events_[info.activity.rank].at(wait.stream).at(wait.steps - 1));
  }
}

// An exchange whose messages were launched in several batches ends with the last batch's event.
void GpuExecutor::set_end_event(const StepInfo& info, EventId id) {
  std::vector<std::vector<EventId>>& streams = end_events_[info.activity.rank];
  streams.resize(std::max<std::size_t>(streams.size(), info.end.stream + 1));
  streams[info.end.stream].resize(info.end.steps);
  streams[info.end.stream].back() = id;
}

std::vector<Array> GpuExecutor::to_host(std::span<const internal::RankTensor> tensors) {
  finish();
  std::vector<GpuTensor> gpu_tensors;
  gpu_tensors.reserve(tensors.size());
  for (const auto& [rank, tensor] : tensors)
    gpu_tensors.push_back({placement_.gpu_of(rank), tensor});
  return gather_to_host(runtime_, gpu_tensors, {"gathering results for their digests"});
}

void GpuExecutor::finish() {
  flush_batches();
  runtime_.devices.events().drain();
}

void GpuExecutor::raise_failed_checks() {
  for (int gpu = 0; gpu < placement_.gpus; ++gpu) checks_.raise_failure(gpu);
}

}  // namespace twinrank::cuda
