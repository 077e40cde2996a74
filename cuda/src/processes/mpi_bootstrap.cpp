// A Bootstrap (the out-of-band connection between processes) through MPI. This file is a separate
// plug-in, so that the CUDA back end still loads on a machine without MPI.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "processes/bootstrap.h"

namespace twinrank::cuda {
namespace {

/// MPI's counts are ints, so a larger buffer is sent in pieces.
constexpr std::size_t kMaxMessageBytes = std::size_t{1} << 30;

void check_mpi(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw ResourceError("MPI failed (" + std::string(text.data(), length) +
                      "); check the other processes' output");
}

bool mpi_flag(int (*query)(int*)) {
  int answer = 0;
  check_mpi(query(&answer));
  return answer != 0;
}

/// Uses point-to-point messages, because a timeout in a collective could not name the late process.
class MpiBootstrap final : public Bootstrap {
 public:
  MpiBootstrap() : started_mpi_(!mpi_flag(MPI_Initialized)) {
    if (mpi_flag(MPI_Finalized)) {
      throw ResourceError(
          "MPI has been finalised in this process; keep one cuda::Backend, or call MPI_Init "
          "and MPI_Finalize yourself");
    }
    int threading = 0;
    if (started_mpi_)
      check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading));
    // A duplicate communicator keeps these messages apart from the program's own.
    check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &communicator_));
    check_mpi(MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN));
    check_mpi(MPI_Comm_rank(communicator_, &index_));
    check_mpi(MPI_Comm_size(communicator_, &size_));
  }

  int index() const override { return index_; }
  int size() const override { return size_; }

  void all_gather(Parts parts, const std::function<void(int)>& on_wait) override {
    std::vector<Request> requests;
    for (int other = 0; other < size_; ++other) {
      if (other == index_) continue;
      post(MPI_Irecv, parts[other], other, requests);
      post(MPI_Isend, parts[index_], other, requests);
    }
    for (Request& request : requests) {
      while (!has_finished(request)) on_wait(request.peer);
    }
  }

  void close() override {
    check_mpi(MPI_Comm_free(&communicator_));
    if (started_mpi_) check_mpi(MPI_Finalize());
  }

 private:
  struct Request {
    int peer;
    MPI_Request handle = MPI_REQUEST_NULL;
  };

  /// Calls `start`, which is MPI_Isend or MPI_Irecv, for each piece of `bytes`, and appends the
  /// requests.
  template <typename Start>
  void post(Start start, std::span<std::byte> bytes, int peer, std::vector<Request>& requests) {
    while (!bytes.empty()) {
      const std::size_t count = std::min(bytes.size(), kMaxMessageBytes);
      requests.push_back({peer});
      // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): `has_finished` polls each request.
      check_mpi(start(bytes.data(), static_cast<int>(count), MPI_BYTE, peer, /*tag=*/0,
                      communicator_, &requests.back().handle));
      bytes = bytes.subspan(count);
    }
  }

  static bool has_finished(Request& request) {
    int finished = 0;
    check_mpi(MPI_Test(&request.handle, &finished, MPI_STATUS_IGNORE));
    return finished != 0;
  }

  /// Whether this object initialised MPI, and so must finalise it.
  bool started_mpi_;
  MPI_Comm communicator_ = MPI_COMM_NULL;
  int index_ = 0;
  int size_ = 1;
};

}  // namespace

Bootstrap* twinrank_open_mpi_bootstrap() { return new MpiBootstrap(); }

}  // namespace twinrank::cuda
