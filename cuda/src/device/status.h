#pragma once

// Error checks for CUDA calls, and RAII owners of CUDA's handles.

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>
#include <type_traits>

namespace twinrank::cuda {

/// Unless the status is cudaSuccess, throws a ResourceError that names `doing` and gives a remedy.
void check(cudaError_t status, std::string_view doing);

/// Prints a warning, for destructors, which cannot throw. Only the first failure is printed,
/// because after one sticky CUDA error every later call fails too.
void warn_of_failure(const char* failure, const char* doing) noexcept;
void warn_unless_success(cudaError_t status, const char* doing) noexcept;

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const noexcept {
    warn_unless_success(kDestroy(handle), "releasing a GPU");
  }
};

/// Owns a CUDA handle of type `Pointer`, and releases it with the function `kDestroy`.
template <typename Pointer, auto kDestroy>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroyer<kDestroy>>;

using Stream = Handle<cudaStream_t, cudaStreamDestroy>;
using Event = Handle<cudaEvent_t, cudaEventDestroy>;

/// Both functions use the current device. The stream does not synchronise with the default stream.
Stream make_stream();
Event make_event();

}  // namespace twinrank::cuda
