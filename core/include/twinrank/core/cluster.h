#pragma once

// A cluster, as the cost model sees it. docs/clusters.md explains each field. The defaults are
// ideal: nothing is lost and nothing waits. Start from a preset for figures that are real.

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "twinrank/core/array.h"

namespace twinrank {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

/// Rates are peaks, and efficiencies the share of them that large kernels reach.
struct Gpu {
  std::string name;
  /// Calibration takes GPUs of one architecture to behave alike.
  std::string architecture;
  int multiprocessors = 1;
  /// Dense bfloat16 and float16 matrix products.
  double tensor_flops_per_second = 0;
  double float32_flops_per_second = 0;
  double memory_bytes = 0;
  double memory_bytes_per_second = 0;
  double host_bytes_per_second = 0;
  double memory_efficiency = 1;
  /// What an empty kernel takes on the GPU, and what the host takes to launch one.
  double kernel_seconds = 0;
  double launch_seconds = 0;
  /// What stopping for a read costs, beside the copy.
  double host_read_seconds = 0;
  /// The time that compute loses for each second that NCCL runs beside it.
  double overlap_slowdown = 0;
};

struct GemmModel {
  double efficiency = 1;
  /// How fast one multiprocessor is fed, which limits small tiles.
  double tile_bytes_per_second = kUnlimited;
  /// Starting and ending a tile takes as long as this many more terms.
  double tile_overhead_terms = 0;
  /// The share of an idle multiprocessor in the last wave of tiles that is lost.
  double wave_loss = 0;
  double split_seconds = 0;
  /// What the time of products of over a millisecond is multiplied by, as the clock drops.
  double long_factor = 1;
};

struct AttentionModel {
  double efficiency = 1;
  /// As a share of the forward pass's.
  double backward_efficiency = 1;
  double kernel_seconds = 0;
  double tile_seconds = 0;
  /// The share of the longest tile that runs after the others have ended.
  double tail = 0;
  /// Passes through memory that arithmetic does not hide.
  double query_passes = 0;
  double key_passes = 0;
};

/// A time under NCCL's LL protocol, what LL128 adds to that, and what Simple adds again.
struct ProtocolSeconds {
  double ll = 0;
  double ll128_extra = 0;
  double simple_extra = 0;
};

/// It also has the costs that do not depend on the link.
struct NcclOnNvlink {
  double efficiency = 1;
  ProtocolSeconds start;
  ProtocolSeconds hop;
  double ll_bytes_per_second = kUnlimited;
  /// How much filling the pipeline costs.
  double ramp = 0;
  /// Copying a rank's own part, as a share of sending it.
  double local_copy = 0;
  double nvls_efficiency = 1;
  double nvls_seconds = 0;
  double channel_bytes_per_second = kUnlimited;
  /// For sends: the latency, what a message too large for LL adds, and what each further peer adds.
  double send_seconds = 0;
  double large_send_seconds = 0;
  double peer_seconds = 0;
  double send_pipeline_seconds = 0;
};

struct NcclOnNetwork {
  double efficiency = 1;
  ProtocolSeconds hop;
  double ll_efficiency = 1;
  double tree_efficiency = 1;
  double ring_pipeline_seconds = 0;
  double tree_pipeline_seconds = 0;
  /// The share of its NIC that a single message reaches.
  double send_efficiency = 1;
  double send_seconds = 0;
};

enum class RankOrder : std::uint8_t {
  /// Ranks fill one node after another.
  packed,
  /// Consecutive ranks are on consecutive nodes.
  round_robin,
  /// Packed, on nodes in a seeded random order.
  scattered
};

struct SlowPart {
  /// A rank's GPU, its NVLink port, its NIC, or its leaf switch's uplinks.
  enum class Kind : std::uint8_t { gpu, nvlink, nic, leaf };

  Kind kind = Kind::gpu;
  int rank = 0;
  /// As a share of a sound one's.
  double speed = 1;
};

/// Where a figure comes from. One that a user wrote is `given`.
enum class Source : std::uint8_t { given, data_sheet, fitted, assumed };

/// What calibration has seen of one collective.
struct Coverage {
  int most_nodes = 0;
  double least_bytes = 0;
};

/// As many nodes as a run needs. Links' rates are for each direction.
struct Cluster {
  std::string name;
  /// The preset that it was derived from, if any.
  std::string base;

  int gpus_per_node = 1;
  /// More than 1 where NVLink spans a rack.
  int nodes_per_nvlink_domain = 1;
  double nvlink_bytes_per_second = 0;
  /// Whether the NVLink switches can reduce.
  bool nvls = false;

  /// Calibration takes networks of one fabric to behave alike.
  std::string fabric;
  int nics_per_node = 1;
  double nic_bytes_per_second = 0;
  /// Whether NIC i of every node is on leaf switches of its own, a *rail*.
  bool rail_optimized = true;
  /// Whether a message first crosses NVLink to the GPU that is on its destination's rail.
  bool pxn = false;
  int nodes_per_leaf = 32;
  /// A leaf's rate towards the nodes, over its rate towards the spine.
  double oversubscription = 1;

  /// 0 uses every GPU.
  int ranks_per_node = 0;
  RankOrder placement = RankOrder::packed;
  std::vector<SlowPart> slow_parts;
  /// The relative standard deviation of each compute step's time.
  double jitter = 0;
  int seed = 0;

  Gpu gpu;
  GemmModel gemm;
  AttentionModel attention;
  NcclOnNvlink nvlink;
  NcclOnNetwork network;

  /// By the keys of a cluster file.
  Named<Source> sources;
  /// By the collectives' names: within one NVLink domain, and across several.
  Named<Coverage> measured_on_nvlink;
  Named<Coverage> measured_on_network;
};

}  // namespace twinrank
