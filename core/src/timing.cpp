// The names of the collectives, and nccl-tests' definition of their bus bandwidth.

#include "twinrank/core/timing.h"

#include <array>
#include <cctype>
#include <vector>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/timing_extension.h"

namespace twinrank {
namespace {

/// In the order of Collective.
constexpr std::array<std::string_view, 7> kCollectiveNames = {
    "all-reduce", "all-gather", "reduce-scatter", "broadcast", "reduce", "all-to-all", "send-recv"};

/// Lower-cases a name, and drops separators and nccl-tests' suffix: "All_Reduce_perf" ->
/// "allreduce".
std::string bare_name(std::string_view name) {
  std::string bare;
  for (const unsigned char c : name) {
    if (c != '-' && c != '_' && c != ' ') bare += static_cast<char>(std::tolower(c));
  }
  constexpr std::string_view kSuffix = "perf";
  return bare.ends_with(kSuffix) ? bare.substr(0, bare.size() - kSuffix.size()) : bare;
}

}  // namespace

std::string_view to_string(Collective collective) {
  return kCollectiveNames.at(static_cast<std::size_t>(collective));
}

// "In parts" means that the collective's buffer is divided into one shard per rank.
bool is_in_parts(Collective collective) {
  return collective == Collective::all_gather || collective == Collective::reduce_scatter ||
         collective == Collective::all_to_all;
}

// With n ranks, each rank's link carries (n-1)/n of the buffer in an all-gather, a reduce-scatter
// or an all-to-all. An all-reduce is a reduce-scatter followed by an all-gather, so it carries
// twice that.
double bus_factor(Collective collective, double ranks) {
  if (collective == Collective::all_reduce) return 2 * (ranks - 1) / ranks;
  return is_in_parts(collective) ? (ranks - 1) / ranks : 1;
}

Collective parse_collective(std::string_view name) {
  for (std::size_t i = 0; i < kCollectiveNames.size(); ++i) {
    if (bare_name(kCollectiveNames[i]) == bare_name(name)) return static_cast<Collective>(i);
  }
  const std::vector<std::string> known(kCollectiveNames.begin(), kCollectiveNames.end());
  internal::refuse("unknown collective {}; {}", internal::in_quotes(name),
                   internal::suggest(name, known));
}

std::string_view internal::precision_name(Precision precision) {
  constexpr std::array kPrecisionNames = {"bfloat16", "fp8", "fp8_block", "nvfp4"};
  return kPrecisionNames.at(static_cast<std::size_t>(precision));
}

}  // namespace twinrank
