// `twinrank sweep`: estimates one algorithm over world sizes, problem sizes and clusters, and
// reports the estimates in the same form as `twinrank plan`.

#include <set>

#include "command.h"
#include "common_flags.h"
#include "plan_flags.h"
#include "twinrank/core/catalogue.h"

namespace twinrank::apps {
namespace {

/// In ascending order, without repeats.
std::vector<int> world_sizes_from(const Arguments& arguments) {
  std::set<int> sizes;
  const std::string list = arguments.required("world", /*example=*/"8,16,32");
  for (const std::string& word : split_list(list, /*separators=*/",/")) {
    const std::int64_t size = parse_count_flag(word, "world");
    if (size > kMaxWorldSize)
      internal::refuse("--world has {}; use at most {}", size, kMaxWorldSize);
    sizes.insert(static_cast<int>(size));
  }
  return {sizes.begin(), sizes.end()};
}

/// The Cartesian product of the values that --set lists for each name.
std::vector<Parameters> problems_from(const Arguments& arguments, const Algorithm& algorithm) {
  // Each problem is estimated at every world size on every cluster, so the product is capped.
  constexpr std::size_t kMostProblems = 1024;
  std::vector<Option> options = algorithm.parameters;
  options.insert(options.end(), algorithm.sizes.begin(), algorithm.sizes.end());
  // Starting from one problem with no settings, each name multiplies the problems by its values.
  std::vector<Parameters> problems(1);
  const Parameters settings = settings_from(arguments);
  for (const auto& [name, list] : settings.values()) {
    // Where one value is itself a list, only a slash separates the values: shape=4,8/4,16 gives the
    // shapes [4, 8] and [4, 16].
    const Option::Kind kind = internal::find_named<Option>(options, name, "parameter").kind;
    const bool is_list = kind == Option::Kind::integers;
    std::vector<Parameters> combined;
    for (const Parameters& problem : problems) {
      for (const std::string& value :
           split_list(std::get<std::string>(list), is_list ? "/" : ",/")) {
        // `resolve` checks the text, and converts it to the parameter's type.
        const Parameters converted = resolve(options, {{name, value}});
        combined.emplace_back(problem).set(name, converted.values().at(name));
      }
    }
    problems = std::move(combined);
    if (problems.size() > kMostProblems)
      internal::refuse("--set gives over {} combinations; list fewer values", kMostProblems);
  }
  return problems;
}

Report sweep(const Arguments& arguments) {
  const Algorithm& algorithm = find_algorithm(arguments.operands().front());
  const std::vector<int> world_sizes = world_sizes_from(arguments);
  const std::vector<Parameters> problems = problems_from(arguments, algorithm);
  simulate::PlanOptions options = plan_options_from(arguments);
  ProgressLine progress("Searching");
  options.progress = progress.listener();
  const simulate::PlanReport report(algorithm, world_sizes, options,
                                    simulate::plan_sweep(algorithm, world_sizes, problems, options),
                                    command_line("sweep", arguments));
  return write_plan_reports(arguments, report);
}

}  // namespace

Command sweep_command() {
  return {
      .name = "sweep",
      .summary = "Estimate one algorithm over several world sizes, problem sizes and clusters",
      .usage =
          "ALGORITHM --world N,N... --cluster C [--set K=V,V...] [--step-budget 5ms] [-o R.html]",
      .example =
          "ring-attention-forward --world 8,16,32 --cluster dgx-h100,dgx-b200 --set "
          "seq=65536,262144 heads=32 head_dim=128 dtype=bfloat16 --step-budget 100ms -o sweep.html",
      .operands = {.least = 1, .most = 1},
      .flags = with_plan_flags(
          {{"world", "N,N...", "the world sizes to try"},
           {.name = "set",
            .value_name = "K=V,V...",
            .help =
                "parameters and sizes, each with one value or several; every combination is tried",
            .repeatable = true}}),
      .run = sweep};
}

}  // namespace twinrank::apps
