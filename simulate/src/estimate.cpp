#include "cost/timer.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/run.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::simulate {
namespace {

/// Computes nothing, and answers reads from the workload.
class SuppliedReads final : public internal::Executor {
 public:
  explicit SuppliedReads(const Workload& workload) : workload_(&workload) {}

  void compute(std::span<internal::Chain> chains) override {
    for (const internal::Chain& chain : chains) {
      for (const internal::Step& step : chain) {
        if (const auto* read = std::get_if<op::Read>(&std::get<op::Compute>(step.operation))) {
          *read->result = supply(step, *read);
        }
      }
    }
  }
  void meet(std::span<const internal::Meeting> /*meetings*/) override {}
  void transfer(const internal::Transfer& /*transfer*/) override {}

 private:
  Array supply(const internal::Step& step, const op::Read& read) const {
    if (!workload_->host_read) {
      reject_step(
          step,
          fmt::format("an estimate has no values, so the workload's host_read must supply '{}'",
                      read.name));
    }
    Array values = workload_->host_read(read.name, step.rank);
    if (values.type() != read.x.type()) {
      reject_step(step, fmt::format("'{}' is {}, but the workload's host_read supplied {}",
                                    read.name, read.x.type(), values.type()));
    }
    return values;
  }

  const Workload* workload_;
};

Named<internal::Input> without_values(const Workload& workload, int rank) {
  Named<internal::Input> inputs;
  if (!workload.input_types) return inputs;
  for (const auto& [name, type] : workload.input_types(rank)) {
    inputs.emplace(name, internal::Input{type});
  }
  return inputs;
}

}  // namespace

Prediction estimate(const Algorithm& algorithm, const Workload& workload, const Cluster& cluster) {
  const internal::RunRequest request{workload.world_size, check_workload(algorithm, workload),
                                     [&](int rank) { return without_values(workload, rank); }};
  SuppliedReads reads(workload);
  Timer timer(cluster, workload.world_size, reads);
  const internal::RunOutcome outcome = run_description(algorithm, request, timer);
  return timer.prediction(outcome.peak_memory_bytes);
}

}  // namespace twinrank::simulate
