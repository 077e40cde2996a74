#include "cost/prices/kernel_evidence.h"

#include <set>

#include "cost/prices/kernels.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/timing_extension.h"

namespace twinrank::simulate {
namespace {

using internal::Precision;

/// The kinds of kernel that calibration can tell apart.
struct KernelKinds {
  explicit KernelKinds(std::span<const trace::Kernel> kernels) {
    for (const trace::Kernel& kernel : kernels) {
      if (const auto* found = std::get_if<trace::Gemm>(&kernel)) add(*found);
      if (const auto* found = std::get_if<trace::Attention>(&kernel)) add(*found);
    }
  }

  std::set<Precision> gemms;
  std::set<Precision> grouped_gemms;
  bool attention = false;
  bool attention_backward = false;
  bool without_tensor_cores = false;
  bool other_head_dim = false;
  bool other_mask = false;
  bool softcap = false;

 private:
  void add(const trace::Gemm& gemm) {
    (gemm.grouped ? grouped_gemms : gemms).insert(precision_of(gemm));
    without_tensor_cores |= !uses_tensor_cores(gemm.a_dtype);
  }

  void add(const trace::Attention& kernel) {
    // The published timings have other sizes only for cuDNN on Blackwell.
    constexpr std::int64_t kMeasuredHeadDim = 128;
    attention = true;
    attention_backward |= kernel.backward;
    without_tensor_cores |= !uses_tensor_cores(kernel.dtype);
    other_head_dim |=
        kernel.head_dim != kMeasuredHeadDim || kernel.value_dim_or_head_dim() != kMeasuredHeadDim;
    other_mask |= kernel.sliding_window > 0 || !kernel.document_starts.empty();
    softcap |= kernel.softcap;
  }
};

/// A line for each kind whose efficiency is an assumption.
std::vector<std::string> kinds_not_fitted(const KernelKinds& has, const Cluster& cluster) {
  std::vector<std::string> lines;
  const auto unless_fitted = [&](const std::string& key, std::string_view what) {
    if (internal::source_of(cluster, key) != Source::fitted)
      lines.push_back(fmt::format("{}: not measured", what));
  };
  for (const Precision precision : has.gemms) {
    const std::string name(precision_name(precision));
    if (precision == Precision::unscaled) {
      unless_fitted("gemm.efficiency", "GEMMs");
    } else {
      unless_fitted(name + ".efficiency", "GEMMs in " + name);
    }
  }
  for (const Precision precision : has.grouped_gemms) {
    const std::string name(precision_name(precision));
    unless_fitted((precision == Precision::unscaled ? "experts" : name) + ".grouped_efficiency",
                  precision == Precision::unscaled ? "grouped GEMMs" : "grouped GEMMs in " + name);
  }
  const internal::Family attention = family_of(cluster.extension->attention_library);
  if (has.attention)
    unless_fitted(family_name(attention) + ".efficiency", timed_operations(attention, cluster));
  if (has.attention_backward)
    unless_fitted(family_name(attention) + ".backward_efficiency", "attention's backward pass");
  return lines;
}

}  // namespace

std::vector<internal::Family> families_of(std::span<const trace::Kernel> kernels,
                                          const Cluster& cluster) {
  using enum internal::Family;
  const KernelKinds has(kernels);
  std::vector<internal::Family> families;
  if (has.gemms.contains(Precision::unscaled)) families.push_back(gemm);
  if (has.gemms.size() > has.gemms.count(Precision::unscaled)) families.push_back(scaled_gemm);
  if (!has.grouped_gemms.empty()) families.push_back(experts);
  if (has.attention) families.push_back(family_of(cluster.extension->attention_library));
  return families;
}

std::vector<std::string> unmeasured_kernels(std::span<const trace::Kernel> kernels,
                                            const Cluster& cluster) {
  const KernelKinds has(kernels);
  std::vector<std::string> lines = kinds_not_fitted(has, cluster);
  if (has.without_tensor_cores)
    lines.emplace_back("float32 GEMMs: priced without tensor cores, at the efficiency of bfloat16");
  if (has.other_head_dim)
    lines.emplace_back("attention: most presets were measured only with a head_dim of 128");
  if (has.other_mask) {
    lines.emplace_back(
        "attention: windows and packed documents were not measured, and are priced by their tiles");
  }
  if (has.softcap) lines.emplace_back("attention: the softcap's tanh is not priced");
  return lines;
}

}  // namespace twinrank::simulate
