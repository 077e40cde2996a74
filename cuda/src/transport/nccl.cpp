// Loads NCCL at run time, checks its version, and turns its error codes into exceptions.

#include "transport/nccl.h"

#include <fmt/format.h>

#include "twinrank/core/error.h"

namespace twinrank::cuda {
namespace {

/// Older versions crash when a non-blocking communicator is created after another has been used.
constexpr int kMinVersion = NCCL_VERSION(2, 26, 2);

SharedLibrary load_nccl(std::string path) {
  if (path.empty()) path = environment_variable("TWINRANK_NCCL");
  if (path.empty()) path = "libnccl.so.2";
  SharedLibrary library(path, "NCCL",
                        "install NCCL and pass libnccl.so.2 to --nccl, or use --gpus 1, which "
                        "needs no NCCL");
  int version = 0;
  if (TWINRANK_FUNCTION_IN(library, ncclGetVersion)(&version) != ncclSuccess ||
      version < kMinVersion) {
    throw ResourceError(fmt::format(
        "{} has NCCL version code {}; pass NCCL 2.26.2 or newer to --nccl", path, version));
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
      activity.text(), get_error_string(status), get_last_error(nullptr)));
}

}  // namespace twinrank::cuda
