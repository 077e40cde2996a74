// The table of a cluster's settings, and the check of their ranges. cluster.h says what each
// setting means.

#include "twinrank/core/internal/cluster_settings.h"

#include <array>
#include <cmath>

#include "twinrank/core/algorithm.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::internal {
namespace {

using enum Unit;
using Settings = std::vector<Setting>;

constexpr Range kPositive{.least = 0, .most = kUnlimited, .least_is_allowed = false};
constexpr Range kNonNegative{.least = 0, .most = kUnlimited};
constexpr Range kEfficiency{.least = 0, .most = 1, .least_is_allowed = false};
/// One efficiency as a multiple of another.
constexpr Range kEfficiencyRatio{.least = 0, .most = 2, .least_is_allowed = false};
constexpr Range kFraction{.least = 0, .most = 1};
constexpr Range kCount{.least = 1, .most = kMaxWorldSize};
/// In bytes. The limit lets the size be converted to a 64-bit integer.
constexpr Range kMemorySize{.least = 0, .most = 0x1p62};
/// In seconds.
constexpr Range kLatency{.least = 0, .most = 1};
constexpr double kMicro = 1e-6;

// Each row is: key, field, unit, valid range as {least, most}, and a prior if calibration fits the
// setting. A prior is {family, centre, shared spread, own spread}. A spread is a standard deviation
// of the constant's logarithm, so 0.1 means about 10%, and 0.7 about a factor of 2. The shared
// spread is between GPU architectures or fabrics, and the own spread between clusters of one kind.

Settings layout_settings(Cluster& c) {
  return {{"gpus_per_node", &c.gpus_per_node, none, {1, 1024}},
          {"nodes_per_nvlink_domain", &c.nodes_per_nvlink_domain, none, kCount},
          {"nvlink_bandwidth", &c.nvlink_bytes_per_second, bytes_per_second, kNonNegative},
          {"nvls", &c.nvls},
          {"fabric", &c.fabric},
          {"nics_per_node", &c.nics_per_node, none, kCount},
          {"nic_bandwidth", &c.nic_bytes_per_second, bytes_per_second, kPositive},
          {"rail_optimized", &c.rail_optimized},
          {"pxn", &c.pxn},
          {"nodes_per_leaf", &c.nodes_per_leaf, none, kCount},
          {"oversubscription", &c.oversubscription, none, {1, 1e6}},
          {"ranks_per_node", &c.ranks_per_node},
          {"placement", &c.placement},
          {"jitter", &c.jitter, none, {0, 0.25}},
          {"seed", &c.seed}};
}

Settings gpu_settings(Cluster& c) {
  Gpu& g = c.gpu;
  constexpr Family kGemm = Family::gemm;
  return {
      {"gpu.name", &g.name},
      {"gpu.architecture", &g.architecture},
      {"gpu.multiprocessors", &g.multiprocessors, none, kCount},
      {"gpu.tensor_rate", &g.tensor_flops_per_second, flops_per_second, kPositive},
      {"gpu.fp4_speedup", &c.extension->fp4_speedup, none, {1, 64}},
      {"gpu.float32_rate", &g.float32_flops_per_second, flops_per_second, kPositive},
      {"gpu.memory", &g.memory_bytes, bytes, kMemorySize},
      {"gpu.memory_bandwidth", &g.memory_bytes_per_second, bytes_per_second, kPositive},
      {"gpu.host_bandwidth", &g.host_bytes_per_second, bytes_per_second, kPositive},
      {"gpu.memory_efficiency", &g.memory_efficiency, none, kEfficiency,
       Prior{kGemm, 0.8, 0.2, 0.05}},
      {"gpu.kernel_time", &g.kernel_seconds, seconds, kLatency, Prior{kGemm, 3 * kMicro, 0.7, 0.1}},
      {"gpu.launch_time", &g.launch_seconds, seconds, kLatency},
      {"gpu.host_read_time", &g.host_read_seconds, seconds, kLatency},
      {"gpu.overlap_slowdown", &g.overlap_slowdown, none, kFraction}};
}

Settings gemm_settings(GemmModel& g) {
  const auto prior = [](double value) { return Prior{Family::gemm, value, 0.7, 0.1}; };
  return {
      {"gemm.efficiency", &g.efficiency, none, kEfficiency, prior(0.7)},
      {"gemm.tile_bandwidth", &g.tile_bytes_per_second, bytes_per_second, kPositive, prior(100e9)},
      {"gemm.tile_overhead_terms", &g.tile_overhead_terms, none, kNonNegative, prior(64)},
      {"gemm.wave_loss", &g.wave_loss, none, kFraction, prior(0.5)},
      {"gemm.split_time", &g.split_seconds, seconds, kLatency, prior(2 * kMicro)},
      {"gemm.long_factor", &g.long_factor, none, {0.5, 2}, Prior{Family::gemm, 1, 0.2, 0.05}}};
}

/// Appends the settings of grouped GEMMs to those of their precision's table.
Settings with_grouped(Settings settings, const std::string& table, GroupedGemmModel& g) {
  settings.push_back({table + ".grouped_efficiency", &g.efficiency, none, kEfficiency,
                      Prior{Family::experts, 0.95, 0.3, 0.1}});
  settings.push_back({table + ".grouped_tile_overhead", &g.tile_overhead, none, kNonNegative,
                      Prior{Family::experts, 1.5, 1, 0.1}});
  return settings;
}

Settings scaled_gemm_settings(const std::string& table, ScaledGemmModel& g) {
  const auto prior = [](double value) { return Prior{Family::scaled_gemm, value, 0.7, 0.1}; };
  return with_grouped(
      {{table + ".efficiency", &g.efficiency, none, kEfficiencyRatio, prior(0.9)},
       {table + ".tile_overhead_terms", &g.tile_overhead_terms, none, kNonNegative, prior(500)},
       {table + ".k_time", &g.k_seconds, seconds, kLatency, prior(0.001 * kMicro)},
       {table + ".cast_time", &g.cast_seconds, seconds, kLatency, prior(4 * kMicro)},
       {table + ".cast_passes", &g.cast_passes, none, kNonNegative, prior(1.5)}},
      table, g.grouped);
}

Settings experts_settings(ExpertsModel& e) {
  const auto prior = [](double value) { return Prior{Family::experts, value, 0.7, 0.1}; };
  return with_grouped(
      {{"experts.layer_time", &e.layer_seconds, seconds, kLatency, prior(20 * kMicro)},
       {"experts.layer_passes", &e.layer_passes, none, kNonNegative, prior(1.5)}},
      "experts", e.grouped);
}

Settings attention_settings(Cluster& c) {
  AttentionModel& a = c.attention;
  const auto prior = [](double value) { return Prior{Family::attention, value, 0.7, 0.1}; };
  return {{"attention.kernel", &c.extension->attention_library},
          {"attention.efficiency", &a.efficiency, none, kEfficiency, prior(0.6)},
          {"attention.backward_efficiency", &a.backward_efficiency, none, kEfficiencyRatio,
           prior(0.85)},
          {"attention.kernel_time", &a.kernel_seconds, seconds, kLatency, prior(10 * kMicro)},
          {"attention.tile_time", &a.tile_seconds, seconds, kLatency, prior(2 * kMicro)},
          {"attention.tail", &a.tail, none, kNonNegative, prior(0.5)},
          {"attention.query_passes", &a.query_passes, none, kNonNegative, prior(1)},
          {"attention.key_passes", &a.key_passes, none, kNonNegative, prior(2)}};
}

Settings attention_library_settings(const std::string& table, AttentionLibraryModel& a,
                                    Family family) {
  return {{table + ".efficiency", &a.efficiency, none, kEfficiency, Prior{family, 0.6, 0.7, 0.1}},
          {table + ".backward_efficiency", &a.backward_efficiency, none, kEfficiencyRatio,
           Prior{family, 0.85, 0.3, 0.1}},
          {table + ".overhead", &a.overhead, none, kNonNegative, Prior{family, 0.7, 0.7, 0.3}}};
}

Settings deepep_settings(DeepEpModel& d) {
  const auto prior = [](double value) { return Prior{Family::deepep, value, 0.7, 0.1}; };
  return {{"deepep.multiprocessors", &d.multiprocessors, none, kCount},
          {"deepep.sm_bandwidth", &d.sm_bytes_per_second, bytes_per_second, kPositive, prior(15e9)},
          {"deepep.most_bandwidth", &d.most_bytes_per_second, bytes_per_second, kPositive,
           prior(300e9)},
          {"deepep.dispatch_time", &d.dispatch_seconds, seconds, kLatency, prior(30 * kMicro)},
          {"deepep.combine_time", &d.combine_seconds, seconds, kLatency, prior(40 * kMicro)}};
}

// The priors of the protocols' latencies and efficiencies are centred on the values that NCCL's own
// tuning model assumes. It has no model of sends. There the proxy's time for a peer is centred on
// what all-to-alls of up to 1,024 ranks took, and held close, since a few nodes cannot show it.

Settings nvlink_settings(NcclOnNvlink& n) {
  const auto time = [](const char* key, double& field, double microseconds,
                       double own_spread = 0.3) {
    return Setting{key, &field, seconds, kLatency,
                   Prior{Family::nvlink, microseconds * kMicro, 0.6, own_spread}};
  };
  const auto loose_prior = [](double value, double own_spread) {
    return Prior{Family::nvlink, value, 0.6, own_spread};
  };
  const auto tight_prior = [](double value) { return Prior{Family::nvlink, value, 0.1, 0.1}; };
  return {{"nvlink.efficiency", &n.efficiency, none, kEfficiency, tight_prior(0.8)},
          time("nvlink.start_time", n.start.ll, 6.6, /*own_spread=*/0.5),
          time("nvlink.ll128_start_extra", n.start.ll128_extra, 7.4),
          time("nvlink.simple_start_extra", n.start.simple_extra, 1.8),
          time("nvlink.hop_time", n.hop.ll, 0.6),
          time("nvlink.ll128_hop_extra", n.hop.ll128_extra, 1.3),
          time("nvlink.simple_hop_extra", n.hop.simple_extra, 1.5),
          {"nvlink.ll_bandwidth", &n.ll_bytes_per_second, bytes_per_second, kPositive,
           loose_prior(100e9, /*own_spread=*/0.5)},
          {"nvlink.ramp", &n.ramp, none, kNonNegative, loose_prior(0.5, /*own_spread=*/0.3)},
          {"nvlink.local_copy", &n.local_copy, none, kNonNegative,
           loose_prior(0.5, /*own_spread=*/0.2)},
          {"nvlink.nvls_efficiency", &n.nvls_efficiency, none, kEfficiency, tight_prior(0.85)},
          time("nvlink.nvls_time", n.nvls_seconds, 18.4, /*own_spread=*/0.5),
          {"nvlink.channel_bandwidth", &n.channel_bytes_per_second, bytes_per_second, kPositive,
           loose_prior(20e9, /*own_spread=*/0.3)},
          time("nvlink.send_time", n.send_seconds, 2),
          time("nvlink.large_send_extra", n.large_send_seconds, 2),
          time("nvlink.peer_time", n.peer_seconds, 0.2),
          time("nvlink.send_pipeline_time", n.send_pipeline_seconds, 10, /*own_spread=*/0.6)};
}

Settings network_settings(NcclOnNetwork& n, NetworkModel& more) {
  const auto time = [](const char* key, double& field, double microseconds, double spread = 1) {
    return Setting{key, &field, seconds, kLatency,
                   Prior{Family::network, microseconds * kMicro, spread, spread / 2}};
  };
  const auto efficiency = [](const char* key, double& field, double value, double spread = 0.1) {
    return Setting{key, &field, none, kEfficiency, Prior{Family::network, value, spread, spread}};
  };
  return {{"network.efficiency", &n.efficiency, none, kEfficiency,
           Prior{Family::network, 0.9, 0.25, 0.1}},
          time("network.hop_time", n.hop.ll, 5, /*spread=*/0.55),
          time("network.ll128_hop_extra", n.hop.ll128_extra, 1.3, /*spread=*/0.55),
          time("network.simple_hop_extra", n.hop.simple_extra, 5.5, /*spread=*/0.55),
          efficiency("network.ll_efficiency", n.ll_efficiency, 0.25, /*spread=*/0.7),
          efficiency("network.tree_efficiency", n.tree_efficiency, 0.92, /*spread=*/0.04),
          time("network.ring_pipeline_time", n.ring_pipeline_seconds, 10),
          time("network.tree_pipeline_time", n.tree_pipeline_seconds, 50),
          efficiency("network.send_efficiency", n.send_efficiency, 0.9, /*spread=*/0.5),
          time("network.send_time", n.send_seconds, 10, /*spread=*/0.3),
          time("network.proxy_step_time", more.proxy_step_seconds, 1.5),
          time("network.proxy_peer_time", more.proxy_peer_seconds, 2, /*spread=*/0.25),
          efficiency("network.two_node_tree_efficiency", more.two_node_tree_efficiency, 0.9,
                     /*spread=*/0.3)};
}

/// Prints a setting's value, whichever type the setting has.
struct SettingText {
  std::string operator()(const double* value) const { return quantity_text(*value, unit); }
  std::string operator()(const int* value) const { return std::to_string(*value); }
  std::string operator()(const bool* value) const { return *value ? "true" : "false"; }
  std::string operator()(const std::string* value) const { return *value; }
  std::string operator()(const RankOrder* value) const {
    return rank_order_names().at(static_cast<std::size_t>(*value));
  }
  std::string operator()(const AttentionLibrary* value) const {
    return attention_library_names().at(static_cast<std::size_t>(*value));
  }

