#include "backend_flags.h"

#include <array>
#include <limits>
#include <utility>

#include "common_flags.h"
#include "twinrank/cuda/backend.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::apps {
namespace {

using internal::refuse;

constexpr std::array kSimulatorFlags = {
    Flag{"threads", "N", "sim: CPU threads; the default is one a core"},
    Flag{"simd", "NAME", "sim: avx512, avx2, neon or scalar; the default is the fastest"}};

constexpr std::array kGpuFlags = {
    Flag{"gpus", "N", "cuda: how many this process uses; the default is all"},
    Flag{"timeout", "TIME", "cuda: give up if nothing finishes for this long; the default is 5m"},
    Flag{"nccl", "FILE", "cuda: NCCL's library, if libnccl.so.2 is not on the library path",
         reads(FileKind::shared_library)},
    Flag{"rendezvous", "FOLDER", "cuda: without MPI, join other processes in this empty folder"},
    Flag{"process", "I", "cuda: this process's index there, from 0"},
    Flag{"processes", "N", "cuda: how many join there"}};

std::optional<int> count_from(const Arguments& arguments, std::string_view flag, int least,
                              int most = kMaxWorldSize) {
  const std::optional<std::uint64_t> count = arguments.number(flag, least, most);
  return count ? std::optional(static_cast<int>(*count)) : std::nullopt;
}

std::optional<std::uint64_t> schedule_seed_from(const Arguments& arguments) {
  return arguments.number("schedule-seed", 0, std::numeric_limits<std::uint64_t>::max());
}

void refuse_unless_for(const Arguments& arguments, const char* flag, const char* backend) {
  if (arguments.has(flag))
    refuse("--{} is for --backend {}; add that, or leave it out", flag, backend);
}

ChosenBackend simulator_from(const Arguments& arguments, const Wanted& wanted) {
  for (const Flag& flag : kGpuFlags) refuse_unless_for(arguments, flag.name, "cuda");
  refuse_unless_for(arguments, "timed-runs", "cuda");
  return {"sim",
          std::make_unique<simulate::Backend>(simulate::Options{
              .threads = count_from(arguments, "threads", 0, simulate::kMaxThreads).value_or(0),
              .simd_target = arguments.text("simd").value_or(""),
              .schedule_seed = schedule_seed_from(arguments),
              .cluster = wanted.cluster,
              .digests = arguments.has("digests"),
              .progress = wanted.progress})};
}

std::optional<cuda::Rendezvous> rendezvous_from(const Arguments& arguments) {
  if (!arguments.has("rendezvous") && !arguments.has("process") && !arguments.has("processes")) {
    return std::nullopt;
  }
  arguments.required("process", "0");
  arguments.required("processes", "2");
  return cuda::Rendezvous{arguments.required("rendezvous", "shared/run-1"),
                          count_from(arguments, "process", 0).value_or(0),
                          count_from(arguments, "processes", 1).value_or(1)};
}

ChosenBackend gpus_from(const Arguments& arguments, const Wanted& wanted) {
  // A script may give --threads to either back end. It is checked, and GPUs have no use for it.
  count_from(arguments, "threads", 0, simulate::kMaxThreads);
  refuse_unless_for(arguments, "simd", "sim");
  cuda::Options options{
      .gpus = count_from(arguments, "gpus", 1).value_or(0),
      .timed_runs = count_from(arguments, "timed-runs", 0).value_or(wanted.measured ? 1 : 0),
      .nccl_path = arguments.text("nccl").value_or(""),
      .rendezvous = rendezvous_from(arguments),
      .schedule_seed = schedule_seed_from(arguments),
      .digests = arguments.has("digests")};
  options.timeout = arguments.duration("timeout").value_or(options.timeout);
  auto backend = std::make_unique<cuda::Backend>(options);
  const bool is_first = backend->process() == 0;
  if (is_first) require_writable_outputs(arguments);
  return {"cuda", std::move(backend), is_first};
}

}  // namespace

std::vector<Flag> with_backend_flags(std::vector<Flag> flags) {
  flags.push_back({"backend", "NAME", "sim, the default, runs ranks on this CPU; cuda, on GPUs"});
  flags.push_back({"schedule-seed", "S", "take ranks in a shuffled order, which changes no bit"});
  flags.insert(flags.end(), kSimulatorFlags.begin(), kSimulatorFlags.end());
  flags.insert(flags.end(), kGpuFlags.begin(), kGpuFlags.end());
  return flags;
}

ChosenBackend backend_from(const Arguments& arguments, const Wanted& wanted) {
  const std::string name = arguments.text("backend").value_or("sim");
  if (name == "cuda") return gpus_from(arguments, wanted);
  if (name != "sim") refuse("--backend is {}; use sim or cuda", internal::in_quotes(name));
  return simulator_from(arguments, wanted);
}

}  // namespace twinrank::apps
