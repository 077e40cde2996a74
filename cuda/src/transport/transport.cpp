#include "transport/transport.h"

#include <algorithm>
#include <set>
#include <utility>

namespace twinrank::cuda {
namespace {

constexpr Activity kConnecting{"connecting the GPUs through NCCL"};

int nccl_rank_of(const Channel& channel, int gpu) {
  return static_cast<int>(std::ranges::lower_bound(channel.gpus, gpu) - channel.gpus.begin());
}

/// A group must be ended even after a call in it has failed, so its statuses are kept until then.
void keep_failure(ncclResult_t& first_failure, ncclResult_t status) {
  if (first_failure == ncclSuccess && status != ncclInProgress) first_failure = status;
}

}  // namespace

Transport::Transport(Devices& devices, Team& team, Watch& watch, std::string nccl_path)
    : devices_(&devices), team_(&team), watch_(&watch), nccl_path_(std::move(nccl_path)) {
  devices.timeline().set_health_check([this](const Activity& oldest) {
    for (ncclComm_t communicator : communicators_) is_ready(communicator, oldest);
  });
}

const Nccl& Transport::nccl() { return nccl_ ? *nccl_ : nccl_.emplace(nccl_path_); }

Channel& Transport::channel_for(const internal::GroupIdentity& group, const Placement& placement) {
  std::set<int> gpus;
  for (int index = 0; index < group.members.size(); ++index) {
    gpus.insert(placement.gpu_of(group.members[index]));
  }
  Key key{group.name, group.own_stream, {gpus.begin(), gpus.end()}};
  if (const auto known = channels_.find(key); known != channels_.end()) return known->second;

  Channel channel{.gpus = key.gpus};
  for (const int gpu : channel.gpus) {
    if (!devices_->is_local(gpu)) continue;
    Gpu& device = devices_->use(gpu);
    channel.ports[gpu].stream =
        group.own_stream ? device.add_stream() : device.communication_stream();
  }
  if (channel.gpus.size() > 1) connect(channel);
  return channels_.emplace(std::move(key), std::move(channel)).first->second;
}

// NCCL allocates as it connects, which needs free memory, and can wait for the whole GPU with no
// time limit.
void Transport::make_room_for_nccl(const Channel& channel) {
  devices_->timeline().drain();
  for (const auto& [gpu, port] : channel.ports) devices_->use(gpu).pool().trim();
}

void Transport::connect(Channel& channel) {
  const Nccl& library = nccl();
  make_room_for_nccl(channel);
  const int root = channel.gpus.front();
  ncclUniqueId id{};
  if (devices_->is_local(root)) library.check(library.unique_id(&id), kConnecting);
  id = team_->values_of_all(id, kConnecting)[devices_->process_of(root)];

  ncclResult_t first_failure = ncclSuccess;
  library.check(library.group_start(), kConnecting);
  for (auto& [gpu, port] : channel.ports) {
    devices_->use(gpu);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    // A blocking communicator could not be timed out.
    config.blocking = 0;
    keep_failure(first_failure,
                 library.join(&port.communicator, static_cast<int>(channel.gpus.size()), id,
                              nccl_rank_of(channel, gpu), &config));
    if (port.communicator != nullptr) communicators_.push_back(port.communicator);
  }
  end_group(channel, first_failure, kConnecting);
}

void Transport::move(const Channel& channel, std::span<const Message> messages,
                     const Activity& activity) {
  std::vector<const Message*> crossing;
  for (const Message& message : messages) {
    // Both sides know that a message is empty, so both skip it.
    if (message.size_bytes == 0) continue;
    bool is_ours = false;
    for (const Place* end : {&message.from, &message.to}) {
      if (!devices_->is_local(end->gpu)) continue;
      Pool::note_use(end->memory, channel.ports.at(end->gpu).stream);
      is_ours = true;
    }
    if (is_ours && message.from.gpu == message.to.gpu) {
      copy(channel, message);
    } else if (is_ours) {
      crossing.push_back(&message);
    }
  }
  if (crossing.empty()) return;

  // It connects two peers at their first message.
  const std::size_t known_pairs = connected_pairs_.size();
  for (const Message* message : crossing)
    connected_pairs_.emplace(&channel, message->from.gpu, message->to.gpu);
  if (connected_pairs_.size() > known_pairs) make_room_for_nccl(channel);

  ncclResult_t first_failure = ncclSuccess;
  nccl().check(nccl().group_start(), activity);
  for (const Message* message : crossing) keep_failure(first_failure, post(channel, *message));
  end_group(channel, first_failure, activity);
}

void Transport::copy(const Channel& channel, const Message& message) {
  devices_->use(message.to.gpu);
  check(cudaMemcpyAsync(message.to.memory.get(), message.from.memory.get(), message.size_bytes,
                        cudaMemcpyDeviceToDevice, channel.ports.at(message.to.gpu).stream),
        "copying between ranks");
}

ncclResult_t Transport::post(const Channel& channel, const Message& message) {
  const auto& [from, to, size_bytes] = message;
  ncclResult_t first_failure = ncclSuccess;
  if (const auto port = channel.ports.find(from.gpu); port != channel.ports.end()) {
    keep_failure(first_failure,
                 nccl().send(from.memory.get(), size_bytes, ncclInt8, nccl_rank_of(channel, to.gpu),
                             port->second.communicator, port->second.stream));
  }
  if (const auto port = channel.ports.find(to.gpu); port != channel.ports.end()) {
    keep_failure(first_failure, nccl().receive(to.memory.get(), size_bytes, ncclInt8,
                                               nccl_rank_of(channel, from.gpu),
                                               port->second.communicator, port->second.stream));
  }
  return first_failure;
}

// A non-blocking group's kernels are only on their streams once every communicator is ready again.
void Transport::end_group(const Channel& channel, ncclResult_t first_failure,
                          const Activity& activity) {
  watch_->note(activity);
  keep_failure(first_failure, nccl().group_end());
  nccl().check(first_failure, activity);
  for (const auto& [gpu, port] : channel.ports) {
    while (!is_ready(port.communicator, activity)) watch_->idle();
  }
}

bool Transport::is_ready(ncclComm_t communicator, const Activity& activity) {
  ncclResult_t state = ncclSuccess;
  nccl().check(nccl().state(communicator, &state), activity);
  nccl().check(state, activity);
  return state == ncclSuccess;
}

void Transport::close() {
  if (communicators_.empty()) return;
  constexpr Activity kClosing{"closing NCCL's communicators"};
  for (ncclComm_t communicator : std::exchange(communicators_, {})) {
    watch_->note(kClosing);
    nccl().check(nccl().destroy(communicator), kClosing);
  }
}

// As a group, since aborting one waits for the GPU, on which another may be stuck too.
void Transport::abort() noexcept {
  if (!nccl_ || communicators_.empty()) return;
  ncclResult_t first_failure = nccl_->group_start();
  for (ncclComm_t communicator : communicators_) {
    keep_failure(first_failure, nccl_->abort(communicator));
  }
  keep_failure(first_failure, nccl_->group_end());
  communicators_.clear();
  if (first_failure != ncclSuccess) {
    warn_of_failure(nccl_->error_string(first_failure), "aborting NCCL's communicators");
  }
}

}  // namespace twinrank::cuda
