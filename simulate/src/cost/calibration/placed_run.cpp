// Predicts one benchmarked operation (a collective, a GEMM or an attention kernel) on an idle
// cluster. With no other traffic, the formulas give the time directly, and nothing is simulated.

#include "cost/calibration/placed_run.h"

#include <array>

#include "cost/prices/kernels.h"
#include "twinrank/core/algorithm.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/simulate/calibration.h"

namespace twinrank::simulate {
namespace {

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
  return {Topology(cluster, run.ranks, /*period=*/run.ranks), all_ranks,
          pattern_of(run.collective)};
}

CollectivePlan plan_for(const CollectiveRun& run, const GroupLayout& layout,
                        const Cluster& cluster) {
  return plan_collective(cluster, layout, run.collective, static_cast<double>(run.size_bytes));
}

double kernel_seconds(const GemmRun& run, const Cluster& cluster) {
  return gemm_seconds({.problems = {{.m = run.m, .n = run.n, .k = run.k}},
                       .a_dtype = run.dtype,
                       .b_dtype = run.dtype,
                       .out_dtype = run.dtype},
                      cluster);
}

/// With fewer queries than keys, the queries are the last tokens of the sequence.
double kernel_seconds(const AttentionRun& run, const Cluster& cluster) {
  return attention_seconds({.dtype = run.dtype,
                            .batch = run.batch,
                            .heads = run.heads,
                            .kv_heads = run.kv_heads,
                            .head_dim = run.head_dim,
                            .first_query = std::max(run.queries, run.keys) - run.queries,
                            .queries = run.queries,
                            .keys = run.keys,
                            .causal = true,
                            .backward = run.backward},
                           cluster);
}

}  // namespace

PlacedRun::PlacedRun(const Run& run, const Cluster& cluster) : run_(run) {
  if (const auto* collective = std::get_if<CollectiveRun>(&run)) {
    layout_ = layout_for(*collective, cluster);
    check_size(collective->size_bytes);
  }
}

double PlacedRun::seconds(const Cluster& cluster) const {
  if (layout_) return plan_for(std::get<CollectiveRun>(run_), *layout_, cluster).seconds();
  const auto* gemm = std::get_if<GemmRun>(&run_);
  return gemm != nullptr ? kernel_seconds(*gemm, cluster)
                         : kernel_seconds(std::get<AttentionRun>(run_), cluster);
}

internal::Family PlacedRun::family() const {
  using enum internal::Family;
  if (layout_) return layout_->domains > 1 ? network : nvlink;
  return std::holds_alternative<GemmRun>(run_) ? gemm : attention;
}

void PlacedRun::add_to(Usage& usage) const {
  if (!layout_) return;
  const auto& run = std::get<CollectiveRun>(run_);
  usage.note(run.collective, *layout_, static_cast<double>(run.size_bytes));
}

RunPrediction predict(const Run& run, const Cluster& cluster) {
  if (const auto* collective = std::get_if<CollectiveRun>(&run))
    return predict_sizes(*collective, std::array{collective->size_bytes}, cluster).front();
  internal::check_cluster(cluster);
  return {PlacedRun(run, cluster).seconds(cluster)};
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
