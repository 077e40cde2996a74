// `twinrank run`: computes a fixture's outputs on the simulator or on GPUs. A fixture is an HDF5
// file with an algorithm's name and every rank's inputs.

#include <fmt/ranges.h>

#include <chrono>
#include <set>
#include <utility>

#include "backend_flags.h"
#include "command.h"
#include "common_flags.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/tensor_cores.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/fixture.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/simulate/report.h"
#include "twinrank/validate/compare.h"

namespace twinrank::apps {
namespace {

/// Reports the outputs' names and their digest, a hash of all their bits.
void add_outputs(const std::vector<Arrays>& outputs, Arithmetic arithmetic, Report& report) {
  const std::string digest = validate::digest(outputs);
  const std::set<std::string> names = validate::tensor_names(outputs);
  report.text += fmt::format("  outputs      {}\n  digest       {}, in the {} arithmetic\n",
                             fmt::join(names, ", "), digest, to_string(arithmetic));
  report.json.update(
      {{"arithmetic", to_string(arithmetic)}, {"outputs", names}, {"digest", digest}});
}

/// The hopper and ampere arithmetics differ from the default, `portable`, only where tensor cores
/// take 16-bit operands. Returns a warning if one was chosen for inputs that have no such type.
std::string unused_tensor_cores_note(const Problem& problem) {
  const auto uses_tensor_cores = [&](const auto& input) {
    const DType dtype = input.second.dtype();
    return internal::TensorCores::of(problem.arithmetic, dtype, dtype).has_value();
  };
  if (problem.arithmetic == Arithmetic::portable ||
      std::ranges::any_of(problem.inputs.front(), uses_tensor_cores))
    return "";
  return "  note         no input is bfloat16 or float16, so the arithmetic had no effect\n";
}

/// Moves the outputs and the operations' digests from `results` into the fixture that is written.
void write_outputs(const std::string& path, data::Fixture fixture, Results& results,
                   Report& report) {
  fixture.producer = internal::producer();
  // A fixture that names its arithmetic is later validated bit for bit.
  fixture.arithmetic = to_string(fixture.problem.arithmetic);
  fixture.outputs = std::exchange(results.outputs, {});
  fixture.operations = std::exchange(results.operations, {});
  data::write_fixture(path, fixture);
  report.text += fmt::format("  wrote        {}\n", path);
  report.json["output"] = path;
}

void add_measurement(const Measurement& measurement, Report& report) {
  report.text += fmt::format(
      "Measured on {} x {} (with twinrank's bit-exact kernels, not production kernels)\n"
      "  time         {}\n",
      measurement.device_count, measurement.device_name, internal::duration_text(measurement.time));
  report.json["measured"] = {{"time_us", measurement.time.count() * 1e6},
                             {"device_count", measurement.device_count},
                             {"device_name", measurement.device_name}};
}

/// The simulator predicts as it runs. For GPUs, the workload that they ran is estimated afterwards.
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
  // The flags are checked and the back end is started first, since the fixture may be slow to read.
  const std::string& path = arguments.operands().front();
  const std::optional<std::string> output = arguments.text("output");
  std::optional<Cluster> cluster;
  if (const auto name = arguments.text("cluster")) cluster = data::load_cluster(*name);
  if (cluster && arguments.number("timed-runs", 0, kMaxWorldSize) == 0) {
    internal::refuse("--cluster predicts a timed run, and --timed-runs is 0; use 1 or more");
  }
  const std::optional<Arithmetic> arithmetic = arithmetic_from(arguments);
  // The operations' digests are only ever written to a file, so asking for them needs -o.
  if (arguments.has("digests")) arguments.require("output", /*example=*/"out.h5");
  ProgressLine progress("Reading");
  ChosenBackend chosen = backend_from(
      arguments, {.cluster = cluster, .is_timed = true, .progress = progress.listener()});

  // `exact` is the fixture's float64 reference outputs, which are read only to be copied to -o.
  data::Fixture fixture = data::read_fixture(path, {.outputs = false, .exact = output.has_value()});
  const Algorithm& algorithm =
      *internal::with_error_context(path, [&] { return &find_algorithm(fixture.algorithm); });
  fixture.problem.arithmetic = internal::with_error_context(
      path, [&] { return arithmetic ? *arithmetic : data::arithmetic_of(fixture); });
  progress.begin_stage("Running");
  const auto start = std::chrono::steady_clock::now();
  Results results = internal::with_error_context(
      path, [&] { return chosen.backend->run(algorithm, fixture.problem); });
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  // Closing the back end now lets the other processes exit, instead of running into their timeout
  // while this process writes a large file.
  chosen.backend.reset();
  if (!chosen.is_first_process) return empty_report();

  Report report = heading(fixture.algorithm, fixture.problem.world_size(),
                          resolve(algorithm.parameters, fixture.problem.parameters));
  add_outputs(results.outputs, fixture.problem.arithmetic, report);
  report.text += unused_tensor_cores_note(fixture.problem);
  report.text +=
      chosen.name == "sim"
          ? fmt::format("  simulated in {} on this machine\n", internal::duration_text(elapsed))
          : fmt::format("  took         {}, including set-up and host copies\n",
                        internal::duration_text(elapsed));
  report.json.update({{"backend", chosen.name}, {"elapsed_us", elapsed.count() * 1e6}});
  progress.begin_stage("Writing");
  if (output) write_outputs(*output, std::move(fixture), results, report);
  add_times(algorithm, std::move(results), cluster, report);
  return report;
}

}  // namespace

Command run_command() {
  return {
      .name = "run",
      .summary = "Compute a fixture's outputs, and print their digest",
      .usage = "F.h5 [--backend sim|cuda] [--cluster C] [-o OUT.h5]",
      .details =
          "The digest is a hash of every output's bits. With --cluster, the run's time and\n"
          "memory on that cluster are predicted too.",
      .example = "ring.h5 --cluster dgx-h100 -o ring-out.h5",
      .operands = {.least = 1, .most = 1, .file = reads(FileKind::fixture)},
      .flags = with_backend_flags(
          {{"output,o", "OUT.h5",
            "write the inputs and outputs to this fixture, which may be F.h5 itself",
            writes(FileKind::fixture)},
           kClusterFlag,
           {"digests", kNoValue, "also write a digest of every operation's result, for `compare`"},
           kArithmeticFlag,
           {"timed-runs", "N",
            "cuda: number of timed runs after the first run; the fastest is reported, and the "
            "default is 1"}}),
      .run = run};
}

}  // namespace twinrank::apps
