#include "algorithms/moe/gemms.h"

#include <utility>

#include "algorithms/column_order.h"
#include "twinrank/core/internal/float8.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/core/ops.h"

namespace twinrank::moe {
namespace {

class PlainGemms final : public ExpertGemms {
 public:
  explicit PlainGemms(std::vector<std::int64_t> expert_rows)
      : expert_rows_(std::move(expert_rows)) {}

  GemmOperand by_features(Tensor rows) const override { return {std::move(rows)}; }
  GemmOperand by_tokens(const GemmOperand& rows) const override { return rows; }

  Tensor fprop(const Linear& layer, const GemmOperand& x) const override {
    return linear(layer, x.values, expert_rows_);
  }

  Tensor dgrad(const Linear& layer, const GemmOperand& grad_y, Tensor sum,
               DType dtype) const override {
    return matmul(grad_y.values, layer.weight,
                  {.accumulator = std::move(sum), .dtype = dtype, .group_rows = expert_rows_});
  }

  Linear wgrad(const Linear& layer, const GemmOperand& x, const Tensor& grad_y) const override {
    return linear_weight_gradients(layer, x.values, grad_y, expert_rows_);
  }

 private:
  std::vector<std::int64_t> expert_rows_;
};

QuantizeOptions activation_recipe() {
  return QuantizeOptions(DType::float8_e4m3fn, Scaling::blockwise_1x128).power_of_two_scales(true);
}

QuantizeOptions weight_recipe() { return {DType::float8_e4m3fn, Scaling::blockwise_128x128}; }

GemmOperand operand_of(const Float8Tensor& x) { return {x.values(), x.scales()}; }
Float8Tensor float8_of(const GemmOperand& x) {
  return {x.values, x.scales, Scaling::blockwise_1x128};
}

/// Both operands of an FP8 GEMM have K as their last axis. So dgrad quantises the transposed
/// weight, and wgrad the transposed activations.
class Float8Gemms final : public ExpertGemms {
 public:
  Float8Gemms(std::vector<std::int64_t> expert_rows, DType dtype)
      : expert_rows_(std::move(expert_rows)), dtype_(dtype) {
    for (const std::int64_t rows : expert_rows_) {
      padded_rows_.push_back(internal::round_up(rows, internal::kScaleBlock));
    }
  }

  GemmOperand by_features(Tensor rows) const override { return operand_of(quantize_rows(rows)); }

  GemmOperand by_tokens(const GemmOperand& rows) const override {
    const Tensor plain = rows.scales ? dequantize(float8_of(rows), dtype_) : rows.values;
    return operand_of(quantize(pad_each_expert(plain), activation_recipe().transpose(true)));
  }

  Tensor fprop(const Linear& layer, const GemmOperand& x) const override {
    return scaled_matmul(float8_of(x), quantize(layer.weight, weight_recipe()),
                         ScaledMatmulOptions(dtype_).bias(layer.bias).group_rows(expert_rows_));
  }

  Tensor dgrad(const Linear& layer, const GemmOperand& grad_y, Tensor sum,
               DType dtype) const override {
    const Tensor grad_x =
        scaled_matmul(float8_of(grad_y), quantize(layer.weight, weight_recipe().transpose(true)),
                      ScaledMatmulOptions(sum ? DType::float32 : dtype).group_rows(expert_rows_));
    return sum ? convert(add(std::move(sum), grad_x), dtype) : grad_x;
  }

  Linear wgrad(const Linear& layer, const GemmOperand& x, const Tensor& grad_y) const override {
    return {scaled_matmul(float8_of(by_tokens({grad_y})), float8_of(x),
                          ScaledMatmulOptions(layer.weight.dtype()).group_terms(padded_rows_)),
            layer.bias ? convert(sum_rows(grad_y, expert_rows_), layer.bias.dtype()) : Tensor{}};
  }

 private:
  /// Follows each expert's rows with zeros, so that no block of 128 tokens spans two experts.
  Tensor pad_each_expert(const Tensor& rows) const {
    std::vector<std::int64_t> lengths = expert_rows_;
    std::int64_t zeros = 0;
    for (std::size_t e = 0; e < expert_rows_.size(); ++e) {
      zeros += lengths.emplace_back(padded_rows_[e] - expert_rows_[e]);
    }
    if (zeros == 0) return rows;
    return gather_segments(pad(rows, /*axis=*/0, zeros), lengths,
                           column_order(2, std::ssize(expert_rows_)));
  }

  std::vector<std::int64_t> expert_rows_;
  std::vector<std::int64_t> padded_rows_;
  DType dtype_;
};

}  // namespace

std::shared_ptr<const ExpertGemms> ExpertGemms::make(bool fp8,
                                                     std::vector<std::int64_t> expert_rows,
                                                     DType dtype) {
  if (fp8) return std::make_shared<Float8Gemms>(std::move(expert_rows), dtype);
  return std::make_shared<PlainGemms>(std::move(expert_rows));
}

Float8Tensor quantize_rows(const Tensor& rows) { return quantize(rows, activation_recipe()); }

}  // namespace twinrank::moe
