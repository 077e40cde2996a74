#include "cost/replay/recording.h"
#include "cost/replay/replay.h"
#include "twinrank/core/internal/cluster_settings.h"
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
          *read->result = supplied_value(*workload_, step, *read);
        }
      }
    }
  }
  void run_collectives(std::span<const internal::MatchedCollective> /*collectives*/) override {}
  void transfer(const internal::Transfer& /*transfer*/) override {}

 private:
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

Prediction estimate(const Algorithm& algorithm, const Workload& workload, const Cluster& cluster,
                    const EstimateOptions& options) {
  internal::check_cluster(cluster);
  const internal::RunRequest request{workload.world_size, check_workload(algorithm, workload),
                                     [&](int rank) { return without_values(workload, rank); }};
  const Recording recording =
      record(algorithm, workload, request, cluster, options.folding != Folding::none);
  if (std::optional<Prediction> prediction = replay(recording, cluster, options))
    return *std::move(prediction);
  // The replay knows only that something is wrong. Running the ranks together says what.
  SuppliedReads reads(workload);
  run_description(algorithm, request, reads);
  throw Fault(
      "the description does not do the same each time; make it depend only on its arguments and "
      "reads");
}

}  // namespace twinrank::simulate
