// The simulator's Backend: runs every rank in this process, with CPU kernels.

#include "twinrank/simulate/backend.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "cpu/cpu_executor.h"
#include "cpu/forecast.h"
#include "cpu/kernels/parallel.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory_limit.h"
#include "twinrank/core/internal/run.h"

namespace twinrank::simulate {
namespace {

/// The SIMD kernels called `target`, or the fastest that this CPU supports if `target` is empty.
const Primitives& primitives_for(const std::string& target) {
  for (const Primitives* simd : supported_primitives()) {
    if (target.empty() || simd->name == target) return *simd;
  }
  const std::vector<std::string> known = {"avx512", "avx2", "neon", "scalar"};
  if (std::ranges::find(known, target) == known.end()) {
    internal::refuse("unknown SIMD target {}; {}", internal::in_quotes(target),
                     internal::suggest(target, simd_targets()));
  }
  throw ResourceError(fmt::format("this machine cannot run the {} kernels; choose from {}", target,
                                  fmt::join(simd_targets(), ", ")));
}

/// Shares the input arrays without copying. The Problem keeps its own reference to each array, so
/// no kernel sees a last reference and overwrites an input in place.
Named<internal::Input> borrow(const Arrays& arrays) {
  Named<internal::Input> inputs;
  for (const auto& [name, array] : arrays) {
    inputs.emplace(
        name, internal::Input{array.type(), std::const_pointer_cast<std::byte>(array.storage())});
  }
  return inputs;
}

std::vector<Arrays> to_arrays(const std::vector<Named<internal::Operand>>& outputs) {
  std::vector<Arrays> arrays(outputs.size());
  for (std::size_t rank = 0; rank < outputs.size(); ++rank) {
    for (const auto& [name, operand] : outputs[rank]) {
      arrays[rank].emplace(name, operand.to_array());
    }
  }
  return arrays;
}

/// If `reads` is not null, it gets the values that the ranks copy to the host with `read`.
Results run_on_cpu(const Algorithm& algorithm, const Problem& problem, const Options& options,
                   internal::Reads* reads) {
  const internal::RunRequest request{problem.world_size(), check_problem(algorithm, problem),
                                     [&](int rank) { return borrow(problem.inputs[rank]); },
                                     options.schedule_seed, options.digests};
  const Forecast forecast = forecast_run(algorithm, request);
  internal::require_memory("the run needs at least", forecast.least_memory_bytes,
                           internal::kEstimateInstead);
  CpuExecutor cpu(primitives_for(options.simd_target), problem.arithmetic, reads);
  if (options.progress && forecast.compute_steps > 0) {
    cpu.on_computed([&, done = 0.0](std::int64_t steps) mutable {
      done += static_cast<double>(steps);
      options.progress(std::min(done / forecast.compute_steps, 1.0));
    });
  }
  internal::RunOutcome outcome;
  with_threads(options.threads, [&] { outcome = run_description(algorithm, request, cpu); });
  return {.outputs = to_arrays(outcome.outputs), .operations = std::move(outcome.operations)};
}

}  // namespace

void check_thread_count(int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    internal::refuse("threads is {}; use 1 to {}, or 0 for one thread per core", threads,
                     kMaxThreads);
  }
}

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const Primitives* simd : supported_primitives()) names.emplace_back(simd->name);
  return names;
}

Backend::Backend(Options options) : options_(std::move(options)) {
  check_thread_count(options_.threads);
  if (options_.cluster) internal::check_cluster(*options_.cluster);
  options_.simd_target = primitives_for(options_.simd_target).name;
}

Results Backend::run(const Algorithm& algorithm, const Problem& problem) const {
  internal::Reads reads;
  Results results = run_on_cpu(algorithm, problem, options_, options_.cluster ? &reads : nullptr);
  // The estimate replays the run's own `read` results, so data-dependent sizes are the real ones.
  if (options_.cluster) {
    results.prediction =
        estimate(algorithm, internal::workload_of(problem, std::move(reads)), *options_.cluster);
  }
  return results;
}

Trace Backend::record_trace(const Algorithm& algorithm, const Problem& problem) const {
  internal::Reads reads;
  run_on_cpu(algorithm, problem, options_, &reads);
  return twinrank::record_trace(algorithm, internal::workload_of(problem, std::move(reads)));
}

}  // namespace twinrank::simulate
