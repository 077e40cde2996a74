// Casts to and from FP8. A block quantises 32 x 128 elements, which pass through shared memory so
// that loads coalesce even when they transpose. A warp then takes 128 elements of a row at a time,
// which always share a scale.
//
// Scales for 1 x 128 elements need one pass. Other scales span several warps, so a first pass
// finds the largest magnitudes with integer atomics, whose order does not matter.

#include <array>

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {
namespace {

constexpr int kPatchRows = 32;
constexpr int kPatchColumns = internal::kScaleBlock;
constexpr int kLaneColumns = kPatchColumns / kWarpLanes;

/// The 4 floats of padding start successive rows in different banks.
using Patch = std::array<std::array<float, kPatchColumns + 4>, kPatchRows>;
using LaneValues = std::array<float, kLaneColumns>;

enum class QuantizePass : std::uint8_t { find_amax, cast, find_scale_and_cast };

/// The position of an element of the quantised tensor.
struct Element {
  Index matrix, row, column;
};

TWINRANK_DEVICE float widen_code(std::uint8_t code, DType dtype) {
  return visit_8_bit_float(
      dtype, [=](auto format) { return decltype(internal::codes_of(format))::widen(code); });
}

TWINRANK_DEVICE float scale_for(float amax, DType dtype, QuantizeSettings settings) {
  const float largest = visit_8_bit_float(
      dtype, [](auto format) { return decltype(internal::codes_of(format))::largest(); });
  return internal::scale_for_amax(amax, largest, settings.power_of_two_scales);
}

/// Elements beyond the matrix become 0, which changes no largest magnitude.
TWINRANK_DEVICE void load_patch(Patch& patch, TypedPointer x, bool transpose,
                                const ScaledTensor& out, Element first) {
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < kPatchRows * kPatchColumns; i += kBlockThreads) {
    const unsigned down = transpose ? i % kPatchRows : i / kPatchColumns;
    const unsigned across = transpose ? i / kPatchRows : i % kPatchColumns;
    const Index row = first.row + down;
    const Index column = first.column + across;
    const Index within = transpose ? (column * out.rows) + row : (row * out.columns) + column;
    patch[down][across] = row < out.rows && column < out.columns
                              ? load(x, (first.matrix * out.rows * out.columns) + within)
                              : 0;
  }
  __syncthreads();
}

/// The largest magnitude among the whole warp's values, ignoring NaNs.
TWINRANK_DEVICE float warp_amax(const LaneValues& values) {
  float amax = 0;
  for (const float value : values) amax = portable::max(amax, fabsf(value));
  for (int distance = 1; distance < kWarpLanes; distance *= 2)
    amax = portable::max(amax, __shfl_xor_sync(kAllLanes, amax, distance));
  return amax;
}

/// Magnitudes are ordered as their bits are. Reading first spares most warps the atomic.
TWINRANK_DEVICE void raise_amax(float& amax, float candidate) {
  auto* bits = reinterpret_cast<unsigned*>(&amax);
  if (*static_cast<volatile unsigned*>(bits) < portable::to_bits(candidate))
    atomicMax(bits, portable::to_bits(candidate));
}

TWINRANK_DEVICE void store_codes(const ScaledTensor& out, Element first, const LaneValues& values,
                                 float scale) {
  std::uint32_t codes = 0;
  visit_8_bit_float(out.values.dtype, [&](auto format) {
    using Codes = decltype(internal::codes_of(format));
    unrolled_for<kLaneColumns>(
        [&](int i) { codes |= std::uint32_t{Codes::narrow(values[i] / scale)} << (8 * i); });
  });
  std::uint8_t* to = static_cast<std::uint8_t*>(out.values.data) +
                     (((first.matrix * out.rows) + first.row) * out.columns) + first.column;
  const Index count = out.columns - first.column;
  if (count >= kLaneColumns && reinterpret_cast<std::uintptr_t>(to) % sizeof codes == 0) {
    *reinterpret_cast<std::uint32_t*>(to) = codes;
    return;
  }
  unrolled_for<kLaneColumns>([&](int i) {
    if (i < count) to[i] = static_cast<std::uint8_t>(codes >> (8 * i));
  });
}

__global__ void __launch_bounds__(kBlockThreads, kMinBlocksPerSm)
    quantize_kernel(TypedPointer x, QuantizeSettings settings, ScaledTensor out,
                    QuantizePass pass) {
  __shared__ __align__(sizeof(float4)) Patch patch;
  const auto across = static_cast<unsigned>(divide_up(out.columns, kPatchColumns));
  const auto down = static_cast<unsigned>(divide_up(out.rows, kPatchRows));
  const Element first{blockIdx.x / across / down, Index{blockIdx.x / across % down} * kPatchRows,
                      Index{blockIdx.x % across} * kPatchColumns};
  load_patch(patch, x, settings.transpose, out, first);
  const unsigned column = threadIdx.x % kWarpLanes * kLaneColumns;
  const Index rows = min_index(out.rows - first.row, kPatchRows);
#pragma unroll 1
  for (unsigned row = threadIdx.x / kWarpLanes; row < rows; row += kBlockThreads / kWarpLanes) {
    const Element at{first.matrix, first.row + row, first.column + column};
    const float4 vector = reinterpret_cast<const float4&>(patch[row][column]);
    const LaneValues values{vector.x, vector.y, vector.z, vector.w};
    float& stored = out.scales[out.layout.index(at.matrix, at.row, first.column)];
    if (pass == QuantizePass::find_amax) {
      const float amax = warp_amax(values);
      if (column == 0) raise_amax(stored, amax);
      continue;
    }
    const bool finds_scale = pass == QuantizePass::find_scale_and_cast;
    const float scale =
        finds_scale ? scale_for(warp_amax(values), out.values.dtype, settings) : stored;
    if (finds_scale && column == 0) stored = scale;
    store_codes(out, at, values, scale);
  }
}

}  // namespace

