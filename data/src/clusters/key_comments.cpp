// The comment that follows each key in the cluster files that twinrank writes. The presets in
// data/clusters/ hold the same text, and a test compares them.

#include "clusters/key_comments.h"

#include <array>
#include <map>
#include <utility>

namespace twinrank::data {
namespace {

/// In the order of a cluster file. simulate/src/cost/prices/ has the formulas that use the keys.
constexpr auto kKeyComments = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"gpus_per_node", "GPUs in one node"},
    {"nodes_per_nvlink_domain", "Nodes that share one NVLink fabric: 18 for NVL72"},
    {"nvlink_bandwidth", "Per GPU, in each direction"},
    {"nvls", "Whether the switches can reduce (NVLink SHARP)"},
    {"fabric", "Calibration pools networks that have the same name"},
    {"nics_per_node", "NICs that carry the GPUs' traffic"},
    {"nic_bandwidth", "Per NIC, in each direction"},
    {"rail_optimized", "Whether NIC i of every node has its own leaf switches"},
    {"pxn", "Whether NCCL relays over NVLink to the receiver's rail"},
    {"nodes_per_leaf", "Nodes under one leaf switch"},
    {"oversubscription", "A leaf's downlink over its uplink bandwidth"},
    {"ranks_per_node", "0 uses every GPU"},
    {"placement", "Rank order: packed, round-robin or scattered"},
    {"jitter", "Relative standard deviation of kernel times"},
    {"seed", "For jitter and scattered placement"},
    {"gpu", "The GPU's peak rates and fixed overheads."},
    {"gpu.name", "Shown in reports"},
    {"gpu.architecture", "Calibration pools GPUs of one architecture"},
    {"gpu.multiprocessors", "SMs"},
    {"gpu.tensor_rate", "Dense bfloat16 and float16 on tensor cores"},
    {"gpu.float32_rate", "Without tensor cores"},
    {"gpu.memory", "HBM capacity"},
    {"gpu.memory_bandwidth", "Peak HBM bandwidth"},
    {"gpu.host_bandwidth", "Device to host"},
    {"gpu.memory_efficiency", "Fraction of peak HBM bandwidth that kernels reach"},
    {"gpu.kernel_time", "GPU time of an empty kernel"},
    {"gpu.launch_time", "Host time of a launch, and so the minimum per kernel"},
    {"gpu.host_read_time", "A device-to-host sync, without the copy"},
    {"gpu.overlap_slowdown", "Compute time lost per second of overlap with NCCL"},
    {"gemm", "The GEMM model: output tiles run on the SMs in waves."},
    {"gemm.efficiency", "Fraction of peak FLOP/s in a tile's main loop"},
    {"gemm.tile_bandwidth", "Rate at which one SM loads operands"},
    {"gemm.tile_overhead_terms", "A tile's prologue and epilogue, as extra K"},
    {"gemm.wave_loss", "Wave quantisation: 1 charges a partial wave in full"},
    {"gemm.split_time", "Fixed cost of the split-K reduction"},
    {"gemm.long_factor", "Multiplies the time of GEMMs longer than about 1 ms"},
    {"attention", "The attention model: a tile is 128 queries of one head."},
    {"attention.efficiency", "Fraction of peak FLOP/s in the forward pass"},
    {"attention.backward_efficiency", "Relative to the forward pass"},
    {"attention.kernel_time", "Fixed cost per call"},
    {"attention.tile_time", "Fixed cost per tile, on one SM"},
    {"attention.tail", "Load imbalance, as a fraction of the longest tile"},
    {"attention.query_passes", "HBM passes over Q and O that compute does not hide"},
    {"attention.key_passes", "HBM passes over K and V that compute does not hide"},
    {"nvlink", "NCCL inside an NVLink domain. Its protocols are LL, LL128 and Simple."},
    {"nvlink.efficiency", "Fraction of nvlink_bandwidth that NCCL reaches"},
    {"nvlink.start_time", "Base latency of any NCCL call under LL"},
    {"nvlink.ll128_start_extra", "What LL128 adds to LL's base latency"},
    {"nvlink.simple_start_extra", "What Simple adds to LL128's base latency"},
    {"nvlink.hop_time", "Latency per ring or tree hop under LL"},
    {"nvlink.ll128_hop_extra", "What LL128 adds to LL's hop"},
    {"nvlink.simple_hop_extra", "What Simple adds to LL128's hop"},
    {"nvlink.ll_bandwidth", "Upper limit on bandwidth under LL"},
    {"nvlink.ramp", "Pipeline fill = this x sqrt(transfer x hop times)"},
    {"nvlink.local_copy", "Copying a rank's own shard, relative to sending it"},
    {"nvlink.nvls_efficiency", "NVLS bandwidth, relative to Simple's"},
    {"nvlink.nvls_time", "Fixed latency of an NVLS all-reduce"},
    {"nvlink.channel_bandwidth", "Send/recv bandwidth of one NCCL channel"},
    {"nvlink.send_time", "Latency of a send/recv"},
    {"nvlink.large_send_extra", "Added latency of a send of 64 KiB or more"},
    {"nvlink.peer_time", "Added latency per further peer of a grouped send"},
    {"nvlink.send_pipeline_time", "A send's pipeline fill = sqrt(this x transfer time)"},
    {"network", "NCCL between NVLink domains."},
    {"network.efficiency", "Fraction of nic_bandwidth that NCCL reaches"},
    {"network.hop_time", "Latency per ring or tree hop under LL"},
    {"network.ll128_hop_extra", "What LL128 adds to LL's hop"},
    {"network.simple_hop_extra", "What Simple adds to LL128's hop"},
    {"network.ll_efficiency", "LL bandwidth, relative to Simple's"},
    {"network.tree_efficiency", "Tree bandwidth, relative to a ring's"},
    {"network.ring_pipeline_time", "A ring's pipeline fill = sqrt(this x transfer time)"},
    {"network.tree_pipeline_time", "A tree's pipeline fill = sqrt(this x transfer time)"},
    {"network.send_efficiency", "Fraction of NCCL's NIC bandwidth for a single send"},
    {"network.send_time", "Latency of a send/recv"},
    {"measured_on_nvlink",
     "The largest node count and smallest message that calibration saw within an NVLink domain."},
    {"measured_on_network",
     "The largest node count and smallest message that calibration saw across NVLink domains."},
});

}  // namespace

std::string_view comment_for_key(std::string_view key) {
  static const std::map<std::string_view, std::string_view> kByKey(kKeyComments.begin(),
                                                                   kKeyComments.end());
  return kByKey.at(key);
}

}  // namespace twinrank::data
