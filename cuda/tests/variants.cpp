// The GPU configurations (variants) on which the tests in core/tests/operations run. This file
// defines the functions that harness.h declares, and adapts to any number of GPUs, real or
// emulated.

#include <cuda_runtime_api.h>

#include "operations/harness.h"
#include "twinrank/cuda/backend.h"

namespace twinrank::test {
namespace {

Variant on_gpus(int gpus) {
  return {std::to_string(gpus) + " GPUs",
          std::make_shared<cuda::Backend>(cuda::Options{.gpus = gpus})};
}

int major_capability() {
  cudaDeviceProp properties{};
  EXPECT_EQ(cudaGetDeviceProperties(&properties, 0), cudaSuccess);
  return properties.major;
}

}  // namespace

std::shared_ptr<const Backend> default_backend(std::optional<std::uint64_t> schedule_seed) {
  return std::make_shared<cuda::Backend>(cuda::Options{.schedule_seed = schedule_seed});
}

std::vector<Variant> kernel_variants() { return {on_gpus(1)}; }

/// The variants that differ in how ranks communicate. One GPU uses only device copies, two GPUs mix
/// copies with NCCL, and all GPUs give each rank its own where there are enough.
std::vector<Variant> world_variants() {
  std::vector<Variant> variants{on_gpus(1)};
  int visible = 0;
  EXPECT_EQ(cudaGetDeviceCount(&visible), cudaSuccess);
  if (visible > 2) variants.push_back(on_gpus(2));
  if (visible > 1) variants.push_back(on_gpus(visible));
  return variants;
}

/// The arithmetic that rounds as GPU 0's tensor cores do. twinrank models none above compute
/// capability 10.x.
std::vector<Arithmetic> tensor_core_arithmetics() {
  if (major_capability() > 10) return {};
  return {major_capability() == 8 ? Arithmetic::ampere : Arithmetic::hopper};
}

std::vector<Arithmetic> float8_arithmetics() {
  return major_capability() == 10 ? std::vector<Arithmetic>{} : tensor_core_arithmetics();
}

}  // namespace twinrank::test
