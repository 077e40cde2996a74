// The twins of the FP8 operations. A twin is a naive scalar implementation that every back end must
// match bit for bit. docs/arithmetic.md defines the order of each sum.

#include "support/twin_steps.h"
#include "support/twins.h"

namespace twinrank::twin {
namespace {

constexpr std::int64_t kTermsPerScale = 128;

/// The index of the scale of each element of a tensor [..., rows, columns].
std::vector<std::int64_t> scale_indices(const Shape& shape, Scaling scaling) {
  std::vector<std::int64_t> indices(shape.elements());
  if (scaling == Scaling::tensorwise) return indices;
  const Shape scales = scales_shape(shape, scaling);
  for (std::int64_t i = 0; i < shape.elements(); ++i) {
    std::int64_t row = i / shape[-1] % shape[-2];
    if (scaling == Scaling::blockwise_128x128) row /= kTermsPerScale;
    const std::int64_t column = scaling == Scaling::rowwise ? 0 : i % shape[-1] / kTermsPerScale;
    const std::int64_t matrix = i / shape[-1] / shape[-2];
    indices[i] = (((matrix * scales[-2]) + row) * scales[-1]) + column;
  }
  return indices;
}

Values transposed_matrices(const Values& x, const Shape& shape) {
  Values out(x.size());
  for (std::int64_t i = 0; i < shape.elements(); ++i) {
    const std::int64_t within = i % (shape[-2] * shape[-1]);
    out[i - within + (within % shape[-1] * shape[-2]) + (within / shape[-1])] = x[i];
  }
  return out;
}

float scale_of_amax(float amax, const QuantizeOptions& options) {
  if (amax == 0) return 1;
  const float largest = options.dtype() == DType::float8_e4m3fn ? 448 : 57'344;
  const float scale = std::max(amax / largest, 0x1p-126F);
  return options.power_of_two_scales()
             ? static_cast<float>(std::exp2(std::ceil(std::log2(double{scale}))))
             : scale;
}

/// A matrix, or a stack of them, with a scale for each element.
struct ScaledRows {
  ScaledRows(const Array& array, const Array& array_scales, Scaling scaling)
      : values(values_of(array)), columns(array.shape()[-1]) {
    const Values all_scales = values_of(array_scales);
    for (const std::int64_t index : scale_indices(array.shape(), scaling)) {
      scales.push_back(all_scales[index]);
    }
  }

  float value(std::int64_t row, std::int64_t k) const { return values[(row * columns) + k]; }
  float scale(std::int64_t row, std::int64_t k) const { return scales[(row * columns) + k]; }

  Values values;
  Values scales;
  std::int64_t columns;
};

struct ScaledDot {
  /// Row `i` of x times row `j` of the weight, over the columns [first, end), which are not empty.
  float operator()(std::int64_t i, std::int64_t j, std::int64_t first, std::int64_t end) const {
    const auto chain = [&](std::int64_t from, std::int64_t to) {
      return dot_product(tensor_cores, to - from, [&](std::int64_t k) {
        return std::pair(x.value(i, from + k), weight.value(j, from + k));
      });
    };
    const auto scale = [&](std::int64_t k) { return x.scale(i, k) * weight.scale(j, k); };
    if (fast_accum && tensor_cores && !has_block_scales) return chain(first, end) * scale(first);
    float sum = 0;
    for (std::int64_t k = first; k < end; k += kTermsPerScale) {
      const float part = chain(k, std::min(k + kTermsPerScale, end));
      sum = has_block_scales ? std::fma(scale(k), part, sum) : sum + part;
    }
    return has_block_scales ? sum : sum * scale(first);
  }

  ScaledRows x;
  ScaledRows weight;
  MaybeTensorCores tensor_cores;
  bool fast_accum;
  bool has_block_scales;
};

}  // namespace

Arrays quantize(const Arrays& in, const QuantizeOptions& options) {
  Shape shape = in.at("x").shape();
  Values x = values_of(in.at("x"));
  if (options.transpose()) {
    x = transposed_matrices(x, shape);
    shape = shape.with(-2, shape[-1]).with(-1, shape[-2]);
  }
  const std::vector<std::int64_t> indices = scale_indices(shape, options.scaling());
  const TensorType scales_type{DType::float32, scales_shape(shape, options.scaling())};
  Values scales = values_or(in, "scales", scales_type.shape.elements(), /*fallback=*/0);
  if (!in.contains("scales")) {
    for (std::size_t i = 0; i < x.size(); ++i) {
      scales[indices[i]] = std::fmax(scales[indices[i]], std::abs(x[i]));
    }
    for (float& scale : scales) scale = scale_of_amax(scale, options);
  }
  for (std::size_t i = 0; i < x.size(); ++i) x[i] /= scales[indices[i]];
  return {{"values", rounded_array({options.dtype(), shape}, x)},
          {"scales", rounded_array(scales_type, scales)}};
}

Array dequantize(const Arrays& in, Scaling scaling, DType dtype) {
  ScaledRows x(in.at("values"), in.at("scales"), scaling);
  for (std::size_t i = 0; i < x.values.size(); ++i) x.values[i] *= x.scales[i];
  return rounded_array({dtype, in.at("values").shape()}, x.values);
}

Array scaled_matmul(const Arrays& in, Scaling x_scaling, Scaling weight_scaling,
                    const ScaledMatmulOptions& options, Arithmetic arithmetic) {
  const Array& x = in.at("x");
  const Array& weight = in.at("weight");
  const ScaledDot dot{{x, in.at("x_scale"), x_scaling},
                      {weight, in.at("weight_scale"), weight_scaling},
                      internal::TensorCores::of(arithmetic, x.dtype(), weight.dtype()),
                      options.fast_accum(),
                      std::max(x_scaling, weight_scaling) >= Scaling::blockwise_1x128};
  const Values bias = values_if_given(in, "bias");
  const std::int64_t m = x.shape()[0];
  const std::int64_t n = weight.shape()[-2];
  const bool groups_terms = !options.group_terms().empty();
  std::vector<std::int64_t> groups = groups_terms ? options.group_terms() : options.group_rows();
  if (groups.empty()) groups = {m};

  Values y;
  std::int64_t start = 0;
  for (std::int64_t group = 0; group < std::ssize(groups); start += groups[group++]) {
    const std::int64_t end = start + groups[group];
    const auto [first_row, end_row] =
        groups_terms ? std::pair(std::int64_t{0}, m) : std::pair(start, end);
    const auto [first_k, end_k] =
        groups_terms ? std::pair(start, end) : std::pair(std::int64_t{0}, x.shape()[1]);
    for (std::int64_t at = first_row * n; at < end_row * n; ++at) {
      const std::int64_t weight_row = (groups_terms ? 0 : group * n) + (at % n);
      y.push_back(first_k == end_k ? 0 : dot(at / n, weight_row, first_k, end_k));
      if (!bias.empty()) y.back() += bias[(group * n) + (at % n)];
    }
  }
  return rounded_array(
      {options.out_dtype(), groups_terms ? Shape{std::ssize(groups), m, n} : Shape{m, n}}, y);
}

}  // namespace twinrank::twin
