#pragma once

// The hardware and the fitted constants that the cost model uses. docs/clusters.md describes the
// file form, and docs/cost-model.md the formulas. The default constants are ideal, with full
// efficiency and no latency, so start from a preset to get realistic predictions.

#include <concepts>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "twinrank/core/array.h"

namespace twinrank {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

/// Rates are the data sheet's peaks. An efficiency is the fraction of a peak that large kernels
/// reach.
struct Gpu {
  std::string name;
  /// Calibration shares fitted constants between GPUs of the same architecture.
  std::string architecture;
  /// The number of SMs.
  int multiprocessors = 1;
  /// The tensor cores' rate for dense bfloat16 and float16 GEMMs.
  double tensor_flops_per_second = 0;
  double float32_flops_per_second = 0;
  double memory_bytes = 0;
  double memory_bytes_per_second = 0;
  /// The bandwidth of copies between the host and the GPU.
  double host_bytes_per_second = 0;
  double memory_efficiency = 1;
  /// The GPU time of an empty kernel.
  double kernel_seconds = 0;
  /// The CPU time to launch one kernel.
  double launch_seconds = 0;
  /// The fixed cost of reading a tensor back to the host, which synchronises the host with the GPU.
  /// The time of the copy is extra.
  double host_read_seconds = 0;
  /// Seconds that compute loses for each second that an NCCL kernel runs at the same time.
  double overlap_slowdown = 0;
};

/// A GEMM is modelled as output tiles that run in waves over the SMs.
struct GemmModel {
  double efficiency = 1;
  /// The bandwidth at which one SM loads its operands, which limits small tiles.
  double tile_bytes_per_second = kUnlimited;
  /// The cost of a tile's prologue and epilogue, expressed as extra length along K.
  double tile_overhead_terms = 0;
  /// Wave quantisation: 1 charges a partial last wave as a full wave, and 0 charges it pro rata.
  double wave_loss = 0;
  /// The fixed time of the reduction that follows a split-K GEMM.
  double split_seconds = 0;
  /// Multiplies the time of GEMMs much longer than a millisecond, during which the clock drops.
  double long_factor = 1;
};

/// Fused attention is modelled as tiles of 128 queries of one head, each of which runs on one SM.
struct AttentionModel {
  double efficiency = 1;
  /// The backward pass's efficiency, as a fraction of the forward pass's.
  double backward_efficiency = 1;
  /// Fixed times: for each kernel, and for each tile.
  double kernel_seconds = 0;
  double tile_seconds = 0;
  /// The tail effect: the fraction of the longest tile's time that is added after the other tiles.
  double tail = 0;
  /// Memory traffic that compute does not hide, as a number of passes that each read and write a
  /// tensor the size of the queries, or of the keys.
  double query_passes = 0;
  double key_passes = 0;
};

/// A latency under each of NCCL's protocols. LL takes `ll`, LL128 takes `ll + ll128_extra`, and
/// Simple takes the sum of all three fields.
struct ProtocolSeconds {
  double ll = 0;
  double ll128_extra = 0;
  double simple_extra = 0;
};

/// NCCL's constants within an NVLink domain. `start`, `large_send_seconds`, `peer_seconds` and
/// `send_pipeline_seconds` apply across the network too.
struct NcclOnNvlink {
  /// The fraction of the link's bandwidth that large collectives reach.
  double efficiency = 1;
  /// The latency of a collective: once at its start, and for each hop of its ring or tree.
  ProtocolSeconds start;
  ProtocolSeconds hop;
  /// The highest bandwidth of the LL protocol.
  double ll_bytes_per_second = kUnlimited;
  /// Filling the pipeline of chunks adds ramp x sqrt(transfer time x total hop latency).
  double ramp = 0;
  /// The time to copy a rank's own shard, as a fraction of the time to send that many bytes.
  double local_copy = 0;
  /// For an all-reduce inside the switches (NVLS): a further efficiency, and an added latency.
  double nvls_efficiency = 1;
  double nvls_seconds = 0;
  /// The bandwidth of one NCCL channel, which limits point-to-point messages.
  double channel_bytes_per_second = kUnlimited;
  /// Point-to-point latencies: the base, the extra for a message too large for LL, and the extra
  /// for each additional peer.
  double send_seconds = 0;
  double large_send_seconds = 0;
  double peer_seconds = 0;
  /// Filling a message's pipeline adds sqrt(transfer time x this time).
  double send_pipeline_seconds = 0;
};

/// NCCL's constants between NVLink domains, over InfiniBand or Ethernet.
struct NcclOnNetwork {
  /// The fraction of the NICs' bandwidth that large collectives reach.
  double efficiency = 1;
  ProtocolSeconds hop;
  /// Further factors on the bandwidth, for the LL protocol and for the tree algorithm.
  double ll_efficiency = 1;
  double tree_efficiency = 1;
  /// Filling the pipeline of a ring or a tree adds sqrt(transfer time x this time).
  double ring_pipeline_seconds = 0;
  double tree_pipeline_seconds = 0;
  /// For one point-to-point message: a further factor on the bandwidth, and the base latency.
  double send_efficiency = 1;
  double send_seconds = 0;
};

/// How ranks are placed on nodes.
enum class RankOrder : std::uint8_t {
  /// Ranks fill one node after another.
  packed,
  /// Consecutive ranks are on consecutive nodes.
  round_robin,
  /// Like `packed`, but the nodes are shuffled, using `Cluster::seed`.
  scattered
};

/// A straggler: one component that runs below its nominal speed.
struct SlowPart {
  /// The rank's GPU, its NVLink port, its NIC, or the uplinks of its leaf switch.
  enum class Kind : std::uint8_t { gpu, nvlink, nic, leaf };

