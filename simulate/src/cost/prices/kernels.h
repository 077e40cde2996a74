#pragma once

// The time on the GPU of production matrix products and attention.

#include <span>

#include "twinrank/core/cluster.h"
#include "twinrank/core/internal/operation.h"

namespace twinrank::simulate {

double peak_flops_per_second(const Gpu& gpu, DType dtype);

/// For a kernel that only memory limits.
double streaming_seconds(const Gpu& gpu, double memory_bytes);

/// One launch of any number of products.
double gemm_seconds(const Cluster& cluster, std::span<const op::Matmul::Product> products,
                    DType dtype, double memory_bytes);

struct AttentionWork {
  DType dtype = DType::bfloat16;
  double batch = 0, heads = 0, kv_heads = 0, head_dim = 0;
  /// Only the keys below `keys` are seen, by the queries from `first_query` up to `end_query`.
  double first_query = 0, end_query = 0, keys = 0;
  bool causal = false;
};

double attention_seconds(const Cluster& cluster, const AttentionWork& work);
double attention_backward_seconds(const Cluster& cluster, const AttentionWork& work);

}  // namespace twinrank::simulate
