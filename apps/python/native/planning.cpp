// Bindings for `plan`, `sweep` and `calibrate`.

#include "bindings.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/units.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/internal/from_text.h"
#include "twinrank/data/internal/timing_files.h"
#include "twinrank/data/models.h"
#include "twinrank/data/text_file.h"
#include "twinrank/simulate/accuracy.h"
#include "twinrank/simulate/internal/framework_file.h"
#include "twinrank/simulate/report.h"

namespace twinrank::apps {
namespace {

using simulate::PlanOptions;
using simulate::PlanReport;
using simulate::TrainingJob;
using simulate::TrainingOptions;

/// A plan's report, with what `launch_arguments` needs if it is a training plan.
struct NativePlan {
  std::string launch_arguments(std::string_view framework) const {
    if (!job) internal::refuse("a sweep has no layout to launch; call this on a plan");
    return simulate::launch_arguments(*job, training, best, framework);
  }

  PlanReport report;
  std::optional<TrainingJob> job;
  TrainingOptions training;
  simulate::Candidate best;
};

// The search lets go of the GIL, and takes it between GPU counts to look for Ctrl-C.
NativePlan plan_interruptibly(const TrainingJob& job, const PlanOptions& options,
                              const TrainingOptions& training) {
  std::optional<nb::python_error> interrupt;
  const auto should_stop = [&] {
    const nb::gil_scoped_acquire lock;
    if (!interrupt && PyErr_CheckSignals() != 0) interrupt.emplace();
    return interrupt.has_value();
  };
  const simulate::Plan plan = [&] {
    const nb::gil_scoped_release unlocked;
    return simulate::plan_training_run(job, options,
                                       TrainingOptions(training).stop_when(should_stop));
  }();
  if (interrupt) throw nb::python_error(std::move(*interrupt));
  return {PlanReport(job, options, training, plan), job, training, plan.candidates.front()};
}

NativePlan sweep_sizes(std::string_view name, const std::vector<int>& world_sizes,
                       const std::vector<Named<ParameterValue>>& sizes,
                       const PlanOptions& options) {
  const Algorithm& algorithm = find_algorithm(name);
  std::vector<Option> known = algorithm.parameters;
  known.insert(known.end(), algorithm.sizes.begin(), algorithm.sizes.end());
  std::vector<Parameters> problems;
  for (const Named<ParameterValue>& given : sizes) {
    const Parameters resolved = resolve(known, parameters_of(given));
    Parameters& problem = problems.emplace_back();
    for (const auto& [key, value] : given) problem.set(key, resolved.values().at(key));
  }
  return {PlanReport(algorithm, world_sizes, options,
                     simulate::plan_sweep(algorithm, world_sizes, problems, options))};
}

/// Gives the fit, and the notes on the files.
std::pair<simulate::ClusterFit, std::vector<std::string>> calibrate_on_files(
    const Cluster& start, const std::vector<std::string>& paths, bool afresh,
    const std::optional<std::string>& collective, std::optional<int> nodes,
    std::optional<int> ranks_per_node) {
  data::LogFacts facts{.nodes = nodes, .ranks_per_node = ranks_per_node};
  if (collective) facts.collective = parse_collective(*collective);
  const std::vector<data::TimingFile> files = data::read_timing_files(paths, facts);
  std::vector<std::vector<Timing>> timings(files.size());
  std::ranges::transform(files, timings.begin(), &data::TimingFile::timings);
  return {simulate::ClusterFit(start, timings,
                               {.afresh = afresh, .other_clusters = data::cluster_presets()}),
          data::timing_notes(files, start)};
}

void bind_training_options(nb::module_& module) {
  constexpr auto kSelf = nb::rv_policy::reference_internal;
  nb::class_<TrainingOptions>(module, "TrainingOptions")
      .def(nb::init<>())
      .def("precision", &TrainingOptions::precision, kSelf)
      .def("framework", &TrainingOptions::framework, kSelf)
      .def("framework_file", &TrainingOptions::framework_file, kSelf)
      .def("optimizer_state", &TrainingOptions::optimizer_state, kSelf)
      .def("lora_rank", &TrainingOptions::lora_rank, kSelf)
      .def("routing_skew", &TrainingOptions::routing_skew, kSelf)
      .def("routing_log",
           [](TrainingOptions& self, const std::filesystem::path& path) {
             self.routing_counts(data::read_routing(path).counts);
           })
      .def("total_tokens", &TrainingOptions::total_tokens, kSelf)
      .def("deadline_seconds", &TrainingOptions::deadline_seconds, kSelf)
      .def("mtbf_seconds", &TrainingOptions::mtbf_seconds, kSelf)
      .def("checkpoint_seconds", &TrainingOptions::checkpoint_seconds, kSelf)
      .def("restart_seconds", &TrainingOptions::restart_seconds, kSelf);
}

void bind_plans(nb::module_& module) {
  const nb::class_<Model> model(module, "Model");
  module.def("load_model", &data::load_model);
  module.def("model_from_text", &data::model_from_text);
  nb::class_<TrainingJob>(module, "TrainingJob")
      .def(nb::init<Model, std::int64_t, std::int64_t, std::string>())
      .def_rw("most_gpus", &TrainingJob::most_gpus)
      .def_rw("layouts_per_count", &TrainingJob::layouts_per_count);
  nb::class_<PlanOptions>(module, "PlanOptions")
      .def(nb::init<>())
      .def(
          "add_offer",
          [](PlanOptions& self, const Cluster& cluster, std::optional<double> price) {
            self.offers.push_back({cluster, price});
          },
          nb::arg(), nb::arg().none())
      .def_rw("budget_seconds", &PlanOptions::budget_seconds)
      .def_rw("reserved_bytes", &PlanOptions::reserved_bytes)
      .def_rw("threads", &PlanOptions::threads);
  nb::class_<NativePlan>(module, "Plan")
      .def("text", [](const NativePlan& self) { return self.report.text(); })
      .def("json", [](const NativePlan& self) { return self.report.json(); })
      .def("csv", [](const NativePlan& self) { return self.report.csv(); })
      .def("html", [](const NativePlan& self) { return self.report.html(); })
      .def("launch_arguments", &NativePlan::launch_arguments);
  module.def("plan", &plan_interruptibly);
  module.def("sweep", &sweep_sizes, WithoutLock());
}

void bind_calibration(nb::module_& module) {
  nb::class_<simulate::ClusterFit>(module, "ClusterFit")
      .def("cluster", &simulate::ClusterFit::cluster, nb::rv_policy::copy)
      .def("contradicts_hardware", &simulate::ClusterFit::contradicts_hardware)
      .def("text", &simulate::ClusterFit::text)
      .def("json", &simulate::ClusterFit::json);
  module.def("calibrate", &calibrate_on_files, WithoutLock(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none(), nb::arg().none());
  module.def("write_fitted_cluster", &data::write_fitted_cluster);
}

}  // namespace

void bind_planning(nb::module_& module) {
  using internal::Unit;
  bind_training_options(module);
  bind_plans(module);
  bind_calibration(module);
  module.def("cluster_from_text", &data::cluster_from_text);
  module.def("read_framework_file", [](const std::filesystem::path& path) {
    return data::read_text(path, simulate::kMostFrameworkBytes);
  });
  module.def("write_text", &data::write_text);
  module.def("parse_tokens", &internal::parse_token_count);
  module.def("parse_seconds",
             [](std::string_view text) { return internal::parse_quantity(text, Unit::seconds); });
  module.def("parse_bytes",
             [](std::string_view text) { return internal::parse_quantity(text, Unit::bytes); });
}

}  // namespace twinrank::apps
