// Escaping for the HTML and XML reports, and the page and style sheet that all HTML reports use.

#include "twinrank/core/internal/markup.h"

#include <fmt/format.h>

#include "twinrank/core/internal/report.h"

namespace twinrank::internal {
namespace {

constexpr std::string_view kStyle = R"(
body { font: 16px/1.45 system-ui, sans-serif; color: #1b1f24; background: #fff;
       max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h1 { font-size: 1.5rem; } h2 { font-size: 1.2rem; margin-top: 2.5rem; }
h3 { font-size: 1rem; margin: 2rem 0 0.3rem; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; }
th, td { padding: 0.25rem 1rem 0.25rem 0; text-align: left; vertical-align: top;
         border-bottom: 1px solid #d8dde3; }
th[scope=row] { white-space: nowrap; }
.good { color: #176b3a; font-weight: 600; } .bad { color: #b3261e; font-weight: 600; }
.note { color: #57606a; font-size: 0.9rem; }
.swatch { display: inline-block; width: 0.9em; height: 0.9em; margin-right: 0.3em;
          vertical-align: -0.1em; border: 1px solid #d8dde3; }
.key { white-space: nowrap; margin-right: 1em; }
figure { margin: 1rem 0; }
svg { display: block; width: 100%; min-width: 34rem; font-size: 13px; }
)";

}  // namespace

std::string escaped(std::string_view text) {
  constexpr std::string_view kMarkup = "<>&\"'";
  // Serialising as JSON replaces invalid UTF-8, which would make an XML file unreadable.
  const auto valid_utf8 = Json::parse(json_text(text)).get<std::string>();
  std::string safe;
  for (const char byte : valid_utf8) {
    if (kMarkup.find(byte) != std::string_view::npos) {
      safe += fmt::format("&#{};", static_cast<int>(byte));
    } else {
      // XML forbids most control characters, even as character references.
      const bool is_control = static_cast<unsigned char>(byte) < ' ' && byte != '\n';
      safe += is_control ? '?' : byte;
    }
  }
  return safe;
}

// The empty icon stops a browser from requesting /favicon.ico.
std::string html_page(std::string_view title, std::string_view body, std::string_view style) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{}</title>
<style>{}{}</style>
</head>
<body>
{}</body>
</html>
)",
                     escaped(title), kStyle, style, body);
}

}  // namespace twinrank::internal
