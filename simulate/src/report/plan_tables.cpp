// A plan as text, JSON and CSV. A CSV row has the same fields as a layout in the JSON.

#include "report/planned.h"

#include <fmt/ranges.h>

#include <cmath>
#include <set>

#include "report/plan_sentences.h"
#include "report/plan_summary.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/report.h"
#include "twinrank/core/internal/report_text.h"

namespace twinrank::simulate::report {
namespace {

using internal::Json;
using internal::json_text;
using internal::or_null;
using internal::parameters_json;
using internal::with_commas;

/// "waiting for peers" and "_us" give "waiting_for_peers_us".
std::string key_for(std::string name, const char* unit) {
  std::ranges::replace(name, ' ', '_');
  return name + unit;
}

/// Unfused attention over a very long sequence could need more than 64 bits can count.
std::int64_t whole_bytes(double bytes) { return std::llround(std::min(bytes, 0x1p62)); }

/// A flat object, apart from two lists, so that the same fields can serve as CSV columns.
Json candidate_json(const Planned& planned, const Candidate& candidate) {
  Json json{{"cluster", planned.cluster_of(candidate).name},
            {"gpus", candidate.gpus},
            {"step_time_us", candidate.seconds * 1e6},
            {"peak_memory_bytes", whole_bytes(candidate.peak_memory_bytes)},
            {"fits_in_memory", candidate.fits_in_memory},
            {"meets_budget", candidate.meets_budget},
            {"cost_per_step", or_null(candidate.cost_per_step)}};
  if (candidate.flops_per_second) {
    json["gpu_flops_per_second"] = *candidate.flops_per_second;
    json["tokens_per_second_per_gpu"] = planned.tokens_per_second_per_gpu(candidate);
    json["mfu"] = planned.mfu(candidate);
    json["layout"] = layout_text(candidate.layout);
  }
  if (const std::optional<WholeRun> run = planned.run_of(candidate)) {
    json.update({{"run_time_us", run->seconds * 1e6},
                 {"run_cost", or_null(run->cost)},
                 {"run_gpu_hours", run->gpu_hours}});
    if (planned.settings().mtbf_seconds) {
      const Interruptions interruptions(planned.settings(), candidate.gpus);
      json.update({{"run_failures", run->failures},
                   {"run_checkpoints_us", run->checkpoint_seconds * 1e6},
                   {"run_lost_us", run->lost_seconds * 1e6},
                   {"checkpoint_interval_us", interruptions.checkpoint_interval_seconds * 1e6}});
    }
  }
  json.update(parameters_json(candidate.layout));
  json.update(parameters_json(planned.plan.answers[candidate.problem].problem));
  for (const auto& [name, seconds] : candidate.time_parts)
    json[key_for(name, "_us")] = seconds * 1e6;
  for (const auto& [name, bytes] : candidate.memory_parts)
    json[key_for(name, "_bytes")] = whole_bytes(bytes);
  json["links"] = Json::array();
  for (const LinkLoad& link : candidate.links) {
    json["links"].push_back(
        {{"name", link.name}, {"traffic_bytes", link.bytes}, {"utilisation", link.utilisation}});
  }
  json["extrapolations"] = candidate.extrapolations;
  return json;
}

/// "best", "smaller" and "weaker_links_survivor" are indices into "layouts".
Json answer_json(const Planned& planned, const Answer& answer) {
  return {{"text", answer_sentence(planned, answer)},
          {"feasible", planned.plan.candidates[answer.best].is_feasible()},
          {"best", answer.best},
          {"smaller", or_null(answer.smaller)},
          {"why_not_smaller", fewer_gpus_sentence(planned, answer)},
          {"weaker_links_step_time_us", answer.seconds_on_weaker_links * 1e6},
          {"weaker_links_survivor", or_null(answer.survivor)}};
}

Json whole_json(const Planned& planned) {
  const Plan& plan = planned.plan;
  Json json = Json::object();
  for (const auto& [key, value] : planned.question_fields)
    json[key] = internal::parameter_json(value);
  const auto is_feasible = [&](const Answer& each) {
    return plan.candidates[each.best].is_feasible();
  };
  json.update({{"feasible", std::ranges::all_of(plan.answers, is_feasible)},
               {"considered", plan.considered},
               {"timed", plan.timed},
               {"warnings", plan.warnings},
               {"assumptions", plan.assumptions},
               {"accuracy", plan.accuracy},
               {"command", planned.command}});
  if (planned.is_training()) {
    json["step_error"] = {{"median_percent", planned.step_error().median_percent},
                          {"p90_percent", planned.step_error().p90_percent}};
  }
  for (const Answer& answer : plan.answers) json["answers"].push_back(answer_json(planned, answer));
  for (const Candidate& candidate : plan.candidates)
    json["layouts"].push_back(candidate_json(planned, candidate));
  return json;
}

/// The best layout for each cluster and GPU count, keeping the counts nearest in ratio to that
/// cluster's best. Candidates come best first, so the first of each is the best.
std::vector<const Candidate*> neighbours_of_best(const Planned& planned) {
  constexpr std::size_t kMostRows = 10;
  const Candidate& best = planned.best();
  std::vector<const Candidate*> rows;
  std::set<std::pair<std::size_t, int>> seen;
  for (const Candidate& each : planned.plan.candidates) {
    if (each.problem == best.problem && seen.emplace(each.offer, each.gpus).second)
      rows.push_back(&each);
  }
  std::map<std::size_t, int> best_gpus;
  for (const Candidate* row : rows) best_gpus.try_emplace(row->offer, row->gpus);
  std::ranges::stable_sort(rows, {}, [&](const Candidate* row) {
    return std::abs(std::log(1.0 * row->gpus / best_gpus.at(row->offer)));
  });
  rows.resize(std::min(rows.size(), kMostRows));
  std::ranges::sort(rows, {},
                    [](const Candidate* row) { return std::pair(row->offer, row->gpus); });
  return rows;
}

std::string table_text(const Planned& planned) {
  const bool has_prices = planned.best().cost_per_step.has_value();
  const auto line = [&](char mark, const auto& cluster, const auto& gpus, const auto& time,
                        const auto& memory, const std::string& cost, const char* feasibility,
                        const std::string& layout) {
    std::string text =
        fmt::format("{} {:12}{:>7}{:>12}{:>12}{}  {:10}{}", mark, cluster, gpus, time, memory,
                    has_prices ? fmt::format("{:>14}", cost) : "", feasibility, layout);
    return text.erase(text.find_last_not_of(' ') + 1) + "\n";
  };
  std::string text = line(' ', "cluster", "GPUs", planned.run_of(planned.best()) ? "run" : "step",
                          "memory", "cost", "feasible", planned.is_training() ? "layout" : "");
  for (const Candidate* row : neighbours_of_best(planned)) {
    const std::optional<WholeRun> run = planned.run_of(*row);
    text +=
        line(row == &planned.best() ? '*' : ' ', planned.cluster_of(*row).name, row->gpus,
             run ? long_seconds_text(run->seconds) : seconds_text(row->seconds),
             internal::byte_size(row->peak_memory_bytes),
             run ? rounded_text(run->cost.value_or(0)) : cost_text(row->cost_per_step.value_or(0)),
             feasibility_text(*row), brief_layout(*row));
  }
  return text;
}

std::string summary_text(const Planned& planned) {
  std::vector<SummaryRow> rows = purchase_rows(planned);
  if (rows.empty()) return "";
  std::ranges::copy(throughput_rows(planned), std::back_inserter(rows));
  if (const std::string layout = brief_layout(planned.best()); !layout.empty())
    rows.push_back({"Layout", layout});
  std::string text;
  for (const auto& [label, line] : rows) text += internal::labelled(label, {line});
  return text + "\n";
}

/// Replaces control characters, so that a name from a file cannot send escape codes to a terminal.
std::string without_control_characters(std::string text) {
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' && byte != '\n'; }, '?');
  return text;
}

/// Quotes text as CSV requires. Text that starts like a formula also gets a leading apostrophe, or
/// a spreadsheet would evaluate it.
std::string csv_field(const Json& value) {
  if (value.is_null()) return "";
  if (value.is_primitive() && !value.is_string()) return value.dump();
  std::string text = value.is_string() ? value.get<std::string>() : json_text(value);
  const bool starts_like_formula =
      !text.empty() && text.find_first_of("=+-@\t\r\n") <= text.find_first_not_of(' ');
  if (starts_like_formula) text.insert(0, "'");
  std::string quoted = "\"";
  for (const char byte : text) quoted.append(byte == '"' ? 2 : 1, byte);
  return quoted + '"';
}

}  // namespace

std::string plan_text(const Planned& planned) {
  std::string text = planned.question + "\n";
  for (const std::string& warning : planned.plan.warnings)
    text += fmt::format("WARNING: {}\n", warning);
  text += "\n";
  for (const Answer& answer : planned.plan.answers) {
    text += fmt::format("{}\n{}{}\n", answer_sentence(planned, answer), summary_text(planned),
                        fewer_gpus_sentence(planned, answer));
  }
  text +=
      fmt::format("{}\n\n{}\nPredicted, not measured. Of {} candidates, {} were timed in full.\n",
                  bandwidth_sentence(planned, planned.featured_answer()), table_text(planned),
                  with_commas(planned.plan.considered), with_commas(planned.plan.timed));
  // The list ends with a sentence for each offer.
  const std::size_t offer = planned.plan.candidates[planned.featured_answer().best].offer;
  const std::vector<std::string>& accuracy = planned.plan.accuracy;
  if (accuracy.size() >= planned.options.offers.size())
    text += accuracy[accuracy.size() - planned.options.offers.size() + offer] + "\n";
  return without_control_characters(text);
}

std::string plan_json(const Planned& planned) { return json_text(whole_json(planned)); }

std::string plan_csv(const Planned& planned) {
  // Candidates may have different fields, so the columns are the union, in order of first use.
  std::vector<Json> rows;
  Json columns = Json::object();
  for (const Candidate& candidate : planned.plan.candidates) {
    Json& row = rows.emplace_back(Json{{"subject", planned.subject}});
    row.update(candidate_json(planned, candidate));
    for (const auto& [key, value] : row.items()) columns[key] = nullptr;
  }
  std::vector<std::string> fields;
  for (const auto& [key, value] : columns.items()) fields.push_back(key);
  std::string text = fmt::format("{}\n", fmt::join(fields, ","));
  for (const Json& row : rows) {
    fields.clear();
    for (const auto& [key, value] : columns.items())
      fields.push_back(csv_field(row.value(key, Json())));
    text += fmt::format("{}\n", fmt::join(fields, ","));
  }
  return text;
}

}  // namespace twinrank::simulate::report
