// Writes a prediction's timeline in Chrome's trace-event format. Each rank appears as a process,
// and each of the rank's streams as a thread.

#include "report/perfetto_timeline.h"

#include <fmt/format.h>

#include <chrono>
#include <set>

#include "twinrank/core/internal/report.h"
#include "twinrank/simulate/report.h"

namespace twinrank::simulate {
namespace {

using internal::Json;

/// A metadata event (phase "M"), which names a process or a thread.
Json naming_event(const char* what, int process, int thread, const std::string& name) {
  return {
      {"name", what}, {"ph", "M"}, {"pid", process}, {"tid", thread}, {"args", {{"name", name}}}};
}

/// A complete event (phase "X"), whose start and duration are in microseconds.
Json step_event(const TraceEvent& step, int process, int thread) {
  using Microseconds = std::chrono::duration<double, std::micro>;
  // Perfetto keeps whole nanoseconds. Flooring both ends here stops Perfetto's own rounding from
  // making back-to-back steps overlap.
  const Picoseconds start = std::chrono::floor<std::chrono::nanoseconds>(step.start);
  const Picoseconds end = std::chrono::floor<std::chrono::nanoseconds>(step.end);
  return {{"name", step.operation},
          {"cat", step.is_critical ? "critical path" : "other"},
          {"ph", "X"},
          {"ts", Microseconds(start).count()},
          {"dur", Microseconds(end - start).count()},
          {"pid", process},
          {"tid", thread},
          {"args", {{"site", step.site}}}};
}

}  // namespace

std::string perfetto_timeline(const Prediction& prediction) {
  return report::timeline_with_names(prediction, [](const TraceEvent& step) {
    return step.stream == 0 ? "compute" : fmt::format("communication {}", step.stream);
  });
}

std::string report::timeline_with_names(
    const Prediction& prediction,
    const std::function<std::string(const TraceEvent&)>& stream_name) {
  Json events = Json::array();
  std::set<std::pair<int, int>> named_threads;
  for (const TraceEvent& step : prediction.trace) {
    // Perfetto reserves id 0 for the operating system's kernel, so both ids count from 1.
    const int process = step.rank + 1;
    const int thread = step.stream + 1;
    if (named_threads.emplace(process, thread).second) {
      events.push_back(
          naming_event("process_name", process, thread, fmt::format("rank {}", step.rank)));
      events.push_back(naming_event("thread_name", process, thread, stream_name(step)));
    }
    events.push_back(step_event(step, process, thread));
  }
  return internal::json_text({{"displayTimeUnit", "ns"}, {"traceEvents", std::move(events)}}) +
         "\n";
}

}  // namespace twinrank::simulate
