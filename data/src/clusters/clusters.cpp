// Finds a cluster by a preset's name or a file's path. The presets are the TOML files in
// data/clusters/, which are compiled in and parsed on first use.

#include "twinrank/data/clusters.h"

#include <algorithm>
#include <vector>

#include "clusters/cluster_reader.h"
#include "preset_texts.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/data/internal/from_text.h"
#include "twinrank/data/text_file.h"

namespace twinrank::data {

std::span<const Cluster> cluster_presets() {
  static const std::vector<Cluster> kPresets = [] {
    std::vector<Cluster> presets;
    presets.reserve(kPresetTexts.size());
    for (const char* text : kPresetTexts) {
      presets.push_back(parse_cluster(text, /*path=*/"preset", /*bases=*/{}));
    }
    return presets;
  }();
  return kPresets;
}

const Cluster& find_cluster(std::string_view name) {
  return internal::find_named(cluster_presets(), name, "cluster");
}

// A preset's name wins over a file of the same name. An argument that looks like a path is always
// read as a file, so that a mistyped path is reported as missing, not as an unknown preset.
Cluster load_cluster(const std::string& name_or_path) {
  const bool is_preset = std::ranges::count(cluster_presets(), name_or_path, &Cluster::name) > 0;
  std::error_code ignored;
  if (!is_preset && !std::filesystem::exists(name_or_path, ignored) &&
      std::filesystem::exists(name_or_path + ".toml", ignored)) {
    internal::refuse("unknown cluster {}; did you mean {}?", internal::in_quotes(name_or_path),
                     internal::in_quotes(name_or_path + ".toml"));
  }
  const bool is_path = name_or_path.find_first_of("./") != std::string::npos ||
                       std::filesystem::is_regular_file(name_or_path, ignored);
  if (is_preset || !is_path) return find_cluster(name_or_path);
  return cluster_from_text(read_text(name_or_path, kMostSettingsBytes), name_or_path);
}

Cluster cluster_from_text(const std::string& text, const std::string& name) {
  return parse_cluster(text, name, cluster_presets());
}

}  // namespace twinrank::data
