// Reads a cluster's TOML file. A setting is a single value of the cluster, and `settings_of` lists
// them all, each with its key, unit and range. docs/clusters.md explains the keys.

#include "clusters/cluster_reader.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>

#include "clusters/toml_entry.h"
#include "files/nesting.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/timing.h"

namespace twinrank::data {
namespace {

using internal::in_quotes;
using internal::Setting;
using internal::Unit;

/// The keys that a file without `base` must set, because no default would be meaningful.
constexpr std::array kHardwareKeys = {
    "gpus_per_node",        "nvlink_bandwidth",  "nics_per_node",    "nic_bandwidth",
    "gpu.multiprocessors",  "gpu.tensor_rate",   "gpu.float32_rate", "gpu.memory",
    "gpu.memory_bandwidth", "gpu.host_bandwidth"};

/// The hardware keys that each family's constants were fitted for.
constexpr auto kRatesOfFamilies = std::to_array<std::pair<const char*, internal::Family>>({
    {"gpu.tensor_rate", internal::Family::gemm},
    {"gpu.tensor_rate", internal::Family::attention},
    {"gpu.memory_bandwidth", internal::Family::gemm},
    {"nvlink_bandwidth", internal::Family::nvlink},
    {"nvlink_bandwidth", internal::Family::deepep},
    {"nic_bandwidth", internal::Family::network},
    {"fabric", internal::Family::network},
});

/// The starting point for a file without `base`. Each constant that calibration can fit starts at
/// the centre of its prior distribution, and every value is marked as `assumed`.
Cluster default_cluster() {
  Cluster cluster{.fabric = "InfiniBand", .gpu = {.name = "GPU"}};
  for (const Setting& setting : internal::settings_of(cluster)) {
    if (setting.prior) *std::get<double*>(setting.field) = setting.prior->value;
    cluster.sources.emplace(setting.key, Source::assumed);
  }
  // Calibration does not fit these three, so they have no prior. The presets assume the same times.
  cluster.gpu.launch_seconds = 3e-6;
  cluster.gpu.host_read_seconds = 15e-6;
  // NCCL's kernels occupy 16 to 24 of a GPU's 108 to 148 SMs, which is about 15%.
  cluster.gpu.overlap_slowdown = 0.15;
  return cluster;
}

class ClusterReader {
 public:
  ClusterReader(const toml::table& file, const std::string& path, std::span<const Cluster> bases)
      : root_{.path = path, .key = "", .node = file}, bases_(bases) {}

  Cluster read() && {
    const std::vector<TomlEntry> entries = root_.children();
    // `base` replaces the whole cluster, so it is applied before any other key.
    for (const TomlEntry& entry : entries) {
      if (entry.key == "version" && entry.count() != kClusterFileVersion) {
        entry.refuse(fmt::format("this twinrank reads version {}, so upgrade to a newer twinrank",
                                 kClusterFileVersion));
      }
      if (entry.key == "base") read_base(entry);
    }
    cluster_.name = std::filesystem::path(root_.path).stem();
    for (const TomlEntry& entry : entries) read_entry(entry);
    check_consistency();
    set_fit_errors();
    return std::move(cluster_);
  }

 private:
  void read_base(const TomlEntry& entry) {
    const std::string name = entry.text();
    cluster_ = *internal::with_error_context(
        entry.place(), [&] { return &internal::find_named(bases_, name, "cluster"); });
    cluster_.base = name;
  }

  void read_entry(const TomlEntry& entry) {
    if (entry.key == "version" || entry.key == "base") return;
    const auto is_in_this_table = [&](const Setting& each) {
      return each.key.starts_with(entry.key + ".");
    };
    if (entry.key == "name") {
      cluster_.name = entry.text();
    } else if (entry.key == "slow") {
      read_stragglers(entry);
    } else if (entry.key == "measured_on_nvlink") {
      cluster_.measured_on_nvlink = read_coverage(entry);
    } else if (entry.key == "measured_on_network") {
      cluster_.measured_on_network = read_coverage(entry);
    } else if (entry.key == "fit_error") {
      fit_errors_ = read_fit_errors(entry);
    } else if (std::ranges::any_of(settings_, is_in_this_table)) {
      for (const TomlEntry& child : entry.children()) read_setting(child);
    } else {
      read_setting(entry);
    }
  }

  [[noreturn]] void refuse_unknown(const TomlEntry& entry) const {
    std::vector<std::string> known = {"name", "base", "version", "slow"};
    for (const Setting& setting : settings_) known.emplace_back(setting.key);
    // In TOML, a top-level key that is written below a [table] header becomes part of that table.
    if (entry.key != entry.last_name() && std::ranges::count(known, entry.last_name()) > 0) {
      internal::refuse("{}: unknown key {}; move {} above the first [table]", entry.place(),
                       in_quotes(entry.key), entry.last_name());
    }
    entry.refuse_unknown_key(known);
  }

