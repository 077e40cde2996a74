// cuda::Backend, which checks its options, loads the plug-in (libtwinrank-cuda.so), and forwards
// each call to the plug-in. The loader does not link CUDA, so a program starts without it.

#include "twinrank/cuda/backend.h"

#include <cstdlib>

#include "loader/plugin.h"
#include "loader/shared_library.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::cuda {
namespace {

using internal::refuse;

void check_options(const Options& options) {
  if (options.gpus < 0) refuse("gpus is {}; use 1 or more, or 0 for all", options.gpus);
  if (options.timed_runs < 0) refuse("timed_runs is {}; use 0 or more", options.timed_runs);
  // The negated comparison also refuses NaN.
  if (!(options.timeout.count() > 0)) {
    refuse("the timeout is {} s; use more than 0", options.timeout.count());
  }
  if (const auto& rendezvous = options.rendezvous;
      rendezvous && (rendezvous->process < 0 || rendezvous->process >= rendezvous->processes)) {
    refuse("this is process {} of {}; number the processes from 0", rendezvous->process,
           rendezvous->processes);
  }
}

std::shared_ptr<Plugin> open_plugin(const Options& options) {
  check_options(options);
  // Lazy loading can synchronise the device at a kernel's first launch, which deadlocks if an NCCL
  // kernel is waiting for a peer.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*overwrite=*/0);
  const SharedLibrary library = SharedLibrary::plugin(
      "libtwinrank-cuda.so", "CUDA",
      "install the CUDA runtime, with the wheel's [cuda] extra or in a folder on "
      "LD_LIBRARY_PATH, or use --backend sim");
  std::shared_ptr<Plugin> plugin(
      TWINRANK_FUNCTION_IN(library, twinrank_open_cuda)(TWINRANK_VERSION, options));
  if (!plugin) {
    throw ResourceError(
        "the plug-in for CUDA does not match this program's version, " TWINRANK_VERSION
        "; install the program and the plug-in together");
  }
  return plugin;
}

}  // namespace

Backend::Backend(const Options& options) : plugin_(open_plugin(options)) {}

Results Backend::run(const Algorithm& algorithm, const Problem& problem) const {
  return plugin_->run(algorithm, problem);
}

int Backend::process() const { return plugin_->process(); }

}  // namespace twinrank::cuda
