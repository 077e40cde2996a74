// The roofline model, which prices every kernel but GEMMs and attention, and the choice of model.

#include "cost/prices/kernels.h"

#include <algorithm>

#include "twinrank/core/internal/number_format.h"

namespace twinrank::simulate {
namespace {

/// What a kernel needs of the GPU. Memory traffic, arithmetic and PCIe copies overlap, so the
/// slowest of the three sets the kernel's time.
struct Demand {
  double memory_bytes = 0;
  /// Only multiply-adds of GEMMs, attention and convolutions count. Elementwise arithmetic is
  /// hidden behind its own memory traffic.
  double flops = 0;
  DType dtype = DType::float32;
  double pcie_bytes = 0;
  bool synchronizes_host = false;
};

/// Each of the m x n outputs takes k multiply-adds, of two FLOPs each.
double flops_of(const trace::Gemm& gemm) {
  double flops = 0;
  for (const auto& [m, n, k, count] : gemm.problems) {
    flops += 2 * static_cast<double>(count) * static_cast<double>(m) * static_cast<double>(n) *
             static_cast<double>(k);
  }
  return flops;
}

double flops_of(const trace::Attention& attention) {
  return static_cast<double>(attention.batch) * static_cast<double>(attention.heads) *
         attention.mask().pairs() * attention_flops_per_pair(attention, attention.backward);
}

/// In each pass, an element of the activation takes a multiply-add for each weight of its filter.
double flops_of(const trace::Convolution& convolution) {
  const Shape& weight = convolution.weight_shape;
  return 2 * static_cast<double>(convolution.passes) *
         static_cast<double>(convolution.activation_shape.elements()) *
         static_cast<double>(weight.elements_between(1, weight.axes()));
}

DType math_dtype(const trace::Gemm& gemm) { return gemm.a_dtype; }
DType math_dtype(const trace::Attention& attention) { return attention.dtype; }
DType math_dtype(const trace::Convolution& convolution) { return convolution.dtype; }

Demand demand_of(const trace::Elementwise& kernel) {
  return {total_bytes(kernel.inputs) + total_bytes(kernel.outputs)};
}

/// Each output element is read from the table once, and written once.
Demand demand_of(const trace::Gather& kernel) {
  return {total_bytes(kernel.indices) + (2 * total_bytes(kernel.outputs))};
}

/// The part of the destination that is read and written back is taken to be as large as the largest
/// input, which is usually the new values.
Demand demand_of(const trace::Scatter& kernel) {
  double largest_bytes = 0;
  for (const TensorType& input : kernel.inputs) {
    largest_bytes = std::max(largest_bytes, static_cast<double>(input.size_bytes()));
  }
  return {total_bytes(kernel.inputs) +
          (2 * std::min(largest_bytes, total_bytes(kernel.destinations)))};
}

Demand demand_of(const trace::Convolution& kernel) {
  return {total_bytes(kernel.inputs) + total_bytes(kernel.outputs), flops_of(kernel), kernel.dtype};
}

/// A fused kernel rarely mixes types, so all of its FLOPs are priced in the type of its last part
/// that has any.
Demand demand_of(const trace::Fused& kernel) {
  Demand demand{total_bytes(kernel.inputs) + total_bytes(kernel.outputs)};
  for (const trace::MathKernel& part : kernel.parts) {
    const double flops = std::visit([](const auto& kind) { return flops_of(kind); }, part);
    if (flops == 0) continue;
    demand.flops += flops;
    demand.dtype = std::visit([](const auto& kind) { return math_dtype(kind); }, part);
  }
  return demand;
}

Demand demand_of(const trace::HostCopy& kernel) {
  return {.pcie_bytes = static_cast<double>(kernel.tensor.size_bytes()),
          .synchronizes_host = kernel.to_host};
}

/// A kernel whose FLOPs and bytes the caller of `Rank::work` stated.
Demand demand_of(const trace::Declared& kernel) {
  return {kernel.memory_traffic_bytes, kernel.flops, kernel.dtype};
}

double gpu_seconds(const auto& kernel, const Cluster& cluster) {
  const Demand demand = demand_of(kernel);
  const Gpu& gpu = cluster.gpu;
  const double flops_per_second =
      peak_flops_per_second(gpu, demand.dtype) * cluster.gemm.efficiency;
  return (demand.synchronizes_host ? gpu.host_read_seconds : gpu.kernel_seconds) +
         std::max({demand.flops / flops_per_second, streaming_seconds(gpu, demand.memory_bytes),
                   demand.pcie_bytes / gpu.host_bytes_per_second});
}

double gpu_seconds(const trace::Gemm& gemm, const Cluster& cluster) {
  return gemm_seconds(gemm, cluster);
}

double gpu_seconds(const trace::Attention& attention, const Cluster& cluster) {
  return attention_seconds(attention, cluster.extension->attention_library, cluster);
}

}  // namespace

// The host launches a kernel while the one before it runs. So the launch costs nothing, except that
// a stream cannot start kernels faster than the host launches them.
double stream_seconds(const trace::Kernel& kernel, const Cluster& cluster) {
  const auto* declared = std::get_if<trace::Declared>(&kernel);
  if (declared != nullptr && declared->seconds) return *declared->seconds;
  return std::max(cluster.gpu.launch_seconds,
                  std::visit([&](const auto& kind) { return gpu_seconds(kind, cluster); }, kernel));
}

double flops_in(const trace::Kernel& kernel) {
  if (const auto* gemm = std::get_if<trace::Gemm>(&kernel)) return flops_of(*gemm);
  if (const auto* attention = std::get_if<trace::Attention>(&kernel)) return flops_of(*attention);
  if (const auto* convolution = std::get_if<trace::Convolution>(&kernel))
    return flops_of(*convolution);
  const auto* fused = std::get_if<trace::Fused>(&kernel);
  return fused == nullptr ? 0 : demand_of(*fused).flops;
}

// A cluster has two peak rates: that of tensor cores in 16 bits, and that of float32 without them
// (TF32 is not modelled). Only `Rank::work` can name a type that is not a float.
bool uses_tensor_cores(DType dtype) {
  if (!is_working_float(dtype)) return is_float8(dtype);
  return internal::visit_float(
      dtype, [](internal::Float32) { return false; }, [](internal::BFloat16) { return true; },
      [](internal::Float16) { return true; });
}

// Every data sheet from Ada and Hopper on gives FP8 twice the 16-bit rate. Ampere has no FP8, so
// its kernels convert to 16 bits.
double peak_flops_per_second(const Gpu& gpu, DType dtype) {
  if (!uses_tensor_cores(dtype)) return gpu.float32_flops_per_second;
  return gpu.tensor_flops_per_second * (is_float8(dtype) && gpu.architecture != "Ampere" ? 2 : 1);
}

double streaming_seconds(const Gpu& gpu, double memory_bytes) {
  return memory_bytes / (gpu.memory_bytes_per_second * gpu.memory_efficiency);
}

double total_bytes(const trace::Types& types) {
  double bytes = 0;
  for (const TensorType& type : types) bytes += static_cast<double>(type.size_bytes());
  return bytes;
}

}  // namespace twinrank::simulate
