#pragma once

// Capacity planning: how many GPUs, laid out how. See docs/planning.md.

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrank/core/algorithm.h"
#include "twinrank/core/cluster.h"
#include "twinrank/core/model.h"
#include "twinrank/core/prediction.h"

namespace twinrank::simulate {

/// A kind of machine that can be had.
struct Offer {
  Cluster cluster;
  /// In any one currency. Either all offers have one, or none.
  std::optional<double> price_per_gpu_hour;
};

struct PlanOptions {
  std::vector<Offer> offers;
  std::optional<double> budget_seconds;
  /// Of each GPU, for CUDA itself, NCCL's buffers and fragmentation.
  double reserved_bytes = 4.0 * (1 << 30);
  /// 0 uses every core.
  int threads = 0;
  /// Is told the share that is done, by one thread at a time.
  std::function<void(double)> progress;
};

struct TrainingJob {
  Model model;
  std::int64_t sequence_tokens = 0;
  std::int64_t tokens_per_step = 0;
  /// Pins any of `layout_options()`, each to one value or several: "tp=8,pp=4/8".
  std::string layout;
  /// It does not limit what `layout` pins.
  int most_gpus = 16'384;
  /// How many of the fastest layouts are kept for each offer and count of GPUs.
  int layouts_per_count = 4;
  /// Without it every layout is timed, which finds the same ones.
  bool prunes = true;
};

/// A named share of a step's seconds, or of a GPU's bytes.
struct Part {
  std::string name;
  double amount = 0;
};

/// One way to run it, with its predicted time and memory.
struct Candidate {
  bool is_feasible() const { return fits_in_memory && meets_budget; }

  /// Its places among the offers, and among the plan's answers.
  std::size_t offer = 0;
  std::size_t problem = 0;
  int gpus = 0;
  /// Of a training step, under the keys of `layout_options()`.
  Parameters layout;

  double seconds = 0;
  /// On the GPU that holds the most.
  double peak_memory_bytes = 0;
  bool fits_in_memory = false;
  bool meets_budget = false;
  std::optional<double> cost_per_step;
  /// Of a training step: useful work a GPU, without recomputed or masked products.
  std::optional<double> flops_per_second;

  /// They add up to the totals. The time's first is computing.
  std::vector<Part> time_parts;
  std::vector<Part> memory_parts;
  /// The busiest first.
  std::vector<LinkLoad> links;
  std::vector<std::string> extrapolations;
};

struct Timeline {
  struct Span {
    std::size_t row = 0;
    std::string activity;
    double start_seconds = 0;
    double end_seconds = 0;
  };

  std::vector<std::string> rows;
  std::vector<Span> spans;
  /// What is left out, if anything.
  std::string note;
};

/// What remains of the links' rates when a choice is tried again.
constexpr double kWeakerBandwidthShare = 0.8;

/// Its candidates are places in the plan's list.
struct Answer {
  /// Of a sweep: the sizes that it is for.
  Parameters problem;
  /// The cheapest feasible one, or without prices that with the fewest GPUs. If none is feasible,
  /// the closest.
  std::size_t best = 0;
  /// The best on fewer of the same GPUs: the closest miss of the budget, or else on the next count.
  std::optional<std::size_t> smaller;
  double seconds_on_weaker_links = 0;
  /// The best that is still feasible there.
  std::optional<std::size_t> survivor;
  Timeline timeline;
};

struct Plan {
  /// Problem after problem, and the best first.
  std::vector<Candidate> candidates;
  std::vector<Answer> answers;
  /// How many layouts were considered, and how many of them were timed in full.
  std::int64_t considered = 0;
  std::int64_t timed = 0;
  /// A sentence each: what was assumed, what could not be modelled or run, and the known error.
  std::vector<std::string> assumptions;
  std::vector<std::string> warnings;
  std::vector<std::string> accuracy;
};

/// Searches the layouts of a training step. Throws InputError, also if none is possible.
Plan plan_training(const TrainingJob& job, const PlanOptions& options);

/// Estimates an algorithm on each world size, for each of `problems`, which hold what `--set` does.
/// Estimates run side by side, so several threads call the algorithm's functions at once.
Plan plan_sweep(const Algorithm& algorithm, std::span<const int> world_sizes,
                std::span<const Parameters> problems, const PlanOptions& options);

std::span<const Option> layout_options();

/// "tp=8,pp=4,...", which pins the whole of that layout.
std::string layout_text(const Parameters& layout);

std::int64_t parameter_count(const Model& model);

}  // namespace twinrank::simulate
