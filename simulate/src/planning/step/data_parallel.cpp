#include "planning/step/data_parallel.h"

namespace twinrank::simulate {
namespace {

// Weights with one scale can be gathered in FP8, unless the framework casts them afterwards.
double gathered_bytes(const StepParts& step, const Weights& weights) {
  const auto count = static_cast<double>(step.layout.uses_fsdp() ? weights.all : weights.trained);
  const bool gathers_fp8 = step.settings().precision == Recipe::fp8 &&
                           step.settings().lora_rank == 0 &&
                           step.framework().quantized_weights != QuantizedWeights::cached;
  return (count * kBf16Bytes) - (gathers_fp8 ? static_cast<double>(weights.quantized) : 0);
}

}  // namespace

UnitTraffic traffic_of(const StepParts& step, const Recording& unit,
                       const std::array<LogEntry, 3>& entries) {
  UnitTraffic traffic;
  const auto add = [&](const Weights& weights, GroupShape shards, int replicas) {
    const auto time_of = [&](Collective collective, GroupShape group, double bytes, int entry) {
      return step.model.network.time_of(collective, group, step.costs.placement, bytes,
                                        entries.at(entry));
    };
    const double gradient_bytes =
        static_cast<double>(weights.trained) * step.framework().reduced_gradient_bytes;
    traffic.all_gather.add(
        time_of(Collective::all_gather, shards, gathered_bytes(step, weights), 0));
    traffic.reduce_scatter.add(time_of(Collective::reduce_scatter, shards, gradient_bytes, 1));
    traffic.all_reduce.add(time_of(Collective::all_reduce,
                                   {replicas / shards.size, shards.stride * shards.size},
                                   gradient_bytes / shards.size, 2));
  };
  add(unit.dense, step.dense_shards(), step.layout.dense_replicas());
  add(unit.experts, step.expert_shards(), step.layout.expert_replicas());
  return traffic;
}

void OverlappedPass::add_unit(double compute_seconds, double gather_seconds,
                              double reduce_seconds) {
  const double issued = prefetch_ == Prefetch::one_unit ? unit_start_ : 0;
  const double gather_start = std::max(traffic_end_, issued);
  if (gather_seconds > 0) traffic_end_ = gather_start + gather_seconds;
  unit_start_ = gather_seconds > 0 ? std::max(unit_end_, traffic_end_) : unit_end_;
  if (pending_seconds_ > 0) traffic_end_ = std::max(traffic_end_, unit_end_) + pending_seconds_;
  // NCCL's kernels slow this unit down. The next unit's gather is taken to be as long as its own.
  const double beside_seconds = std::max(0.0, traffic_end_ - unit_start_) + gather_seconds;
  unit_end_ = unit_start_ + compute_seconds +
              (overlap_slowdown_ * std::min(compute_seconds, beside_seconds));
  pending_seconds_ = reduce_seconds;
  compute_seconds_ += compute_seconds;
  traffic_seconds_ += gather_seconds + reduce_seconds;
}

double OverlappedPass::added_seconds() const {
  if (!overlaps_ || traffic_seconds_ == 0) return traffic_seconds_;
  return std::max(traffic_end_, unit_end_) + pending_seconds_ - compute_seconds_;
}

}  // namespace twinrank::simulate
