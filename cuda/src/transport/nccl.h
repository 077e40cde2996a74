#pragma once

#include <nccl.h>

#include <string>

#include "loader/shared_library.h"
#include "watchdog.h"

namespace twinrank::cuda {

/// The NCCL functions that the back end calls. NCCL is too large to ship and is often installed in
/// a Python environment, so it is loaded at run time from a path that the user can choose.
struct Nccl {
  /// `path` is Options::nccl_path. Throws ResourceError if the library is missing or too old.
  explicit Nccl(const std::string& path);

  /// Throws a ResourceError that names `activity`, unless the call succeeded or is in progress.
  void check(ncclResult_t status, const Activity& activity) const;

  SharedLibrary library;
  decltype(&ncclGetErrorString) get_error_string =
      TWINRANK_FUNCTION_IN(library, ncclGetErrorString);
  decltype(&ncclGetLastError) get_last_error = TWINRANK_FUNCTION_IN(library, ncclGetLastError);
  decltype(&ncclGetUniqueId) get_unique_id = TWINRANK_FUNCTION_IN(library, ncclGetUniqueId);
  decltype(&ncclCommInitRankConfig) comm_init_rank_config =
      TWINRANK_FUNCTION_IN(library, ncclCommInitRankConfig);
  decltype(&ncclCommGetAsyncError) comm_get_async_error =
      TWINRANK_FUNCTION_IN(library, ncclCommGetAsyncError);
  decltype(&ncclCommDestroy) comm_destroy = TWINRANK_FUNCTION_IN(library, ncclCommDestroy);
  decltype(&ncclCommAbort) comm_abort = TWINRANK_FUNCTION_IN(library, ncclCommAbort);
  decltype(&ncclGroupStart) group_start = TWINRANK_FUNCTION_IN(library, ncclGroupStart);
  decltype(&ncclGroupEnd) group_end = TWINRANK_FUNCTION_IN(library, ncclGroupEnd);
  decltype(&ncclSend) send = TWINRANK_FUNCTION_IN(library, ncclSend);
  decltype(&ncclRecv) recv = TWINRANK_FUNCTION_IN(library, ncclRecv);
};

}  // namespace twinrank::cuda
