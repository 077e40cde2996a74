// A plan as one self-contained HTML page: the answer, charts, a sortable table of candidates, and
// the assumptions.

#include <fmt/format.h>

#include "report/plan_charts.h"
#include "report/plan_sentences.h"
#include "report/plan_summary.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/markup.h"
#include "twinrank/core/internal/report_text.h"

namespace twinrank::simulate::report {
namespace {

using internal::escaped;
using internal::html_page;
using internal::links_text;
using internal::producer;
using internal::with_commas;

constexpr std::string_view kPlanStyle = R"(
h1 { font-size: 1.35rem; line-height: 1.35; }
.warning { border-left: 3px solid #e69f00; padding-left: 0.7rem; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f3f5f7; padding: 0.6rem; }
#layouts { font-size: 0.9rem; width: 100%; } #layouts td:last-child { min-width: 15rem; }
#layouts td, #layouts th { white-space: nowrap; } #layouts td:last-child { white-space: normal; }
#layouts button { all: unset; cursor: pointer; } #layouts button:focus-visible { outline: 2px solid #0072b2; }
th[aria-sort=ascending] button::after { content: " \25b2"; } th[aria-sort=descending] button::after { content: " \25bc"; }
.wide { max-height: 34rem; overflow-y: auto; } #layouts th { position: sticky; top: 0; background: #fff; }
.summary { margin: 1rem 0; } .summary td { overflow-wrap: anywhere; }
.summary th[scope=row] { white-space: normal; max-width: 20rem; }
@media (max-width: 30rem) { h1 { font-size: 1.1rem; } .summary { font-size: 0.85rem; } }
.chosen { background: #e6f2fa; }
)";

/// Sorts the table when a heading is clicked. A numeric cell sorts by its data-value attribute.
constexpr std::string_view kSortingScript = R"(<script>
const table = document.getElementById("layouts");
const headings = [...table.tHead.rows[0].cells];
headings.forEach((heading, column) => heading.addEventListener("click", () => {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  headings.forEach(other => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const order = (a, b) => "value" in a.dataset ? a.dataset.value - b.dataset.value
      : a.textContent.localeCompare(b.textContent, undefined, {numeric: true});
  const rows = [...table.tBodies[0].rows].sort((a, b) => sign * order(a.cells[column], b.cells[column]));
  table.tBodies[0].append(...rows);
}));
</script>
)";

/// Lets a long setting of a layout wrap between its parts.
std::string with_breaks(std::string_view html) {
  std::string broken;
  for (const char byte : html) {
    broken += byte;
    if (byte == '=' || byte == '+') broken += "<wbr>";
  }
  return broken;
}

std::string summary_html(const std::vector<SummaryRow>& rows) {
  std::string html;
  for (const auto& [label, text] : rows) {
    html +=
        fmt::format("<tr><th scope=\"row\">{}<td>{}\n", with_breaks(escaped(label)), escaped(text));
  }
  return rows.empty() ? "" : "<table class=\"summary\">\n" + html + "</table>\n";
}

/// The answer as the headline, followed by what it buys, a sweep's other answers, and any warnings.
std::string opening_html(const Planned& planned) {
  std::string html = fmt::format(
      "<h1>{}</h1>\n{}<p>{}</p>\n<p class=\"note\">{} Every figure is predicted, not "
      "measured.</p>\n",
      escaped(answer_sentence(planned, planned.featured_answer())),
      summary_html(purchase_rows(planned)),
      escaped(fewer_gpus_sentence(planned, planned.featured_answer())), escaped(planned.question));
  for (const Answer& answer : planned.plan.answers) {
    if (&answer == &planned.featured_answer()) continue;
    html += fmt::format("<p>{} {}</p>\n", escaped(answer_sentence(planned, answer)),
                        escaped(fewer_gpus_sentence(planned, answer)));
  }
  for (const std::string& warning : planned.plan.warnings)
    html += fmt::format("<p class=\"warning\">{}</p>\n", escaped(warning));
  return html;
}

std::string throughput_html(const Planned& planned) {
  const std::vector<SummaryRow> rows = throughput_rows(planned);
  if (rows.empty()) return "";
  return "<h2>How it runs</h2>\n" + summary_html(rows) +
         "<p class=\"note\">MFU is model FLOPs utilisation. It leaves out recomputation and masked "
         "attention scores.</p>\n" +
         summary_html(layout_rows(planned.best()));
}

std::string charts_html(const char* title, const std::vector<Chart>& charts, const char* note) {
  std::string figures;
  for (const Chart& chart : charts) figures += chart_figure(chart);
  if (figures.empty()) return "";
  return fmt::format("<h2>{}</h2>\n<div class=\"figures{}\">{}</div>\n<p class=\"note\">{}</p>\n",
                     title, charts.size() <= 2 ? " pairs" : "", figures, note);
}

/// Bar charts of the chosen layout's step time and peak memory.
std::string breakdown_html(const Planned& planned) {
  const Candidate& best = planned.best();
  return fmt::format(
      "<h2>Where time and memory go</h2>\n<div class=\"figures pairs\">{}{}</div>\n",
      bars_figure("A step of " + seconds_text(best.seconds), best.time_parts, best.seconds,
                  seconds_text),
      bars_figure(fmt::format("{} on the fullest GPU, of {} usable",
                              internal::byte_size(best.peak_memory_bytes),
                              internal::byte_size(planned.usable_memory_bytes(best))),
                  best.memory_parts, planned.usable_memory_bytes(best), internal::byte_size));
}

std::string links_html(const Planned& planned) {
  std::string rows;
  for (const LinkLoad& link : planned.best().links) {
    rows +=
        fmt::format("<tr><td>{}<td class=\"number\">{}<td class=\"number\">{:.1f}%\n",
                    escaped(link.name), internal::byte_size(link.bytes), 100 * link.utilisation);
  }
  return fmt::format("<h2>The busiest links</h2>\n{}<p>{}</p>\n",
                     rows.empty() ? "<p>Nothing is sent.</p>\n"
                                  : "<table>\n<tr><th>Link<th>Traffic per step<th>Utilisation\n" +
                                        rows + "</table>\n",
                     escaped(bandwidth_sentence(planned, planned.featured_answer())));
}

/// One candidate's row of the table, as pairs of a column heading and the cell's HTML.
std::vector<std::pair<const char*, std::string>> cells_of(const Planned& planned,
                                                          const Candidate& each) {
  const auto number = [](double value, const std::string& text) {
    return fmt::format(R"(<td class="number" data-value="{}">{})", value, text);
  };
  std::vector<std::pair<const char*, std::string>> cells = {
      {"Cluster", "<td>" + swatch_html(each.offer) + escaped(planned.cluster_of(each).name)},
      {"GPUs", number(each.gpus, with_commas(each.gpus))},
      {"Step", number(each.seconds, seconds_text(each.seconds))},
      {"Memory", number(each.peak_memory_bytes, internal::byte_size(each.peak_memory_bytes))}};
  const std::optional<WholeRun> run = planned.run_of(each);
  if (run) cells.emplace_back("Run", number(run->seconds, long_seconds_text(run->seconds)));
  if (run && run->cost) {
    cells.emplace_back("Total cost", number(*run->cost, rounded_text(*run->cost)));
  } else if (each.cost_per_step) {
    cells.emplace_back("Cost per step",
                       number(*each.cost_per_step, cost_text(*each.cost_per_step)));
  }
  if (planned.is_training()) {
    const double tokens = planned.tokens_per_second_per_gpu(each);
    cells.emplace_back("Tokens/s per GPU", number(tokens, rounded_text(tokens)));
    cells.emplace_back("MFU",
                       number(planned.mfu(each), fmt::format("{:.1f}%", 100 * planned.mfu(each))));
  }
  cells.emplace_back("Feasible",
                     fmt::format(R"(<td class="{}">{})", each.is_feasible() ? "good" : "bad",
                                 feasibility_text(each)));
  if (planned.is_training()) cells.emplace_back("Layout", "<td>" + with_breaks(brief_layout(each)));
  if (planned.plan.answers.size() > 1)
    cells.emplace_back("Sizes", "<td>" + escaped(problem_text(planned, each.problem)));
  return cells;
}

std::string table_html(const Planned& planned) {
  std::string html = fmt::format(
      "<h2>The candidates</h2>\n<p class=\"note\">The fastest layouts at each GPU count: {} of {}, "
      "best first. A layout that extrapolates further ranks a little lower. Click a heading to "
      "sort.</p>\n"
      "<div class=\"wide\"><table id=\"layouts\">\n<thead><tr>",
      planned.plan.candidates.size(), with_commas(planned.plan.considered));
  for (const auto& [heading, cell] : cells_of(planned, planned.best()))
    html += fmt::format("<th><button>{}</button>", heading);
  html += "</thead>\n<tbody>";
  for (const Candidate& each : planned.plan.candidates) {
    html += &each == &planned.best() ? "<tr class=\"chosen\">" : "<tr>";
    for (const auto& [heading, cell] : cells_of(planned, each)) html += cell;
  }
  return html + "</tbody></table></div>\n";
}

std::string list_html(const std::vector<std::string>& sentences) {
  std::string items;
  for (const std::string& sentence : sentences) items += fmt::format("<li>{}\n", escaped(sentence));
  return "<ul>\n" + items + "</ul>\n";
}

/// The assumptions, the known error, and how to reproduce the plan.
std::string closing_html(const Planned& planned) {
  std::vector<std::string> assumptions = planned.plan.assumptions;
  for (const auto& [cluster, price] : planned.options.offers) {
    assumptions.push_back(fmt::format("{}: {}{}.", cluster.name, links_text(cluster),
                                      price ? fmt::format("; {} per GPU-hour", *price) : ""));
  }
  const Candidate& best = planned.best();
  std::string html =
      fmt::format("<h2>What was assumed</h2>\n{}<h2>How accurate the prediction is</h2>\n{}",
                  list_html(assumptions), list_html(planned.plan.accuracy));
  if (!best.extrapolations.empty())
    html += "<p>The choice goes beyond what was measured:</p>\n" + list_html(best.extrapolations);
  if (!planned.command.empty())
    html += fmt::format("<h2>To reproduce this</h2>\n<pre>{}</pre>\n", escaped(planned.command));
  if (planned.is_training()) {
    html +=
        fmt::format("<p>This flag selects exactly the chosen layout:</p>\n<pre>--layout {}</pre>\n",
                    layout_text(best.layout));
  }
  return html + fmt::format("<p class=\"note\">Planned by {}.</p>\n", producer());
}

}  // namespace

std::string plan_html(const Planned& planned) {
  const std::string body =
      opening_html(planned) + throughput_html(planned) +
      charts_html("The Pareto front", pareto_charts(planned), "The chosen layout is circled.") +
      charts_html("Scaling", scaling_charts(planned), "A hollow point does not fit in memory.") +
      breakdown_html(planned) + "<h2>Timeline</h2>\n" +
      timeline_figure(planned.featured_answer().timeline) + links_html(planned) +
      table_html(planned) + closing_html(planned) + std::string(kSortingScript);
  return html_page("Capacity plan for " + planned.subject, body,
                   fmt::format("{}{}", chart_style(), kPlanStyle));
}

}  // namespace twinrank::simulate::report
