// Creates NCCL communicators for groups of ranks, and queues the ranks' messages on them. The
// communicators are non-blocking, so that a wait for a peer can time out.

#include "transport/transport.h"

#include <algorithm>
#include <set>
#include <utility>

namespace twinrank::cuda {
namespace {

constexpr Activity kConnecting{"connecting the GPUs through NCCL"};

int nccl_rank_of(const GroupComm& comm, int gpu) {
  return static_cast<int>(std::ranges::lower_bound(comm.gpus, gpu) - comm.gpus.begin());
}

/// ncclGroupEnd must be called even after a call inside the group has failed, so the first failure
/// is kept and thrown afterwards.
void keep_first_failure(ncclResult_t& first_failure, ncclResult_t status) {
  if (first_failure == ncclSuccess && status != ncclInProgress) first_failure = status;
}

}  // namespace

Transport::Transport(Devices& devices, ProcessSet& processes, Watchdog& watchdog,
                     std::string nccl_path)
    : devices_(&devices),
      processes_(&processes),
      watchdog_(&watchdog),
      nccl_path_(std::move(nccl_path)) {
  // `is_ready` throws if NCCL has seen an error, so a wait for the GPU can fail before its timeout.
  devices.events().set_health_check([this](const Activity& oldest) {
    for (ncclComm_t communicator : communicators_) is_ready(communicator, oldest);
  });
}

const Nccl& Transport::nccl() { return nccl_ ? *nccl_ : nccl_.emplace(nccl_path_); }

GroupComm& Transport::comm_for(const internal::GroupIdentity& group, const Placement& placement) {
  std::set<int> gpus;
  for (int index = 0; index < group.members.size(); ++index) {
    gpus.insert(placement.gpu_of(group.members[index]));
  }
  // Groups that have the same name and the same GPUs share a communicator, even if their ranks
  // differ.
  Key key{group.name, group.own_stream, {gpus.begin(), gpus.end()}};
  if (const auto known = comms_.find(key); known != comms_.end()) return known->second;

  GroupComm comm{.gpus = key.gpus};
  for (const int gpu : comm.gpus) {
    if (!devices_->is_local(gpu)) continue;
    Gpu& device = devices_->use(gpu);
    comm.endpoints[gpu].stream =
        group.own_stream ? device.add_stream() : device.communication_stream();
  }
  if (comm.gpus.size() > 1) connect(comm);
  return comms_.emplace(std::move(key), std::move(comm)).first->second;
}

// NCCL allocates device memory when it connects peers. The allocation needs memory that the pool
// may be caching, and can synchronise the device with no timeout. So the queued work finishes
// first, under the watchdog, and the pool returns its cache.
void Transport::drain_and_trim(const GroupComm& comm) {
  devices_->events().drain();
  for (const auto& [gpu, endpoint] : comm.endpoints) devices_->use(gpu).pool().trim();
}

void Transport::connect(GroupComm& comm) {
  const Nccl& library = nccl();
  drain_and_trim(comm);
  // The process that owns the group's first GPU creates the id. Every process joins the all-gather
  // that distributes the id, even a process with no GPU in this group.
  const int root = comm.gpus.front();
  ncclUniqueId id{};
  if (devices_->is_local(root)) library.check(library.get_unique_id(&id), kConnecting);
  id = processes_->all_gather_value(id, kConnecting)[devices_->process_of(root)];

  ncclResult_t first_failure = ncclSuccess;
  library.check(library.group_start(), kConnecting);
  for (auto& [gpu, endpoint] : comm.endpoints) {
    devices_->use(gpu);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    // Calls on a blocking communicator could not time out.
    config.blocking = 0;
    keep_first_failure(
        first_failure,
        library.comm_init_rank_config(&endpoint.communicator, static_cast<int>(comm.gpus.size()),
                                      id, nccl_rank_of(comm, gpu), &config));
    if (endpoint.communicator != nullptr) communicators_.push_back(endpoint.communicator);
  }
  end_group(comm, first_failure, kConnecting);
}

void Transport::exchange(const GroupComm& comm, std::span<const Message> messages,
                         const Activity& activity) {
  // A message within one GPU is queued at once, as a copy. The others are collected for NCCL. Each
  // local buffer is recorded on the group's stream, so that it is not freed while in use.
  std::vector<const Message*> between_gpus;
  for (const Message& message : messages) {
    // The sender and the receiver both know the size, so both skip an empty message.
    if (message.size_bytes == 0) continue;
    bool has_local_end = false;
    for (const DeviceBuffer* end : {&message.from, &message.to}) {
      if (!devices_->is_local(end->gpu)) continue;
      MemoryPool::record_stream(end->memory, comm.endpoints.at(end->gpu).stream);
      has_local_end = true;
    }
    if (has_local_end && message.from.gpu == message.to.gpu) {
      copy(comm, message);
    } else if (has_local_end) {
      between_gpus.push_back(&message);
    }
  }
  if (between_gpus.empty()) return;

  // NCCL connects two peers lazily, at their first message.
  const std::size_t known_pairs = connected_pairs_.size();
  for (const Message* message : between_gpus)
    connected_pairs_.emplace(&comm, message->from.gpu, message->to.gpu);
  if (connected_pairs_.size() > known_pairs) drain_and_trim(comm);

  ncclResult_t first_failure = ncclSuccess;
  nccl().check(nccl().group_start(), activity);
  for (const Message* message : between_gpus)
    keep_first_failure(first_failure, post(comm, *message));
  end_group(comm, first_failure, activity);
}

void Transport::copy(const GroupComm& comm, const Message& message) {
  devices_->use(message.to.gpu);
  check(cudaMemcpyAsync(message.to.memory.get(), message.from.memory.get(), message.size_bytes,
                        cudaMemcpyDeviceToDevice, comm.endpoints.at(message.to.gpu).stream),
        "copying between ranks");
}

// Calls ncclSend, ncclRecv or both, for whichever ends of the message are in this process.
ncclResult_t Transport::post(const GroupComm& comm, const Message& message) {
  const auto& [from, to, size_bytes] = message;
  ncclResult_t first_failure = ncclSuccess;
  if (const auto endpoint = comm.endpoints.find(from.gpu); endpoint != comm.endpoints.end()) {
    keep_first_failure(
        first_failure,
        nccl().send(from.memory.get(), size_bytes, ncclInt8, nccl_rank_of(comm, to.gpu),
                    endpoint->second.communicator, endpoint->second.stream));
  }
  if (const auto endpoint = comm.endpoints.find(to.gpu); endpoint != comm.endpoints.end()) {
    keep_first_failure(
        first_failure,
        nccl().recv(to.memory.get(), size_bytes, ncclInt8, nccl_rank_of(comm, from.gpu),
                    endpoint->second.communicator, endpoint->second.stream));
  }
  return first_failure;
}

// With non-blocking communicators, a group's kernels are not on their streams until every
// communicator reports ncclSuccess. An event recorded sooner would not cover them.
void Transport::end_group(const GroupComm& comm, ncclResult_t first_failure,
                          const Activity& activity) {
  watchdog_->note_progress(activity);
  keep_first_failure(first_failure, nccl().group_end());
  nccl().check(first_failure, activity);
  for (const auto& [gpu, endpoint] : comm.endpoints) {
    while (!is_ready(endpoint.communicator, activity)) watchdog_->pause_or_time_out();
  }
}

// Whether the communicator's last call has completed. Throws ResourceError if NCCL reports an
// error.
bool Transport::is_ready(ncclComm_t communicator, const Activity& activity) {
  ncclResult_t state = ncclSuccess;
  nccl().check(nccl().comm_get_async_error(communicator, &state), activity);
  nccl().check(state, activity);
  return state == ncclSuccess;
}

void Transport::close() {
  if (communicators_.empty()) return;
  constexpr Activity kClosing{"closing NCCL's communicators"};
  for (ncclComm_t communicator : std::exchange(communicators_, {})) {
    watchdog_->note_progress(kClosing);
    nccl().check(nccl().comm_destroy(communicator), kClosing);
  }
}

// The aborts form one group, because aborting a communicator waits for the GPU, where another
// communicator's kernel may be stuck too.
void Transport::abort() noexcept {
  if (!nccl_ || communicators_.empty()) return;
  ncclResult_t first_failure = nccl_->group_start();
  for (ncclComm_t communicator : communicators_) {
    keep_first_failure(first_failure, nccl_->comm_abort(communicator));
  }
  keep_first_failure(first_failure, nccl_->group_end());
  communicators_.clear();
  if (first_failure != ncclSuccess) {
    warn_of_failure(nccl_->get_error_string(first_failure), "aborting NCCL's communicators");
  }
}

}  // namespace twinrank::cuda
