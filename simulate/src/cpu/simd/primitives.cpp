// The SIMD library Highway compiles this file once for each instruction set, which it calls a
// target. Each pass builds one Primitives, a table of pointers to that target's inner loops.

#include "cpu/simd/primitives.h"

#include <vector>

// SSE is left out because it has no fused multiply-add, so it would be no faster than scalar code.
// SVE is left out because its vectors have no fixed size, so they cannot form a register tile.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
// Without this, Highway omits the scalar target where every CPU has vectors, as on aarch64.
#define HWY_COMPILE_ALL_ATTAINABLE

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/primitives.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/conv-inl.h"
#include "cpu/simd/convert-inl.h"
#include "cpu/simd/float8_gemm-inl.h"
#include "cpu/simd/gemm-inl.h"
#include "cpu/simd/rows-inl.h"
#include "cpu/simd/softmax-inl.h"
#include "cpu/simd/tensor_core_gemm-inl.h"

namespace twinrank::simulate::HWY_NAMESPACE {
namespace {

constexpr std::string_view target_name() {
  if (HWY_TARGET == HWY_AVX3) return "avx512";
  if (HWY_TARGET == HWY_AVX2) return "avx2";
  return HWY_TARGET == HWY_NEON ? "neon" : "scalar";
}

constexpr Primitives kPrimitives{
    .name = target_name(),
    .panel_columns = kPanelColumns,
    .widen = widen,
    .widen_transposed = widen_transposed,
    .narrow = narrow,
    .portable_gemm = portable_gemm,
    .tensor_core_gemm = tensor_core_gemm,
    .float8_gemm = float8_gemm,
    .softmax_step = softmax_step,
    .softmax_gradient = softmax_gradient,
    .convolve_row = convolve_row,
    .convolve_row_backward = convolve_row_backward,
    .add = add,
    .add_scaled = add_scaled,
    .scale = scale,
    .scale_by_both = scale_by_both,
    .add_scaled_by_both = add_scaled_by_both,
    .divide = divide,
    .exp_shifted = exp_shifted,
    .sigmoid = sigmoid_row,
    .swiglu = swiglu,
    .swiglu_backward = swiglu_backward,
    .amax = amax,
    .dot = dot,
};

}  // namespace
}  // namespace twinrank::simulate::HWY_NAMESPACE

#if HWY_ONCE
namespace twinrank::simulate {

// Highway's own dispatch picks one target for the whole process. Separate tables let each run
// choose, so that tests can compare the targets.
std::span<const Primitives* const> supported_primitives() {
  static const std::vector<const Primitives*> kSupported = [] {
    std::vector<const Primitives*> tables;
    // A table is null if its target was not compiled. If no scalar target was compiled, Highway's
    // fallback is the baseline target, whose table may already be the last in the list.
    const auto add_table = [&](bool runs_here, const Primitives* table) {
      if (runs_here && table != nullptr && (tables.empty() || tables.back() != table)) {
        tables.push_back(table);
      }
    };
    const std::int64_t supported = hwy::SupportedTargets();
    add_table((supported & HWY_AVX3) != 0, HWY_CHOOSE_AVX3(kPrimitives));
    add_table((supported & HWY_AVX2) != 0, HWY_CHOOSE_AVX2(kPrimitives));
    add_table((supported & HWY_NEON) != 0, HWY_CHOOSE_NEON(kPrimitives));
    add_table(/*runs_here=*/true, HWY_CHOOSE_FALLBACK(kPrimitives));
    return tables;
  }();
  return kSupported;
}

}  // namespace twinrank::simulate
#endif
