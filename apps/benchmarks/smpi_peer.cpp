// The MPI program that estimates.cpp runs under SimGrid's smpirun: a ring, or an uneven all-to-all.
// Each rank prints the simulated time at which it finished.

#include <smpi/mpi.h>

#include <cstdio>
#include <string_view>
#include <vector>

#include "message_sizes.h"

namespace twinrank::benchmarks {
namespace {

constexpr int kTag = 0;

void shift_around_ring(int rank, int ranks, void* buffer) {
  for (int step = 1; step < ranks; ++step) {
    MPI_Sendrecv(buffer, kRingBytes, MPI_BYTE, (rank + 1) % ranks, kTag,
                 static_cast<char*>(buffer) + kRingBytes, kRingBytes, MPI_BYTE,
                 (rank + ranks - 1) % ranks, kTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
}

void uneven_all_to_all(int rank, int ranks, void* buffer) {
  std::vector<MPI_Request> requests;
  for (int peer = 0; peer < ranks; ++peer) {
    if (peer == rank) continue;
    MPI_Irecv(buffer, static_cast<int>(uneven_bytes(peer, rank)), MPI_BYTE, peer, kTag,
              MPI_COMM_WORLD, &requests.emplace_back());
    // A synchronous send completes only once its receive is posted, as twinrank's sends do.
    MPI_Issend(buffer, static_cast<int>(uneven_bytes(rank, peer)), MPI_BYTE, peer, kTag,
               MPI_COMM_WORLD, &requests.emplace_back());
  }
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
}

}  // namespace
}  // namespace twinrank::benchmarks

int main(int argc, char** argv) {
  using namespace twinrank::benchmarks;
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  // SMPI does not copy between shared buffers. Like twinrank, it then simulates only the timing.
  void* buffer = SMPI_SHARED_MALLOC(2 * kRingBytes);
  if (argc > 1 && std::string_view(argv[1]) == "ring") {
    shift_around_ring(rank, ranks, buffer);
  } else {
    uneven_all_to_all(rank, ranks, buffer);
  }
  std::printf("%.12g\n", MPI_Wtime());
  SMPI_SHARED_FREE(buffer);
  MPI_Finalize();
  return 0;
}
