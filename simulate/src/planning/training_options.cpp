#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <numeric>

#include "planning/training_settings.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {
namespace {

constexpr std::array<std::string_view, 4> kRecipeNames = {"bf16", "fp8", "mxfp8", "nvfp4"};
constexpr std::array<std::string_view, 3> kOptimizerStateNames = {"fp32", "bf16", "fp8"};

template <typename Enum>
Enum named(std::span<const std::string_view> names, std::string_view name, const char* what) {
  // PyTorch's names are accepted too.
  static const Named<std::string> kAliases = {
      {"bfloat16", "bf16"}, {"float32", "fp32"}, {"float8", "fp8"}, {"fp4", "nvfp4"}};
  const std::string word = boost::to_lower_copy(std::string(name));
  const auto found = std::ranges::find(names, kAliases.contains(word) ? kAliases.at(word) : word);
  if (found == names.end()) {
    internal::refuse("unknown {} {}; {}", what, internal::in_quotes(name),
                     internal::suggest(name, std::vector<std::string>(names.begin(), names.end())));
  }
  return static_cast<Enum>(found - names.begin());
}

double within(const char* what, double value, double least, double most, const char* unit) {
  if (value >= least && value <= most) return value;
  internal::refuse("{} is {:g}{}; use {:g} to {:g}{}", what, value, unit, least, most, unit);
}

constexpr double kLongestSeconds = 1e12;
constexpr double kLongestPauseSeconds = 86'400;

}  // namespace

std::string_view name_of(Recipe precision) {
  return kRecipeNames.at(static_cast<std::size_t>(precision));
}

std::string_view name_of(OptimizerState state) {
  return kOptimizerStateNames.at(static_cast<std::size_t>(state));
}

TrainingOptions::TrainingOptions() : settings_(std::make_shared<const TrainingSettings>()) {}

// Copies share their settings, so a change makes new ones.
TrainingSettings& TrainingOptions::edited() {
  const auto copy = std::make_shared<TrainingSettings>(*settings_);
  settings_ = copy;
  return *copy;
}

TrainingOptions& TrainingOptions::precision(std::string_view name) {
  edited().precision = named<Recipe>(kRecipeNames, name, "precision");
  return *this;
}

TrainingOptions& TrainingOptions::framework(std::string_view name) {
  edited().framework = built_in_framework(name);
  return *this;
}

TrainingOptions& TrainingOptions::framework_file(const std::string& name, std::string_view text) {
  edited().framework = parse_framework(name, text);
  return *this;
}

TrainingOptions& TrainingOptions::optimizer_state(std::string_view name) {
  edited().optimizer_state = named<OptimizerState>(kOptimizerStateNames, name, "optimizer state");
  return *this;
}

TrainingOptions& TrainingOptions::lora_rank(std::int64_t rank) {
  within("the LoRA rank", static_cast<double>(rank), 1, 4096, "");
  edited().lora_rank = rank;
  return *this;
}

TrainingOptions& TrainingOptions::routing_skew(double skew) {
  edited().routing_skew = within("the routing's skew", skew, 0, 100, "");
  return *this;
}

TrainingOptions& TrainingOptions::routing_counts(const Array& counts) {
  const Shape& shape = counts.type().shape;
  if (shape.axes() != 2 || counts.type().dtype != DType::int64)
    internal::refuse("the routing counts are {}; give int64 [ranks, experts]", counts.type());
  std::vector<double> tokens(shape[1]);
  const std::vector<std::int64_t> values = counts.integers();
  for (std::size_t i = 0; i < values.size(); ++i) {
    tokens[i % tokens.size()] +=
        within("a routing count", static_cast<double>(values[i]), 0, 0x1p53, "");
  }
  if (std::reduce(tokens.begin(), tokens.end()) == 0)
    internal::refuse("the routing counts are all 0; give a log with some tokens");
  edited().logged_expert_tokens = std::move(tokens);
  return *this;
}

TrainingOptions& TrainingOptions::total_tokens(double tokens) {
  edited().total_tokens = within("the run's length", tokens, 1, 1e18, " tokens");
  return *this;
}

TrainingOptions& TrainingOptions::deadline_seconds(double seconds) {
  edited().deadline_seconds = within("the deadline", seconds, 1, kLongestSeconds, " s");
  return *this;
}

TrainingOptions& TrainingOptions::mtbf_seconds(double seconds) {
  edited().mtbf_seconds = within("the MTBF", seconds, 60, kLongestSeconds, " s");
  return *this;
}

TrainingOptions& TrainingOptions::checkpoint_seconds(double seconds) {
  edited().checkpoint_seconds =
      within("a checkpoint's time", seconds, 1e-3, kLongestPauseSeconds, " s");
  return *this;
}

TrainingOptions& TrainingOptions::restart_seconds(double seconds) {
  edited().restart_seconds = within("a restart's time", seconds, 0, kLongestPauseSeconds, " s");
  return *this;
}

TrainingOptions& TrainingOptions::stop_when(std::function<bool()> should_stop) {
  edited().should_stop = std::move(should_stop);
  return *this;
}

}  // namespace twinrank::simulate
