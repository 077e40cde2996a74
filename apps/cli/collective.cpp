// `twinrank collective`: predicts one collective over a range of message sizes. The flags and the
// columns are those of nccl-tests, so that the two outputs can be read side by side.

#include <cmath>

#include "command.h"
#include "common_flags.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/units.h"
#include "twinrank/simulate/calibration.h"

namespace twinrank::apps {
namespace {

using internal::refuse;

/// Stops a tiny --stepbytes from printing rows almost for ever.
constexpr std::size_t kMostSizes = 10'000;

/// Sizes are parsed as doubles, which hold every whole number up to 2^53.
constexpr double kMostSizeBytes = 0x1p53;

/// A size in bytes. As in nccl-tests, the suffixes K, M and G mean KiB, MiB and GiB.
std::optional<double> size_from(const Arguments& arguments, const char* flag) {
  const std::optional<std::string> word = arguments.text(flag);
  if (!word) return std::nullopt;
  // Rewrite "64k" as "64KiB" and "8" as "8B", which parse_quantity takes.
  std::string text = *word;
  if (!text.empty() && std::string_view("KMGkmg").find(text.back()) != std::string_view::npos) {
    text.back() = static_cast<char>(std::toupper(text.back()));
    text += 'i';
  }
  const double size_bytes =
      internal::parse_quantity(text.ends_with('B') ? text : text + "B", internal::Unit::bytes)
          .value_or(0);
  if (size_bytes < 1 || size_bytes > kMostSizeBytes)
    refuse("--{} is {}; use a size such as 8, 64K, 128M or 8G", flag, internal::in_quotes(*word));
  return std::floor(size_bytes);
}

/// The sizes from --minbytes to --maxbytes, in geometric or arithmetic steps.
std::vector<std::int64_t> sizes_from(const Arguments& arguments) {
  constexpr double kDefaultFirstBytes = 8;
  constexpr double kDefaultLastBytes = 0x1p33;  // 8 GiB
  constexpr std::uint64_t kMostStepFactor = 1 << 20;
  // If only one end is given, the other end's default moves so that the range is not empty.
  const std::optional<double> first = size_from(arguments, "minbytes");
  const double last =
      size_from(arguments, "maxbytes").value_or(std::max(first.value_or(0), kDefaultLastBytes));
  const std::optional<double> step = size_from(arguments, "stepbytes");
  if (step && arguments.has("stepfactor"))
    refuse("--stepbytes and --stepfactor are both given; leave one out");
  const auto factor =
      static_cast<double>(arguments.number("stepfactor", 2, kMostStepFactor).value_or(2));
  std::vector<std::int64_t> sizes;
  for (double size = first.value_or(std::min(kDefaultFirstBytes, last)); size <= last;) {
    sizes.push_back(static_cast<std::int64_t>(size));
    if (sizes.size() > kMostSizes)
      refuse("the range has over {} sizes; use a larger --stepbytes", kMostSizes);
    size = step ? size + *step : size * factor;
  }
  if (sizes.empty()) refuse("--minbytes is above --maxbytes; swap the two values");
  return sizes;
}

/// algbw is the size over the time. busbw scales algbw by the traffic that the collective needs, so
/// that busbw can be compared with a link's bandwidth at any world size.
Report sweep_row(const CollectiveRun& run, const simulate::RunPrediction& prediction) {
  // nccl-tests' `count` is in floats, and is per rank if the buffer has a shard for each rank.
  const std::int64_t count = run.size_bytes / element_bytes(DType::float32) /
                             (is_in_parts(run.collective) ? run.ranks : 1);
  const bool reduces = run.collective == Collective::all_reduce ||
                       run.collective == Collective::reduce_scatter ||
                       run.collective == Collective::reduce;
  const bool is_rooted =
      run.collective == Collective::broadcast || run.collective == Collective::reduce;
  const int root = is_rooted ? 0 : -1;  // nccl-tests prints -1 for a collective without a root.
  const double algbw = static_cast<double>(run.size_bytes) / prediction.seconds;
  const double busbw = algbw * bus_factor(run.collective, run.ranks);
  return {fmt::format("{:12}  {:12}  {:>8}  {:>6}  {:6}  {:10.2f}  {:7.2f}  {:7.2f}  {}{}\n",
                      run.size_bytes, count, "float", reduces ? "sum" : "none", root,
                      prediction.seconds * 1e6, algbw / 1e9, busbw / 1e9, prediction.method,
                      prediction.extrapolations.empty() ? "" : " *"),
          {{"size_bytes", run.size_bytes},
           {"time_us", prediction.seconds * 1e6},
           {"algbw_bytes_per_second", algbw},
           {"busbw_bytes_per_second", busbw},
           {"method", prediction.method},
           {"extrapolations", prediction.extrapolations}}};
}

Report sweep_collective(const Arguments& arguments) {
  const Cluster cluster = cluster_from(arguments);
  CollectiveRun run{.collective = parse_collective(arguments.operands().front()),
                    .ranks = world_size_from(arguments),
                    // 0 leaves the number to the cluster.
                    .ranks_per_node = static_cast<int>(
                        arguments.number("ranks-per-node", 1, kMaxWorldSize).value_or(0))};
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
    // Every extrapolated row has a star, and the footnote explains the first such row.
    if (extrapolations.empty()) extrapolations = prediction.extrapolations;
  }
  for (const std::string& extrapolation : extrapolations)
    report.text += fmt::format("# * extrapolated: {}\n", extrapolation);
  const int domain_ranks = (run.ranks_per_node > 0 ? run.ranks_per_node : cluster.gpus_per_node) *
                           cluster.nodes_per_nvlink_domain;
  const std::string fit_error = internal::fit_error_text(
      cluster, {run.ranks > domain_ranks ? internal::Family::network : internal::Family::nvlink});
  report.text += fmt::format(
      "# Median (90th percentile) error on the timings that the cluster was fitted to: {}\n",
      fit_error);
  report.json["fit_error"] = fit_error;
  return report;
}

}  // namespace

Command collective_command() {
  return {
      .name = "collective",
      .summary = "Predict a collective, such as all-reduce, over a range of sizes, like nccl-tests",
      .usage = "NAME --world N --cluster C [-b SIZE] [-e SIZE] [-f FACTOR]",
      .details =
          "NAME is all-reduce, all-gather, reduce-scatter, broadcast, reduce, all-to-all or\n"
          "send-recv, or the name of an nccl-tests program, such as all_reduce_perf. Each\n"
          "row has the predicted time, algbw and busbw, and the algorithm and protocol that\n"
          "NCCL would choose.",
      .example = "all-reduce --world 64 --cluster dgx-h100 -b 8 -e 8G -f 2",
      .operands = {.least = 1, .most = 1},
      .flags = {kWorldFlag,
                kClusterFlag,
                {"minbytes,b", "SIZE", "the first size, in bytes; the default is 8"},
                {"maxbytes,e", "SIZE", "the largest size; the default is 8G"},
                {"stepfactor,f", "N", "multiply the size by N from row to row; the default is 2"},
                {"stepbytes,i", "SIZE", "add SIZE from row to row, instead of multiplying"},
                {"ranks-per-node", "N", "the ranks on each node; the default is one per GPU"}},
      .run = sweep_collective};
}

}  // namespace twinrank::apps