  /// Reads `key = value`, or `key.SOURCE = value`, which TOML parses as a table with one entry.
  /// SOURCE says where the value comes from, such as `data_sheet` or `fitted`.
  void read_setting(const TomlEntry& entry) {
    const auto known = std::ranges::find(settings_, entry.key, &Setting::key);
    if (known == settings_.end()) refuse_unknown(entry);
    const Setting& setting = *known;
    Source source = Source::given;
    const toml::node* node = &entry.node;
    if (entry.node.is_table()) {
      const std::vector<TomlEntry> sourced = entry.children();
      const std::vector<std::string> names = internal::source_names();
      const auto name =
          sourced.size() == 1 ? std::ranges::find(names, sourced.front().last_name()) : names.end();
      if (name == names.end()) {
        entry.refuse(
            "give one value, as `key = value` or as `key.data_sheet`, `key.fitted` or "
            "`key.assumed`");
      }
      source = static_cast<Source>(name - names.begin());
      node = &sourced.front().node;
    }
    // `setting.field` points into `cluster_`, and the pointer's type decides how the value is
    // parsed.
    const TomlEntry value{entry.path, entry.key, *node};
    if (const auto* number = std::get_if<double*>(&setting.field))
      **number = value.quantity(setting.unit);
    if (const auto* count = std::get_if<int*>(&setting.field)) **count = value.count();
    if (const auto* flag = std::get_if<bool*>(&setting.field)) **flag = value.flag();
    if (const auto* text = std::get_if<std::string*>(&setting.field)) **text = value.text();
    if (const auto* order = std::get_if<RankOrder*>(&setting.field))
      **order = value.choice<RankOrder>(internal::rank_order_names());
    if (const auto* library = std::get_if<internal::AttentionLibrary*>(&setting.field))
      **library = value.choice<internal::AttentionLibrary>(internal::attention_library_names());
    if (const auto remedy = setting.complaint()) value.refuse(*remedy);
    cluster_.sources[entry.key] = source;
    given_.emplace(entry.key, value);
  }

  void read_stragglers(const TomlEntry& entry) {
    if (!entry.node.is_array()) entry.refuse("write [[slow]] above each straggler");
    for (const toml::node& node : *entry.node.as_array()) {
      const std::vector<TomlEntry> fields =
          TomlEntry{entry.path, entry.key, node}.fields(std::array{"part", "rank", "speed"});
      const SlowPart part{.kind = fields[0].choice<SlowPart::Kind>(internal::slow_part_names()),
                          .rank = fields[1].count(),
                          .speed = fields[2].quantity(Unit::none)};
      if (part.rank < 0) fields[1].refuse("count ranks from 0");
      if (part.speed <= 0 || part.speed > 1)
        fields[2].refuse("use a fraction of the full speed, above 0 and up to 1");
      cluster_.slow_parts.push_back(part);
    }
  }

  /// Reads the range of node counts and message sizes that calibration saw for each collective.
  static Named<Coverage> read_coverage(const TomlEntry& table) {
    Named<Coverage> coverage;
    for (const TomlEntry& entry : table.children()) {
      const Collective collective = internal::with_error_context(
          entry.place(), [&] { return parse_collective(entry.last_name()); });
      const std::vector<TomlEntry> fields = entry.fields(std::array{"most_nodes", "least_size"});
      const Coverage range{.most_nodes = fields[0].count(),
                           .least_bytes = fields[1].quantity(Unit::bytes)};
      if (range.most_nodes < 1) fields[0].refuse("use 1 or more");
      if (range.least_bytes < 0) fields[1].refuse("use 0 or more");
      coverage.emplace(to_string(collective), range);
    }
    return coverage;
  }

  static Named<internal::FitError> read_fit_errors(const TomlEntry& table) {
    Named<internal::FitError> errors;
    const std::vector<std::string> families = internal::family_names();
    for (const TomlEntry& entry : table.children()) {
      if (std::ranges::count(families, entry.last_name()) == 0) entry.refuse_unknown_key(families);
      const std::vector<TomlEntry> fields =
          entry.fields(std::array{"timings", "median_percent", "p90_percent"});
      for (const TomlEntry& field : fields) {
        if (field.quantity(Unit::none) < 0) field.refuse("use 0 or more");
      }
      errors[entry.last_name()] = {fields[0].count(), fields[1].quantity(Unit::none),
                                   fields[2].quantity(Unit::none)};
    }
    return errors;
  }

  /// The base's error holds only for the base's constants and hardware. So a file that changes
  /// those, and gives no errors of its own, has no known error for the families that it touches.
  void set_fit_errors() {
    for (const Setting& setting : settings_) {
      if (setting.prior && given_.contains(setting.key))
        forget_fit_error(cluster_, setting.prior->family);
    }
    for (const auto& [key, family] : kRatesOfFamilies) {
      if (given_.contains(key)) forget_fit_error(cluster_, family);
    }
    if (fit_errors_) cluster_.extension->fit_errors = *fit_errors_;
  }

  /// The checks that involve more than one key.
  void check_consistency() const {
    for (const char* key : kHardwareKeys) {
      if (cluster_.base.empty() && !given_.contains(key)) {
        internal::refuse(
            R"({}: {} is missing; add it, or start from a preset with `base = "dgx-h100"`)",
            root_.path, key);
      }
    }
    if (cluster_.ranks_per_node > cluster_.gpus_per_node) {
      given_.at("ranks_per_node")
          .refuse(fmt::format("use at most gpus_per_node, which is {}", cluster_.gpus_per_node));
    }
  }

  TomlEntry root_;
  std::span<const Cluster> bases_;
  Cluster cluster_ = default_cluster();
  /// Each setting points to a field of `cluster_`.
  std::vector<Setting> settings_ = internal::settings_of(cluster_);
  /// The settings that the file sets, by key.
  Named<TomlEntry> given_;
  std::optional<Named<internal::FitError>> fit_errors_;
};

}  // namespace

Cluster parse_cluster(std::string_view text, const std::string& path,
                      std::span<const Cluster> bases) {
  require_shallow_toml(text, path);
  try {
    const toml::table file = toml::parse(text);
    return ClusterReader(file, path, bases).read();
  } catch (const toml::parse_error& error) {
    internal::refuse(
        R"({}:{}: the file is not valid TOML ({}); write each line as key = value, with a point for decimals, and text and units in quotes: nic_bandwidth = "200 Gb/s")",
        path, error.source().begin.line, error.description());
  }
}

}  // namespace twinrank::data
