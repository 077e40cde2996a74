// Checks an algorithm's parameters and inputs before any rank runs, builds a Workload (shapes only)
// from settings, and generates a Problem (shapes and values) from a Workload.

#include "twinrank/core/algorithm.h"

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory_limit.h"
#include "twinrank/core/internal/random.h"

namespace twinrank {
namespace {

using internal::refuse;

void check_world_size(std::int64_t world_size) {
  if (world_size < 1 || world_size > kMaxWorldSize) {
    refuse("the world has {} ranks; use 1 to {}", world_size, kMaxWorldSize);
  }
}

void check_input_names(std::span<const std::string> known, const WorldTypes& inputs) {
  for (int rank = 0; rank < inputs.listed(); ++rank) {
    for (const auto& [name, type] : inputs[rank]) {
      if (std::ranges::find(known, name) == known.end()) {
        refuse("rank {}: unknown input {} ({}); {}", rank, internal::in_quotes(name), type,
               internal::suggest(name, known));
      }
    }
  }
}

/// Runs the checks that need no tensor values. Returns the parameters with their defaults added.
Parameters check_types(const Algorithm& algorithm, const Parameters& given,
                       const WorldTypes& inputs) {
  Parameters parameters = resolve(algorithm.parameters, given);
  for (const Option& option : algorithm.parameters) {
    if (option.required && !parameters.contains(option.name)) {
      refuse("parameter '{}' is missing, and {} needs it; set it to {}", option.name,
             algorithm.name, accepted_values(option));
    }
  }
  if (!algorithm.inputs.empty()) check_input_names(algorithm.inputs, inputs);
  if (algorithm.check) algorithm.check(parameters, inputs);
  return parameters;
}

void require_room_for_inputs(const Workload& workload) {
  double total_bytes = 0;
  for (int rank = 0; rank < workload.world_size; ++rank) {
    for (const auto& [name, type] : workload.input_types(rank)) {
      total_bytes += static_cast<double>(type.size_bytes());
    }
  }
  internal::require_memory("the inputs take", total_bytes, internal::kEstimateInstead);
}

}  // namespace

Parameters check_problem(const Algorithm& algorithm, const Problem& problem) {
  check_world_size(std::ssize(problem.inputs));
  std::vector<TensorTypes> types(problem.inputs.size());
  for (std::size_t rank = 0; rank < types.size(); ++rank) {
    for (const auto& [name, array] : problem.inputs[rank]) types[rank].emplace(name, array.type());
  }
  Parameters parameters = check_types(algorithm, problem.parameters, WorldTypes(std::move(types)));
  if (algorithm.check_values) algorithm.check_values(parameters, problem.inputs);
  return parameters;
}

Parameters check_workload(const Algorithm& algorithm, const Workload& workload) {
  check_world_size(workload.world_size);
  // If all ranks have the same input types, one copy of the types is checked, whatever the world
  // size.
  if (const auto* same = workload.input_types.target<SameOnEveryRank>()) {
    return check_types(algorithm, workload.parameters, WorldTypes(workload.world_size, *same));
  }
  std::vector<TensorTypes> types(workload.world_size);
  for (int rank = 0; workload.input_types && rank < workload.world_size; ++rank) {
    types[rank] = workload.input_types(rank);
  }
  return check_types(algorithm, workload.parameters, WorldTypes(std::move(types)));
}

Workload make_workload(const Algorithm& algorithm, int world_size, const Parameters& settings) {
  check_world_size(world_size);
  std::vector<Option> options = algorithm.parameters;
  options.insert(options.end(), algorithm.sizes.begin(), algorithm.sizes.end());
  const Parameters resolved = resolve(options, settings);

  // The workload keeps only the parameters. The sizes go to `algorithm.size` alone.
  Workload workload{.world_size = world_size, .input_types = SameOnEveryRank{}};
  for (const Option& option : algorithm.parameters) {
    if (resolved.contains(option.name)) {
      workload.parameters.set(option.name, resolved.values().at(option.name));
    }
  }
  if (algorithm.size) algorithm.size(resolved, workload);
  check_workload(algorithm, workload);
  return workload;
}

Problem generate(const Workload& workload, std::uint64_t seed, const Backend& backend) {
  require_room_for_inputs(workload);
  if (workload.draw_inputs) return {workload.parameters, workload.draw_inputs(seed, backend)};
  Problem problem{workload.parameters, std::vector<Arrays>(workload.world_size)};
  for (int rank = 0; rank < workload.world_size; ++rank) {
    for (const auto& [name, type] : workload.input_types(rank)) {
      problem.inputs[rank].emplace(name, internal::Random(seed, name, rank).array(type));
    }
  }
  return problem;
}

}  // namespace twinrank
