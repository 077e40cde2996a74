#pragma once

// What a command hands back to main(), which prints either the text or the JSON.

#include <cstdint>
#include <string>
#include <string_view>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/report.h"
#include "twinrank/core/internal/report_text.h"

namespace twinrank::apps {

using internal::counted;
using internal::Json;

/// The process's exit status. docs/command.md explains each value.
enum class ExitStatus : std::uint8_t {
  success = 0,
  differs_or_faulty = 1,
  bad_input = 2,
  missing_resource = 3,
  /// What a shell reports for Ctrl-C.
  interrupted = 130
};

struct Report {
  std::string text;
  /// With --json, a null value prints nothing.
  Json json = Json::object();
  ExitStatus status = ExitStatus::success;
};

/// Wraps the text and the JSON that a library wrote, so that the command can add lines and keys.
Report library_report(std::string text, const std::string& json);

/// The first line of a report on a run: the algorithm, the world size and the parameters.
Report heading(std::string_view algorithm, int world_size, const Parameters& parameters);

}  // namespace twinrank::apps
