#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "twinrank/cuda/backend.h"

namespace twinrank::cuda {

/// How processes pass host memory to each other. Tensors on GPUs never go this way.
class Link {
 public:
  using Parts = std::span<const std::span<std::byte>>;

  /// A link that is dropped without `close` waits for nobody.
  virtual ~Link() = default;

  virtual int index() const = 0;
  virtual int size() const = 0;

  /// Sends this process's part to the others, and fills theirs. All must give the same sizes.
  /// While it waits it keeps calling `idle(a process that it waits for)`, which may throw.
  virtual void all_gather(Parts parts, const std::function<void(int)>& idle) = 0;

  /// Ends it in good order, which may wait for the others.
  virtual void close() = 0;
};

std::unique_ptr<Link> link_through_folder(const Rendezvous& rendezvous);

/// The entry point of libtwinrank-mpi.so. The caller owns the result.
extern "C" [[gnu::visibility("default")]] Link* twinrank_link_through_mpi();

}  // namespace twinrank::cuda
