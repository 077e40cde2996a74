// Writes a cluster as TOML that cluster_reader.cpp reads back. The presets are written this way
// too.

#include <toml++/toml.h>

#include <cmath>
#include <sstream>

#include "clusters/cluster_reader.h"
#include "clusters/key_comments.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/text_file.h"

namespace twinrank::data {
namespace {

using internal::Setting;
using internal::Unit;

/// Significant digits. A fit is good to a few percent, so more digits would only be noise. Other
/// values keep enough digits to read back as they were typed.
constexpr int kFittedDigits = 4;
constexpr int kExactDigits = 12;

std::string toml_string(const std::string& text) {
  std::ostringstream out;
  out << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return out.str();
}

/// Counts, flags and plain numbers are bare. Names and numbers with a unit are quoted.
std::string value_text(const Setting& setting, Source source) {
  const auto* number = std::get_if<double*>(&setting.field);
  if (number == nullptr) {
    const bool is_bare =
        std::holds_alternative<int*>(setting.field) || std::holds_alternative<bool*>(setting.field);
    return is_bare ? setting.text() : toml_string(setting.text());
  }
  if (std::isinf(**number)) return toml_string("unlimited");
  // NICs are specified in bits per second.
  if (setting.key == "nic_bandwidth")
    return fmt::format(R"("{:.{}g} Gb/s")", **number * 8 / 1e9, kExactDigits);
  const std::string text = internal::quantity_text(
      **number, setting.unit, source == Source::fitted ? kFittedDigits : kExactDigits);
  return setting.unit == Unit::none ? text : toml_string(text);
}

/// One line, without its table's name: `efficiency.fitted = 0.84  # Comment`.
std::string setting_line(const Setting& setting, std::string_view name, Source source) {
  // Most assignments are shorter than this, so that their comments line up.
  constexpr int kCommentColumn = 42;
  const std::string suffix =
      source == Source::given ? ""
                              : "." + internal::source_names().at(static_cast<std::size_t>(source));
  const std::string assignment =
      fmt::format("{}{} = {}", name, suffix, value_text(setting, source));
  return fmt::format("{:{}} # {}\n", assignment, kCommentColumn, comment_for_key(setting.key));
}

std::string table_header(std::string_view table) {
  return fmt::format("\n# {}\n[{}]\n", comment_for_key(table), table);
}

/// Takes the cluster by value because `settings_of` needs a mutable one.
std::string settings_text(Cluster cluster) {
  std::string text;
  std::string table;
  for (const Setting& setting : internal::settings_of(cluster)) {
    // A key without a dot is at the top level, and npos + 1 is 0.
    const std::size_t name_start = setting.key.find('.') + 1;
    if (name_start > 0 && setting.key.substr(0, name_start - 1) != table) {
      table = setting.key.substr(0, name_start - 1);
      text += table_header(table);
    }
    text += setting_line(setting, setting.key.substr(name_start),
                         internal::source_of(cluster, setting.key));
  }
  return text;
}

/// A table with the node counts and message sizes that calibration saw for each collective.
std::string coverage_text(const char* table, const Named<Coverage>& measured) {
  std::string text = table_header(table);
  for (const auto& [name, range] : measured) {
    text += fmt::format("{} = {{ most_nodes = {}, least_size = \"{}\" }}\n", name, range.most_nodes,
                        internal::quantity_text(range.least_bytes, Unit::bytes));
  }
  return text;
}

std::string fit_errors_text(const Named<internal::FitError>& errors) {
  std::string text = table_header("fit_error");
  for (const auto& [family, error] : errors) {
    text += fmt::format("{} = {{ timings = {}, median_percent = {:.1f}, p90_percent = {:.1f} }}\n",
                        family, error.timings, error.median_percent, error.p90_percent);
  }
  return text;
}

}  // namespace

std::string cluster_text(const Cluster& cluster) {
  std::string text =
      fmt::format("version = {}\nname = {}\n", kClusterFileVersion, toml_string(cluster.name));
  if (!cluster.base.empty()) text += fmt::format("base = {}\n", toml_string(cluster.base));
  text += settings_text(cluster) + coverage_text("measured_on_nvlink", cluster.measured_on_nvlink) +
          coverage_text("measured_on_network", cluster.measured_on_network) +
          fit_errors_text(cluster.extension->fit_errors);
  for (const SlowPart& part : cluster.slow_parts) {
    text += fmt::format("\n[[slow]]\npart = \"{}\"\nrank = {}\nspeed = {}\n",
                        internal::slow_part_names().at(static_cast<std::size_t>(part.kind)),
                        part.rank, part.speed);
  }
  return text;
}

void write_cluster(const std::filesystem::path& path, const Cluster& cluster) {
  write_text(path, cluster_text(cluster));
}

}  // namespace twinrank::data
