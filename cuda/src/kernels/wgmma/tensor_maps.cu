// Encodes tensor maps on the host. The runtime finds the driver's encoder, so the plug-in does not
// link the driver's library.

#include <algorithm>
#include <array>

#include "kernels/launch.cuh"
#include "kernels/wgmma/tensor_maps.h"

namespace twinrank::cuda::kernels {
namespace {

constexpr Index kRowAlignment = 16;
constexpr int kBoxBytes = 128;

using Encoder = decltype(&cuTensorMapEncodeTiled);

Encoder find_encoder(const LaunchContext& context) {
  constexpr const char* kName = "cuTensorMapEncodeTiled";
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  context.check(cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault));
#else
  context.check(cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault));
#endif
  if (function == nullptr) context.check(cudaErrorInsufficientDriver);
  return reinterpret_cast<Encoder>(function);
}

Index bytes_of(const BoxedMatrix& matrix, Index elements) {
  return elements * element_bytes(matrix.tensor.dtype);
}

std::byte* first_byte(const BoxedMatrix& matrix) {
  return static_cast<std::byte*>(matrix.tensor.data) + bytes_of(matrix, matrix.start);
}

bool is_empty(const BoxedMatrix& matrix) { return matrix.rows == 0 || matrix.columns == 0; }

bool needs_copy(const BoxedMatrix& matrix) {
  const auto address = reinterpret_cast<std::uintptr_t>(first_byte(matrix));
  return !is_empty(matrix) && (address | bytes_of(matrix, matrix.stride)) % kRowAlignment != 0;
}

Index padded_row_bytes(const BoxedMatrix& matrix) {
  return divide_up(bytes_of(matrix, matrix.columns), kRowAlignment) * kRowAlignment;
}

/// Replaces each unaligned matrix with a copy that has padded rows, all in one launch.
void align_rows(LaunchContext& context, std::vector<BoxedMatrix>& matrices) {
  Index total_bytes = 0;
  for (const BoxedMatrix& matrix : matrices) {
    if (needs_copy(matrix)) total_bytes += matrix.rows * padded_row_bytes(matrix);
  }
  if (total_bytes == 0) return;
  auto* to = context.scratch<std::byte>(total_bytes);
  std::vector<StridedCopy> copies;
  for (BoxedMatrix& matrix : matrices) {
    if (!needs_copy(matrix)) continue;
    const Index pitch_bytes = padded_row_bytes(matrix);
    copies.push_back({first_byte(matrix), to, bytes_of(matrix, matrix.columns), matrix.rows,
                      bytes_of(matrix, matrix.stride), pitch_bytes});
    matrix.tensor.data = to;
    matrix.start = 0;
    matrix.stride = pitch_bytes / bytes_of(matrix, 1);
    to += matrix.rows * pitch_bytes;
  }
  copy(context, copies);
}

/// A map cannot be empty, so a single zero stands in for each empty matrix.
void replace_empty(LaunchContext& context, std::vector<BoxedMatrix>& matrices) {
  if (std::ranges::none_of(matrices, is_empty)) return;
  void* zeros = zeroed_scratch<std::byte>(context, kRowAlignment);
  for (BoxedMatrix& matrix : matrices) {
    if (!is_empty(matrix)) continue;
    matrix = {.tensor = {zeros, matrix.tensor.dtype},
              .stride = kRowAlignment,
              .rows = 1,
              .columns = 1,
              .box_rows = matrix.box_rows};
  }
}

void encode(const LaunchContext& context, const BoxedMatrix& matrix, CUtensorMap& map) {
  static const Encoder kEncoder = find_encoder(context);
  const Index size = bytes_of(matrix, 1);
  const std::array sizes{static_cast<cuuint64_t>(matrix.columns),
                         static_cast<cuuint64_t>(matrix.rows)};
  const auto pitch_bytes = static_cast<cuuint64_t>(bytes_of(matrix, matrix.stride));
  const std::array box{static_cast<cuuint32_t>(kBoxBytes / size),
                       static_cast<cuuint32_t>(matrix.box_rows)};
  const std::array<cuuint32_t, 2> steps{1, 1};
  const CUresult status =
      kEncoder(&map, size == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
               sizes.size(), first_byte(matrix), sizes.data(), &pitch_bytes, box.data(),
               steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) context.check(cudaErrorInvalidValue);
}

}  // namespace

TensorMaps make_tensor_maps(LaunchContext& context, const std::vector<BoxedMatrix>& matrices) {
  std::vector<BoxedMatrix> usable = matrices;
  align_rows(context, usable);
  replace_empty(context, usable);
  std::vector<ProblemMaps> maps(usable.size() / 2);
  for (std::size_t i = 0; i < maps.size(); ++i) {
    encode(context, usable[2 * i], maps[i].a);
    encode(context, usable[(2 * i) + 1], maps[i].b);
  }
  if (maps.size() == 1) return {.single = maps.front()};
  return {.table = context.upload(maps)};
}

}  // namespace twinrank::cuda::kernels
