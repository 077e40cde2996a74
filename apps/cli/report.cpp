// Builds the parts of a command's text and JSON output that several commands share.

#include "report.h"

#include <utility>

namespace twinrank::apps {

Report library_report(std::string text, const std::string& json) {
  return {std::move(text), Json::parse(json)};
}

Report heading(std::string_view algorithm, int world_size, const Parameters& parameters) {
  std::string text = fmt::format("{} on {}", algorithm, counted(world_size, "rank"));
  const char* separator = ": ";
  for (const auto& [name, value] : parameters.values()) {
    text +=
        fmt::format("{}{}={}", std::exchange(separator, " "), name, internal::setting_text(value));
  }
  return {text + "\n",
          {{"algorithm", algorithm},
           {"world_size", world_size},
           {"parameters", internal::parameters_json(parameters)}}};
}

}  // namespace twinrank::apps
