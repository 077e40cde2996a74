#pragma once

// Reports on predictions and plans, as the command prints and writes them. docs/command.md lists
// the JSON keys.

#include <memory>
#include <span>
#include <string>

#include "twinrank/core/cluster.h"
#include "twinrank/core/prediction.h"
#include "twinrank/core/trace.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/simulate/training.h"

namespace twinrank::simulate {

/// The time, critical path, memory and traffic of a prediction that was made on `cluster`.
std::string prediction_text(const Prediction& prediction, const Cluster& cluster);
std::string prediction_json(const Prediction& prediction, const Cluster& cluster);

/// Prices a trace as `estimate_trace` does, and reports on it with the load imbalance between its
/// ranks. For a PyTorch script it adds the step time, and what the memory is used for.
class EstimateReport {
 public:
  EstimateReport(const Trace& trace, const Cluster& cluster, const EstimateOptions& options = {});

  const Prediction& prediction() const;
  std::string text() const;
  std::string json() const;
  /// A self-contained page, which has charts for a script.
  std::string html() const;
  /// As `perfetto_timeline`, with the streams named by their groups.
  std::string timeline() const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

/// The predicted timeline as Chrome trace-event JSON, which ui.perfetto.dev opens. The timeline has
/// the ranks that `EstimateOptions::trace_ranks` asked for, which by default is none.
std::string perfetto_timeline(const Prediction& prediction);

namespace report {
struct Planned;
}

/// A plan, together with the question that the plan answers.
class PlanReport {
 public:
  /// For the result of `plan_training(job, options)`. The report quotes `command`, if given, as the
  /// way to reproduce the plan.
  PlanReport(const TrainingJob& job, PlanOptions options, Plan plan, std::string command = "");
  /// For the result of `plan_training_run(job, options, training)`.
  PlanReport(const TrainingJob& job, PlanOptions options, const TrainingOptions& training,
             Plan plan, std::string command = "");
  /// For the result of `plan_sweep(algorithm, world_sizes, problems, options)`.
  PlanReport(const Algorithm& algorithm, std::span<const int> world_sizes, PlanOptions options,
             Plan plan, std::string command = "");

  /// The answer, and a short table of the GPU counts nearest to the chosen count.
  std::string text() const;
  std::string json() const;
  /// One row for each candidate layout.
  std::string csv() const;
  /// A self-contained page with charts.
  std::string html() const;

 private:
  std::shared_ptr<const report::Planned> planned_;
};

}  // namespace twinrank::simulate
