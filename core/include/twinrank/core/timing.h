#pragma once

// Measured times of single collectives, GEMMs and attention kernels, as benchmarks such as
// nccl-tests report them. Calibration fits a Cluster to a list of these.

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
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
  /// Every rank sends to the next rank, as in nccl-tests' sendrecv.
  send_recv
};

/// The name with hyphens: "all-reduce".
std::string_view to_string(Collective collective);
/// The inverse of `to_string`, which also accepts nccl-tests' spellings, such as "alltoall_perf".
/// Throws InputError.
Collective parse_collective(std::string_view name);

/// Whether the collective's buffer is divided into a shard per rank: true for all-gather,
/// reduce-scatter and all-to-all.
bool is_in_parts(Collective collective);
/// The ratio of nccl-tests' bus bandwidth (busbw) to its algorithm bandwidth (algbw, size / time).
double bus_factor(Collective collective, double ranks);

struct CollectiveRun {
  Collective collective = Collective::all_reduce;
  int ranks = 1;
  /// 0 means the cluster's own setting.
  int ranks_per_node = 0;
  /// nccl-tests' `size`: the larger of a rank's input and output.
  std::int64_t size_bytes = 0;
};

/// The GEMM [m, k] x [k, n]. Its time is GPU time, without the launch on the host.
struct GemmRun {
  DType dtype = DType::bfloat16;
  std::int64_t m = 0, n = 0, k = 0;
};

/// Causal attention. With fewer queries than keys, the queries are the last tokens of the sequence.
struct AttentionRun {
  DType dtype = DType::bfloat16;
  std::int64_t batch = 0, queries = 0, keys = 0, heads = 0, kv_heads = 0, head_dim = 0;
  bool backward = false;
};

using Run = std::variant<CollectiveRun, GemmRun, AttentionRun>;

namespace internal {
struct TimingExtension;
}

/// One measurement.
struct Timing {
  Run run;
  double seconds = 0;
  /// The installation that made the measurement, and the name of its cluster. Each is empty if the
  /// file does not give it.
  std::string site;
  std::string cluster;
  /// Where the measurement was read from, for messages: "gemm.csv:12".
  std::string place;
  /// Set for an operation that `run` only approximates, such as an FP8 GEMM with block scales or an
  /// MoE layer. `Accuracy` and calibration then go by this, and not by `run`.
  std::shared_ptr<const internal::TimingExtension> extension = nullptr;

  /// A structured binding has a name for every field but `extension`.
  template <std::size_t kIndex, typename Self>
    requires std::same_as<std::remove_cvref_t<Self>, Timing>
  friend auto&& get(Self&& self) {
    constexpr std::tuple kFields(&Timing::run, &Timing::seconds, &Timing::site, &Timing::cluster,
                                 &Timing::place);
    return std::forward<Self>(self).*std::get<kIndex>(kFields);
  }
};

}  // namespace twinrank

template <>
struct std::tuple_size<twinrank::Timing> : std::integral_constant<std::size_t, 5> {};
template <std::size_t kIndex>
struct std::tuple_element<kIndex, twinrank::Timing>
    : std::remove_reference<decltype(get<kIndex>(std::declval<twinrank::Timing>()))> {};
