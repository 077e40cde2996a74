// injected-faults NAME [fixed]: small CUDA programs that each have one bug, which the emulator must
// report. With a second argument, the same program runs without the bug.

#include <nccl.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>

#include "injected_hopper_faults.h"

namespace {

constexpr int kCount = 64;
constexpr std::size_t kBytes = kCount * sizeof(int);

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::exit(1);
}

void check(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

void check(ncclResult_t status) {
  require(status == ncclSuccess || status == ncclInProgress, ncclGetLastError(nullptr));
}

__global__ void count_up(int* out) { out[threadIdx.x] = static_cast<int>(threadIdx.x); }

/// Reverses `values` through shared memory, which is a race unless `waits` adds the barrier.
__global__ void reverse(int* values, bool waits) {
  __shared__ std::array<int, kCount> tile;
  tile[threadIdx.x] = values[threadIdx.x];
  if (waits) __syncthreads();
  values[threadIdx.x] = tile[kCount - 1 - threadIdx.x];
}

/// Each thread copies 4 values with cp.async, and then reads its neighbour's first value. That is
/// correct only if the thread `waits` for its copy and the block then `synchronizes`.
__global__ void copy_and_swap(int* values, bool waits, bool synchronizes) {
  __shared__ std::array<int4, kCount / 4> tile;
  const auto to = static_cast<unsigned>(__cvta_generic_to_shared(&tile[threadIdx.x]));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to),
               "l"(__cvta_generic_to_global(values + (std::size_t{4} * threadIdx.x)))
               : "memory");
  asm volatile("cp.async.commit_group;" ::: "memory");
  if (waits) asm volatile("cp.async.wait_group 0;" ::: "memory");
  if (synchronizes) __syncthreads();
  values[threadIdx.x] = tile[threadIdx.x ^ 1].x;
}

/// Runs an mma of all ones in only the first `lanes` lanes. 0x3c00 is 1 in float16. Each sum has 16
/// products, so a lane writes 1 if its sum is 16.
__global__ void multiply_ones(int* out, unsigned lanes) {
  if (threadIdx.x >= lanes) return;
  float4 sums{};  // NOLINT(misc-const-correctness): the instruction writes it.
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};"
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
      : "r"(0x3c003c00));
  out[threadIdx.x] = sums.x == 16 ? 1 : 0;
}

// The emulator rejects the sin.approx of the first kernel, and accepts the sqrt.rn of the second.
__global__ void approximate(float* x) { *x = __sinf(*x); }
__global__ void take_root(float* x) { *x = __fsqrt_rn(*x); }

/// A GPU with one stream, an array `values` that holds 0, 1, 2 and so on, and an uninitialised
/// `spare`.
struct Gpu {
  explicit Gpu(int number) : device(number) {
    check(cudaSetDevice(device));
    stream = new_stream();
    check(cudaMalloc(&values, kBytes));
    check(cudaMalloc(&spare, kBytes));
    count_up<<<1, kCount, 0, stream>>>(values);
  }

  static cudaStream_t new_stream() {
    cudaStream_t made = nullptr;
    check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
    return made;
  }

  /// Waits for the stream, and exits with status 1 unless `array[0]` is `wanted`.
  void require_first(const int* array, int wanted) const {
    int first = 0;
    check(cudaMemcpyAsync(&first, array, sizeof first, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    require(first == wanted, "the result is wrong");
  }

  int device;
  cudaStream_t stream = nullptr;
  int* values = nullptr;
  int* spare = nullptr;
};

/// Makes the `later` stream wait for the work that is queued so far on the `earlier` stream.
void join(cudaStream_t later, cudaStream_t earlier) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  check(cudaEventRecord(event, earlier));
  check(cudaStreamWaitEvent(later, event));
  check(cudaEventDestroy(event));
}

void missing_barrier(bool fixed) {
  const Gpu gpu(0);
  reverse<<<1, kCount, 0, gpu.stream>>>(gpu.values, fixed);
  gpu.require_first(gpu.values, kCount - 1);
}

void unawaited_copy(bool fixed) {
  const Gpu gpu(0);
  copy_and_swap<<<1, kCount / 4, 0, gpu.stream>>>(gpu.values, fixed, true);
  gpu.require_first(gpu.values, 4);
}

void copy_without_barrier(bool fixed) {
  const Gpu gpu(0);
  copy_and_swap<<<1, kCount / 4, 0, gpu.stream>>>(gpu.values, true, fixed);
  gpu.require_first(gpu.values, 4);
}

void mma_in_half_a_warp(bool fixed) {
  const Gpu gpu(0);
  multiply_ones<<<1, 32, 0, gpu.stream>>>(gpu.values, fixed ? 32 : 16);
  gpu.require_first(gpu.values, 1);
}

void missing_event(bool fixed) {
  const Gpu gpu(0);
  cudaStream_t other = Gpu::new_stream();
  if (fixed) join(other, gpu.stream);
  reverse<<<1, kCount, 0, other>>>(gpu.values, true);
  join(gpu.stream, other);
  gpu.require_first(gpu.values, kCount - 1);
}

void write_out_of_bounds(bool fixed) {
  const Gpu gpu(0);
  count_up<<<1, fixed ? kCount : kCount + 1, 0, gpu.stream>>>(gpu.spare);
  gpu.require_first(gpu.spare, 0);
}

void other_devices_pointer(bool fixed) {
  const Gpu other(0);
  const Gpu gpu(1);
  count_up<<<1, kCount, 0, gpu.stream>>>(fixed ? gpu.spare : other.spare);
  gpu.require_first(gpu.spare, 0);
}

void use_after_free(bool fixed) {
  const Gpu gpu(0);
  check(cudaFreeAsync(fixed ? gpu.spare : gpu.values, gpu.stream));
  gpu.require_first(gpu.values, 0);
}

// Reads memory that nothing has written.
void fresh_memory(bool fixed) {
  const Gpu gpu(0);
  if (fixed) check(cudaMemsetAsync(gpu.spare, 0, kBytes, gpu.stream));
  gpu.require_first(gpu.spare, 0);
}

void unknown_opcode(bool fixed) {
  const Gpu gpu(0);
  (fixed ? take_root : approximate)<<<1, 1, 0, gpu.stream>>>(reinterpret_cast<float*>(gpu.values));
  gpu.require_first(gpu.values, 0);
}

/// Two ranks of one communicator. Each rank can send its `values` to the other rank's `spare`.
class Pair {
 public:
  explicit Pair(bool blocking = true) {
    ncclUniqueId id{};
    check(ncclGetUniqueId(&id));
    check(ncclGroupStart());
    for (int rank = 0; rank < 2; ++rank) {
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = blocking ? 1 : 0;
      check(cudaSetDevice(rank));
      check(ncclCommInitRankConfig(&communicators_[rank], 2, id, rank, &config));
    }
    check(ncclGroupEnd());
    poll();
  }

