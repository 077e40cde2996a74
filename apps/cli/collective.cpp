#include <cmath>

#include "command.h"
#include "common_flags.h"
#include "twinrank/core/internal/units.h"
#include "twinrank/simulate/calibration.h"

namespace twinrank::apps {
namespace {

using internal::refuse;

constexpr std::int64_t kFloatBytes = 4;
constexpr std::size_t kMostSizes = 10'000;

/// As in nccl-tests, K, M and G alone are powers of two.
std::optional<double> size_from(const Arguments& arguments, const char* flag) {
  const std::optional<std::string> word = arguments.text(flag);
  if (!word) return std::nullopt;
  std::string text = *word;
  if (!text.empty() && std::string_view("KMGkmg").find(text.back()) != std::string_view::npos) {
    text.back() = static_cast<char>(std::toupper(text.back()));
    text += 'i';
  }
  const double size_bytes =
      internal::parse_quantity(text.ends_with('B') ? text : text + "B", internal::Unit::bytes)
          .value_or(0);
  if (size_bytes < 1 || size_bytes > 0x1p53)
    refuse("--{} is {}; use a size such as 8, 64K, 128M or 8G", flag, internal::in_quotes(*word));
  return std::floor(size_bytes);
}

std::vector<std::int64_t> sizes_from(const Arguments& arguments) {
  const std::optional<double> first = size_from(arguments, "minbytes");
  const double last =
      size_from(arguments, "maxbytes").value_or(std::max(first.value_or(0), 0x1p33));
  const std::optional<double> step = size_from(arguments, "stepbytes");
  if (step && arguments.has("stepfactor"))
    refuse("--stepbytes and --stepfactor are both given; leave one out");
  const auto factor = static_cast<double>(arguments.number("stepfactor", 2, 1 << 20).value_or(2));
  std::vector<std::int64_t> sizes;
  for (double size = first.value_or(std::min(8.0, last)); size <= last;) {
    sizes.push_back(static_cast<std::int64_t>(size));
    if (sizes.size() > kMostSizes)
      refuse("that is over {} sizes; use a larger --stepbytes", kMostSizes);
    size = step ? size + *step : size * factor;
  }
  if (sizes.empty()) refuse("--minbytes is above --maxbytes; swap them");
  return sizes;
}

Report sweep_row(const CollectiveRun& run, const simulate::RunPrediction& prediction) {
  const std::int64_t count =
      run.size_bytes / kFloatBytes / (is_in_parts(run.collective) ? run.ranks : 1);
  const bool reduces = run.collective == Collective::all_reduce ||
                       run.collective == Collective::reduce_scatter ||
                       run.collective == Collective::reduce;
  const bool is_rooted =
      run.collective == Collective::broadcast || run.collective == Collective::reduce;
  const double rate = static_cast<double>(run.size_bytes) / prediction.seconds;
  const double bus_rate = rate * bus_factor(run.collective, run.ranks);
  return {fmt::format("{:12}  {:12}  {:>8}  {:>6}  {:6}  {:10.2f}  {:7.2f}  {:7.2f}  {}{}\n",
                      run.size_bytes, count, "float", reduces ? "sum" : "none", is_rooted ? 0 : -1,
                      prediction.seconds * 1e6, rate / 1e9, bus_rate / 1e9, prediction.method,
                      prediction.extrapolations.empty() ? "" : " *"),
          {{"size_bytes", run.size_bytes},
           {"time_us", prediction.seconds * 1e6},
           {"algbw_bytes_per_second", rate},
           {"busbw_bytes_per_second", bus_rate},
           {"method", prediction.method},
           {"extrapolations", prediction.extrapolations}}};
}

Report sweep_collective(const Arguments& arguments) {
  const Cluster cluster = cluster_from(arguments);
  CollectiveRun run{
      parse_collective(arguments.operands().front()), world_size_from(arguments),
      static_cast<int>(arguments.number("ranks-per-node", 1, kMaxWorldSize).value_or(0))};
  Report report{
      fmt::format(
          "# {} on {} of {}: predicted, not measured\n#\n"
          "#       size         count      type   redop    root        time    algbw    busbw  "
          "method\n"
          "#        (B)    (elements)                                  (us)   (GB/s)   (GB/s)\n",
          to_string(run.collective), counted(run.ranks, "rank"), cluster.name),
      {{"collective", to_string(run.collective)},
       {"world_size", run.ranks},
       {"cluster", cluster.name}}};
  const ProgressLine progress("Predicting");
  std::vector<std::string> extrapolations;
  const std::vector<std::int64_t> sizes = sizes_from(arguments);
  const auto predictions = simulate::predict_sizes(run, sizes, cluster);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    run.size_bytes = sizes[i];
    const simulate::RunPrediction& prediction = predictions[i];
    const Report row = sweep_row(run, prediction);
    report.text += row.text;
    report.json["rows"].push_back(row.json);
    if (extrapolations.empty()) extrapolations = prediction.extrapolations;
  }
  for (const std::string& gap : extrapolations)
    report.text += fmt::format("# * extrapolated: {}\n", gap);
  return report;
}

}  // namespace

Command collective_command() {
  return {.name = "collective",
          .summary = "Predict one collective over a range of sizes, laid out like nccl-tests",
          .usage = "NAME --world N --cluster C [-b SIZE] [-e SIZE] [-f FACTOR]",
          .example = "all-reduce --world 64 --cluster dgx-h100 -b 8 -e 8G -f 2",
          .operands = {.least = 1, .most = 1},
          .flags = {kWorldFlag,
                    kClusterFlag,
                    {"minbytes,b", "SIZE", "the first size; the default is 8"},
                    {"maxbytes,e", "SIZE", "the last; the default is 8G"},
                    {"stepfactor,f", "N", "multiply the size by this; the default is 2"},
                    {"stepbytes,i", "SIZE", "or add this to it"},
                    {"ranks-per-node", "N", "the default is every GPU"}},
          .run = sweep_collective};
}

}  // namespace twinrank::apps
