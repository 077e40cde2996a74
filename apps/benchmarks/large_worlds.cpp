// Whole `twinrank` processes on many ranks: runs with tiny shards, and estimates at real sizes.

#include <benchmark/benchmark.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "stopwatch.h"

namespace twinrank::benchmarks {
namespace {

/// The command's peak resident memory, or nothing if it failed. Linux starts that count at this
/// process's own, so these benchmarks are linked, and thus run, first.
std::optional<double> peak_megabytes_of(std::vector<std::string> words) {
  words.insert(words.begin(), TWINRANK_COMMAND);
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t silence{};
  posix_spawn_file_actions_init(&silence);
  posix_spawn_file_actions_addopen(&silence, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, arguments.front(), &silence, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&silence);

  int status = 0;
  rusage usage{};
  if (error != 0 || wait4(child, &status, 0, &usage) != child || status != 0) return std::nullopt;
  return static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
}

/// Every rank computes at every step, since it is not causal: 16 tokens a rank, in 2 heads of 32.
void ring_backward(benchmark::State& state) {
  const std::int64_t world = state.range(0);
  const std::int64_t dp = state.range(1);
  const std::string path =
      std::filesystem::temp_directory_path() / fmt::format("twinrank-bench-{}.h5", getpid());
  if (!peak_megabytes_of({"generate", "ring-attention-backward", "--world", fmt::to_string(world),
                          "-o", path, "--set", fmt::format("dp={}", dp),
                          fmt::format("seq={}", 16 * world / dp), "heads=2", "head_dim=32"})) {
    state.SkipWithError("twinrank generate failed");
  }
  while (state.KeepRunning()) {
    std::optional<double> peak_megabytes;
    state.SetIterationTime(seconds_for([&] { peak_megabytes = peak_megabytes_of({"run", path}); }));
    if (!peak_megabytes) state.SkipWithError("twinrank run failed");
    state.counters["peak_MB"] = peak_megabytes.value_or(0);
  }
  std::filesystem::remove(path);
}

BENCHMARK(ring_backward)
    ->ArgNames({"world", "dp"})
    ->Args({1024, 1})
    ->Args({16384, 256})
    ->Iterations(1)
    ->UseManualTime()
    ->Unit(benchmark::kSecond);

/// `cluster` is what its file has beside the base.
void estimate(benchmark::State& state, const char* cluster, const std::string& arguments) {
  const std::string path =
      std::filesystem::temp_directory_path() / fmt::format("twinrank-bench-{}.toml", getpid());
  std::ofstream(path) << "base = 'dgx-h100'\n" << cluster;
  std::istringstream line("estimate " + arguments);
  std::vector<std::string> words(std::istream_iterator<std::string>(line), {});
  words.insert(words.end(), {"--cluster", path});
  while (state.KeepRunning()) {
    std::optional<double> peak_megabytes;
    state.SetIterationTime(seconds_for([&] { peak_megabytes = peak_megabytes_of(words); }));
    if (!peak_megabytes) state.SkipWithError("twinrank estimate failed");
    state.counters["peak_MB"] = peak_megabytes.value_or(0);
  }
  std::filesystem::remove(path);
}

constexpr const char* kRing =
    "ring-attention-backward --world 131072 --set dp=2048 seq=524288 heads=32 kv_heads=8 "
    "head_dim=128 causal=1 layout=zigzag dtype=bfloat16";
constexpr const char* kMoe =
    "moe --world 16384 --set dp=64 tokens=4096 hidden=7168 intermediate=2048 num_experts=256 "
    "top_k=8 skew=1 dtype=bfloat16";

void once(benchmark::internal::Benchmark* timed) {
  timed->Iterations(1)->UseManualTime()->Unit(benchmark::kSecond);
}

BENCHMARK_CAPTURE(estimate, ring, "", kRing)->Apply(once);
BENCHMARK_CAPTURE(estimate, ring_with_jitter, "jitter = 0.02", kRing)->Apply(once);
BENCHMARK_CAPTURE(estimate, moe, "", kMoe)->Apply(once);

}  // namespace
}  // namespace twinrank::benchmarks
