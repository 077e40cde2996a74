// Runs the communication of hosted ranks on the CPU. A hosted rank runs a program
// in another language, such as a PyTorch script. Also compares what two such ranks recorded.

#include "twinrank/simulate/internal/hosted.h"

#include "cost/replay/replay.h"
#include "cpu/cpu_executor.h"
#include "twinrank/core/internal/trace/memory_use.h"

namespace twinrank::simulate {
namespace {

double fraction_more(double amount, double base) { return base > 0 ? (amount / base) - 1 : amount; }

double kernel_seconds_of(const trace::Program& program, std::span<const Picoseconds> kernel_times) {
  double seconds = 0;
  for (const trace::Step& step : program.steps) {
    if (step.kind == trace::Step::Kind::kernel) seconds += in_seconds(kernel_times[step.detail]);
  }
  return seconds;
}

}  // namespace

HostedRun::HostedRun(int world_size)
    : executor_(std::make_unique<CpuExecutor>(*supported_primitives().front(), Arithmetic::portable,
                                              /*reads=*/nullptr)),
      world_(world_size, *executor_) {}

HostedRun::~HostedRun() = default;

RankDifference compare_ranks(const trace::ScriptRecorder& recorder, int rank, int representative,
                             const Cluster& cluster) {
  const trace::RecordedRank& own = recorder.recorded(rank);
  const trace::RecordedRank& other = recorder.recorded(representative);
  const std::vector<Picoseconds> kernel_times = price_kernels(recorder.tables(), cluster);
  return {.is_identical = do_the_same(own, other),
          .communicates_alike = communicate_alike(own, other),
          .more_time = fraction_more(kernel_seconds_of(own.program, kernel_times),
                                     kernel_seconds_of(other.program, kernel_times)),
          .more_memory = fraction_more(static_cast<double>(trace::peak_bytes_of(own.program)),
                                       static_cast<double>(trace::peak_bytes_of(other.program)))};
}

}  // namespace twinrank::simulate
