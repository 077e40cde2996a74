// Reads the flags that several commands take: --set, --seed, --arithmetic, --cluster and --world.

#include "common_flags.h"

#include <limits>

#include "twinrank/data/clusters.h"
#include "twinrank/data/fixture.h"
#include "twinrank/data/text_file.h"

namespace twinrank::apps {

using internal::in_quotes;
using internal::refuse;

Parameters settings_from(const Arguments& arguments) {
  Parameters settings;
  for (const std::string& setting : arguments.all("set")) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos) {
      refuse("--set {} has no value; write NAME=VALUE, as in `--set causal=1`", in_quotes(setting));
    }
    if (setting.find('=', equals + 1) != std::string::npos) {
      refuse("--set {} has several settings; put spaces between the settings", in_quotes(setting));
    }
    const std::string name = setting.substr(0, equals);
    if (settings.contains(name))
      refuse("--set gives {} twice; give each setting once", in_quotes(name));
    settings.set(name, setting.substr(equals + 1));
  }
  return settings;
}

void require_writable_outputs(const Arguments& arguments) {
  for (const data::FileUse& file : arguments.files()) {
    if (file.access == data::FileAccess::write) data::require_writable(file.path);
  }
}

void write_output(const char* flag, const std::string& path, std::string_view text,
                  Report& report) {
  data::write_text(path, text);
  report.text += fmt::format("Wrote {}\n", path);
  report.json[flag] = path;
}

std::uint64_t seed_from(const Arguments& arguments) {
  return arguments.number("seed", 0, std::numeric_limits<std::uint64_t>::max()).value_or(0);
}

std::optional<Arithmetic> arithmetic_from(const Arguments& arguments) {
  const std::optional<std::string> name = arguments.text("arithmetic");
  if (!name) return std::nullopt;
  return internal::with_error_context("--arithmetic", [&] { return parse_arithmetic(*name); });
}

Cluster cluster_from(const Arguments& arguments) {
  return data::load_cluster(arguments.required("cluster", /*example=*/"dgx-h100"));
}

int world_size_from(const Arguments& arguments) {
  arguments.require("world", /*example=*/"8");
  return static_cast<int>(arguments.number("world", 1, kMaxWorldSize).value_or(0));
}

Workload workload_from(const Arguments& arguments, const Algorithm& algorithm) {
  const int world_size = world_size_from(arguments);
  return make_workload(algorithm, world_size, settings_from(arguments));
}

}  // namespace twinrank::apps
