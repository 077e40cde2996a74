#include "job.h"

#include <algorithm>
#include <functional>

#include "fetch.h"
#include "gpu_executor.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/run.h"

namespace twinrank::cuda {
namespace {

using Inputs = std::vector<Named<internal::Input>>;

/// Processes that took different steps would pair the wrong messages, and ones with different
/// values would give a mixture.
void require_one_job(Team& team, const Options& options, const Algorithm& algorithm,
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
  const std::vector<std::size_t> all = team.values_of_all(own, {"starting the run together"});
  const auto other = std::ranges::find_if(all, [&](std::size_t hash) { return hash != own; });
  if (other != all.end()) {
    internal::refuse("processes {} and {} have different problems; give all one file and command",
                     team.index(), other - all.begin());
  }
}

/// Other processes' ranks get the types alone.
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
    devices.timeline().record(device, device.compute_stream(), kUploading);
  }
  // To a description, inputs are ready on every stream.
  devices.timeline().drain();
  return inputs;
}

struct Pass {
  internal::RunOutcome outcome;
  internal::Reads reads;
  Watch::Seconds time;
};

Pass run_once(Machine& machine, const Placement& placement, const Algorithm& algorithm,
              Arithmetic arithmetic, const internal::RunRequest& request) {
  GpuExecutor executor(machine, placement, arithmetic);
  const auto start = std::chrono::steady_clock::now();
  internal::RunOutcome outcome = internal::run_description(algorithm, request, executor);
  executor.finish();
  const Watch::Seconds own_time = std::chrono::steady_clock::now() - start;
  executor.raise_failed_checks();
  // This also lines the processes up for the next pass.
  const auto times = machine.team.values_of_all(own_time, {"ending the run together"});
  return {std::move(outcome), executor.reads(), std::ranges::max(times)};
}

std::vector<Arrays> fetch_outputs(Machine& machine, const Placement& placement,
                                  const std::vector<Named<internal::Operand>>& outputs) {
  std::vector<Held> tensors;
  for (int rank = 0; rank < placement.world_size; ++rank) {
    for (const auto& [name, tensor] : outputs[rank]) {
      tensors.push_back({placement.gpu_of(rank), tensor});
    }
  }
  const std::vector<Array> values = fetch(machine, tensors, {"gathering the outputs"});
  std::vector<Arrays> arrays(outputs.size());
  auto value = values.begin();
  for (int rank = 0; rank < placement.world_size; ++rank) {
    for (const auto& [name, tensor] : outputs[rank]) arrays[rank].emplace(name, *value++);
  }
  return arrays;
}

}  // namespace

Results run_job(Machine& machine, const Options& options, const Algorithm& algorithm,
                const Problem& problem, const Parameters& parameters) {
  if (machine.team.size() > 1) require_one_job(machine.team, options, algorithm, problem);
  const Placement placement(problem.world_size(), machine.devices.count());
  const Inputs inputs = upload_inputs(machine.devices, placement, problem);
  internal::RunRequest request{problem.world_size(), parameters,
                               [&](int rank) { return inputs[rank]; }, options.schedule_seed,
                               options.digests};
  Pass pass = run_once(machine, placement, algorithm, problem.arithmetic, request);
  Results results{.operations = std::move(pass.outcome.operations)};
  // Digests must be those of the run whose outputs are given.
  if (options.digests) results.outputs = fetch_outputs(machine, placement, pass.outcome.outputs);
  request.digests = false;
  auto fastest = Watch::Seconds::max();
  for (int run = 0; run < options.timed_runs; ++run) {
    pass = {};
    pass = run_once(machine, placement, algorithm, problem.arithmetic, request);
    fastest = std::min(fastest, pass.time);
  }

  if (!options.digests) results.outputs = fetch_outputs(machine, placement, pass.outcome.outputs);
  if (options.timed_runs > 0) {
    results.measurement = {fastest, placement.gpus, machine.devices.name(),
                           internal::workload_of(problem, std::move(pass.reads))};
  }
  return results;
}

}  // namespace twinrank::cuda