  Unit unit;
};

}  // namespace

std::optional<std::string> Setting::complaint() const {
  double value = 0;
  if (const auto* number = std::get_if<double*>(&field)) {
    value = **number;
  } else if (const auto* count = std::get_if<int*>(&field)) {
    value = **count;
  } else {
    return std::nullopt;
  }
  if (value <= range.most &&
      (value > range.least || (value == range.least && range.least_is_allowed))) {
    return std::nullopt;
  }
  constexpr int kDigits = 9;
  std::string remedy = fmt::format(
      fmt::runtime(range.least_is_allowed ? "use {} or more" : "use more than {}"), range.least);
  if (std::isfinite(range.most)) remedy += ", up to " + quantity_text(range.most, unit, kDigits);
  return remedy;
}

std::string Setting::text() const { return std::visit(SettingText{unit}, field); }

std::vector<Setting> settings_of(Cluster& cluster) {
  Settings all = layout_settings(cluster);
  for (const Settings& more :
       {gpu_settings(cluster), gemm_settings(cluster.gemm),
        scaled_gemm_settings("fp8", cluster.extension->fp8),
        scaled_gemm_settings("fp8_block", cluster.extension->fp8_block),
        scaled_gemm_settings("nvfp4", cluster.extension->nvfp4),
        experts_settings(cluster.extension->experts), attention_settings(cluster),
        attention_library_settings("cudnn", cluster.extension->cudnn, Family::cudnn),
        attention_library_settings("fa2", cluster.extension->fa2, Family::fa2),
        nvlink_settings(cluster.nvlink),
        network_settings(cluster.network, cluster.extension->network),
        deepep_settings(cluster.extension->deepep)}) {
    all.insert(all.end(), more.begin(), more.end());
  }
  return all;
}

