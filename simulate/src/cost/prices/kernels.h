#pragma once

// How long production kernels (cuBLAS, FlashAttention, PyTorch's own) take on a cluster's GPU.
// Every kernel's cost formula is in this folder, whether the kernel comes from one of twinrank's
// algorithms, from the planner or from traced PyTorch code.

#include "twinrank/core/internal/cluster_extension.h"
#include "twinrank/core/internal/trace/kernel.h"

namespace twinrank::simulate {

/// How long the kernel occupies the compute stream, including the host's time to launch it.
double stream_seconds(const trace::Kernel& kernel, const Cluster& cluster);

/// Of its GEMMs, attention and convolutions.
double flops_in(const trace::Kernel& kernel);

// The time on the GPU alone, as a profiler measures it. Calibration fits these.

double gemm_seconds(const trace::Gemm& gemm, const Cluster& cluster);
double attention_seconds(const trace::Attention& attention, internal::AttentionLibrary library,
                         const Cluster& cluster);

/// The constants of that library's attention kernel on the cluster.
AttentionModel attention_model(const Cluster& cluster, internal::AttentionLibrary library);
/// The FLOPs of one pass for one pair of a query and a key.
double attention_flops_per_pair(const trace::Attention& attention, bool backward);

internal::Precision precision_of(const trace::Gemm& gemm);
/// `precision` must be one of the scaled ones.
const internal::ScaledGemmModel& scaled_gemm_model(const Cluster& cluster,
                                                   internal::Precision precision);
/// The size of one element of an operand. `unscaled` counts as 16 bits.
double element_bytes_in(internal::Precision precision);

/// Whether GEMMs and attention in this type are priced on tensor cores.
bool uses_tensor_cores(DType dtype);
double peak_flops_per_second(const Gpu& gpu, DType dtype);

/// The time of a kernel that is limited only by the bandwidth of the GPU's memory.
double streaming_seconds(const Gpu& gpu, double memory_bytes);

double total_bytes(const trace::Types& types);

}  // namespace twinrank::simulate
