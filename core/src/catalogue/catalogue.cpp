// The list of built-in algorithms.

#include "twinrank/core/catalogue.h"

#include <algorithm>
#include <iterator>

#include "entries.h"
#include "twinrank/core/internal/format.h"

namespace twinrank {

std::span<const Algorithm> catalogue() {
  static const std::vector<Algorithm> kAlgorithms = [] {
    std::vector<Algorithm> all = {
        entries::ring_attention_forward(), entries::ring_attention_backward(),
        entries::ulysses_attention(),      entries::moe(),
        entries::jagged_all_to_all(),      entries::causal_conv1d(),
        entries::all_gather_linear()};
    std::ranges::move(entries::sequence_parallel(), std::back_inserter(all));
    return all;
  }();
  return kAlgorithms;
}

const Algorithm& find_algorithm(std::string_view name) {
  return internal::find_named(catalogue(), name, "algorithm");
}

}  // namespace twinrank
