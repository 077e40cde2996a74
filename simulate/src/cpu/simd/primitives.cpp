#include "cpu/simd/primitives.h"

#include <vector>

// SSE has no fused multiply-add, so it would be no faster than scalar code, and SVE's vectors
// cannot form the arrays that a register tile is.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
// Otherwise there is no scalar code where every processor has vectors, as on aarch64.
#define HWY_COMPILE_ALL_ATTAINABLE

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/primitives.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/conv-inl.h"
#include "cpu/simd/convert-inl.h"
#include "cpu/simd/cores-inl.h"
#include "cpu/simd/product-inl.h"
#include "cpu/simd/rows-inl.h"
#include "cpu/simd/softmax-inl.h"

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
    .multiply = multiply,
    .multiply_on_cores = multiply_on_cores,
    .softmax_step = softmax_step,
    .softmax_gradient = softmax_gradient,
    .convolve_row = convolve_row,
    .convolve_row_backward = convolve_row_backward,
    .add = add,
    .add_scaled = add_scaled,
    .scale = scale,
    .divide = divide,
    .exp_shifted = exp_shifted,
    .swiglu = swiglu,
    .swiglu_backward = swiglu_backward,
    .dot = dot,
};

}  // namespace
}  // namespace twinrank::simulate::HWY_NAMESPACE

#if HWY_ONCE
namespace twinrank::simulate {

// A table for each target, where Highway's own dispatch has one choice for the whole process.
std::span<const Primitives* const> supported_primitives() {
  static const std::vector<const Primitives*> kSupported = [] {
    std::vector<const Primitives*> tables;
    const auto offer = [&](bool runs_here, const Primitives* table) {
      if (runs_here && table != nullptr && (tables.empty() || tables.back() != table)) {
        tables.push_back(table);
      }
    };
    const std::int64_t supported = hwy::SupportedTargets();
    offer((supported & HWY_AVX3) != 0, HWY_CHOOSE_AVX3(kPrimitives));
    offer((supported & HWY_AVX2) != 0, HWY_CHOOSE_AVX2(kPrimitives));
    offer((supported & HWY_NEON) != 0, HWY_CHOOSE_NEON(kPrimitives));
    offer(true, HWY_CHOOSE_FALLBACK(kPrimitives));
    return tables;
  }();
  return kSupported;
}

}  // namespace twinrank::simulate
#endif
