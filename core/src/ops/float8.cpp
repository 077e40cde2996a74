// Checks the operands of the FP8 operations, and queues them. float8.h has the contracts.

#include "twinrank/core/float8.h"

#include <utility>

#include "engine/call.h"
#include "ops/gemm_list.h"
#include "twinrank/core/internal/memory.h"

namespace twinrank {
namespace {

using internal::Call;
using internal::kScaleBlock;
using ScaledProduct = op::ScaledMatmul::Product;

bool has_column_blocks(Scaling scaling) {
  return scaling == Scaling::blockwise_1x128 || scaling == Scaling::blockwise_128x128;
}

void require_float8(const Call& call, std::string_view role, DType dtype) {
  call.require(is_float8(dtype), "{} is {}, but must be float8_e4m3fn or float8_e5m2", role, dtype);
}

void require_matrices(const Call& call, std::string_view role, const Tensor& x) {
  call.require(x.shape().axes() >= 2, "{} is {}, but must have rows and columns; reshape it", role,
               x.type());
}

internal::ScaleLayout layout_of(const Shape& scales, Scaling scaling) {
  if (scaling == Scaling::tensorwise) return {};
  return {.matrix_stride = scales[-2] * scales[-1],
          .row_stride = scales[-1],
          .column_stride = has_column_blocks(scaling) ? 1 : 0,
          .has_row_blocks = scaling == Scaling::blockwise_128x128};
}

op::ScaledOperand use_scaled(Call& call, const Float8Tensor& x) {
  return {layout_of(x.scales().shape(), x.scaling()), call.use(x.values()), call.use(x.scales())};
}

internal::GemmList<ScaledProduct> list_scaled_gemms(const Call& call, const Tensor& x,
                                                    const Tensor& weight,
                                                    const ScaledMatmulOptions& options) {
  const std::vector<std::int64_t>& group_rows = options.group_rows();
  const std::vector<std::int64_t>& group_terms = options.group_terms();
  call.require_axes("x", x, 2);
  call.require_axes("the weight", weight, group_rows.empty() ? 2 : 3);
  call.require(x.dim(1) == weight.dim(-1),
               "x is {} and the weight is {}, but both must have K as their last axis", x.type(),
               weight.type());
  const ScaledProduct whole{.m = x.dim(0), .n = weight.dim(-2), .k = x.dim(1)};
  if (!group_rows.empty()) {
    call.require(group_terms.empty(), "group_rows and group_terms are both set; leave one out");
    call.require_partition("group_rows", group_rows, whole.m);
    call.require(weight.dim(0) == std::ssize(group_rows),
                 "the weight is {}, but must hold a matrix for each of {} groups", weight.type(),
                 group_rows.size());
    return internal::group_along_m(whole, group_rows,
                                   [](ScaledProduct& product, auto group, auto row) {
                                     product.first_row = row;
                                     product.weight_matrix = group;
                                   });
  }
  if (group_terms.empty()) return internal::single_gemm(whole);
  call.require_partition("group_terms", group_terms, whole.k);
  for (const std::int64_t terms : group_terms) {
    call.require(terms % kScaleBlock == 0, "group_terms has {}; pad each group to a multiple of {}",
                 terms, kScaleBlock);
  }
  return internal::group_along_k(
      whole, group_terms, [](ScaledProduct& product, auto, auto term) { product.first_k = term; });
}

}  // namespace

Shape scales_shape(const Shape& values, Scaling scaling) {
  if (scaling == Scaling::tensorwise) return {};
  const Shape by_row = values.with(
      -1, has_column_blocks(scaling) ? internal::divide_up(values[-1], kScaleBlock) : 1);
  return scaling == Scaling::blockwise_128x128
             ? by_row.with(-2, internal::divide_up(values[-2], kScaleBlock))
             : by_row;
}

Float8Tensor::Float8Tensor(Tensor values, Tensor scales, Scaling scaling, Site site)
    : values_(std::move(values)), scales_(std::move(scales)), scaling_(scaling) {
  const Call call("Float8Tensor", values_, site);
  require_float8(call, "the values' type", values_.dtype());
  require_matrices(call, "the tensor of values", values_);
  call.require_type("the tensor of scales", scales_,
                    {DType::float32, scales_shape(values_.shape(), scaling)});
}

QuantizeOptions& QuantizeOptions::power_of_two_scales(bool rounds_up) {
  power_of_two_scales_ = rounds_up;
  return *this;
}

QuantizeOptions& QuantizeOptions::transpose(bool swaps_axes) {
  transpose_ = swaps_axes;
  return *this;
}

QuantizeOptions& QuantizeOptions::scales(Tensor given) {
  scales_ = std::move(given);
  return *this;
}

Float8Tensor quantize(const Tensor& x, const QuantizeOptions& options, Site site) {
  Call call("quantize", x, site);
  call.require_float("x", x);
  require_matrices(call, "x", x);
  require_float8(call, "the result's type", options.dtype());
  const Shape shape =
      options.transpose() ? x.shape().with(-2, x.dim(-1)).with(-1, x.dim(-2)) : x.shape();
  Tensor scales = options.scales();
  if (!scales) scales = call.allocate({DType::float32, scales_shape(shape, options.scaling())});
  Float8Tensor out(call.allocate({options.dtype(), shape}), scales, options.scaling(), site);
  call.submit(op::Quantize{.transpose = options.transpose(),
                           .computes_scales = !options.scales(),
                           .power_of_two_scales = options.power_of_two_scales(),
                           .x = call.use(x),
                           .out = use_scaled(call, out)});
  return out;
}

Tensor dequantize(const Float8Tensor& x, DType dtype, Site site) {
  Call call("dequantize", x.values(), site);
  call.require_float_result(dtype);
  Tensor out = call.allocate({dtype, x.values().shape()});
  call.submit(op::Dequantize{use_scaled(call, x), call.use(out)});
  return out;
}

ScaledMatmulOptions& ScaledMatmulOptions::fast_accum(bool stays_in_tensor_cores) {
  fast_accum_ = stays_in_tensor_cores;
  return *this;
}

ScaledMatmulOptions& ScaledMatmulOptions::bias(Tensor values) {
  bias_ = std::move(values);
  return *this;
}

ScaledMatmulOptions& ScaledMatmulOptions::group_rows(std::vector<std::int64_t> rows) {
  group_rows_ = std::move(rows);
  return *this;
}

ScaledMatmulOptions& ScaledMatmulOptions::group_terms(std::vector<std::int64_t> terms) {
  group_terms_ = std::move(terms);
  return *this;
}

Tensor scaled_matmul(const Float8Tensor& x, const Float8Tensor& weight,
                     const ScaledMatmulOptions& options, Site site) {
  using Accumulation = op::ScaledMatmul::Accumulation;
  Call call("scaled_matmul", x.values(), site);
  internal::GemmList<ScaledProduct> gemms =
      list_scaled_gemms(call, x.values(), weight.values(), options);
  if (options.bias()) call.require_float("the bias", options.bias(), gemms.bias);
  call.require_float_result(options.out_dtype());
  Accumulation accumulation = options.fast_accum() ? Accumulation::fast : Accumulation::promoted;
  if (has_column_blocks(x.scaling()) || has_column_blocks(weight.scaling())) {
    call.require(!options.fast_accum() || x.values().dim(1) <= kScaleBlock,
                 "block scales change along K, which fast_accum cannot follow; turn it off");
    accumulation = Accumulation::block_scaled;
  }
  Tensor out = call.allocate({options.out_dtype(), gemms.out});
  call.submit(op::ScaledMatmul{accumulation, std::move(gemms.products), use_scaled(call, x),
                               use_scaled(call, weight), call.use(options.bias()), call.use(out)});
  return out;
}

}  // namespace twinrank
