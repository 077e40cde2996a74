// The flags that `plan` and `sweep` share (clusters, prices, step-time budget and reserved memory),
// and the reports that both commands write.

#include "plan_flags.h"

#include <cmath>

#include "common_flags.h"
#include "twinrank/core/internal/units.h"
#include "twinrank/data/clusters.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::apps {
namespace {

using internal::in_quotes;
using internal::parse_quantity;
using internal::refuse;

/// The items of a list flag, for which `--cluster a,b` and `--cluster a --cluster b` are the same.
std::vector<std::string> list_items(const Arguments& arguments, const char* flag) {
  std::vector<std::string> items;
  for (const std::string& list : arguments.all(flag))
    std::ranges::copy(split_list(list, ","), std::back_inserter(items));
  return items;
}

/// Pairs each cluster of --cluster with its price per GPU-hour, if --price is given.
std::vector<simulate::Offer> offers_from(const Arguments& arguments) {
  arguments.require("cluster", /*example=*/"dgx-h100");
  const std::vector<std::string> names = list_items(arguments, "cluster");
  const std::vector<std::string> prices = list_items(arguments, "price");
  if (arguments.has("price") && prices.size() != names.size()) {
    // A decimal comma also ends up here, because "2,50" is read as two prices.
    refuse(
        "--price has {} for {}; give one price per cluster, and since commas separate prices, use "
        "a decimal point, as in 2.50",
        internal::counted(prices.size(), "value"), internal::counted(names.size(), "cluster"));
  }
  std::vector<simulate::Offer> offers;
  for (std::size_t i = 0; i < names.size(); ++i) {
    simulate::Offer& offer = offers.emplace_back(simulate::Offer{data::load_cluster(names[i])});
    if (prices.empty()) continue;
    offer.price_per_gpu_hour = parse_quantity(prices[i], internal::Unit::none);
    if (!offer.price_per_gpu_hour)
      refuse("--price has {}; use a number with no currency, as in 2.50", in_quotes(prices[i]));
  }
  return offers;
}

/// Puts the word in single quotes, unless a POSIX shell would read it unchanged without them.
std::string shell_quoted(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("-_.,/:=+").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  // A quote cannot be escaped inside quotes, so '\'' closes them, adds one, and reopens them.
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

}  // namespace

std::vector<Flag> with_plan_flags(std::vector<Flag> flags) {
  flags.insert(
      flags.end(),
      {{"cluster", "C[,C...]",
        "the clusters to compare: presets from `twinrank list`, or TOML files",
        reads_list_of(FileKind::cluster), /*repeatable=*/true},
       {"step-budget", "TIME", "the longest acceptable step time, such as 30s"},
       {.name = "price",
        .value_name = "P[,P...]",
        .help = "the price of a GPU-hour on each cluster; the lowest cost per step then wins, "
                "instead of the fewest GPUs",
        .repeatable = true},
       {"reserve", "SIZE",
        "memory per GPU to set aside for CUDA, NCCL's buffers and fragmentation; the default is "
        "4GiB"},
       {"threads", "N", "number of CPU threads for the search; the default is one per core"},
       {"output,o", "REPORT.html", "write a report with charts", writes(FileKind::plan_html)},
       {"csv", "OUT.csv", "write a table with a row for each layout that --json lists",
        writes(FileKind::plan_csv)}});
  return flags;
}

std::int64_t parse_count_flag(const std::string& word, std::string_view flag) {
  // This is far above any real count, and below 2^53, so a count converts exactly to an integer.
  constexpr double kLargestCount = 0x1p50;
  const double count = internal::parse_count(word).value_or(0);
  if (count < 1 || count > kLargestCount || count != std::floor(count)) {
    refuse("--{} has {}; use a whole number from 1, such as 8192, 128K or 1M", flag,
           in_quotes(word));
  }
  return static_cast<std::int64_t>(count);
}

simulate::PlanOptions plan_options_from(const Arguments& arguments) {
  simulate::PlanOptions options{.offers = offers_from(arguments)};
  if (const auto budget = arguments.duration("step-budget"))
    options.budget_seconds = budget->count();
  if (const auto size = arguments.text("reserve")) {
    // A size needs a unit, except for 0. A value that cannot be parsed becomes -1, and is refused.
    options.reserved_bytes =
        *size == "0" ? 0 : parse_quantity(*size, internal::Unit::bytes).value_or(-1);
    if (options.reserved_bytes < 0)
      refuse("--reserve is {}; use a size such as 4GiB, or 0", in_quotes(*size));
  }
  options.threads =
      static_cast<int>(arguments.number("threads", 0, simulate::kMaxThreads).value_or(0));
  return options;
}

std::string command_line(const char* command, const Arguments& arguments) {
  std::string line = fmt::format("twinrank {}", command);
  for (const std::string& word : arguments.words()) line += " " + shell_quoted(word);
  return line;
}

Report write_plan_reports(const Arguments& arguments, const simulate::PlanReport& plan) {
  Report report = library_report(plan.text(), plan.json());
  if (const auto path = arguments.text("output"))
    write_output("output", *path, plan.html(), report);
  if (const auto path = arguments.text("csv")) write_output("csv", *path, plan.csv(), report);
  return report;
}

}  // namespace twinrank::apps
