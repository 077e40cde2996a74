#pragma once

// The GPU back end. This library only loads the real back end, as a plug-in, so a program that
// links this library still starts on a machine without CUDA.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "twinrank/core/backend.h"

namespace twinrank::cuda {

class Plugin;

/// How processes find each other without an MPI launcher, like torch.distributed's file:// method.
struct Rendezvous {
  /// An empty folder that all the processes can write to.
  std::string folder;
  /// This process's index, from 0.
  int process = 0;
  int processes = 1;
};

/// No option changes a bit of the outputs.
struct Options {
  /// How many GPUs a single process uses. 0 means every visible GPU.
  int gpus = 0;
  /// A run fails if nothing finishes on this process's GPUs for this long. If the process is then
  /// blocked inside CUDA, NCCL or MPI, where no exception can reach it, the process exits with
  /// status 3 after another 10 s.
  std::chrono::duration<double> timeout = std::chrono::minutes(5);
  /// Runs the algorithm this many more times, and reports the fastest run. The first run is a
  /// warm-up and is never timed, because it creates the communicators and fills the memory pools.
  int timed_runs = 0;
  /// The path of NCCL's shared library. If empty, $TWINRANK_NCCL is used, or else libnccl.so.2 on
  /// the library path.
  std::string nccl_path;
  std::optional<Rendezvous> rendezvous;
  /// Shuffles the order in which the ranks' operations are queued. The same seed gives the same
  /// order.
  std::optional<std::uint64_t> schedule_seed;
  /// Also records a hash of every operation's outputs. This happens in the untimed first run, which
  /// then synchronises after each operation and so can hide a race.
  bool digests = false;
};

/// Runs ranks on GPUs. With more ranks than GPUs, consecutive ranks share a GPU.
///
/// Under `mpirun` or `srun`, or with a rendezvous, each process drives one GPU. All processes must
/// make the same calls with the same arguments, and each process gets every rank's outputs. MPI can
/// be initialised only once, so a program that creates several Backends in turn must call MPI_Init
/// itself.
///
/// The constructor sets CUDA_MODULE_LOADING=EAGER, without which a kernel's first launch can
/// deadlock with NCCL. A program that initialises CUDA earlier must set that variable itself.
class Backend final : public twinrank::Backend {
 public:
  /// Throws InputError for an option out of range, and ResourceError if the plug-in, the driver or
  /// a GPU is missing.
  explicit Backend(const Options& options = {});

  /// Also throws ResourceError if a GPU runs out of memory, or if a peer has died or is stuck.
  Results run(const Algorithm& algorithm, const Problem& problem) const override;

  /// This process's index in the job, which is 0 for a single process.
  int process() const;

 private:
  std::shared_ptr<Plugin> plugin_;
};

}  // namespace twinrank::cuda
