// The comment that follows each key in the cluster files that twinrank writes. The presets in
// data/clusters/ hold the same text, and a test compares them.

#include "clusters/key_comments.h"

#include <array>
#include <map>
#include <string>
#include <utility>

namespace twinrank::data {
namespace {

/// In the order of a cluster file. simulate/src/cost/prices/ has the formulas that use the keys.
constexpr auto kKeyComments = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"gpus_per_node", "GPUs in one node"},
    {"nodes_per_nvlink_domain", "Nodes that share one NVLink fabric: 18 for NVL72"},
    {"nvlink_bandwidth", "Per GPU, in each direction; 0 for PCIe alone"},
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
    {"gpu.fp4_speedup", "Dense FP4 rate over tensor_rate; 1 without FP4"},
    {"gpu.float32_rate", "Without tensor cores"},
    {"gpu.memory", "The capacity that CUDA reports"},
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
    {"gemm.tile_overhead_terms", "A tile's prologue and epilogue, in elements of K"},
    {"gemm.wave_loss", "Wave quantisation: 1 charges a partial wave in full"},
    {"gemm.split_time", "Fixed cost of the split-K reduction"},
    {"gemm.long_factor", "Multiplies the time of GEMMs longer than about 1 ms"},
    {"fp8", "GEMMs in FP8, with a scale for each tensor or row."},
    {"fp8.efficiency", "Relative to gemm.efficiency, at this format's peak"},
    {"fp8.grouped_efficiency", "A further factor for grouped GEMMs"},
    {"fp8.grouped_tile_overhead", "Multiplies tile_overhead_terms for grouped GEMMs"},
    {"fp8.tile_overhead_terms", "A tile's prologue and epilogue, in elements of K"},
    {"fp8.k_time", "Least time for a tile to advance by one along K"},
    {"fp8.cast_time", "Only for fitting: fixed cost of the input's cast"},
    {"fp8.cast_passes", "Only for fitting: HBM passes of that cast"},
    {"fp8_block", "GEMMs in FP8, with a scale for each block of 128."},
    {"nvfp4", "GEMMs in NVFP4."},
    {"experts", "Grouped GEMMs, as in an MoE's experts."},
    {"experts.grouped_efficiency", "In 16 bits, relative to gemm.efficiency"},
    {"experts.grouped_tile_overhead", "In 16 bits, multiplies gemm.tile_overhead_terms"},
    {"experts.layer_time", "Only for fitting: fixed cost of the other kernels"},
    {"experts.layer_passes", "Only for fitting: HBM passes of those kernels"},
    {"attention", "The attention model: a tile is 128 queries of one head."},
    {"attention.kernel", "generic (this table), cudnn or fa2"},
    {"attention.efficiency", "Fraction of peak FLOP/s in the forward pass"},
    {"attention.backward_efficiency", "Relative to the forward pass"},
    {"attention.kernel_time", "Fixed cost per call"},
    {"attention.tile_time", "Fixed cost per tile, on one SM"},
    {"attention.tail", "Load imbalance, as a fraction of the longest tile"},
    {"attention.query_passes", "HBM passes over Q and O that compute does not hide"},
    {"attention.key_passes", "HBM passes over K and V that compute does not hide"},
    {"cudnn", "cuDNN's attention, where it differs from [attention]."},
    {"cudnn.efficiency", "Fraction of peak FLOP/s in the forward pass"},
    {"cudnn.backward_efficiency", "Relative to the forward pass"},
    {"cudnn.overhead", "Multiplies tile_time, query_passes and key_passes"},
    {"fa2", "FlashAttention-2, where it differs from [attention]."},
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
    {"network.tree_pipeline_time", "A tree's fill = sqrt(this x depth x transfer time)"},
    {"network.send_efficiency", "Fraction of NCCL's NIC bandwidth for a single send"},
    {"network.send_time", "Latency of a send/recv"},
    {"network.proxy_step_time", "Proxy's time per ring step; x2 for LL128, x3 Simple"},
    {"network.proxy_peer_time", "Proxy's time per network peer of a grouped send"},
    {"network.two_node_tree_efficiency", "A further factor for a tree of two nodes"},
    {"deepep", "DeepEP's dispatch and combine kernels."},
    {"deepep.multiprocessors", "SMs that they take from compute"},
    {"deepep.sm_bandwidth", "Rate at which one of those SMs sends"},
    {"deepep.most_bandwidth", "Upper limit on a GPU's rate, for any number of SMs"},
    {"deepep.dispatch_time", "Fixed cost of a dispatch"},
    {"deepep.combine_time", "Fixed cost of a combine"},
    {"measured_on_nvlink",
     "The largest node count and smallest message that calibration saw within an NVLink domain."},
    {"measured_on_network",
     "The largest node count and smallest message that calibration saw across NVLink domains."},
    {"fit_error", "The error that was left on the timings to which the constants were fitted."},
});

/// Each pair is a table, and an earlier table that has the same keys and gives them their comments.
constexpr auto kLikeTables = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"fp8_block.", "fp8."}, {"nvfp4.", "fp8."}, {"fa2.", "cudnn."}});

}  // namespace

std::string_view comment_for_key(std::string_view key) {
  static const std::map<std::string_view, std::string_view> kByKey(kKeyComments.begin(),
                                                                   kKeyComments.end());
  for (const auto& [table, like] : kLikeTables) {
    if (key.starts_with(table))
      return kByKey.at(std::string(like).append(key.substr(table.size())));
  }
  return kByKey.at(key);
}

}  // namespace twinrank::data
