#include "transport/nccl.h"

#include <fmt/format.h>

#include "twinrank/core/error.h"

namespace twinrank::cuda {
namespace {

/// Older ones crash when a non-blocking communicator is made after another has been used.
constexpr int kLeastVersion = NCCL_VERSION(2, 26, 2);

SharedLibrary load_nccl(std::string path) {
  if (path.empty()) path = environment_variable("TWINRANK_NCCL");
  if (path.empty()) path = "libnccl.so.2";
  SharedLibrary library(path, "NCCL",
                        "install it and give its libnccl.so.2 to --nccl, or use --gpus 1, which "
                        "needs none");
  int version = 0;
  if (TWINRANK_FUNCTION_IN(library, ncclGetVersion)(&version) != ncclSuccess ||
      version < kLeastVersion) {
    throw ResourceError(
        fmt::format("{} has NCCL's version code {}; give --nccl 2.26.2 or newer", path, version));
  }
  return library;
}

}  // namespace

Nccl::Nccl(const std::string& path) : library(load_nccl(path)) {}

void Nccl::check(ncclResult_t status, const Activity& activity) const {
  if (status == ncclSuccess || status == ncclInProgress) return;
  throw ResourceError(fmt::format(
      "NCCL failed in {} ({}: {}); check that every process is alive and has a GPU of its own, and "
      "set NCCL_DEBUG=WARN for more",
      activity.text(), error_string(status), last_error(nullptr)));
}

}  // namespace twinrank::cuda
