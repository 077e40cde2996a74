#pragma once

// What a training step does between its products, which is priced and never computed.

#include <utility>
#include <vector>

#include "twinrank/core/rank.h"

namespace twinrank::simulate {

/// Of activations and weights. Float16 costs the same.
constexpr DType kHalf = DType::bfloat16;

/// One kernel that reads its inputs and writes its outputs, each once.
inline std::vector<Tensor> small_kernel(const Rank& rank, const char* name,
                                        std::vector<Tensor> inputs, std::vector<TensorType> outputs,
                                        Site site = Site::current()) {
  double traffic_bytes = 0;
  for (const Tensor& input : inputs)
    traffic_bytes += input ? static_cast<double>(input.type().size_bytes()) : 0;
  for (const TensorType& output : outputs)
    traffic_bytes += static_cast<double>(output.size_bytes());
  return rank.work({name, 0, traffic_bytes, kHalf, std::move(inputs), std::move(outputs)}, site);
}

/// A new tensor that costs no time, where production code takes a view or writes in place. It is
/// ready when `from` are.
inline Tensor in_no_time(const Rank& rank, const TensorType& type, std::vector<Tensor> from = {},
                         Site site = Site::current()) {
  return rank
      .work({.name = "view", .inputs = std::move(from), .outputs = {type}, .seconds = 0}, site)
      .front();
}

/// A byte for each element.
inline TensorType mask_for(const Tensor& x) { return {kHalf, {(x.shape().elements() + 1) / 2}}; }

}  // namespace twinrank::simulate
