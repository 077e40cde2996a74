#include "twinrank/data/clusters.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

using namespace std::chrono_literals;

/// The maker's figures for one GPU. Arithmetic is dense, and links are one way.
struct DataSheet {
  const char* name;
  double tensor_tflops;
  double float32_tflops;
  double memory_gb_per_second;
  /// Data sheets write GB, but memory comes in powers of two.
  std::int64_t memory_gib;
  double nvlink_gb_per_second;
  double pcie_gb_per_second;
};

constexpr DataSheet kA100{"A100 80GB", 312, 19.5, 2039, 80, 300, 32};
constexpr DataSheet kH100{"H100", 989, 67, 3350, 80, 450, 64};
constexpr DataSheet kH200{"H200", 989, 67, 4800, 141, 450, 64};
constexpr DataSheet kB200{"B200", 2250, 75, 8000, 180, 900, 64};
constexpr DataSheet kGb200{"GB200", 2500, 80, 8000, 186, 900, 64};

/// Every efficiency and latency here is assumed. None is fitted to a measurement.
Cluster make_cluster(std::string name, const DataSheet& sheet, int gpus_per_nvlink_domain,
                     double network_gigabits_per_gpu) {
  return {.name = std::move(name),
          .gpu = {.name = sheet.name,
                  .tensor_flops_per_second = sheet.tensor_tflops * 1e12,
                  .float32_flops_per_second = sheet.float32_tflops * 1e12,
                  .memory_bytes_per_second = sheet.memory_gb_per_second * 1e9,
                  .memory_bytes = sheet.memory_gib << 30,
                  .compute_efficiency = 0.65,
                  .memory_efficiency = 0.8,
                  .launch_time = 3us,
                  .host_read_latency = 15us,
                  .host_bytes_per_second = sheet.pcie_gb_per_second * 1e9},
          .gpus_per_nvlink_domain = gpus_per_nvlink_domain,
          .nvlink = {5us, sheet.nvlink_gb_per_second * 1e9, 0.8},
          .network = {15us, network_gigabits_per_gpu * 1e9 / 8, 0.8}};
}

}  // namespace

std::span<const Cluster> cluster_presets() {
  static const std::vector<Cluster> kPresets = {
      make_cluster("dgx-a100", kA100, 8, 200),      make_cluster("dgx-h100", kH100, 8, 400),
      make_cluster("dgx-h200", kH200, 8, 400),      make_cluster("dgx-b200", kB200, 8, 400),
      make_cluster("gb200-nvl72", kGb200, 72, 400), make_cluster("aws-p5", kH100, 8, 400)};
  return kPresets;
}

const Cluster& find_cluster(std::string_view name) {
  const auto found = std::ranges::find(cluster_presets(), name, &Cluster::name);
  if (found == cluster_presets().end()) {
    internal::refuse("unknown cluster {}; {}", internal::in_quotes(name),
                     internal::suggest(name, internal::names_of(cluster_presets())));
  }
  return *found;
}

}  // namespace twinrank::data
