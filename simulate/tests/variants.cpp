// The simulator's back ends for the shared operation tests in core/tests/operations.

#include <fmt/format.h>

#include "operations/harness.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::test {

std::shared_ptr<const Backend> default_backend(std::optional<std::uint64_t> schedule_seed) {
  return std::make_shared<simulate::Backend>(simulate::Options{.schedule_seed = schedule_seed});
}

/// One back end for each SIMD target. They alternate between three threads and one thread.
std::vector<Variant> kernel_variants() {
  std::vector<Variant> variants;
  for (const std::string& target : simulate::simd_targets()) {
    const int threads = variants.size() % 2 == 0 ? 3 : 1;
    variants.push_back({fmt::format("{} on {} threads", target, threads),
                        std::make_shared<simulate::Backend>(
                            simulate::Options{.threads = threads, .simd_target = target})});
  }
  return variants;
}

/// The simulator's reductions run on the same SIMD kernels and threads as its compute.
std::vector<Variant> world_variants() { return kernel_variants(); }

std::vector<Arithmetic> tensor_core_arithmetics() {
  return {Arithmetic::ampere, Arithmetic::hopper};
}

std::vector<Arithmetic> float8_arithmetics() { return tensor_core_arithmetics(); }

}  // namespace twinrank::test
