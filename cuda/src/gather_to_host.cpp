// Copies tensors from the GPUs of all processes to host memory in every process.

#include "gather_to_host.h"

namespace twinrank::cuda {

// Each process packs its tensors into one host buffer, so a single all-gather exchanges them all.
std::vector<Array> gather_to_host(Runtime& runtime, std::span<const GpuTensor> tensors,
                                  const Activity& activity) {
  constexpr std::int64_t kAlignmentBytes = 64;
  // Every process knows all the sizes, so each computes the same layout for every buffer.
  Devices& devices = runtime.devices;
  std::vector<std::int64_t> total_bytes(runtime.processes.size());
  std::vector<std::int64_t> offsets_bytes;
  for (const auto& [gpu, tensor] : tensors) {
    std::int64_t& total = total_bytes[devices.process_of(gpu)];
    offsets_bytes.push_back(total);
    total += internal::round_up(tensor.size_bytes(), kAlignmentBytes);
  }
  std::vector<Storage> buffers;
  std::vector<std::span<std::byte>> parts;
  parts.reserve(total_bytes.size());
  for (const std::int64_t size_bytes : total_bytes) {
    parts.emplace_back(buffers.emplace_back(internal::allocate_bytes(size_bytes)).get(),
                       size_bytes);
  }

  // Each array is a view of its owner's buffer. This process fills its own buffer here, and the
  // all-gather then fills the others.
  std::vector<Array> arrays;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto& [gpu, tensor] = tensors[i];
    const int process = devices.process_of(gpu);
    const std::span<std::byte> bytes =
        parts[process].subspan(offsets_bytes[i], tensor.size_bytes());
    runtime.watchdog.note_progress(activity);
    if (devices.is_local(gpu)) devices.download(gpu, bytes, tensor.data());
    arrays.emplace_back(tensor.type(), Storage(buffers[process], bytes.data()));
  }
  runtime.processes.all_gather(parts, activity);
  return arrays;
}

}  // namespace twinrank::cuda
