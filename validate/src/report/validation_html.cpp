// Validations as one self-contained HTML page: for each fixture, a table of verdicts, and an error
// map of each output that is not bit-identical.

#include <fmt/format.h>

#include <algorithm>

#include "report/error_map_figure.h"
#include "report/validation.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/markup.h"
#include "twinrank/core/internal/report_text.h"

namespace twinrank::validate::report {
namespace {

using internal::counted;
using internal::escaped;
using internal::html_page;
using internal::producer;

std::string verdict_html(Verdict verdict) {
  return fmt::format(R"(<span class="{}">{}</span>)", verdict == Verdict::wrong ? "bad" : "good",
                     to_string(verdict));
}

/// A table with a row for each output, followed by the notes on the fixture.
std::string overview_html(const Validation& validation) {
  const Assessment& assessment = validation.assessment;
  std::string html = "<div class=\"wide\"><table>\n<tr><th>Output<th>Verdict<th>Error\n";
  for (const OutputAssessment& output : assessment.outputs) {
    html += fmt::format("<tr><td>{}<td>{}<td>{}\n", escaped(output.name),
                        verdict_html(output.verdict), escaped(summary_of(output)));
  }
  html += "</table></div>\n";
  for (const std::string& note : notes_on(validation)) {
    html += fmt::format("<p class=\"note\">{}</p>\n", escaped(note));
  }
  return html;
}

/// One output's findings and error map.
std::string output_html(const OutputAssessment& output) {
  std::string rows;
  for (const auto& [label, detail] : details_of(output)) {
    rows += fmt::format("<tr><th scope=\"row\">{}<td>{}\n", label, escaped(detail));
  }
  return fmt::format("<h3>{}: {}</h3>\n<table>\n{}</table>\n{}", escaped(output.name),
                     verdict_html(output.verdict), rows, error_map_figure(output));
}

std::string file_html(const Validation& validation) {
  const Assessment& assessment = validation.assessment;
  std::string html = fmt::format("<h2>{}: {}</h2>\n<p>{} on {}</p>\n{}", escaped(validation.name),
                                 verdict_html(assessment.verdict), escaped(validation.algorithm),
                                 counted(validation.world_size, "rank"), overview_html(validation));
  // Wrong outputs come first, since they are what the reader opened the page to see.
  constexpr int kMostMaps = 24;
  int maps = 0;
  for (const auto verdict : {Verdict::wrong, Verdict::within_rounding}) {
    for (const OutputAssessment& output : assessment.outputs) {
      if (output.verdict == verdict && maps++ < kMostMaps) html += output_html(output);
    }
  }
  return html;
}

}  // namespace

std::string validation_html(Validations validations) {
  std::size_t outputs = 0;
  std::size_t wrong = 0;
  std::string files;
  for (const auto& validation : validations) {
    outputs += validation->assessment.outputs.size();
    wrong += std::ranges::count(validation->assessment.outputs, Verdict::wrong,
                                &OutputAssessment::verdict);
    files += file_html(*validation);
  }
  const std::string headline =
      fmt::format("{} of {} {} wrong", wrong == 0 ? "None" : fmt::to_string(wrong),
                  counted(outputs, "output"), wrong > 1 ? "are" : "is");
  return html_page(headline, fmt::format("<h1>{}</h1>\n{}<p class=\"note\">Validated by {}.</p>\n",
                                         headline, files, producer()));
}

}  // namespace twinrank::validate::report
