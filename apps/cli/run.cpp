#include <fmt/ranges.h>

#include <chrono>
#include <set>
#include <utility>

#include "command.h"
#include "common_flags.h"
#include "report_parts.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/fixture.h"

namespace twinrank::cli {
namespace {

void check_arithmetic(const Arguments& arguments) {
  const std::optional<std::string> name = arguments.text("arithmetic");
  if (name && *name != kPortableArithmetic) {
    internal::refuse("--arithmetic is {}; use {}", internal::in_quotes(*name), kPortableArithmetic);
  }
}

void add_outputs(const std::vector<Arrays>& outputs, std::chrono::duration<double> elapsed,
                 Report& report) {
  const std::string digest = validate::digest(outputs);
  const std::set<std::string> names = validate::tensor_names(outputs);
  report.text +=
      fmt::format("  outputs      {}\n  digest       {}\n  simulated in {} on this machine\n",
                  fmt::join(names, ", "), digest, duration_text(elapsed));
  report.json.update({{"backend", "sim"},
                      {"arithmetic", kPortableArithmetic},
                      {"outputs", names},
                      {"digest", digest},
                      {"elapsed_us", elapsed.count() * 1e6}});
}

Report run(const Arguments& arguments) {
  const std::string& path = arguments.operands().front();
  const std::optional<std::string> output = arguments.text("output");
  std::optional<Cluster> cluster;
  if (const auto name = arguments.text("cluster")) cluster = data::find_cluster(*name);
  const std::unique_ptr<Backend> backend = backend_from(arguments, cluster);
  check_arithmetic(arguments);
  if (output) data::require_writable(*output);

  data::Fixture fixture = data::read_fixture(path, {.outputs = false, .exact = output.has_value()});
  const auto start = std::chrono::steady_clock::now();
  Results results = about_file(
      path, [&] { return backend->run(find_algorithm(fixture.algorithm), fixture.problem); });
  const auto elapsed = std::chrono::steady_clock::now() - start;

  Report report =
      heading(fixture.algorithm, fixture.problem.world_size(),
              resolve(find_algorithm(fixture.algorithm).parameters, fixture.problem.parameters));
  add_outputs(results.outputs, elapsed, report);
  if (output) {
    fixture.producer = producer();
    fixture.arithmetic = kPortableArithmetic;
    fixture.outputs = std::move(results.outputs);
    data::write_fixture(*output, fixture);
    report.text += fmt::format("  wrote        {}\n", *output);
    report.json["output"] = *output;
  }
  if (results.prediction && cluster) {
    const Report prediction = prediction_report(*results.prediction, *cluster);
    report.text += prediction.text;
    report.json["prediction"] = prediction.json;
  }
  return report;
}

}  // namespace

Command run_command() {
  return {"run",
          "Compute a fixture's outputs, and print their digest",
          "F.h5 [--cluster NAME] [-o OUT.h5]",
          "ring.h5 --cluster dgx-h100 -o ring-out.h5",
          1,
          1,
          with_backend_flags(
              {{"output,o", "OUT.h5", "write the inputs and outputs there; it may be F.h5"},
               kClusterFlag,
               {"arithmetic", "NAME", "the order of arithmetic: portable"}}),
          run};
}

}  // namespace twinrank::cli
