#include "entries.h"

#include <algorithm>
#include <utility>

#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"

namespace twinrank {

std::span<const Algorithm> catalogue() {
  static const std::vector<Algorithm> kAlgorithms = {
      entries::ring_attention_forward(), entries::ring_attention_backward(), entries::moe()};
  return kAlgorithms;
}

const Algorithm& find_algorithm(std::string_view name) {
  const auto found = std::ranges::find(catalogue(), name, &Algorithm::name);
  if (found == catalogue().end()) {
    internal::refuse("unknown algorithm {}; {}", internal::in_quotes(name),
                     internal::suggest(name, internal::names_of(catalogue())));
  }
  return *found;
}

namespace entries {

Option dp_option() {
  return count_option("dp", "data-parallel copies, each on world / dp consecutive ranks", 1);
}

Option dtype_option() {
  return choice_option("dtype", "type of the tensors", {"float32", "bfloat16", "float16"});
}

Option backward_option() {
  return flag_option("backward", "add the outputs' gradients, so that the backward pass runs too");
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
  return parse_dtype(settings.text("dtype")).value_or(DType::float32);
}

std::function<TensorTypes(int)> same_on_every_rank(TensorTypes types) {
  return [types = std::move(types)](int /*rank*/) { return types; };
}

int group_size(const Parameters& parameters, std::int64_t world_size) {
  const std::int64_t copies = parameters.integer("dp");
  if (world_size % copies != 0) {
    internal::refuse(
        "parameter 'dp' is {}, which does not divide a world of {} ranks; use a divisor of {}",
        copies, world_size, world_size);
  }
  return static_cast<int>(world_size / copies);
}

Mesh copies_of(const char* name, const Rank& rank, const Parameters& parameters) {
  const int size = group_size(parameters, rank.world_size());
  return {rank, {{"dp", rank.world_size() / size}, {name, size}}};
}

}  // namespace entries
}  // namespace twinrank