  Kind kind = Kind::gpu;
  int rank = 0;
  /// A fraction of the nominal speed, in (0, 1].
  double speed = 1;
};

using Straggler = SlowPart;

/// Where the value of a cluster's setting comes from. `given` means that a user wrote it.
enum class Source : std::uint8_t { given, data_sheet, fitted, assumed };

/// The range of one collective's measurements that calibration used: the largest node count and the
/// smallest size. Predictions outside this range are marked as extrapolated.
struct Coverage {
  int most_nodes = 0;
  double least_bytes = 0;
};

namespace internal {
struct ClusterExtensionData;
}

/// The settings that only a cluster file can give, such as the constants of FP8 GEMMs. They are
/// copied along with the cluster, and only twinrank can read them.
class ClusterExtension {
 public:
  ClusterExtension();
  ClusterExtension(const ClusterExtension& other);
  ClusterExtension& operator=(const ClusterExtension& other);
  ~ClusterExtension();

  const internal::ClusterExtensionData& operator*() const { return *data_; }
  const internal::ClusterExtensionData* operator->() const { return data_.get(); }
  internal::ClusterExtensionData* operator->() { return data_.get(); }

 private:
  std::unique_ptr<internal::ClusterExtensionData> data_;
};

/// A cluster has as many nodes as a run needs. Link bandwidths are per direction.
struct Cluster {
  std::string name;
  /// The name of the preset that this cluster was derived from, or empty.
  std::string base;

  int gpus_per_node = 1;
  /// More than 1 where NVLink spans a rack.
  int nodes_per_nvlink_domain = 1;
  /// 0 for GPUs without NVLink, which use PCIe, at `gpu.host_bytes_per_second`.
  double nvlink_bytes_per_second = 0;
  /// Whether the NVLink switches can reduce (NVLink SHARP).
  bool nvls = false;

  /// A name for the kind of network. Calibration shares fitted constants between equal fabrics.
  std::string fabric;
  int nics_per_node = 1;
  double nic_bytes_per_second = 0;
  /// Whether NIC i of every node connects to its own set of leaf switches, called rail i.
  bool rail_optimized = true;
  /// NCCL's PXN: a message first crosses NVLink to the GPU that is on its destination's rail.
  bool pxn = false;
  int nodes_per_leaf = 32;
  /// A leaf switch's bandwidth to the nodes, divided by its bandwidth to the spine.
  double oversubscription = 1;

  /// How many of a node's GPUs the job uses. 0 means all of them.
  int ranks_per_node = 0;
  RankOrder placement = RankOrder::packed;
  /// The stragglers.
  std::vector<SlowPart> slow_parts;
  /// The relative standard deviation of each compute kernel's time.
  double jitter = 0;
  /// Seeds the jitter and the `scattered` placement.
  int seed = 0;

  Gpu gpu;
  GemmModel gemm;
  AttentionModel attention;
  NcclOnNvlink nvlink;
  NcclOnNetwork network;

  /// Where each setting's value comes from, by its key in a cluster file, such as "gpu.memory".
  Named<Source> sources;
  /// What calibration measured, by collective name: within one NVLink domain, and across domains.
  Named<Coverage> measured_on_nvlink;
  Named<Coverage> measured_on_network;

  // NOLINTNEXTLINE(readability-redundant-member-init): initialisers may then leave it out unwarned.
  ClusterExtension extension = {};

  /// A structured binding has a name for every field but `extension`.
  template <std::size_t kIndex, typename Self>
    requires std::same_as<std::remove_cvref_t<Self>, Cluster>
  friend auto&& get(Self&& self) {
    using C = Cluster;
    constexpr std::tuple kFields(
        &C::name, &C::base, &C::gpus_per_node, &C::nodes_per_nvlink_domain,
        &C::nvlink_bytes_per_second, &C::nvls, &C::fabric, &C::nics_per_node,
        &C::nic_bytes_per_second, &C::rail_optimized, &C::pxn, &C::nodes_per_leaf,
        &C::oversubscription, &C::ranks_per_node, &C::placement, &C::slow_parts, &C::jitter,
        &C::seed, &C::gpu, &C::gemm, &C::attention, &C::nvlink, &C::network, &C::sources,
        &C::measured_on_nvlink, &C::measured_on_network);
    return std::forward<Self>(self).*std::get<kIndex>(kFields);
  }
};

}  // namespace twinrank

template <>
struct std::tuple_size<twinrank::Cluster> : std::integral_constant<std::size_t, 26> {};
template <std::size_t kIndex>
struct std::tuple_element<kIndex, twinrank::Cluster>
    : std::remove_reference<decltype(get<kIndex>(std::declval<twinrank::Cluster>()))> {};
