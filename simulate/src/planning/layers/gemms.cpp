#include "planning/layers/gemms.h"

#include "cost/prices/kernels.h"

namespace twinrank::simulate {

double operand_bytes(Recipe precision) {
  switch (precision) {
    case Recipe::bf16:
      return kBf16Bytes;
    case Recipe::fp8:
      return 1;
    case Recipe::mxfp8:
      // A byte of scale for every 32 elements.
      return 1 + (1.0 / 32);
    case Recipe::nvfp4:
      break;
  }
  return element_bytes_in(internal::Precision::nvfp4);
}

std::int64_t WeightGemms::rows() const {
  std::int64_t total = 0;
  for (const RowGroup& group : groups) total += group.rows * group.count;
  return total;
}

std::int64_t WeightGemms::parameters() const {
  std::int64_t total = 0;
  for (const RowGroup& group : groups) total += group.count * inputs * outputs;
  return total;
}

trace::Gemm WeightGemms::gemm(Pass pass, const Framework& framework) const {
  const DType dtype = precision == Recipe::bf16 ? DType::bfloat16 : DType::float8_e4m3fn;
  trace::Gemm kernel{.a_dtype = dtype,
                     .b_dtype = dtype,
                     .grouped = is_grouped,
                     .block_scaled = precision == Recipe::mxfp8,
                     .nvfp4 = precision == Recipe::nvfp4};
  for (const auto& [group_rows, count] : groups) {
    if (pass == Pass::forward) kernel.problems.push_back({group_rows, outputs, inputs, count});
    if (pass == Pass::input_gradient)
      kernel.problems.push_back({group_rows, inputs, outputs, count});
    if (pass == Pass::weight_gradient)
      kernel.problems.push_back({outputs, inputs, group_rows, count});
  }
  if (pass == Pass::weight_gradient && framework.fuses_gradient_accumulation) {
    kernel.out_dtype = DType::float32;
    kernel.addends = {{DType::float32, {parameters()}}};
  }
  return kernel;
}

// A scale for the whole tensor needs a first pass, for the largest magnitude. FP8's delayed scaling
// takes that from earlier steps, and MXFP8 has only scales for blocks.
void record_cast(Recorder& recorder, Pass pass, Recipe precision, double elements) {
  if (precision == Recipe::bf16) return;
  const int reads = precision == Recipe::nvfp4 ? 2 : 1;
  recorder.elementwise(pass, elements * ((reads * kBf16Bytes) + (2 * operand_bytes(precision))),
                       reads);
}

void record_weight_upkeep(Recorder& recorder, const WeightGemms& gemms, bool is_trained) {
  const auto parameters = static_cast<double>(gemms.parameters());
  if (recorder.framework().quantized_weights == QuantizedWeights::recast)
    record_cast(recorder, Pass::forward, gemms.precision, parameters);
  if (is_trained && !recorder.framework().fuses_gradient_accumulation) {
    recorder.elementwise(Pass::weight_gradient, parameters * (kBf16Bytes + (2 * kFloat32Bytes)));
  }
}

void count_weight(Recorder& recorder, const WeightGemms& gemms, bool is_trained, double useful_rows,
                  Weights& weights) {
  const std::int64_t count = gemms.parameters();
  weights.add({.all = count,
               .trained = is_trained ? count : 0,
               .quantized = gemms.precision == Recipe::bf16 ? 0 : count});
  recorder.recording().model_flops +=
      (is_trained ? 3 : 2) * 2 * useful_rows * static_cast<double>(gemms.inputs * gemms.outputs);
}

}  // namespace twinrank::simulate
