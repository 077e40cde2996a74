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
  if (!(options.timeout.count() > 0)) {
    refuse("the timeout is {} s; use more than 0", options.timeout.count());
  }
  if (const auto& rendezvous = options.rendezvous;
      rendezvous && (rendezvous->process < 0 || rendezvous->process >= rendezvous->processes)) {
    refuse("this is process {} of {}; count them from 0", rendezvous->process,
           rendezvous->processes);
  }
}

std::shared_ptr<Plugin> open_plugin(const Options& options) {
  check_options(options);
  // Loading a kernel at its first launch can wait for the whole GPU, NCCL's kernels included.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*overwrite=*/0);
  const SharedLibrary library = SharedLibrary::plugin(
      "libtwinrank-cuda.so", "CUDA",
      "install the CUDA runtime and add its folder to LD_LIBRARY_PATH, or use --backend sim");
  std::shared_ptr<Plugin> plugin(
      TWINRANK_FUNCTION_IN(library, twinrank_open_cuda)(TWINRANK_VERSION, options));
  if (!plugin) {
    throw ResourceError("the plug-in for CUDA is not of version " TWINRANK_VERSION
                        ", as this program is; install the two together");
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
