#include "planning/step/hardware.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cost/network/rack_placement.h"
#include "twinrank/core/internal/cluster_settings.h"

namespace twinrank::simulate {
namespace {

/// Any GPU with FP4 counts as a Blackwell, and any other with FP8 as a Hopper.
double gemm_share_of(const Cluster& cluster, const Framework& framework) {
  if (cluster.extension->fp4_speedup > 1) return framework.blackwell_gemm_share;
  return cluster.gpu.architecture == "Ampere" ? framework.ampere_gemm_share
                                              : framework.hopper_gemm_share;
}

}  // namespace

// A GPU that never rests runs even its short kernels at the clock of a long one.
Cluster under_sustained_load(Cluster cluster, const Framework& framework) {
  const auto is_given = [&](const char* key) {
    return internal::source_of(cluster, key) == Source::given;
  };
  internal::ClusterExtensionData& settings = *cluster.extension.operator->();
  const double share = gemm_share_of(cluster, framework);
  cluster.gemm.efficiency *= share / std::exchange(cluster.gemm.long_factor, 1);
  settings.experts.grouped.efficiency *= framework.grouped_gemm_share;
  for (internal::ScaledGemmModel* scaled : {&settings.fp8, &settings.fp8_block, &settings.nvfp4}) {
    scaled->efficiency *= framework.low_precision_share / share;
    scaled->grouped.efficiency *= framework.grouped_gemm_share;
  }
  if (!is_given("deepep.sm_bandwidth") && !is_given("deepep.most_bandwidth")) {
    settings.deepep.sm_bytes_per_second *= framework.deepep_speedup;
    settings.deepep.most_bytes_per_second *= framework.deepep_speedup;
  }
  if (!is_given("attention.kernel") && !is_given("attention.efficiency"))
    settings.attention_library = framework.attention_kernel;
  for (double* efficiency :
       {&cluster.attention.efficiency, &settings.cudnn.efficiency, &settings.fa2.efficiency}) {
    *efficiency *= framework.attention_share;
  }
  if (!is_given("gpu.memory_efficiency")) cluster.gpu.memory_efficiency *= framework.memory_share;
  return cluster;
}

int domain_gpus_of(const Cluster& cluster) {
  return cluster.gpus_per_node * cluster.nodes_per_nvlink_domain;
}

Placement::Placement(const Cluster& cluster, const Layout& layout)
    : may_straddle(layout.gpus() > domain_gpus_of(cluster)) {
  const std::array spans = {layout.tp, layout.tp * layout.cp, layout.etp * layout.ep,
                            layout.stage_gpus()};
  const int all_nodes = cluster.nodes_per_nvlink_domain;
  nodes_per_rack = scheduled_nodes_per_rack(cluster, layout.gpus(), spans);
  // Data-parallel traffic mostly overlaps compute, so aligning the stages with the racks is worth
  // an eighth of a rack at most.
  if (nodes_per_rack == all_nodes || 8 * nodes_per_rack < 7 * all_nodes)
    nodes_per_rack = scheduled_nodes_per_rack(cluster, layout.gpus(), std::span(spans).first(3));
}

Cluster strided_view(Cluster cluster, int stride) {
  const int gpus = cluster.gpus_per_node;
  const double gpu_bytes_per_second = cluster.nic_bytes_per_second * cluster.nics_per_node / gpus;
  if (gpus % stride == 0) {
    cluster.gpus_per_node /= stride;
  } else {
    cluster.gpus_per_node = 1;
    cluster.nodes_per_nvlink_domain = std::max(1, cluster.nodes_per_nvlink_domain * gpus / stride);
    cluster.nodes_per_leaf = std::max(1, cluster.nodes_per_leaf * gpus / stride);
  }
  cluster.ranks_per_node = 0;
  cluster.nics_per_node = std::max(1, cluster.nics_per_node * cluster.gpus_per_node / gpus);
  cluster.nic_bytes_per_second =
      gpu_bytes_per_second * cluster.gpus_per_node / cluster.nics_per_node;
  return cluster;
}

}  // namespace twinrank::simulate