void check_cluster(const Cluster& cluster) {
  const std::string name = in_quotes(cluster.name);
  // `settings_of` needs a cluster that it could modify.
  Cluster copy = cluster;
  for (const Setting& setting : settings_of(copy)) {
    if (const auto remedy = setting.complaint()) {
      refuse("cluster {}: {} is {}; {}", name, setting.key, setting.text(), *remedy);
    }
  }
  if (cluster.ranks_per_node > cluster.gpus_per_node) {
    refuse("cluster {0}: ranks_per_node is {1}, but a node has {2} GPUs; use at most {2}", name,
           cluster.ranks_per_node, cluster.gpus_per_node);
  }
  if (!has_nvlink(cluster) && cluster.nodes_per_nvlink_domain > 1) {
    refuse(
        "cluster {}: nvlink_bandwidth is 0, but nodes_per_nvlink_domain is {}; use 1 for GPUs "
        "without NVLink",
        name, cluster.nodes_per_nvlink_domain);
  }
  for (const SlowPart& part : cluster.slow_parts) {
    const bool speed_is_valid = part.speed > 0 && part.speed <= 1;
    if (part.rank < 0 || !speed_is_valid) {
      refuse(
          "cluster {}: a straggler ([[slow]]) has rank {} and speed {}; use a rank of 0 or more, "
          "and a speed above 0 and up to 1",
          name, part.rank, part.speed);
    }
  }
}

