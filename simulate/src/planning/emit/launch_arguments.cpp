#include <array>
#include <cmath>
#include <numeric>

#include "planning/emit/launch.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/simulate/training.h"

namespace twinrank::simulate {
namespace emit {
namespace {

struct Target {
  std::string_view name;
  /// The release that .ci/slow-checks installs to parse the arguments.
  std::string_view checked_release;
  void (*write)(const Launch&, CommandLine&);
};

constexpr std::array kTargets = {
    Target{"megatron", "Megatron-LM (megatron-core 0.21.0)", write_megatron},
    Target{"torchtitan", "torchtitan 0.3.0", write_torchtitan}};

std::optional<std::int64_t> steps_of(const TrainingJob& job, const TrainingSettings& settings) {
  if (!settings.total_tokens) return std::nullopt;
  const double steps = std::ceil(*settings.total_tokens / static_cast<double>(job.tokens_per_step));
  if (steps >= 0x1p63) {
    internal::refuse("a run of {:g} tokens has too many steps to count; give fewer total tokens",
                     *settings.total_tokens);
  }
  return static_cast<std::int64_t>(steps);
}

Launch launch_of(const TrainingJob& job, const TrainingSettings& settings,
                 const Candidate& candidate) {
  if (job.sequence_tokens < 1 || job.tokens_per_step < job.sequence_tokens) {
    internal::refuse("a step of {} tokens holds no sequence of {}; give the job that was planned",
                     job.tokens_per_step, job.sequence_tokens);
  }
  Launch launch{.model = internal::architecture_of(job.model),
                .layout = to_layout(candidate.layout),
                .settings = settings,
                .sequence_tokens = job.sequence_tokens,
                .sequences = job.tokens_per_step / job.sequence_tokens,
                .steps = steps_of(job, settings)};
  const int chunks = launch.layout.chunks();
  const std::int64_t layers = std::ssize(launch.model.layers);
  launch.chunk_layers = candidate.layout.contains("stages")
                            ? candidate.layout.integers("stages")
                            : std::vector<std::int64_t>(chunks, layers / chunks);
  const std::int64_t placed = std::reduce(launch.chunk_layers.begin(), launch.chunk_layers.end());
  if (placed != layers) {
    internal::refuse(
        "the layout places {} layers, but the model has {}; give the job that was planned", placed,
        layers);
  }
  return launch;
}

}  // namespace
}  // namespace emit

std::string launch_arguments(const TrainingJob& job, const TrainingOptions& training,
                             const Candidate& candidate, std::string_view framework) {
  const auto& target = internal::find_named<emit::Target>(emit::kTargets, framework, "framework");
  const emit::Launch launch = emit::launch_of(job, training.settings(), candidate);
  emit::CommandLine line;
  line.remark("{} on {}. The arguments were checked against {}",
              internal::in_quotes(job.model.name), internal::counted(launch.layout.gpus(), "GPU"),
              target.checked_release);
  if (!candidate.fits_in_memory) {
    line.remark("WARNING: this layout does not fit in memory. It needs {} on each GPU",
                internal::byte_size(candidate.peak_memory_bytes));
  } else if (!candidate.meets_budget) {
    line.remark("WARNING: this layout is too slow for the budget or the deadline");
  }
  if (launch.settings.framework.name != target.name) {
    line.remark("The plan was priced for {}, so its time and memory may not hold for {}",
                internal::in_quotes(launch.settings.framework.name), target.name);
  }
  for (const std::string& feature : job.model.unmodelled) {
    line.cannot_express("what the plan leaves out: {}", internal::in_quotes(feature));
  }
  target.write(launch, line);
  return line.text();
}

}  // namespace twinrank::simulate
