// `twinrank generate`: writes random inputs for an algorithm to a fixture, which is an HDF5 file of
// every rank's tensors.

#include "command.h"
#include "common_flags.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/data/fixture.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/validate/compare.h"

namespace twinrank::apps {
namespace {

Report generate_fixture(const Arguments& arguments) {
  const Algorithm& algorithm = find_algorithm(arguments.operands().front());
  const Workload workload = workload_from(arguments, algorithm);
  const std::uint64_t seed = seed_from(arguments);
  const std::string path = arguments.required("output", /*example=*/"inputs.h5");

  ProgressLine progress("Generating");
  const data::Fixture fixture{.algorithm = algorithm.name,
                              .producer = fmt::format("{}, seed {}", internal::producer(), seed),
                              .problem = generate(workload, seed, simulate::Backend())};
  progress.begin_stage("Writing");
  data::write_fixture(path, fixture);

  // With this hash, two machines can confirm that they generated the same inputs.
  const std::string digest = validate::digest(fixture.problem.inputs);
  Report report = heading(algorithm.name, workload.world_size, workload.parameters);
  report.text += fmt::format("  inputs' digest {}\n  wrote {}\n", digest, path);
  report.json.update({{"seed", seed}, {"inputs_digest", digest}, {"output", path}});
  return report;
}

}  // namespace

Command generate_command() {
  return {.name = "generate",
          .summary = "Write a fixture of seeded random inputs, which are the same on every machine",
          .usage = "ALGORITHM --world N [--set K=V...] [--seed S] -o F.h5",
          .example =
              "ring-attention-backward --world 8 --set seq=1024 causal=1 layout=zigzag -o ring.h5",
          .operands = {.least = 1, .most = 1},
          .flags = {kWorldFlag,
                    kSetFlag,
                    kSeedFlag,
                    {"output,o", "F.h5", "the fixture to write", writes(FileKind::fixture)}},
          .run = generate_fixture};
}

}  // namespace twinrank::apps
