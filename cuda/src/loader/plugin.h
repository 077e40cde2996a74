#pragma once

// What libtwinrank-cuda.so gives the program that loads it. C++ types cross this line, so both
// sides must come from one version, which the entry point checks before it touches any.

#include "twinrank/cuda/backend.h"

namespace twinrank::cuda {

class Plugin : public twinrank::Backend {
 public:
  virtual int process() const = 0;
};

/// Returns null for another version. The caller owns the result.
extern "C" [[gnu::visibility("default")]] Plugin* twinrank_open_cuda(const char* version,
                                                                     const Options& options);

}  // namespace twinrank::cuda
