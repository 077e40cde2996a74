#include <toml++/toml.h>

#include <cmath>
#include <sstream>

#include "clusters/cluster_reader.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/data/clusters.h"
#include "twinrank/data/text_file.h"

namespace twinrank::data {
namespace {

using internal::Setting;
using internal::Unit;

constexpr int kFittedDigits = 4;
constexpr int kExactDigits = 12;

std::string toml_string(const std::string& text) {
  std::ostringstream out;
  out << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return out.str();
}

std::string value_text(const Setting& setting, Source source) {
  const auto* number = std::get_if<double*>(&setting.field);
  if (number == nullptr) {
    const bool is_bare =
        std::holds_alternative<int*>(setting.field) || std::holds_alternative<bool*>(setting.field);
    return is_bare ? setting.text() : toml_string(setting.text());
  }
  if (std::isinf(**number)) return toml_string("unlimited");
  // NICs are sold by the bit.
  if (setting.key == "nic_bandwidth")
    return fmt::format(R"("{:.{}g} Gb/s")", **number * 8 / 1e9, kExactDigits);
  const std::string text = internal::quantity_text(
      **number, setting.unit, source == Source::fitted ? kFittedDigits : kExactDigits);
  return setting.unit == Unit::none ? text : toml_string(text);
}

std::string settings_text(Cluster cluster) {
  std::string text;
  std::string_view table;
  for (const Setting& setting : internal::settings_of(cluster)) {
    const std::size_t name_start = setting.key.find('.') + 1;
    if (name_start > 0 && setting.key.substr(0, name_start - 1) != table) {
      table = setting.key.substr(0, name_start - 1);
      text += fmt::format("\n[{}]\n", table);
    }
    const Source source = internal::source_of(cluster, setting.key);
    text += fmt::format("{}{} = {}\n", setting.key.substr(name_start),
                        source == Source::given
                            ? ""
                            : "." + internal::source_names().at(static_cast<std::size_t>(source)),
                        value_text(setting, source));
  }
  return text;
}

std::string coverage_text(const char* table, const Named<Coverage>& measured) {
  std::string text = fmt::format("\n[{}]\n", table);
  for (const auto& [name, range] : measured) {
    text += fmt::format("{} = {{ most_nodes = {}, least_size = \"{}\" }}\n", name, range.most_nodes,
                        internal::quantity_text(range.least_bytes, Unit::bytes));
  }
  return text;
}

}  // namespace

std::string cluster_text(const Cluster& cluster) {
  std::string text =
      fmt::format("version = {}\nname = {}\n", kClusterFileVersion, toml_string(cluster.name));
  if (!cluster.base.empty()) text += fmt::format("base = {}\n", toml_string(cluster.base));
  text += settings_text(cluster) + coverage_text("measured_on_nvlink", cluster.measured_on_nvlink) +
          coverage_text("measured_on_network", cluster.measured_on_network);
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
