// The emulator's implementation of the one driver function that programs reach through the CUDA
// runtime, cuTensorMapEncodeTiled, with the limits that cuda.h documents.

#include <cuda.h>
#include <fmt/format.h>

#include <cstring>

#include "interpreter/tensor_map.h"
#include "runtime/machine.h"

using namespace twinrank::emulator;

namespace {

bool is_within_limits(const TensorMap& map) {
  constexpr std::uint64_t kGlobalAlignment = 16;
  for (int axis = 0; axis < 2; ++axis) {
    if (map.sizes[axis] < 1 || map.sizes[axis] > std::int64_t{1} << 32) return false;
    if (map.box[axis] < 1 || map.box[axis] > 256) return false;
  }
  return map.base != 0 && (map.base | map.pitch_bytes) % kGlobalAlignment == 0 &&
         map.pitch_bytes < std::uint64_t{1} << 40 &&
         map.pitch_bytes >= static_cast<std::uint64_t>(map.sizes[0]) * map.element_bytes &&
         map.box[0] * map.element_bytes <= kSwizzleBytes;
}

CUresult encode_tiled(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t axes, void* base,
                      const cuuint64_t* sizes, const cuuint64_t* pitches, const cuuint32_t* box,
                      const cuuint32_t* steps, CUtensorMapInterleave interleave,
                      CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                      CUtensorMapFloatOOBfill fill) {
  return api_call([&](Machine&) {
    const bool is_bytes = type == CU_TENSOR_MAP_DATA_TYPE_UINT8;
    if (axes != 2 || (!is_bytes && type != CU_TENSOR_MAP_DATA_TYPE_UINT16) || steps[0] != 1 ||
        steps[1] != 1 || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
        swizzle != CU_TENSOR_MAP_SWIZZLE_128B || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) {
      throw Violation("this kind of tensor map is not emulated");
    }
    const TensorMap map{
        .base = reinterpret_cast<Address>(base),
        .sizes = {static_cast<std::int64_t>(sizes[0]), static_cast<std::int64_t>(sizes[1])},
        .pitch_bytes = pitches[0],
        .box = {box[0], box[1]},
        .element_bytes = is_bytes ? 1U : 2U};
    if (reinterpret_cast<std::uintptr_t>(out) % TensorMap::kAlignment != 0 ||
        !is_within_limits(map))
      return CUDA_ERROR_INVALID_VALUE;
    if (map.box[0] * map.element_bytes != kSwizzleBytes)
      throw Violation("a box that is narrower than its swizzle is not emulated");
    static_assert(sizeof map <= sizeof *out);
    std::memcpy(out, &map, sizeof map);
    return CUDA_SUCCESS;
  });
}

static_assert(std::is_same_v<decltype(encode_tiled), decltype(cuTensorMapEncodeTiled)>);

cudaError_t find_entry_point(const char* symbol, void** function,
                             cudaDriverEntryPointQueryResult* status) {
  return runtime_call([&](Machine&) {
    if (std::string_view(symbol) != "cuTensorMapEncodeTiled")
      throw Violation(fmt::format("the driver's {} is not emulated", symbol));
    *function = reinterpret_cast<void*>(encode_tiled);
    if (status != nullptr) *status = cudaDriverEntryPointSuccess;
  });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's are in camel case.
#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* status) {
  return find_entry_point(symbol, function, status);
}
#else
cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** function,
                                    unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* status) {
  return find_entry_point(symbol, function, status);
}
#endif
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
