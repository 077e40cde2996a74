#include "common_flags.h"

#include <limits>
#include <utility>

#include "twinrank/simulate/backend.h"

namespace twinrank::cli {
namespace {

using internal::in_quotes;
using internal::refuse;

Parameters settings_from(const Arguments& arguments) {
  Parameters settings;
  for (const std::string& setting : arguments.all("set")) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos) {
      refuse("--set {} has no value; write NAME=VALUE, as in `--set causal=1`", in_quotes(setting));
    }
    const std::string name = setting.substr(0, equals);
    if (settings.contains(name)) refuse("--set gives {} twice; give it once", in_quotes(name));
    settings.set(name, setting.substr(equals + 1));
  }
  return settings;
}

}  // namespace

std::uint64_t seed_from(const Arguments& arguments) {
  return arguments.number("seed", 0, std::numeric_limits<std::uint64_t>::max()).value_or(0);
}

Workload workload_from(const Arguments& arguments, const Algorithm& algorithm) {
  arguments.required("world", "8");
  const auto world_size = static_cast<int>(arguments.number("world", 1, kMaxWorldSize).value_or(0));
  return make_workload(algorithm, world_size, settings_from(arguments));
}

std::vector<Flag> with_backend_flags(std::vector<Flag> flags) {
  flags.insert(flags.end(),
               {{"backend", "NAME", "sim, the default, runs every rank in this process"},
                {"threads", "N", "CPU threads; the default is one a core"},
                {"simd", "NAME", "avx512, avx2, neon or scalar; the default is the fastest"},
                {"schedule-seed", "S", "take ranks in a shuffled order, which changes no bit"}});
  return flags;
}

std::unique_ptr<Backend> backend_from(const Arguments& arguments, std::optional<Cluster> cluster) {
  const std::string name = arguments.text("backend").value_or("sim");
  if (name == "cuda") throw ResourceError("this build has no CUDA back end; use --backend sim");
  if (name != "sim") refuse("--backend is {}; use sim", in_quotes(name));
  return std::make_unique<simulate::Backend>(simulate::Options{
      .threads =
          static_cast<int>(arguments.number("threads", 0, simulate::kMaxThreads).value_or(0)),
      .simd_target = arguments.text("simd").value_or(""),
      .schedule_seed =
          arguments.number("schedule-seed", 0, std::numeric_limits<std::uint64_t>::max()),
      .cluster = std::move(cluster)});
}

std::string producer() { return "twinrank " TWINRANK_VERSION; }

}  // namespace twinrank::cli
