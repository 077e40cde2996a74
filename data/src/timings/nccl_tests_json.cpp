// Reads the JSON file that nccl-tests writes with `-J`. The layout is that of nccl-tests'
// src/util.cu, whose versions 1 to 3 agree in every key that is read here.

#include "timings/nccl_tests_json.h"

#include <algorithm>
#include <filesystem>

#include "files/nesting.h"
#include "traces/json_field.h"
#include "twinrank/core/algorithm.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

// The library's own messages quote the text, which holds the job's whole environment, and so
// perhaps its secrets.
nlohmann::json parse_nccl_json(std::string_view text, const std::string& path) {
  if (text.size() > kMostNcclJsonBytes) {
    internal::refuse(
        "{}: the JSON has {} bytes, but the limit is {} MiB; use the test's text output, or run it "
        "without --per_iter_timing",
        path, text.size(), kMostNcclJsonBytes >> 20);
  }
  require_shallow_json(text, path);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::parse_error& error) {
    if (error.byte > text.size()) {
      internal::refuse(
          "{}: the JSON is cut short, as when a test is killed; use the test's text output, or "
          "leave this file out",
          path);
    }
    const std::string_view before = text.substr(0, error.byte - 1);
    internal::refuse(
        "{}:{}: the JSON is not valid at column {}; give each test's file as nccl-tests wrote it",
        path, 1 + std::ranges::count(before, '\n'), error.byte - (before.rfind('\n') + 1));
  } catch (const nlohmann::json::out_of_range&) {
    internal::refuse("{}: a number is too large for a double; give the file as nccl-tests wrote it",
                     path);
  }
}

/// The list has an entry for each process, and that names only the first of the process's ranks.
void read_json_devices(const JsonField& config, NcclLog& log) {
  LoggedTest& test = log.tests.back();
  const std::int64_t threads = config["nthreads"].integer(1, kMaxWorldSize);
  const std::int64_t process_ranks = threads * config["ngpus"].integer(1, kMaxWorldSize / threads);
  const std::vector<JsonField> processes = config["devices"].items();
  if (std::ssize(processes) * process_ranks > kMaxWorldSize) {
    internal::refuse("{} processes of {} ranks are more than the limit of {} ranks",
                     processes.size(), process_ranks, kMaxWorldSize);
  }
  for (const JsonField& process : processes) {
    const std::int64_t first = process["rank"].integer(0, kMaxWorldSize - process_ranks);
    const int host = test.host_number(process["hostname"].text());
    for (std::int64_t rank = first; rank < first + process_ranks; ++rank) {
      test.hosts[static_cast<int>(rank)] = host;
    }
    if (process["group"].json() != 0) test.unusable_reason = kSplitIntoGroups;
    log.gpu_name = process["device_info"].text();
  }
}

void read_json_result(const JsonField& result, const std::string& position, LoggedTest& test) {
  const std::int64_t size_bytes = result["size"].integer(0, kMostLoggedBytes);
  if (size_bytes == 0) return;
  // A test that fails in the middle of a row leaves out the rest of it.
  if (!result.has("out_of_place") || result["out_of_place"].json().is_null()) {
    ++test.truncated_rows;
    return;
  }
  const JsonField timing = result["out_of_place"];
  if (timing.has("cpu_time")) {
    test.unusable_reason = kGivesCpuTime;
    return;
  }
  // The time is in us. nccl-tests writes a NaN as a string, and `nwrong` as null if unchecked.
  const double seconds =
      timing["time"].json() == "nan" ? 0 : timing["time"].non_negative_number() * 1e-6;
  if (seconds == 0) {
    ++test.truncated_rows;
  } else if (!timing["nwrong"].json().is_null() && timing["nwrong"].non_negative_number() > 0) {
    ++test.wrong_rows;
  } else {
    test.rows.push_back({.position = position,
                         .size_bytes = size_bytes,
                         .seconds = seconds,
                         .algbw = timing["alg_bw"].non_negative_number(),
                         .busbw = timing["bus_bw"].non_negative_number()});
  }
}

/// The items of an array that a failed test may not have begun.
std::vector<JsonField> items_if_any(const JsonField& object, std::string_view key) {
  return object.has(key) ? object[key].items() : std::vector<JsonField>();
}

void read_json_heading(const JsonField& root, NcclLog& log) {
  LoggedTest& test = log.tests.back();
  test.has_header = true;
  if (const std::vector<JsonField> command = items_if_any(root, "args"); !command.empty()) {
    test.program = std::filesystem::path(command.front().text()).filename();
  }
  if (root.has("config") && root["config"].has("devices")) read_json_devices(root["config"], log);
  for (const JsonField& error : items_if_any(root, "errors")) {
    if (test.failure.empty()) test.failure = error.text();
  }
}

/// Runs `read`, and gives its error a place and a remedy.
auto at_json_place(std::string_view place, const auto& read) {
  try {
    return read();
  } catch (const InputError& error) {
    internal::refuse("{}: {}; give the file as nccl-tests wrote it", place, error.what());
  }
}

}  // namespace

bool has_nccl_json_keys(std::string_view text) {
  const auto has = [&](std::string_view key) { return text.find(key) != std::string_view::npos; };
  return has(R"("nccl_version")") || has(R"("out_of_place")");
}

// A launcher may wrap each line of the text output in a JSON object, so a brace is not enough.
bool is_nccl_tests_json(std::string_view text) {
  const std::size_t start = text.find_first_not_of(" \t\n");
  return start != std::string_view::npos && text[start] == '{' && has_nccl_json_keys(text);
}

NcclLog scan_nccl_tests_json(std::string_view text, const std::string& path) {
  const nlohmann::json json = parse_nccl_json(text, path);
  const JsonField root(json, "the file");
  NcclLog log;
  const std::vector<JsonField> results = at_json_place(path, [&] {
    read_json_heading(root, log);
    return items_if_any(root, "results");
  });
  for (std::size_t index = 0; index < results.size(); ++index) {
    const std::string position = fmt::format("results[{}]", index);
    at_json_place(fmt::format("{}:{}", path, position),
                  [&] { read_json_result(results[index], position, log.tests.back()); });
  }
  return log;
}

}  // namespace twinrank::data