  void send(int rank, int count = kCount) const {
    const Gpu& gpu = gpus_[rank];
    check(ncclSend(gpu.values, count, ncclInt32, 1 - rank, communicators_[rank], gpu.stream));
  }
  void receive(int rank) const {
    const Gpu& gpu = gpus_[rank];
    check(ncclRecv(gpu.spare, kCount, ncclInt32, 1 - rank, communicators_[rank], gpu.stream));
  }
  void poll() const {
    for (ncclComm_t communicator : communicators_) {
      for (ncclResult_t state = ncclInProgress; state == ncclInProgress; check(state)) {
        check(ncclCommGetAsyncError(communicator, &state));
      }
    }
  }
  /// Checks one element of the received array, which should be 0, 1, 2 and so on.
  void require_received(int rank) const { gpus_[rank].require_first(gpus_[rank].spare + 5, 5); }

 private:
  std::array<Gpu, 2> gpus_{Gpu(0), Gpu(1)};
  std::array<ncclComm_t, 2> communicators_{};
};

void count_mismatch(bool fixed) {
  const Pair pair;
  pair.send(0, fixed ? kCount : kCount - 1);
  pair.receive(1);
  pair.require_received(1);
}

// Outside a group, each rank's send blocks its stream, and the receives behind them never start.
void ungrouped_send_and_receive(bool fixed) {
  const Pair pair;
  for (int rank = 0; rank < 2; ++rank) {
    if (fixed) check(ncclGroupStart());
    pair.send(rank);
    pair.receive(rank);
    if (fixed) check(ncclGroupEnd());
  }
  pair.require_received(0);
}

// Each rank's first NCCL kernel waits for a kernel that is queued second on the other rank.
void communicators_out_of_order(bool fixed) {
  const Pair first;
  const Pair second;
  first.send(0);
  second.send(0);
  (fixed ? first : second).receive(1);
  (fixed ? second : first).receive(1);
  first.require_received(1);
  second.require_received(1);
}

// A non-blocking communicator has not queued its kernel until a poll returns ncclSuccess.
void unpolled_group(bool fixed) {
  const Pair pair(/*blocking=*/false);
  pair.send(0);
  pair.receive(1);
  if (fixed) pair.poll();
  pair.require_received(1);
}

// cudaMalloc waits for the receive, whose send the host would queue only after cudaMalloc returns.
void malloc_beside_nccl(bool fixed) {
  const Pair pair;
  pair.receive(1);
  if (fixed) pair.send(0);
  void* block = nullptr;
  check(cudaMalloc(&block, kBytes));
  if (!fixed) pair.send(0);
  pair.require_received(1);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string_view, void (*)(bool)> programs = {
      {"missing_barrier", missing_barrier},
      {"unawaited_copy", unawaited_copy},
      {"copy_without_barrier", copy_without_barrier},
      {"mma_in_half_a_warp", mma_in_half_a_warp},
      {"missing_event", missing_event},
      {"write_out_of_bounds", write_out_of_bounds},
      {"other_devices_pointer", other_devices_pointer},
      {"use_after_free", use_after_free},
      {"fresh_memory", fresh_memory},
      {"unknown_opcode", unknown_opcode},
      {"count_mismatch", count_mismatch},
      {"ungrouped_send_and_receive", ungrouped_send_and_receive},
      {"communicators_out_of_order", communicators_out_of_order},
      {"unpolled_group", unpolled_group},
      {"malloc_beside_nccl", malloc_beside_nccl}};
  if (argc > 1 && hopper_faults::run(argv[1], argc > 2)) return 0;
  require(argc > 1 && programs.contains(argv[1]), "name an injected fault");
  programs.at(argv[1])(argc > 2);
}
