// The options and helpers that the catalogue's entries (the built-in algorithms) share. A group is
// the ranks of one data-parallel replica.

#include "entries.h"

#include <utility>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/core/internal/number_format.h"

namespace twinrank::entries {

Option dp_option() {
  return count_option("dp", "data-parallel size; each replica has world / dp consecutive ranks",
                      /*fallback=*/1);
}

Option dtype_option() {
  return choice_option("dtype", "type of the tensors", internal::working_float_names());
}

Option backward_option() {
  return flag_option("backward", "add output gradients as inputs, so the backward pass runs too");
}

Option seq_option() {
  return count_option("seq", "tokens in the whole sequence; the default is 64 per rank",
                      /*fallback=*/std::nullopt, /*minimum=*/0);
}

Option flag_option(std::string name, std::string help, bool fallback) {
  return {std::move(name), Option::Kind::flag, std::move(help), std::int64_t{fallback ? 1 : 0}};
}

Option choice_option(std::string name, std::string help, std::vector<std::string> choices) {
  Option option{std::move(name), Option::Kind::choice, std::move(help), choices.front()};
  option.choices = std::move(choices);
  return option;
}

Option count_option(std::string name, std::string help, std::optional<std::int64_t> fallback,
                    std::int64_t minimum) {
  Option option{std::move(name), Option::Kind::integer, std::move(help)};
  if (fallback) option.fallback = *fallback;
  option.minimum = static_cast<double>(minimum);
  return option;
}

DType dtype_setting(const Parameters& settings) {
  const std::string& name = settings.text("dtype");
  if (const std::optional<DType> dtype = parse_dtype(name)) return *dtype;
  internal::refuse("parameter 'dtype' is {}; use {}", internal::in_quotes(name),
                   internal::working_float_list());
}

decltype(Workload::draw_inputs) generate_each_input(const Workload& workload,
                                                    InputGenerator generator) {
  return [world_size = workload.world_size, types_of = workload.input_types,
          generator = std::move(generator)](std::uint64_t seed, const Backend& /*backend*/) {
    std::vector<Arrays> inputs(world_size);
    for (int rank = 0; rank < world_size; ++rank) {
      for (const auto& [name, type] : types_of(rank)) {
        inputs[rank].emplace(name, generator(seed, name, type, rank));
      }
    }
    return inputs;
  };
}

std::int64_t tokens_per_rank(const Parameters& settings, int world_size, int pieces) {
  constexpr std::int64_t kDefaultTokensPerRank = 64;
  const std::int64_t ranks = group_size(settings, world_size);
  const std::int64_t seq = settings.integer_or("seq", kDefaultTokensPerRank * ranks);
  if (seq % (ranks * pieces) != 0) {
    internal::refuse(
        "seq is {}, but with {} on each of {} ranks the length must divide by {}; pad to {}", seq,
        pieces == 1 ? "an equal shard" : "two equal pieces", ranks, ranks * pieces,
        internal::round_up(seq, ranks * pieces));
  }
  return seq / ranks;
}

int group_size(const Parameters& parameters, std::int64_t world_size) {
  const std::int64_t replicas = parameters.integer("dp");
  if (world_size % replicas != 0) {
    internal::refuse(
        "parameter 'dp' is {}, which does not divide a world of {} ranks; use a divisor of {}",
        replicas, world_size, world_size);
  }
  return static_cast<int>(world_size / replicas);
}

void check_each_group(const Parameters& parameters, const WorldTypes& inputs,
                      const std::function<void(InputCheck&)>& check_rank) {
  const int ranks = group_size(parameters, std::ssize(inputs));
  InputCheck check;
  for (int rank = 0; rank < inputs.listed(); ++rank) {
    // Each replica starts with no expected sizes.
    if (rank % ranks == 0) check = InputCheck();
    check.begin_rank(rank, inputs[rank]);
    check_rank(check);
  }
}

Mesh mesh_with_dp(const char* name, const Rank& rank, const Parameters& parameters) {
  const int size = group_size(parameters, rank.world_size());
  return {rank, {{"dp", rank.world_size() / size}, {name, size}}};
}

}  // namespace twinrank::entries