std::vector<std::string> family_names() {
  return {"gemm", "scaled_gemm", "experts", "attention", "cudnn",
          "fa2",  "nvlink",      "network", "deepep"};
}
std::vector<std::string> attention_library_names() { return {"generic", "cudnn", "fa2"}; }
std::vector<std::string> rank_order_names() { return {"packed", "round-robin", "scattered"}; }
std::vector<std::string> slow_part_names() { return {"gpu", "nvlink", "nic", "leaf"}; }
std::vector<std::string> source_names() { return {"given", "data_sheet", "fitted", "assumed"}; }

Family family_of(AttentionLibrary library) {
  if (library == AttentionLibrary::generic) return Family::attention;
  return library == AttentionLibrary::cudnn ? Family::cudnn : Family::fa2;
}

std::string family_name(Family family) {
  return family_names().at(static_cast<std::size_t>(family));
}

std::string_view timed_operations(Family family, const Cluster& cluster) {
  if (family == Family::nvlink && !has_nvlink(cluster)) return "PCIe collectives";
  constexpr std::array kOperations = {"GEMMs",
                                      "FP8 and FP4 GEMMs",
                                      "experts",
                                      "attention",
                                      "cuDNN's attention",
                                      "FlashAttention-2",
                                      "NVLink collectives",
                                      "network collectives",
                                      "DeepEP's exchanges"};
  return kOperations.at(static_cast<std::size_t>(family));
}

