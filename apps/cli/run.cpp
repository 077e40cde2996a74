#include <fmt/ranges.h>

#include <chrono>
#include <set>
#include <utility>

#include "backend_flags.h"
#include "command.h"
#include "common_flags.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/fixture.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/simulate/report.h"
#include "twinrank/validate/compare.h"

namespace twinrank::apps {
namespace {

void add_outputs(const std::vector<Arrays>& outputs, Arithmetic arithmetic, Report& report) {
  const std::string digest = validate::digest(outputs);
  const std::set<std::string> names = validate::tensor_names(outputs);
  report.text += fmt::format("  outputs      {}\n  digest       {}, in the {} arithmetic\n",
                             fmt::join(names, ", "), digest, to_string(arithmetic));
  report.json.update(
      {{"arithmetic", to_string(arithmetic)}, {"outputs", names}, {"digest", digest}});
}

std::string idle_arithmetic_note(const Problem& problem) {
  const auto has_16_bits = [](const auto& input) {
    return element_bytes(input.second.dtype()) == 2;
  };
  if (problem.arithmetic == Arithmetic::portable ||
      std::ranges::any_of(problem.inputs.front(), has_16_bits))
    return "";
  return "  note         no input has 16 bits, so no product ran on tensor cores\n";
}

void write_outputs(const std::string& path, data::Fixture fixture, Results& results,
                   Report& report) {
  fixture.producer = internal::producer();
  fixture.arithmetic = to_string(fixture.problem.arithmetic);
  fixture.outputs = std::exchange(results.outputs, {});
  fixture.operations = std::exchange(results.operations, {});
  data::write_fixture(path, fixture);
  report.text += fmt::format("  wrote        {}\n", path);
  report.json["output"] = path;
}

void add_measurement(const Measurement& measurement, Report& report) {
  report.text += fmt::format(
      "Measured on {} x {} (twinrank's exact kernels, not production ones)\n"
      "  time         {}\n",
      measurement.device_count, measurement.device_name, internal::duration_text(measurement.time));
  report.json["measured"] = {{"time_us", measurement.time.count() * 1e6},
                             {"device_count", measurement.device_count},
                             {"device_name", measurement.device_name}};
}

void add_times(const Algorithm& algorithm, Results results, const std::optional<Cluster>& cluster,
               Report& report) {
  if (results.measurement) add_measurement(*results.measurement, report);
  if (!cluster) return;
  if (results.measurement) {
    results.prediction = simulate::estimate(algorithm, results.measurement->workload, *cluster);
  }
  if (!results.prediction) return;
  report.text += simulate::prediction_text(*results.prediction, *cluster);
  report.json["prediction"] = Json::parse(simulate::prediction_json(*results.prediction, *cluster));
}

Report run(const Arguments& arguments) {
  const std::string& path = arguments.operands().front();
  const std::optional<std::string> output = arguments.text("output");
  std::optional<Cluster> cluster;
  if (const auto name = arguments.text("cluster")) cluster = data::load_cluster(*name);
  if (cluster && arguments.number("timed-runs", 0, kMaxWorldSize) == 0) {
    internal::refuse("--cluster predicts a timed run, and --timed-runs is 0; use 1 or more");
  }
  const std::optional<Arithmetic> arithmetic = arithmetic_from(arguments);
  if (arguments.has("digests")) arguments.required("output", "out.h5");
  ProgressLine progress("Reading");
  ChosenBackend chosen = backend_from(arguments, {cluster, /*measured=*/true, progress.listener()});

  data::Fixture fixture = data::read_fixture(path, {.outputs = false, .exact = output.has_value()});
  const Algorithm& algorithm =
      *internal::placed(path, [&] { return &find_algorithm(fixture.algorithm); });
  fixture.problem.arithmetic = internal::placed(
      path, [&] { return arithmetic ? *arithmetic : data::arithmetic_of(fixture); });
  progress.begin_stage("Running");
  const auto start = std::chrono::steady_clock::now();
  Results results =
      internal::placed(path, [&] { return chosen.backend->run(algorithm, fixture.problem); });
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  // The other processes would otherwise wait, on the clock, while this one writes.
  chosen.backend.reset();
  if (!chosen.reports) return silence();

  Report report = heading(fixture.algorithm, fixture.problem.world_size(),
                          resolve(algorithm.parameters, fixture.problem.parameters));
  add_outputs(results.outputs, fixture.problem.arithmetic, report);
  report.text += idle_arithmetic_note(fixture.problem);
  report.text += chosen.name == "sim" ? fmt::format("  simulated in {} on this machine\n",
                                                    internal::duration_text(elapsed))
                                      : fmt::format("  took         {}, with set-up and copies\n",
                                                    internal::duration_text(elapsed));
  report.json.update({{"backend", chosen.name}, {"elapsed_us", elapsed.count() * 1e6}});
  progress.begin_stage("Writing");
  if (output) write_outputs(*output, std::move(fixture), results, report);
  add_times(algorithm, std::move(results), cluster, report);
  return report;
}

}  // namespace

Command run_command() {
  return {.name = "run",
          .summary = "Compute a fixture's outputs, and print their digest",
          .usage = "F.h5 [--backend sim|cuda] [--cluster NAME] [-o OUT.h5]",
          .example = "ring.h5 --cluster dgx-h100 -o ring-out.h5",
          .operands = {.least = 1, .most = 1, .file = reads(FileKind::fixture)},
          .flags = with_backend_flags(
              {{"output,o", "OUT.h5", "write the inputs and outputs there; it may be F.h5",
                writes(FileKind::fixture)},
               kClusterFlag,
               {"digests", nullptr, "also write a digest of every operation, for `compare`"},
               kArithmeticFlag,
               {"timed-runs", "N",
                "cuda: runs after the first, of which the fastest is reported; the default is 1"}}),
          .run = run};
}

}  // namespace twinrank::apps
