// The emulator's implementation of NCCL's point-to-point API. The collectives are left out, because
// their order of reduction is not defined and so cannot be emulated. A program that uses a
// collective fails to load.

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <thread>
#include <utility>

#include "nccl/communicator.h"

using namespace twinrank::emulator;

/// The type that ncclComm_t points to. A communicator is never freed, so that a use after
/// ncclCommDestroy can be reported.
struct ncclComm : Communicator {  // NOLINT(readability-identifier-naming)
  using Communicator::Communicator;
};

namespace {

/// ncclGroupStart can nest, and only the outermost ncclGroupEnd launches the work.
thread_local int group_depth = 0;
/// The communicators in the open group, in the order of their first use.
thread_local std::vector<ncclComm_t> group_communicators;
/// The text that ncclGetLastError returns.
thread_local std::string last_failure;

/// Polls the communicator, and keeps any failure for ncclGetLastError.
ncclResult_t poll(Communicator& communicator) {
  const ncclResult_t state = communicator.poll();
  if (!communicator.failure().empty()) last_failure = communicator.failure();
  return state;
}

/// Waits for the other ranks to join.
ncclResult_t wait_for_peers(Communicator& communicator) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  while (poll(communicator) == ncclInProgress) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw Violation("deadlock: a rank of a blocking communicator never joins it");
    }
    std::this_thread::sleep_for(1ms);
  }
  return poll(communicator);
}

/// Ends the open group on each of its communicators. As in NCCL, a non-blocking communicator
/// returns ncclInProgress, and the program must then poll it.
ncclResult_t end_group() {
  ncclResult_t status = ncclSuccess;
  for (ncclComm_t communicator : std::exchange(group_communicators, {})) {
    communicator->end_group();
    const ncclResult_t own =
        communicator->is_blocking() ? wait_for_peers(*communicator) : ncclInProgress;
    if (own != ncclSuccess) status = own;
  }
  return status;
}

/// A call outside ncclGroupStart and ncclGroupEnd forms a group by itself.
ncclResult_t add_to_group(ncclComm_t communicator) {
  if (std::ranges::count(group_communicators, communicator) == 0)
    group_communicators.push_back(communicator);
  return group_depth == 0 ? end_group() : ncclSuccess;
}

std::size_t bytes_of(ncclDataType_t type) {
  if (type == ncclInt8 || type == ncclUint8) return 1;
  if (type == ncclFloat16 || type == ncclBfloat16) return 2;
  if (type == ncclInt32 || type == ncclUint32 || type == ncclFloat32) return 4;
  if (type == ncclInt64 || type == ncclUint64 || type == ncclFloat64) return 8;
  throw Violation("this ncclDataType_t is not emulated");
}

ncclResult_t add_transfer(bool sends, const void* buffer, std::size_t count, ncclDataType_t type,
                          int peer, ncclComm_t communicator, cudaStream_t stream) {
  return api_call([&](Machine& emulated) {
    if (communicator == nullptr || peer < 0 || peer >= communicator->size())
      return ncclInvalidArgument;
    communicator->add({sends, peer, address_of(buffer), count * bytes_of(type)},
                      emulated.stream(stream));
    return add_to_group(communicator);
  });
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclInvalidUsage) return "invalid usage";
  return result == ncclInvalidArgument ? "invalid argument" : "no error";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_failure.c_str(); }

// The id is unique among running processes, and starts the name of each of the communicator's
// mailboxes (the slots that carry its messages).
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return api_call([&](Machine&) {
    static int ids_made = 0;
    *id = {};
    fmt::format_to(id->internal, "nccl-{}-{}", getpid(), ids_made++);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return api_call([&](Machine&) {
    if (rank < 0 || rank >= nranks) return ncclInvalidArgument;
    if (!std::string_view(id.internal, sizeof id.internal).starts_with("nccl-")) {
      throw Violation("a communicator's id does not come from ncclGetUniqueId");
    }
    static auto& communicators = *new std::deque<ncclComm>;
    const bool is_blocking = config == nullptr || config->blocking != 0;
    *comm = &communicators.emplace_back(id.internal, nranks, rank, is_blocking);
    return add_to_group(*comm);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  return api_call([&](Machine&) {
    if (comm == nullptr) return ncclInvalidArgument;
    *state = poll(*comm);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return api_call([&](Machine&) {
    if (comm != nullptr) comm->destroy();
    return ncclSuccess;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return api_call([&](Machine&) {
    if (comm != nullptr) comm->abort();
    return ncclSuccess;
  });
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return api_call([](Machine&) {
    if (group_depth == 0) return ncclInvalidUsage;
    return --group_depth == 0 ? end_group() : ncclSuccess;
  });
}

ncclResult_t ncclSend(const void* sendbuff, std::size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add_transfer(/*sends=*/true, sendbuff, count, datatype, peer, comm, stream);
}

ncclResult_t ncclRecv(void* recvbuff, std::size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add_transfer(/*sends=*/false, recvbuff, count, datatype, peer, comm, stream);
}
