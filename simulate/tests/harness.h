#pragma once

#include <functional>
#include <vector>

#include "support/arrays.h"
#include "twinrank/core/ops.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::test {

using Description = std::function<Tensors(const Rank& rank, const Tensors& in)>;

inline Algorithm algorithm_of(const Description& description) {
  return {.describe = [=](const Rank& rank, const Parameters&, const Tensors& in) {
    return description(rank, in);
  }};
}

inline std::vector<Arrays> run(const std::vector<Arrays>& inputs, const Description& description,
                               const simulate::Options& options = {}) {
  return simulate::Backend(options).run(algorithm_of(description), {.inputs = inputs}).outputs;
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

/// Runs one rank with every SIMD target, on one thread and on several.
inline void expect_kernels_give(const Arrays& wanted, const Arrays& inputs,
                                const std::function<Tensors(const Tensors& in)>& kernels) {
  const Description description = [&](const Rank&, const Tensors& in) { return kernels(in); };
  int threads = 3;
  for (const std::string& target : simulate::simd_targets()) {
    EXPECT_TRUE(same_bits(run({inputs}, description, {threads, target}).front(), wanted))
        << target << " on " << threads << " threads";
    threads = 4 - threads;
  }
}

}  // namespace twinrank::test
