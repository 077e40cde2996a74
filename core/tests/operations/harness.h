#pragma once

// The tests in this folder define what every back end (the CPU simulator or CUDA) must do. They are
// linked into each back end's test program, which supplies the back ends to run on.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "support/arrays.h"
#include "twinrank/core/backend.h"
#include "twinrank/core/ops.h"

namespace twinrank::test {

/// One configuration of a back end, such as one SIMD target.
struct Variant {
  std::string name;
  std::shared_ptr<const Backend> backend;
};

// Each back end's test program defines these five functions.

/// A `schedule_seed` shuffles the order in which the ranks run, which must not change any result.
std::shared_ptr<const Backend> default_backend(std::optional<std::uint64_t> schedule_seed = {});
/// The configurations that use different compute kernels.
std::vector<Variant> kernel_variants();
/// The configurations that use different code for communication between ranks.
std::vector<Variant> world_variants();
/// The tensor-core arithmetics that the back end supports. The default arithmetic, `portable`, uses
/// only IEEE float32 operations, and is not listed.
std::vector<Arithmetic> tensor_core_arithmetics();
/// Those of them in which the back end also multiplies FP8.
std::vector<Arithmetic> float8_arithmetics();

/// The function that each rank runs, from its inputs to its outputs.
using Description = std::function<Tensors(const Rank& rank, const Tensors& in)>;

inline Algorithm algorithm_of(const Description& description) {
  return {.describe = [=](const Rank& rank, const Parameters&, const Tensors& in) {
    return description(rank, in);
  }};
}

/// Runs one rank for each entry of `inputs`, and returns each rank's outputs.
inline std::vector<Arrays> run(const std::vector<Arrays>& inputs, const Description& description,
                               const Backend& backend = *default_backend()) {
  return backend.run(algorithm_of(description), {.inputs = inputs}).outputs;
}

/// Returns a callable that runs `body` on every rank, for use with matchers such as
/// `throws_saying`.
inline auto running(int world_size, const std::function<void(const Rank&)>& body) {
  return [=] {
    run(std::vector<Arrays>(world_size), [&](const Rank& rank, const Tensors&) {
      body(rank);
      return Tensors{};
    });
  };
}

/// Runs `kernels` on one rank in each of the `kernel_variants`, and expects the bits of `wanted`.
inline void expect_kernels_give(const Arrays& wanted, const Arrays& inputs,
                                const std::function<Tensors(const Tensors& in)>& kernels,
                                Arithmetic arithmetic = Arithmetic::portable) {
  const Algorithm algorithm =
      algorithm_of([&](const Rank&, const Tensors& in) { return kernels(in); });
  const Problem problem{.inputs = {inputs}, .arithmetic = arithmetic};
  for (const auto& [name, backend] : kernel_variants()) {
    EXPECT_TRUE(same_bits(backend->run(algorithm, problem).outputs.front(), wanted))
        << name << ", " << to_string(arithmetic);
  }
}

/// Skips the test if the back end has no tensor-core arithmetic.
#define TWINRANK_NEEDS_TENSOR_CORES()    \
  if (tensor_core_arithmetics().empty()) \
  GTEST_SKIP() << "twinrank has no arithmetic for this GPU's tensor cores"

}  // namespace twinrank::test
