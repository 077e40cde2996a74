// Forecasts a run's memory and number of kernels, by running a few ranks' code alone and without
// values.

#include "cpu/forecast.h"

#include <algorithm>
#include <limits>
#include <set>

namespace twinrank::simulate {
namespace {

/// The least memory that a rank takes: its queue of steps, and the stack pages that any rank's code
/// touches.
constexpr double kRankBytes = 8 << 10;

struct RankForecast {
  double output_bytes = 0;
  double compute_steps = 0;
};

/// Counts a rank's compute steps. It stops at a `read`, the copy of a tensor to the host, whose
/// result is not known before the run.
class StepCounter final : public internal::Recorder {
 public:
  void note_step(const internal::Step& step) override {
    const auto* compute = std::get_if<op::Compute>(&step.operation);
    if (std::get_if<op::Read>(compute) != nullptr) throw Fault("the rest depends on the data");
    if (compute != nullptr) ++compute_steps_;
  }

  double compute_steps() const { return compute_steps_; }

 private:
  double compute_steps_ = 0;
};

/// The bytes of the outputs that this rank computes. An output that is an input, or that came from
/// another rank, may share existing memory, so a lower bound cannot count it.
double computed_bytes(const Named<internal::Operand>& outputs) {
  std::set<const internal::Value*> counted;
  double total_bytes = 0;
  for (const auto& [name, output] : outputs) {
    const internal::Value& whole = output.whole();
    // An input is ready before the first step, and a received tensor on a communication stream.
    const bool is_computed =
        whole.ready.stream == internal::kComputeStream && whole.ready.steps > 0;
    if (is_computed && counted.insert(&whole).second) {
      total_bytes += static_cast<double>(whole.type.size_bytes());
    }
  }
  return total_bytes;
}

/// Returns zeros for a rank that calls `read` or throws. The real run reports any such error.
RankForecast forecast_rank(const Algorithm& algorithm, const internal::RunRequest& request,
                           int rank) try {
  StepCounter counter;
  const double output_bytes = computed_bytes(record_rank(algorithm, request, rank, counter));
  return {output_bytes, counter.compute_steps()};
} catch (const Error&) {
  return {};
}

/// The bytes of all inputs, counting an array that several ranks share only once.
double distinct_input_bytes(const internal::RunRequest& request) {
  std::set<const std::byte*> counted;
  double total_bytes = 0;
  for (int rank = 0; rank < request.world_size; ++rank) {
    for (const auto& [name, input] : request.inputs(rank)) {
      if (counted.insert(input.storage.get()).second) {
        total_bytes += static_cast<double>(input.type.size_bytes());
      }
    }
  }
  return total_bytes;
}

}  // namespace

Forecast forecast_run(const Algorithm& algorithm, const internal::RunRequest& request) {
  const int ranks = request.world_size;
  const std::set<int> sampled = {0, ranks / 2, ranks - 1};
  double least_output_bytes = std::numeric_limits<double>::infinity();
  double mean_steps = 0;
  for (const int rank : sampled) {
    const RankForecast forecast = forecast_rank(algorithm, request, rank);
    least_output_bytes = std::min(least_output_bytes, forecast.output_bytes);
    mean_steps += forecast.compute_steps / static_cast<double>(sampled.size());
  }
  return {distinct_input_bytes(request) + (ranks * (kRankBytes + least_output_bytes)),
          ranks * mean_steps};
}

}  // namespace twinrank::simulate
