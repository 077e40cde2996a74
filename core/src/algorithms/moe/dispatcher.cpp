// Moves FP8 rows through any dispatcher, as two tensors: their values and their scales.

#include "algorithms/moe/dispatcher.h"

namespace twinrank::moe {

Pending<GemmOperand> send_operand(const GemmOperand& rows, const SendRows& send) {
  Pending<Tensor> values = send(rows.values);
  Pending<Tensor> scales =
      rows.scales ? send(rows.scales) : Pending<Tensor>([] { return Tensor(); });
  return Pending<GemmOperand>([values = std::move(values), scales = std::move(scales)]() mutable {
    return GemmOperand{values.wait(), scales.wait()};
  });
}

Pending<Tensor> send_gradients(const Tensor& rows, bool fp8, const SendRows& send) {
  if (!fp8) return send(rows);
  const Float8Tensor sent = quantize_rows(rows);
  return Pending<Tensor>([arriving = send_operand({sent.values(), sent.scales()}, send),
                          dtype = rows.dtype()]() mutable {
    const auto [values, scales] = arriving.wait();
    return dequantize({values, scales, Scaling::blockwise_1x128}, dtype);
  });
}

}  // namespace twinrank::moe
