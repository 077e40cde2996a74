#pragma once

// An entry adapts a description to fixtures and the command: it names the inputs, checks them, and
// knows how to size and draw them.

#include <cstdint>
#include <string>
#include <vector>

#include "twinrank/core/algorithm.h"

namespace twinrank::entries {

Algorithm ring_attention_forward();
Algorithm ring_attention_backward();
Algorithm moe();

// Options that entries share.

Option dp_option();
Option dtype_option();
Option backward_option();
Option flag_option(std::string name, std::string help, bool fallback = false);
/// The first choice is the default.
Option choice_option(std::string name, std::string help, std::vector<std::string> choices);
Option count_option(std::string name, std::string help, std::optional<std::int64_t> fallback,
                    std::int64_t minimum = 1);

DType dtype_setting(const Parameters& settings);

std::function<TensorTypes(int rank)> same_on_every_rank(TensorTypes types);

/// The size of the group that runs one of the `dp` copies. Throws InputError.
int group_size(const Parameters& parameters, std::int64_t world_size);

/// The axes "dp" and `name`.
Mesh copies_of(const char* name, const Rank& rank, const Parameters& parameters);

}  // namespace twinrank::entries
