// Predicts one benchmarked operation (a collective, a kernel or a layer) on an idle
// cluster. With no other traffic, the formulas give the time directly, and nothing is simulated.

#include "cost/calibration/placed_run.h"

#include <array>

#include "cost/calibration/benchmarked_layers.h"
#include "cost/prices/deepep.h"
#include "cost/prices/kernels.h"
#include "cost/prices/nccl.h"
#include "twinrank/core/algorithm.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/simulate/calibration.h"

namespace twinrank::simulate {
namespace {

using internal::AttentionLibrary;
using internal::Family;

void check_size(std::int64_t size_bytes) {
  if (size_bytes < 0) internal::refuse("the size is {} bytes; use 0 or more", size_bytes);
}

GroupLayout layout_for(const CollectiveRun& run, Cluster cluster) {
  if (run.ranks < 2 || run.ranks > kMaxWorldSize) {
    internal::refuse("the number of ranks is {}; a collective needs 2 to {}", run.ranks,
                     kMaxWorldSize);
  }
  if (run.ranks_per_node < 0 || run.ranks_per_node > cluster.gpus_per_node) {
    internal::refuse(
        "there are {} ranks per node, but a node of {} has {} GPUs; use another cluster, or set "
        "gpus_per_node",
        run.ranks_per_node, internal::in_quotes(cluster.name), cluster.gpus_per_node);
  }
  if (run.ranks_per_node > 0) cluster.ranks_per_node = run.ranks_per_node;
  const internal::Members all_ranks(/*first=*/0, /*stride=*/1, run.ranks);
  return {Topology(cluster, run.ranks), all_ranks, pattern_of(run.collective)};
}

CollectivePlan plan_for(const CollectiveRun& run, const GroupLayout& layout,
                        const Cluster& cluster) {
  return plan_collective(cluster, layout, run.collective, static_cast<double>(run.size_bytes));
}

PlacedRun placed(const CollectiveRun& run, const Cluster& cluster) {
  GroupLayout layout = layout_for(run, cluster);
  check_size(run.size_bytes);
  // The formulas use only the layout's counts and rates, and these lists are as long as the group.
  layout.nvlink_uses = layout.network_uses = std::vector<LinkUse>();
  PlacedRun result{layout.domains > 1 ? Family::network : Family::nvlink,
                   [=](const Cluster& fitted) { return plan_for(run, layout, fitted).seconds(); }};
  result.usage.note(run.collective, layout, static_cast<double>(run.size_bytes));
  return result;
}

PlacedRun placed(const GemmRun& run, const Cluster& /*cluster*/) {
  const bool is_scaled = is_float8(run.dtype);
  const trace::Gemm gemm{.problems = {{.m = run.m, .n = run.n, .k = run.k}},
                         .a_dtype = run.dtype,
                         .b_dtype = run.dtype,
                         .out_dtype = is_scaled ? DType::bfloat16 : run.dtype};
  return {is_scaled ? Family::scaled_gemm : Family::gemm, std::bind_front(gemm_seconds, gemm)};
}

PlacedRun placed(const internal::ScaledGemmRun& run, const Cluster& /*cluster*/) {
  return {Family::scaled_gemm, std::bind_front(scaled_linear_seconds, run)};
}

PlacedRun placed(const internal::ExpertsRun& run, const Cluster& /*cluster*/) {
  return {Family::experts, std::bind_front(&ExpertsLayer::seconds, ExpertsLayer(run))};
}

PlacedRun placed(const internal::DeepEpRun& run, const Cluster& /*cluster*/) {
  return {Family::deepep, std::bind_front(deepep_seconds, run)};
}

/// With fewer queries than keys, the queries are the last tokens of the sequence.
PlacedRun placed(const internal::LibraryAttentionRun& run, const Cluster& cluster) {
  const AttentionRun& sizes = run.sizes;
  const trace::Attention kernel{.dtype = sizes.dtype,
                                .batch = sizes.batch,
                                .heads = sizes.heads,
                                .kv_heads = sizes.kv_heads,
                                .head_dim = sizes.head_dim,
                                .value_dim = run.value_dim,
                                .first_query = std::max(sizes.queries, sizes.keys) - sizes.queries,
                                .queries = sizes.queries,
                                .keys = sizes.keys,
                                .causal = true,
                                .backward = sizes.backward};
  const AttentionLibrary library = run.library.value_or(cluster.extension->attention_library);
  return {internal::family_of(library), std::bind_front(attention_seconds, kernel, library)};
}

PlacedRun placed(const AttentionRun& run, const Cluster& cluster) {
  return placed(internal::LibraryAttentionRun{run}, cluster);
}

}  // namespace

PlacedRun place_run(const Timing& timing, const Cluster& cluster) {
  return internal::visit_run(timing, [&](const auto& run) { return placed(run, cluster); });
}

RunPrediction predict(const Run& run, const Cluster& cluster) {
  if (const auto* collective = std::get_if<CollectiveRun>(&run))
    return predict_sizes(*collective, std::array{collective->size_bytes}, cluster).front();
  internal::check_cluster(cluster);
  return {place_run({run}, cluster).seconds(cluster)};
}

std::vector<RunPrediction> predict_sizes(CollectiveRun run,
                                         std::span<const std::int64_t> sizes_bytes,
                                         const Cluster& cluster) {
  internal::check_cluster(cluster);
  const GroupLayout layout = layout_for(run, cluster);
  std::vector<RunPrediction> predictions;
  predictions.reserve(sizes_bytes.size());
  for (const std::int64_t size_bytes : sizes_bytes) {
    check_size(size_bytes);
    run.size_bytes = size_bytes;
    const CollectivePlan plan = plan_for(run, layout, cluster);
    Usage usage;
    usage.note(run.collective, layout, static_cast<double>(size_bytes));
    predictions.push_back({plan.seconds(), plan.method(), usage.extrapolations(cluster)});
  }
  return predictions;
}

}  // namespace twinrank::simulate
