// Times `twinrank compare` on two large fixtures (HDF5 files of every rank's tensors). The baseline
// only reads the files' bytes.

#include <benchmark/benchmark.h>

#include <array>
#include <fstream>

#include "stopwatch.h"
#include "whole_process.h"

namespace twinrank::benchmarks {
namespace {

void read_and_discard(const std::string& path) {
  std::vector<char> block(1 << 20);
  std::ifstream file(path, std::ios::binary);
  while (file.read(block.data(), std::ssize(block))) benchmark::ClobberMemory();
}

/// Each file holds 2^30 float32 values, or 4.3 GB. With enough memory, both the command and the
/// baseline read the files from the page cache.
void compare_fixtures(benchmark::State& state) {
  const std::int64_t world = state.range(0);
  const std::array paths = {temporary_path("-a.h5"), temporary_path("-b.h5")};
  if (!peak_megabytes_of({"generate", "all-reduce", "--world", fmt::to_string(world), "-o",
                          paths[0], "--set", fmt::format("shape={}", (1 << 30) / world)})) {
    state.SkipWithError("twinrank generate failed");
    return;
  }
  std::filesystem::copy(paths[0], paths[1]);
  while (state.KeepRunning()) {
    std::optional<double> peak_megabytes;
    const double read_seconds =
        best_seconds([&] { std::ranges::for_each(paths, read_and_discard); });
    const double compare_seconds =
        best_seconds([&] { peak_megabytes = peak_megabytes_of({"compare", paths[0], paths[1]}); });
    if (!peak_megabytes) state.SkipWithError("twinrank compare failed");
    state.SetIterationTime(compare_seconds);
    state.counters["file_GB"] = static_cast<double>(std::filesystem::file_size(paths[0])) / 1e9;
    state.counters["peak_MB"] = peak_megabytes.value_or(0);
    state.counters["fraction_of_read_rate"] = read_seconds / compare_seconds;
  }
  for (const std::string& path : paths) std::filesystem::remove(path);
}

BENCHMARK(compare_fixtures)
    ->ArgName("world")
    ->Arg(1)
    ->Arg(1024)
    ->Iterations(1)
    ->UseManualTime()
    ->Unit(benchmark::kSecond);

}  // namespace
}  // namespace twinrank::benchmarks
