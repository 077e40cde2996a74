#pragma once

// The catalogue lists the built-in algorithms. Each entry wraps the function that one rank runs as
// an Algorithm, which the `twinrank` command and fixture files refer to by name. The entry names
// the inputs and outputs, checks the inputs, and derives input shapes and random inputs from sizes
// such as `seq`.

#include <cstdint>
#include <string>
#include <vector>

#include "input_check.h"
#include "twinrank/core/algorithm.h"

namespace twinrank::entries {

Algorithm ring_attention_forward();
Algorithm ring_attention_backward();
Algorithm ulysses_attention();
Algorithm moe();
Algorithm jagged_all_to_all();
std::vector<Algorithm> sequence_parallel();
Algorithm all_gather_linear();
Algorithm causal_conv1d();

// Options that several entries share, and helpers for declaring options.

Option dp_option();
Option dtype_option();
Option backward_option();
Option seq_option();
/// `fallback` is the default value.
Option flag_option(std::string name, std::string help, bool fallback = false);
/// The first choice is the default.
Option choice_option(std::string name, std::string help, std::vector<std::string> choices);
/// An integer of at least `minimum`. `fallback` is the default value, if there is one.
Option count_option(std::string name, std::string help, std::optional<std::int64_t> fallback,
                    std::int64_t minimum = 1);

/// The value of the `dtype_option`.
DType dtype_setting(const Parameters& settings);

using InputGenerator = std::function<Array(std::uint64_t seed, const std::string& name,
                                           const TensorType& type, int rank)>;

/// Builds a `Workload::draw_inputs` that calls `generator` once for each input of each rank.
decltype(Workload::draw_inputs) generate_each_input(const Workload& workload,
                                                    InputGenerator generator);

/// The setting `seq` divided by the group's size. Throws InputError unless each rank's shard can be
/// cut into `pieces` equal pieces.
std::int64_t tokens_per_rank(const Parameters& settings, int world_size, int pieces = 1);

/// The number of ranks in one data-parallel replica. Throws InputError unless `dp` divides the
/// world size.
int group_size(const Parameters& parameters, std::int64_t world_size);

/// Calls `check_rank` for each rank. The ranks of one replica share an InputCheck, so their sizes
/// must agree, while different replicas may differ.
void check_each_group(const Parameters& parameters, const WorldTypes& inputs,
                      const std::function<void(InputCheck&)>& check_rank);

/// The mesh ["dp", name], whose inner axis is the group that runs the algorithm.
Mesh mesh_with_dp(const char* name, const Rank& rank, const Parameters& parameters);

}  // namespace twinrank::entries
