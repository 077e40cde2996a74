#pragma once

// The tests in this folder are linked into each back end's test program.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "support/arrays.h"
#include "twinrank/core/backend.h"
#include "twinrank/core/ops.h"

namespace twinrank::test {

/// One way to set a back end up.
struct Variant {
  std::string name;
  std::shared_ptr<const Backend> backend;
};

// Each test program defines these four.

std::shared_ptr<const Backend> default_backend(std::optional<std::uint64_t> schedule_seed = {});
/// Those that run different code for one rank's operations.
std::vector<Variant> kernel_variants();
/// Those that run different code between ranks.
std::vector<Variant> world_variants();
/// Those that the back end has, other than `portable`.
std::vector<Arithmetic> tensor_core_arithmetics();

using Description = std::function<Tensors(const Rank& rank, const Tensors& in)>;

inline Algorithm algorithm_of(const Description& description) {
  return {.describe = [=](const Rank& rank, const Parameters&, const Tensors& in) {
    return description(rank, in);
  }};
}

inline std::vector<Arrays> run(const std::vector<Arrays>& inputs, const Description& description,
                               const Backend& backend = *default_backend()) {
  return backend.run(algorithm_of(description), {.inputs = inputs}).outputs;
}

/// A callable, for matchers of what it throws, that runs a description with no inputs or outputs.
inline auto running(int world_size, const std::function<void(const Rank&)>& body) {
  return [=] {
    run(std::vector<Arrays>(world_size), [&](const Rank& rank, const Tensors&) {
      body(rank);
      return Tensors{};
    });
  };
}

/// Runs one rank in each of the `kernel_variants`.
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

/// For tests that mean nothing without them.
#define TWINRANK_NEEDS_TENSOR_CORES()    \
  if (tensor_core_arithmetics().empty()) \
  GTEST_SKIP() << "twinrank has no arithmetic for this GPU's tensor cores"

}  // namespace twinrank::test
