#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "twinrank/cuda/backend.h"

namespace twinrank::cuda {

/// The out-of-band connection between processes, like NCCL's bootstrap network. It carries host
/// memory only, such as NCCL's unique ids and output tensors that are already on the host.
class Bootstrap {
 public:
  /// One buffer for each process, in process order.
  using Parts = std::span<const std::span<std::byte>>;

  /// Destroying a Bootstrap without `close` does not wait for the other processes.
  virtual ~Bootstrap() = default;

  /// This process's index from 0, and the number of processes.
  virtual int index() const = 0;
  virtual int size() const = 0;

  /// Sends `parts[index()]` to every other process, and receives the other parts. All processes
  /// must pass the same sizes. While waiting, the function keeps calling `on_wait(awaited
  /// process)`, which may throw.
  virtual void all_gather(Parts parts, const std::function<void(int)>& on_wait) = 0;

  /// Shuts down in an orderly way, which may wait for the other processes.
  virtual void close() = 0;
};

/// Connects the processes through files in a folder that they share.
std::unique_ptr<Bootstrap> open_file_bootstrap(const Rendezvous& rendezvous);

/// The entry point of libtwinrank-mpi.so. The caller owns the result.
extern "C" [[gnu::visibility("default")]] Bootstrap* twinrank_open_mpi_bootstrap();

}  // namespace twinrank::cuda
