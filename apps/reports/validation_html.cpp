#include <fmt/format.h>

#include "reports/error_map_figure.h"
#include "reports/markup.h"
#include "reports/report_parts.h"
#include "reports/validation_report.h"

namespace twinrank::apps {
namespace {

std::string verdict_html(validate::Verdict verdict) {
  return fmt::format(R"(<span class="{}">{}</span>)",
                     verdict == validate::Verdict::wrong ? "bad" : "good", to_string(verdict));
}

std::string overview_html(const validate::Assessment& assessment) {
  std::string html = "<div class=\"wide\"><table>\n<tr><th>Output<th>Verdict<th>Error\n";
  for (const validate::OutputAssessment& output : assessment.outputs) {
    html += fmt::format("<tr><td>{}<td>{}<td>{}\n", escaped(output.name),
                        verdict_html(output.verdict), escaped(summary_of(output)));
  }
  html += "</table></div>\n";
  for (const std::string& note : notes_on(assessment)) {
    html += fmt::format("<p class=\"note\">{}</p>\n", escaped(note));
  }
  return html;
}

std::string output_html(const validate::OutputAssessment& output) {
  std::string rows;
  for (const auto& [label, detail] : details_of(output)) {
    rows += fmt::format("<tr><th scope=\"row\">{}<td>{}\n", label, escaped(detail));
  }
  return fmt::format("<h3>{}: {}</h3>\n<table>\n{}</table>\n{}", escaped(output.name),
                     verdict_html(output.verdict), rows, error_map_figure(output));
}

std::string file_html(const Validation& validation) {
  const validate::Assessment& assessment = validation.assessment;
  std::string html = fmt::format("<h2>{}: {}</h2>\n<p>{} on {}</p>\n{}", escaped(validation.name),
                                 verdict_html(assessment.verdict), escaped(validation.algorithm),
                                 counted(validation.world_size, "rank"), overview_html(assessment));
  for (const auto verdict : {validate::Verdict::wrong, validate::Verdict::within_rounding}) {
    for (const validate::OutputAssessment& output : assessment.outputs) {
      if (output.verdict == verdict) html += output_html(output);
    }
  }
  return html;
}

}  // namespace

std::string validation_html(std::span<const Validation> validations) {
  std::size_t outputs = 0;
  std::size_t wrong = 0;
  std::string files;
  for (const Validation& validation : validations) {
    outputs += validation.assessment.outputs.size();
    wrong += std::ranges::count(validation.assessment.outputs, validate::Verdict::wrong,
                                &validate::OutputAssessment::verdict);
    files += file_html(validation);
  }
  const std::string answer =
      fmt::format("{} of {} {} wrong", wrong == 0 ? "None" : fmt::to_string(wrong),
                  counted(outputs, "output"), wrong > 1 ? "are" : "is");
  return html_page(answer, fmt::format("<h1>{}</h1>\n{}<p class=\"note\">Validated by {}.</p>\n",
                                       answer, files, producer()));
}

}  // namespace twinrank::apps
