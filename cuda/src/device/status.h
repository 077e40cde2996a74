#pragma once

// Checking CUDA's statuses, and owning its handles.

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>
#include <type_traits>

namespace twinrank::cuda {

/// Unless the status is success, throws ResourceError with what was being done and a remedy.
void check(cudaError_t status, std::string_view doing);

/// For a destructor, which cannot throw. Only the first failure is printed, since a GPU that has
/// failed fails every later call too.
void warn_of_failure(const char* failure, const char* doing) noexcept;
void warn_unless_success(cudaError_t status, const char* doing) noexcept;

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const noexcept {
    warn_unless_success(kDestroy(handle), "releasing a GPU");
  }
};

template <typename Pointer, auto kDestroy>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroyer<kDestroy>>;

using Stream = Handle<cudaStream_t, cudaStreamDestroy>;
using Event = Handle<cudaEvent_t, cudaEventDestroy>;

/// Both are for the current device. The stream does not wait for the default one.
Stream make_stream();
Event make_event();

}  // namespace twinrank::cuda
