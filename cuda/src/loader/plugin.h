#pragma once

// The interface of libtwinrank-cuda.so. C++ types cross this boundary, so the program and the
// plug-in must have the same version. The entry point checks the version before it uses any such
// type.

#include "twinrank/cuda/backend.h"

namespace twinrank::cuda {

class Plugin : public twinrank::Backend {
 public:
  /// This process's index in the job.
  virtual int process() const = 0;
};

/// Returns null if `version` is not the plug-in's version. The caller owns the result.
extern "C" [[gnu::visibility("default")]] Plugin* twinrank_open_cuda(const char* version,
                                                                     const Options& options);

}  // namespace twinrank::cuda
