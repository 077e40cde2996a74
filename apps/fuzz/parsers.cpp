// The libFuzzer target for all of twinrank's parsers. The environment variable TWINRANK_PARSER
// selects the parser. A parser may refuse its input by throwing twinrank::Error. Any other
// exception is a failure, as is an accepted input whose result breaks an invariant that callers
// rely on.

#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/units.h"
#include "twinrank/core/parameters.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/models.h"
#include "twinrank/data/timings.h"
#include "twinrank/data/traces.h"
#include "twinrank/simulate/report.h"
#include "twinrank/simulate/training.h"
#include "twinrank/validate/rounding.h"

namespace twinrank {
namespace {

/// Throws an exception that is not a twinrank::Error, so that libFuzzer reports a crash.
void expect(bool holds, const char* claim) {
  if (!holds) throw std::logic_error(fmt::format("expected that {}", claim));
}

/// Stores the bytes in an in-memory file and returns its path, so that reading the file is fuzzed
/// along with parsing it.
std::string file_with(std::string_view bytes) {
  static const int kFile = memfd_create("input", 0);
  expect(
      ftruncate(kFile, 0) == 0 && pwrite(kFile, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
      "the input can be stored");
  return fmt::format("/proc/self/fd/{}", kFile);
}

/// An accepted cluster must pass the range checks, and must load again after it is written.
void fuzz_cluster(std::string_view text) {
  const Cluster cluster = data::load_cluster(file_with(text));
  try {
    internal::check_cluster(cluster);
    data::load_cluster(file_with(data::cluster_text(cluster)));
  } catch (const InputError& error) {
    throw std::logic_error(fmt::format("an accepted cluster is then refused: {}", error.what()));
  }
}

void check_timings(const data::TimingFile& file) {
  expect(!file.timings.empty() || !file.notes.empty(), "a note says why there are no timings");
  for (const Timing& timing : file.timings)
    expect(timing.seconds > 0 && std::isfinite(timing.seconds), "times are positive and finite");
}

void fuzz_timings(std::string_view text) { check_timings(data::read_timings(file_with(text))); }

/// nccl-tests' text or JSON output. With the facts that it may leave out, more logs are parsed to
/// the end. Without them, the ranks of an excerpt are derived.
void fuzz_nccl_log(std::string_view text) {
  const data::LogFacts facts{.collective = Collective::all_reduce, .nodes = 2, .ranks_per_node = 8};
  check_timings(data::read_timings(file_with(text), facts));
  check_timings(data::read_timings(file_with(text)));
}

/// A routing log is a CSV file of the experts that an MoE's tokens chose.
void fuzz_routing(std::string_view text) {
  expect(data::read_routing(file_with(text)).counts.shape()[0] > 0,
         "a routing log has at least one rank");
}

void fuzz_model(std::string_view text) {
  const Model model = data::load_model(file_with(text));
  expect(model.layers > 0 && model.heads > 0 && model.head_dim > 0, "a model's sizes are positive");
  expect(simulate::parameter_count(model) > 0, "a model has parameters");
}

void fuzz_framework(std::string_view text) {
  simulate::TrainingOptions().framework_file("framework.toml", text);
}

/// A quantity is a number with a unit, such as "50GB/s". An accepted one must also print.
void fuzz_quantity(std::string_view text) {
  using enum internal::Unit;
  for (const internal::Unit unit : {none, seconds, bytes, bytes_per_second, flops_per_second}) {
    const std::optional<double> value = internal::parse_quantity(text, unit);
    if (!value) continue;
    expect(std::isfinite(*value), "a quantity is finite");
    internal::quantity_text(*value, unit);
  }
}

/// The text is "name=value", as after --set. There is one option of each kind, named after the
/// kind.
void fuzz_parameter(std::string_view text) {
  using enum Option::Kind;
  static const std::vector<Option> kOptions = {
      {.name = "integer", .kind = integer, .minimum = 1},
      {.name = "flag", .kind = flag},
      {.name = "number", .kind = number},
      {.name = "choice", .kind = choice, .choices = {"plain", "zigzag"}},
      {.name = "integers", .kind = integers, .minimum = 0}};
  const std::size_t equals = text.find('=');
  const Parameters resolved = resolve(
      kOptions, {{std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))}});
  expect(resolve(kOptions, resolved) == resolved, "resolving again changes nothing");
}

/// The text is the value of `validate --rounding`: the places where the code under test may round.
void fuzz_rounding(std::string_view text) {
  const validate::Rounding rounding = validate::Rounding::parse(text);
  std::string list = "none";
  for (const std::string& name : rounding.names()) list += "," + name;
  expect(validate::Rounding::parse(list) == rounding,
         "parsing a rounding's names gives the same rounding");
}

/// A saved trace is a gzip file. The text is wrapped in gzip here, since no mutation of a gzip file
/// gets past its checksum. `estimate_trace`, which replays the trace in time, and `diagnose`, which
/// looks for deadlocks and mismatches, trust what the reader accepts, so both are run on it.
void fuzz_trace(std::string_view text) {
  const std::string path = file_with("");
  gzFile file = gzopen(path.c_str(), "wb0");  // Level 0 stores the bytes uncompressed.
  gzwrite(file, text.data(), text.size());
  gzclose(file);
  const Trace trace = data::read_trace(path);
  const auto is_faulty = [](const auto& work) {
    try {
      work();
    } catch (const Fault&) {
      return true;
    }
    return false;
  };
  const bool diagnosis_finds_fault = is_faulty([&] { trace.diagnose(); });
  const bool replay_gets_stuck =
      is_faulty([&] { simulate::EstimateReport(trace, data::find_cluster("dgx-h100")).html(); });
  expect(diagnosis_finds_fault == replay_gets_stuck,
         "the replay gets stuck exactly when the diagnosis finds a fault");
}

struct FuzzedParser {
  std::string_view name;
  void (*fuzz)(std::string_view text);
};

/// Each parser has a folder of seed inputs with the same name in seeds/.
constexpr std::array<FuzzedParser, 10> kFuzzedParsers = {{{"cluster", fuzz_cluster},
                                                          {"framework", fuzz_framework},
                                                          {"model", fuzz_model},
                                                          {"nccl-log", fuzz_nccl_log},
                                                          {"parameter", fuzz_parameter},
                                                          {"quantity", fuzz_quantity},
                                                          {"rounding", fuzz_rounding},
                                                          {"routing", fuzz_routing},
                                                          {"timings", fuzz_timings},
                                                          {"trace", fuzz_trace}}};

const FuzzedParser& chosen_parser() {
  const char* name = std::getenv("TWINRANK_PARSER");
  return internal::find_named<FuzzedParser>(kFuzzedParsers, name == nullptr ? "" : name,
                                            "TWINRANK_PARSER");
}

}  // namespace
}  // namespace twinrank

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls it by this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  static const auto kFuzz = twinrank::chosen_parser().fuzz;
  try {
    kFuzz({reinterpret_cast<const char*>(bytes), size});
  } catch (const twinrank::Error&) {
    return 0;
  }
  return 0;
}
