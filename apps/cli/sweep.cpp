#include <fmt/ranges.h>

#include <set>

#include "command.h"
#include "common_flags.h"
#include "plan_flags.h"
#include "reports/report_parts.h"
#include "twinrank/core/catalogue.h"

namespace twinrank::apps {
namespace {

std::vector<int> world_sizes_from(const Arguments& arguments) {
  std::set<int> sizes;
  for (const std::string& word : items_of(arguments.required("world", "8,16,32"), ",/")) {
    const std::int64_t size = count_in(word, "world");
    if (size > kMaxWorldSize)
      internal::refuse("--world has {}; use at most {}", size, kMaxWorldSize);
    sizes.insert(static_cast<int>(size));
  }
  return {sizes.begin(), sizes.end()};
}

/// Every combination of the values that --set lists.
std::vector<Parameters> problems_from(const Arguments& arguments, const Algorithm& algorithm) {
  constexpr std::size_t kMostProblems = 1024;
  std::vector<Option> options = algorithm.parameters;
  options.insert(options.end(), algorithm.sizes.begin(), algorithm.sizes.end());
  std::vector<Parameters> problems(1);
  const Parameters settings = settings_from(arguments);
  for (const auto& [name, list] : settings.values()) {
    // A comma is part of a value that is itself a list.
    const Option::Kind kind = internal::find_named<Option>(options, name, "parameter").kind;
    const bool is_list = kind == Option::Kind::integers;
    std::vector<Parameters> combined;
    for (const Parameters& problem : problems) {
      for (const std::string& value : items_of(std::get<std::string>(list), is_list ? "/" : ",/")) {
        combined.emplace_back(problem).set(name,
                                           resolve(options, {{name, value}}).values().at(name));
      }
    }
    problems = std::move(combined);
    if (problems.size() > kMostProblems)
      internal::refuse("--set gives over {} combinations; list fewer", kMostProblems);
  }
  return problems;
}

Report sweep(const Arguments& arguments) {
  const Algorithm& algorithm = find_algorithm(arguments.operands().front());
  const std::vector<int> world_sizes = world_sizes_from(arguments);
  const std::vector<Parameters> problems = problems_from(arguments, algorithm);
  Planned planned = question_from(arguments, "sweep");
  ProgressLine progress("Searching");
  planned.options.progress = progress.listener();
  planned.plan = simulate::plan_sweep(algorithm, world_sizes, problems, planned.options);
  planned.subject = algorithm.name;
  planned.question =
      fmt::format("{} on {} ranks, with {}.", algorithm.name, fmt::join(world_sizes, ", "),
                  arguments.has("set") ? fmt::to_string(fmt::join(arguments.all("set"), " "))
                                       : "its default sizes");
  planned.facts = {{"algorithm", algorithm.name}};
  return deliver(arguments, planned);
}

}  // namespace

Command sweep_command() {
  return {"sweep",
          "Plan one algorithm, over world sizes, sizes and clusters",
          "ALGORITHM --world N,N... --cluster C [--set K=V,V...] [--step-budget 5ms] [-o R.html]",
          "ring-attention-forward --world 8,16,32 --cluster dgx-h100,dgx-b200 --set "
          "seq=65536,262144 heads=32 head_dim=128 dtype=bfloat16 --step-budget 100ms -o sweep.html",
          1,
          1,
          with_plan_flags(
              {{"world", "N,N...", "numbers of ranks"},
               {"set", "K=V,V...", "parameters and sizes, each with one value or several", true}}),
          sweep};
}

}  // namespace twinrank::apps
