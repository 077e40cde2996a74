#pragma once

// An entry adapts a description to fixtures and the command: it names the inputs, checks them, and
// knows how to size and draw them.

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

// Options that entries share.

Option dp_option();
Option dtype_option();
Option backward_option();
Option seq_option();
Option flag_option(std::string name, std::string help, bool fallback = false);
/// The first choice is the default.
Option choice_option(std::string name, std::string help, std::vector<std::string> choices);
Option count_option(std::string name, std::string help, std::optional<std::int64_t> fallback,
                    std::int64_t minimum = 1);

DType dtype_setting(const Parameters& settings);

using DrawInput = std::function<Array(std::uint64_t seed, const std::string& name,
                                      const TensorType& type, int rank)>;

/// For `Workload::draw_inputs`: draws each of the workload's inputs by itself.
decltype(Workload::draw_inputs) draw_each(const Workload& workload, DrawInput draw);

/// The size `seq`, of a whole sequence, divided among the group's ranks in `pieces` pieces each.
std::int64_t tokens_per_rank(const Parameters& settings, int world_size, int pieces = 1);

/// The size of the group that runs one of the `dp` copies. Throws InputError.
int group_size(const Parameters& parameters, std::int64_t world_size);

/// Calls `check_rank` for each rank, with a check that remembers the earlier ranks of its group.
void check_each_group(const Parameters& parameters, const WorldTypes& inputs,

                      const std::function<void(InputCheck&)>& check_rank);

/// The axes "dp" and `name`.
Mesh copies_of(const char* name, const Rank& rank, const Parameters& parameters);

}  // namespace twinrank::entries
