// Runs one problem on the GPUs: uploads the inputs, runs the algorithm once as a warm-up and then
// for each timed run, and downloads the outputs.

#include "job.h"

#include <algorithm>
#include <functional>

#include "gather_to_host.h"
#include "gpu_executor.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/run.h"

namespace twinrank::cuda {
namespace {

using Inputs = std::vector<Named<internal::Input>>;

/// Compares a hash of the job across processes. Processes that queued different operations would
/// match the wrong messages, and processes with different inputs would silently mix their results.
void require_same_job(ProcessSet& processes, const Options& options, const Algorithm& algorithm,
                      const Problem& problem) {
  std::string text = fmt::format(
      "{} {} {} {} {}", algorithm.name, to_string(problem.arithmetic), options.timed_runs,
      options.digests, options.schedule_seed ? fmt::to_string(*options.schedule_seed) : "");
  for (const auto& [name, value] : problem.parameters.values()) text += name + to_string(value);
  for (const Arrays& arrays : problem.inputs) {
    text += '\n';
    for (const auto& [name, array] : arrays) {
      const std::string_view bytes(reinterpret_cast<const char*>(array.bytes().data()),
                                   array.bytes().size());
      text += fmt::format("{} {} {}", name, array.type(), std::hash<std::string_view>()(bytes));
    }
  }
  const std::size_t own = std::hash<std::string>()(text);
  const std::vector<std::size_t> all =
      processes.all_gather_value(own, {"starting the run together"});
  const auto other = std::ranges::find_if(all, [&](std::size_t hash) { return hash != own; });
  if (other != all.end()) {
    internal::refuse(
        "processes {} and {} have different problems; give every process the same file and flags",
        processes.index(), other - all.begin());
  }
}

/// Uploads the inputs of this process's ranks. Other processes' ranks get only shapes and dtypes.
Inputs upload_inputs(Devices& devices, const Placement& placement, const Problem& problem) {
  constexpr Activity kUploading{"copying the inputs"};
  Inputs inputs(problem.inputs.size());
  for (int rank = 0; rank < problem.world_size(); ++rank) {
    const int gpu = placement.gpu_of(rank);
    for (const auto& [name, array] : problem.inputs[rank]) {
      internal::Input& input = inputs[rank][name] = {array.type()};
      if (!devices.is_local(gpu)) continue;
      input.storage = devices.allocate(gpu, array.type().size_bytes(),
                                       devices.use(gpu).compute_stream(), kUploading);
      devices.upload(gpu, input.storage.get(), array.bytes(), kUploading);
    }
    if (!devices.is_local(gpu)) continue;
    Gpu& device = devices.use(gpu);
    devices.events().record(device, device.compute_stream(), kUploading);
  }
  // Operations do not wait for the inputs, so the uploads must finish before any stream starts.
  devices.events().drain();
  return inputs;
}

/// One run's outputs, which are still on the GPUs, the values that its ranks copied to the host
/// with `read`, and its wall-clock time.
struct RunResult {
  internal::RunOutcome outcome;
  internal::Reads reads;
  Watchdog::Seconds time;
};

RunResult run_once(Runtime& runtime, const Placement& placement, const Algorithm& algorithm,
                   Arithmetic arithmetic, const internal::RunRequest& request) {
  GpuExecutor executor(runtime, placement, arithmetic);
  const auto start = std::chrono::steady_clock::now();
  internal::RunOutcome outcome = internal::run_description(algorithm, request, executor);
  executor.finish();
  const Watchdog::Seconds own_time = std::chrono::steady_clock::now() - start;
  executor.raise_failed_checks();
  // The run takes as long as the slowest process. This all-gather is also the barrier before the
  // next run.
  const auto times = runtime.processes.all_gather_value(own_time, {"ending the run together"});
  return {std::move(outcome), executor.reads(), std::ranges::max(times)};
}

std::vector<Arrays> fetch_outputs(Runtime& runtime, const Placement& placement,
                                  const std::vector<Named<internal::Operand>>& outputs) {
  std::vector<GpuTensor> tensors;
  for (int rank = 0; rank < placement.world_size; ++rank) {
    for (const auto& [name, tensor] : outputs[rank]) {
      tensors.push_back({placement.gpu_of(rank), tensor});
    }
  }
  const std::vector<Array> values = gather_to_host(runtime, tensors, {"gathering the outputs"});
  std::vector<Arrays> arrays(outputs.size());
  auto value = values.begin();
  for (int rank = 0; rank < placement.world_size; ++rank) {
    for (const auto& [name, tensor] : outputs[rank]) arrays[rank].emplace(name, *value++);
  }
  return arrays;
}

}  // namespace

Results run_job(Runtime& runtime, const Options& options, const Algorithm& algorithm,
                const Problem& problem, const Parameters& parameters) {
  if (runtime.processes.size() > 1)
    require_same_job(runtime.processes, options, algorithm, problem);
  const Placement placement(problem.world_size(), runtime.devices.count());
  const Inputs inputs = upload_inputs(runtime.devices, placement, problem);
  internal::RunRequest request{.world_size = problem.world_size(),
                               .parameters = parameters,
                               .inputs = [&](int rank) { return inputs[rank]; },
                               .schedule_seed = options.schedule_seed,
                               .digests = options.digests};
  // The first run is not timed, because it creates the communicators and fills the memory pools.
  RunResult result = run_once(runtime, placement, algorithm, problem.arithmetic, request);
  Results results{.operations = std::move(result.outcome.operations)};
  // Digests, the hashes of each operation's outputs, synchronise after every operation, so only the
  // untimed run records them. The outputs must come from that same run.
  if (options.digests) results.outputs = fetch_outputs(runtime, placement, result.outcome.outputs);
  request.digests = false;
  auto fastest = Watchdog::Seconds::max();
  for (int run = 0; run < options.timed_runs; ++run) {
    // Frees the previous run's outputs first, so that two runs' outputs are never held together.
    result = {};
    result = run_once(runtime, placement, algorithm, problem.arithmetic, request);
    fastest = std::min(fastest, result.time);
  }

  if (!options.digests) results.outputs = fetch_outputs(runtime, placement, result.outcome.outputs);
  if (options.timed_runs > 0) {
    results.measurement = {fastest, placement.gpus, runtime.devices.name(),
                           internal::workload_of(problem, std::move(result.reads))};
  }
  return results;
}

}  // namespace twinrank::cuda