void quantize(LaunchContext& context, TypedPointer x, QuantizeSettings settings,
              const ScaledTensor& out) {
  const dim3 grid = grid_of_tiles(context, out.matrices * divide_up(out.rows, kPatchRows) *
                                               divide_up(out.columns, kPatchColumns));
  const auto run = [&](QuantizePass pass) {
    launch(context, quantize_kernel, grid, kBlockThreads, 0, x, settings, out, pass);
  };
  if (settings.computes_scales && out.layout.column_stride != 0 && !out.layout.has_row_blocks) {
    run(QuantizePass::find_scale_and_cast);
    return;
  }
  if (settings.computes_scales) {
    // The scales' memory holds the largest magnitudes at first.
    fill(context, {out.scales}, out.scale_count, 0);
    run(QuantizePass::find_amax);
    for_each_index(context, out.scale_count, [=] __device__(Index i) {
      out.scales[i] = scale_for(out.scales[i], out.values.dtype, settings);
    });
  }
  run(QuantizePass::cast);
}

void dequantize(LaunchContext& context, const ScaledTensor& x, TypedPointer out) {
  const auto* codes = static_cast<const std::uint8_t*>(x.values.data);
  for_each_element(
      context, {x.matrices * x.rows, x.columns}, [=] __device__(Index row, Index column) {
        const Index i = (row * x.columns) + column;
        const float scale = x.scales[x.layout.index(row / x.rows, row % x.rows, column)];
        store(out, i, widen_code(codes[i], x.values.dtype) * scale);
      });
}

TypedPointer widen_to_float16(LaunchContext& context, const ScaledTensor& x) {
  const Index count = x.matrices * x.rows * x.columns;
  const TypedPointer values = x.values;
  const TypedPointer out{context.scratch<std::uint16_t>(count), DType::float16};
  for_each_index(context, count, [=] __device__(Index i) {
    store(out, i, widen_code(static_cast<const std::uint8_t*>(values.data)[i], values.dtype));
  });
  return out;
}

}  // namespace twinrank::cuda::kernels
