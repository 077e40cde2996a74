#pragma once

// Single operations, as benchmarks of real GPUs time them.

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "twinrank/core/dtype.h"

namespace twinrank {

enum class Collective : std::uint8_t {
  all_reduce,
  all_gather,
  reduce_scatter,
  broadcast,
  reduce,
  all_to_all,
  /// Every rank sends to the next.
  send_recv
};

/// "all-reduce"
std::string_view to_string(Collective collective);
/// It also takes nccl-tests' spellings, such as "alltoall_perf". Throws InputError.
Collective parse_collective(std::string_view name);

/// Whether its size has a part for each rank.
bool is_in_parts(Collective collective);
/// What nccl-tests multiplies size over time by, to get its "bus bandwidth".
double bus_factor(Collective collective, double ranks);

struct CollectiveRun {
  Collective collective = Collective::all_reduce;
  int ranks = 1;
  /// 0 is as the cluster has it.
  int ranks_per_node = 0;
  /// nccl-tests' `size`: the larger of a rank's input and output.
  std::int64_t size_bytes = 0;
};

/// [m, k] x [k, n], without the host's time to launch it.
struct GemmRun {
  DType dtype = DType::bfloat16;
  std::int64_t m = 0, n = 0, k = 0;
};

/// Causal attention, in which the queries are the last of the keys' tokens.
struct AttentionRun {
  DType dtype = DType::bfloat16;
  std::int64_t batch = 0, queries = 0, keys = 0, heads = 0, kv_heads = 0, head_dim = 0;
  bool backward = false;
};

using Run = std::variant<CollectiveRun, GemmRun, AttentionRun>;

/// One measurement.
struct Timing {
  Run run;
  double seconds = 0;
  /// These two are empty where the file does not say.
  std::string site;
  std::string cluster;
  /// "gemm.csv:12"
  std::string place;
};

}  // namespace twinrank
