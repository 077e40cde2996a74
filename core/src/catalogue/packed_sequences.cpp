#include "packed_sequences.h"

#include <algorithm>

#include "entries.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::entries {
namespace {

using internal::refuse;

/// Checks that one rank's cu_seqlens ascends from 0 to the whole group's number of tokens.
void check_boundaries(int rank, const std::vector<std::int64_t>& boundaries, std::int64_t tokens,
                      int ranks) {
  if (const auto descent = std::ranges::is_sorted_until(boundaries); descent != boundaries.end()) {
    refuse(
        "rank {}: input 'cu_seqlens' falls from {} to {} at index {}; give running totals of the "
        "sequences' lengths",
        rank, *(descent - 1), *descent, descent - boundaries.begin());
  }
  if (boundaries.front() != 0 || boundaries.back() != tokens * ranks) {
    refuse(
        "rank {}: input 'cu_seqlens' runs from {} to {}, but {} ranks hold {} tokens each; make "
        "cu_seqlens run from 0 to {}",
        rank, boundaries.front(), boundaries.back(), ranks, tokens, tokens * ranks);
  }
}

}  // namespace

void check_cu_seqlens_type(InputCheck& check) {
  check.integers("cu_seqlens", {"boundaries"});
  if (check.size("boundaries") == 0) {
    check.refuse_input("cu_seqlens", "but must hold at least its leading 0");
  }
}

void check_cu_seqlens_values(std::string_view tokens_input, const Parameters& parameters,
                             std::span<const Arrays> inputs) {
  const int ranks = group_size(parameters, std::ssize(inputs));
  std::vector<std::int64_t> first;
  for (int rank = 0; rank < std::ssize(inputs); ++rank) {
    if (!inputs[rank].contains("cu_seqlens")) continue;
    const std::vector<std::int64_t> boundaries = inputs[rank].at("cu_seqlens").integers();
    check_boundaries(rank, boundaries, inputs[rank].find(tokens_input)->second.shape()[1], ranks);
    if (rank % ranks == 0) first = boundaries;
    if (const auto [ours, theirs] = std::ranges::mismatch(boundaries, first);
        ours != boundaries.end()) {
      refuse(
          "rank {}: input 'cu_seqlens' has {} at index {}, but rank {}'s has {}; give every rank "
          "the same boundaries, those of the whole group's tokens",
          rank, *ours, ours - boundaries.begin(), rank - (rank % ranks), *theirs);
    }
  }
}

}  // namespace twinrank::entries
