// The injected faults for wgmma, TMA and mbarriers, which are compiled for sm_90a. Each of the two
// kernels is correct, except for the bug that its template argument names.

#include "injected_hopper_faults.h"

#include <cuda.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>

namespace hopper_faults {
namespace {

enum class Bug : std::uint8_t {
  none,
  no_proxy_fence,
  no_barrier,
  no_wgmma_fence,
  no_commit,
  no_wait,
  early_overwrite,
  partial_warpgroup,
  misplaced_pattern,
  wrong_byte_count,
  early_release,
  no_map_fence
};

constexpr int kThreads = 128;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::exit(1);
}

void check(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

__device__ unsigned address_of(const void* object) {
  return static_cast<unsigned>(__cvta_generic_to_shared(object));
}

__device__ void fence_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Multiplies 64 x 16 ones by 16 x 8 ones, and writes 1 if the sum is 16. 0x3c00 is 1 in float16.
template <Bug kBug>
__global__ void multiply_ones(const CUtensorMap* /*map*/, int* out) {
  __shared__ __align__(1024) std::array<unsigned, 3072> tile;
  for (unsigned i = threadIdx.x; i < tile.size(); i += kThreads) tile[i] = 0x3c003c00;
  if (kBug != Bug::no_proxy_fence) fence_proxy();
  if (kBug != Bug::no_barrier) __syncthreads();
  if (kBug == Bug::partial_warpgroup && threadIdx.x >= 96) return;
  const unsigned start = address_of(&tile) + (kBug == Bug::misplaced_pattern ? 128 : 0);
  const std::uint64_t descriptor = 0x4000004000010000 | (start >> 4);
  float4 sums{};  // NOLINT(misc-const-correctness): the instruction writes it.
  asm volatile("" : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w));
  if (kBug != Bug::no_wgmma_fence) asm volatile("wgmma.fence.sync.aligned;");
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
      : "l"(descriptor)
      : "memory");
  if (kBug != Bug::no_commit) asm volatile("wgmma.commit_group.sync.aligned;");
  if (kBug == Bug::early_overwrite) {
    __syncthreads();
    tile[threadIdx.x] = 0;
  }
  asm volatile("wgmma.wait_group.sync.aligned %1;"
               : "+f"(sums.x)
               : "n"(kBug == Bug::no_wait ? 1 : 0)
               : "memory");
  out[threadIdx.x] = sums.x == 16 ? 1 : 0;
}

__device__ void wait_for_phase(const std::uint64_t& barrier, unsigned parity) {
  // NOLINTNEXTLINE(bugprone-infinite-loop, misc-const-correctness): the asm writes it.
  for (unsigned has_ended = 0; has_ended == 0;) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(has_ended)
        : "r"(address_of(&barrier)), "r"(parity)
        : "memory");
  }
}

/// Thread 0 has TMA copy a row of zeros into one stage twice. The second warp reads the row each
/// time, and writes 1 if it found zeros.
template <Bug kBug>
__global__ void copy_twice(const CUtensorMap* map, int* out) {
  __shared__ __align__(1024) std::array<int, 32> stage;
  __shared__ std::uint64_t full;
  __shared__ std::uint64_t empty;
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(address_of(&full)) : "memory");
    asm volatile("mbarrier.init.shared.b64 [%0], 32;" ::"r"(address_of(&empty)) : "memory");
    if (kBug != Bug::no_proxy_fence) fence_proxy();
    if (kBug != Bug::no_map_fence)
      asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(map) : "memory");
  }
  __syncthreads();
  for (unsigned lap = 0; lap < 2; ++lap) {
    if (threadIdx.x == 0) {
      wait_for_phase(empty, lap ^ 1);
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address_of(&full)),
                   "n"(kBug == Bug::wrong_byte_count ? 256 : 128)
                   : "memory");
      asm volatile(
          "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
          "[%0], [%1, {0, 0}], [%2];" ::"r"(address_of(&stage)),
          "l"(map), "r"(address_of(&full))
          : "memory");
    } else if (threadIdx.x / 32 == 1) {
      const auto release = [] {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address_of(&empty)) : "memory");
      };
      if (kBug != Bug::no_wait) wait_for_phase(full, lap);
      if (kBug == Bug::early_release) release();
      out[threadIdx.x % 32] = stage[threadIdx.x % 32] == 0 ? 1 : 0;
      if (kBug != Bug::early_release) release();
    }
  }
}

/// A tensor map in device memory, of one row of 128 zero bytes.
const CUtensorMap* map_of_zeros(cudaStream_t stream) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, 0));
#else
  check(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, 0));
#endif
  const std::array<cuuint64_t, 2> sizes{128, 1};
  const std::array<cuuint32_t, 2> box{128, 1};
  const std::array<cuuint32_t, 2> steps{1, 1};
  void* zeros = nullptr;
  check(cudaMalloc(&zeros, sizes[0]));
  check(cudaMemsetAsync(zeros, 0, sizes[0], stream));
  CUtensorMap map{};
  const CUresult status = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function)(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, zeros, sizes.data(), sizes.data(), box.data(),
      steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  require(status == CUDA_SUCCESS, "encoding the tensor map");
  CUtensorMap* copy = nullptr;
  check(cudaMalloc(&copy, sizeof map));
  check(cudaMemcpyAsync(copy, &map, sizeof map, cudaMemcpyHostToDevice, stream));
  check(cudaStreamSynchronize(stream));
  return copy;
}

using Kernel = void (*)(const CUtensorMap*, int*);

void launch_and_check(Kernel kernel) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  int* out = nullptr;
  check(cudaMalloc(&out, kThreads * sizeof *out));
  const CUtensorMap* map = map_of_zeros(stream);
  kernel<<<1, kThreads, 0, stream>>>(map, out);
  int first = 0;
  check(cudaMemcpyAsync(&first, out, sizeof first, cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  require(first == 1, "the result is wrong");
}

}  // namespace

bool run(std::string_view name, bool fixed) {
  using enum Bug;
  const std::map<std::string_view, Kernel> kernels = {
      {"wgmma_without_proxy_fence", multiply_ones<no_proxy_fence>},
      {"wgmma_without_barrier", multiply_ones<no_barrier>},
      {"wgmma_without_fence", multiply_ones<no_wgmma_fence>},
      {"wgmma_without_commit", multiply_ones<no_commit>},
      {"wgmma_without_wait", multiply_ones<no_wait>},
      {"wgmma_operand_overwritten", multiply_ones<early_overwrite>},
      {"wgmma_in_three_warps", multiply_ones<partial_warpgroup>},
      {"wgmma_misplaced_swizzle", multiply_ones<misplaced_pattern>},
      {"tma_without_proxy_fence", copy_twice<no_proxy_fence>},
      {"tma_without_wait", copy_twice<no_wait>},
      {"tma_wrong_byte_count", copy_twice<wrong_byte_count>},
      {"tma_stage_released_early", copy_twice<early_release>},
      {"tma_without_map_fence", copy_twice<no_map_fence>}};
  if (!kernels.contains(name)) return false;
  const Kernel correct = name.starts_with("tma") ? copy_twice<none> : multiply_ones<none>;
  launch_and_check(fixed ? correct : kernels.at(name));
  return true;
}

}  // namespace hopper_faults
