// Builds the CPU simulator or the CUDA back end from the flags, and refuses the other one's flags.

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

// A flag's help starts with the back end that takes the flag.
constexpr std::array kSimulatorFlags = {
    Flag{"threads", "N", "sim: number of CPU threads; the default is one per core"},
    Flag{"simd", "NAME", "sim: avx512, avx2, neon or scalar; the default is the fastest"}};

constexpr std::array kGpuFlags = {
    Flag{"gpus", "N", "cuda: number of GPUs that this process uses; the default is all"},
    Flag{"timeout", "TIME", "cuda: fail if no operation finishes for this long; the default is 5m"},
    Flag{"nccl", "FILE",
         "cuda: the NCCL library to load, if libnccl.so.2 is not on the library path",
         reads(FileKind::shared_library)},
    Flag{"rendezvous", "FOLDER",
         "cuda: without MPI, the empty shared folder through which the processes find each other"},
    Flag{"process", "I", "cuda: with --rendezvous, this process's index, from 0"},
    Flag{"processes", "N", "cuda: with --rendezvous, the number of processes"}};

std::optional<int> count_from(const Arguments& arguments, std::string_view flag, int least,
                              int most = kMaxWorldSize) {
  const std::optional<std::uint64_t> count = arguments.number(flag, least, most);
  return count ? std::optional(static_cast<int>(*count)) : std::nullopt;
}

std::optional<std::uint64_t> schedule_seed_from(const Arguments& arguments) {
  return arguments.number("schedule-seed", 0, std::numeric_limits<std::uint64_t>::max());
}

/// Refuses a flag that only `backend`, which was not chosen, would use.
void refuse_flag_of_backend(const Arguments& arguments, const char* flag, const char* backend) {
  if (arguments.has(flag))
    refuse("--{} is for --backend {}; choose that back end, or leave the flag out", flag, backend);
}

ChosenBackend simulator_backend_from(const Arguments& arguments, const BackendNeeds& needs) {
  for (const Flag& flag : kGpuFlags) refuse_flag_of_backend(arguments, flag.name, "cuda");
  refuse_flag_of_backend(arguments, "timed-runs", "cuda");
  return {"sim",
          std::make_unique<simulate::Backend>(simulate::Options{
              .threads = count_from(arguments, "threads", 0, simulate::kMaxThreads).value_or(0),
              .simd_target = arguments.text("simd").value_or(""),
              .schedule_seed = schedule_seed_from(arguments),
              .cluster = needs.cluster,
              .digests = arguments.has("digests"),
              .progress = needs.progress})};
}

/// --rendezvous, --process and --processes must be given together. Without them, the back end runs
/// as a single process or under an MPI launcher.
std::optional<cuda::Rendezvous> rendezvous_from(const Arguments& arguments) {
  if (!arguments.has("rendezvous") && !arguments.has("process") && !arguments.has("processes")) {
    return std::nullopt;
  }
  arguments.require("process", /*example=*/"0");
  arguments.require("processes", /*example=*/"2");
  return cuda::Rendezvous{arguments.required("rendezvous", /*example=*/"shared/run-1"),
                          count_from(arguments, "process", 0).value_or(0),
                          count_from(arguments, "processes", 1).value_or(1)};
}

ChosenBackend gpu_backend_from(const Arguments& arguments, const BackendNeeds& needs) {
  // --threads is checked and then ignored, so that a script can pass the same flags to both back
  // ends.
  count_from(arguments, "threads", 0, simulate::kMaxThreads);
  refuse_flag_of_backend(arguments, "simd", "sim");
  cuda::Options options{
      .gpus = count_from(arguments, "gpus", 1).value_or(0),
      .timed_runs = count_from(arguments, "timed-runs", 0).value_or(needs.is_timed ? 1 : 0),
      .nccl_path = arguments.text("nccl").value_or(""),
      .rendezvous = rendezvous_from(arguments),
      .schedule_seed = schedule_seed_from(arguments),
      .digests = arguments.has("digests")};
  options.timeout = arguments.duration("timeout").value_or(options.timeout);
  auto backend = std::make_unique<cuda::Backend>(options);
  const bool is_first = backend->process() == 0;
  // Only the first process writes files, so the others need no writable folder.
  if (is_first) require_writable_outputs(arguments);
  return {"cuda", std::move(backend), is_first};
}

}  // namespace

std::vector<Flag> with_backend_flags(std::vector<Flag> flags) {
  flags.push_back({"backend", "NAME", "sim, the default, runs ranks on this CPU; cuda, on GPUs"});
  flags.push_back({"schedule-seed", "S",
                   "run the ranks in an order shuffled by this seed; the outputs do not change"});
  flags.insert(flags.end(), kSimulatorFlags.begin(), kSimulatorFlags.end());
  flags.insert(flags.end(), kGpuFlags.begin(), kGpuFlags.end());
  return flags;
}

ChosenBackend backend_from(const Arguments& arguments, const BackendNeeds& needs) {
  const std::string name = arguments.text("backend").value_or("sim");
  if (name == "cuda") return gpu_backend_from(arguments, needs);
  if (name != "sim") refuse("--backend is {}; use sim or cuda", internal::in_quotes(name));
  return simulator_backend_from(arguments, needs);
}

}  // namespace twinrank::apps
