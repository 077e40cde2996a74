// Chooses the GPUs that a job uses, allocates their memory, and copies between them and the host.

#include "device/devices.h"

#include <algorithm>

#include "twinrank/core/internal/format.h"

namespace twinrank::cuda {
namespace {

int visible_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  const bool found_none = status == cudaSuccess && count == 0;
  check(found_none ? cudaErrorNoDevice : status, "looking for GPUs");
  return count;
}

/// The number of GPUs in the whole job. `wanted` is Options::gpus, where 0 means every visible GPU.
int gpus_to_use(int wanted, const ProcessSet& processes) {
  const int visible = visible_gpus();
  if (processes.size() > 1) {
    if (wanted > 1) {
      internal::refuse("gpus is {}, but each of several processes drives one GPU; leave gpus unset",
                       wanted);
    }
    return processes.size();
  }
  if (wanted > visible) {
    throw ResourceError(
        fmt::format("{} GPUs were asked for, and this process sees {}; ask for fewer, and ranks "
                    "will share the GPUs",
                    wanted, visible));
  }
  return wanted == 0 ? visible : wanted;
}

[[noreturn]] void report_out_of_memory(const Gpu& gpu, std::int64_t size_bytes,
                                       const Activity& activity) {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes), "asking for the free memory");
  const auto text = [](auto bytes) { return internal::byte_size(static_cast<double>(bytes)); };
  throw ResourceError(fmt::format(
      "{} needs {} on GPU {} ({}), which has {} free of {}; use more GPUs or smaller sizes, or "
      "--backend sim",
      activity.text(), text(size_bytes), gpu.device(), gpu.name(), text(free_bytes),
      text(total_bytes)));
}

}  // namespace

Devices::Devices(int wanted, const ProcessSet& processes, Watchdog& watchdog)
    : is_single_process_(processes.size() == 1),
      process_(processes.index()),
      count_(gpus_to_use(wanted, processes)),
      // A job scheduler such as Slurm may make only one GPU visible to each process.
      own_device_(processes.local_index() % visible_gpus()),
      events_(watchdog, is_single_process_ ? count_ : 1) {}

Gpu& Devices::use(int gpu) {
  Gpu& opened = opened_.try_emplace(gpu, is_single_process_ ? gpu : own_device_).first->second;
  opened.make_current();
  return opened;
}

Storage Devices::allocate(int gpu, std::int64_t size_bytes, cudaStream_t stream,
                          const Activity& activity) {
  MemoryPool& pool = use(gpu).pool();
  std::optional<Storage> memory = pool.try_allocate(size_bytes, stream);
  if (!memory) {
    // The host runs ahead of the GPU, so queued frees may release enough memory. Wait for them,
    // return the cached memory to the driver, and try again.
    events_.drain();
    pool.trim();
    memory = pool.try_allocate(size_bytes, stream);
  }
  if (!memory) report_out_of_memory(use(gpu), size_bytes, activity);
  return *std::move(memory);
}

void Devices::upload(int gpu, std::byte* to, std::span<const std::byte> bytes,
                     const Activity& activity) {
  Gpu& device = use(gpu);
  while (!bytes.empty()) {
    const std::span<std::byte> staging = device.take_staging(bytes.size());
    if (staging.empty()) {
      // The staging buffer is full, so wait for the copies that read it.
      events_.wait(events_.record(device, device.compute_stream(), activity));
      device.reuse_staging();
      continue;
    }
    std::ranges::copy(bytes.first(staging.size()), staging.begin());
    check(cudaMemcpyAsync(to, staging.data(), staging.size(), cudaMemcpyHostToDevice,
                          device.compute_stream()),
          "copying to a GPU");
    to += staging.size();
    bytes = bytes.subspan(staging.size());
  }
}

void Devices::download(int gpu, std::span<std::byte> to, const std::byte* from) {
  if (to.empty()) return;
  Gpu& device = use(gpu);
  check(
      cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, device.compute_stream()),
      "copying from a GPU");
  // This wait also covers every earlier upload, so the staging buffer is free afterwards.
  check(cudaStreamSynchronize(device.compute_stream()), "copying from a GPU");
  device.reuse_staging();
}

}  // namespace twinrank::cuda
