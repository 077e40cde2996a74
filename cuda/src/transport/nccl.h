#pragma once

#include <nccl.h>

#include <string>

#include "loader/shared_library.h"
#include "watch.h"

namespace twinrank::cuda {

/// The functions that we use of NCCL. It is too large to ship, and often lives in a Python
/// environment, so it is loaded from wherever the user has it.
struct Nccl {
  /// `path` is Options::nccl_path. Throws ResourceError if it is missing or too old.
  explicit Nccl(const std::string& path);

  /// Throws ResourceError unless the call succeeded or is in progress.
  void check(ncclResult_t status, const Activity& activity) const;

  SharedLibrary library;
  decltype(&ncclGetErrorString) error_string = TWINRANK_FUNCTION_IN(library, ncclGetErrorString);
  decltype(&ncclGetLastError) last_error = TWINRANK_FUNCTION_IN(library, ncclGetLastError);
  decltype(&ncclGetUniqueId) unique_id = TWINRANK_FUNCTION_IN(library, ncclGetUniqueId);
  decltype(&ncclCommInitRankConfig) join = TWINRANK_FUNCTION_IN(library, ncclCommInitRankConfig);
  decltype(&ncclCommGetAsyncError) state = TWINRANK_FUNCTION_IN(library, ncclCommGetAsyncError);
  decltype(&ncclCommDestroy) destroy = TWINRANK_FUNCTION_IN(library, ncclCommDestroy);
  decltype(&ncclCommAbort) abort = TWINRANK_FUNCTION_IN(library, ncclCommAbort);
  decltype(&ncclGroupStart) group_start = TWINRANK_FUNCTION_IN(library, ncclGroupStart);
  decltype(&ncclGroupEnd) group_end = TWINRANK_FUNCTION_IN(library, ncclGroupEnd);
  decltype(&ncclSend) send = TWINRANK_FUNCTION_IN(library, ncclSend);
  decltype(&ncclRecv) receive = TWINRANK_FUNCTION_IN(library, ncclRecv);
};

}  // namespace twinrank::cuda