void forget_fit_error(Cluster& cluster, Family family) {
  using enum Family;
  // Each pair is a family, and one whose formulas use its constants.
  constexpr auto kUsers = std::to_array<std::pair<Family, Family>>({{gemm, scaled_gemm},
                                                                    {gemm, experts},
                                                                    {scaled_gemm, experts},
                                                                    {attention, cudnn},
                                                                    {attention, fa2},
                                                                    {nvlink, network}});
  cluster.extension->fit_errors.erase(family_name(family));
  for (const auto& [used, user] : kUsers) {
    if (used == family) cluster.extension->fit_errors.erase(family_name(user));
  }
}

std::string fit_error_text(const Cluster& cluster, const std::vector<Family>& families) {
  // A fit can match about this many timings, whatever they are.
  constexpr int kFewTimings = 20;
  std::string text;
  for (const Family family : families) {
    if (!text.empty()) text += ", ";
    text += timed_operations(family, cluster);
    const auto found = cluster.extension->fit_errors.find(family_name(family));
    if (found == cluster.extension->fit_errors.end()) {
      text += " unknown";
      continue;
    }
    const FitError& error = found->second;
    text += fmt::format(" {:.0f}% ({:.0f}%)", error.median_percent, error.p90_percent);
    if (error.timings < kFewTimings) text += " on only " + counted(error.timings, "timing");
  }
  return text;
}

Source source_of(const Cluster& cluster, std::string_view key) {
  const auto found = cluster.sources.find(key);
  return found == cluster.sources.end() ? Source::given : found->second;
}

}  // namespace twinrank::internal
