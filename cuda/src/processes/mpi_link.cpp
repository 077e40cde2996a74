// A plug-in of its own, so that the CUDA back end loads where there is no MPI.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "processes/link.h"

namespace twinrank::cuda {
namespace {

/// MPI counts in int.
constexpr std::size_t kMostMessageBytes = std::size_t{1} << 30;

void check_mpi(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw ResourceError("MPI failed (" + std::string(text.data(), length) +
                      "); look at the other processes' output");
}

bool mpi_says(int (*query)(int*)) {
  int answer = 0;
  check_mpi(query(&answer));
  return answer != 0;
}

/// Point-to-point messages, since a collective could not tell which process is late.
class MpiLink final : public Link {
 public:
  MpiLink() : started_mpi_(!mpi_says(MPI_Initialized)) {
    if (mpi_says(MPI_Finalized)) {
      throw ResourceError(
          "MPI has ended in this process; keep one cuda::Backend, or call MPI_Init "
          "and MPI_Finalize yourself");
    }
    int threading = 0;
    if (started_mpi_)
      check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading));
    check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &processes_));
    check_mpi(MPI_Comm_set_errhandler(processes_, MPI_ERRORS_RETURN));
    check_mpi(MPI_Comm_rank(processes_, &index_));
    check_mpi(MPI_Comm_size(processes_, &size_));
  }

  int index() const override { return index_; }
  int size() const override { return size_; }

  void all_gather(Parts parts, const std::function<void(int)>& idle) override {
    std::vector<Request> requests;
    for (int other = 0; other < size_; ++other) {
      if (other == index_) continue;
      post(MPI_Irecv, parts[other], other, requests);
      post(MPI_Isend, parts[index_], other, requests);
    }
    for (Request& request : requests) {
      while (!has_finished(request)) idle(request.peer);
    }
  }

  void close() override {
    check_mpi(MPI_Comm_free(&processes_));
    if (started_mpi_) check_mpi(MPI_Finalize());
  }

 private:
  struct Request {
    int peer;
    MPI_Request handle = MPI_REQUEST_NULL;
  };

  template <typename Start>
  void post(Start start, std::span<std::byte> bytes, int peer, std::vector<Request>& requests) {
    while (!bytes.empty()) {
      const std::size_t count = std::min(bytes.size(), kMostMessageBytes);
      requests.push_back({peer});
      check_mpi(start(bytes.data(), static_cast<int>(count), MPI_BYTE, peer, /*tag=*/0, processes_,
                      &requests.back().handle));
      bytes = bytes.subspan(count);
    }
  }

  static bool has_finished(Request& request) {
    int finished = 0;
    check_mpi(MPI_Test(&request.handle, &finished, MPI_STATUS_IGNORE));
    return finished != 0;
  }

  bool started_mpi_;
  MPI_Comm processes_ = MPI_COMM_NULL;
  int index_ = 0;
  int size_ = 1;
};

}  // namespace

Link* twinrank_link_through_mpi() { return new MpiLink(); }

}  // namespace twinrank::cuda
