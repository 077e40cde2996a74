#pragma once

// What a Trace holds. A step is one thing that a rank's host issues: a kernel, a communication call
// or a wait. A program is the steps of one rank in the order of issue, and ranks that do the same
// share one program. Steps refer by index to the trace's tables of call sites, tensor types and
// kernels, each of which holds a value once however often it is used.
//
// A shift is an exchange in which every member of a group sends to the member a fixed distance
// ahead of it, as in ring attention. A loop is a run of steps that is stored once and runs for
// several rounds, so that a ring's program does not grow with the ring.

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "twinrank/core/internal/executor.h"
#include "twinrank/core/internal/trace/kernel.h"
#include "twinrank/core/internal/trace/split_sizes.h"
#include "twinrank/core/parameters.h"
#include "twinrank/core/timing.h"

namespace twinrank::trace {

/// An index in one of the tables below.
using Index = std::uint32_t;
constexpr Index kNone = std::numeric_limits<Index>::max();

/// The limit on the messages of shifts and uneven all-to-alls, summed over the ranks that an
/// estimate times. Their number can grow with the square of a group, and each takes time to replay.
constexpr std::int64_t kMostMessages = std::int64_t{1} << 30;

/// Throws InputError if `ranks` ranks, which send at least `messages`, pass kMostMessages.
void require_few_messages(int ranks, double messages);

/// A function that the traced code called, and the source line of the call.
struct CallSite {
  /// "moe.cpp:41"
  std::string place() const { return file + ":" + std::to_string(line); }

  std::string function;
  /// The file's name, without its folder.
  std::string file;
  std::uint32_t line = 0;
};

/// As cudaStreamWaitEvent: a step starts only once `steps` steps of `stream` have finished. A step
/// in a loop counts once for each round.
struct Wait {
  bool operator==(const Wait&) const = default;

  std::uint32_t stream = 0;
  std::uint32_t steps = 0;
  /// In a loop, `steps` is for the first round, and each later round waits for this many more.
  std::uint32_t steps_per_round = 0;
};

struct Step {
  enum class Kind : std::uint8_t {
    kernel,
    collective,
    /// Sends and receives that progress together, as in one NCCL group call.
    exchange,
    /// The stream waits, and runs nothing.
    wait,
    /// The host waits, as in `torch.cuda.synchronize`, and issues the later steps only then.
    synchronize,
    /// A wait that the simulator needed to get values, where a GPU would have gone on. It can take
    /// part in a deadlock, but delays nothing.
    untimed_wait,
    /// A wait that marks the end of a script's training step.
    optimizer_step,
    /// A call that only allocates, such as `torch.empty`. It is on no stream.
    allocation
  };

  bool operator==(const Step&) const = default;
  bool communicates() const { return kind == Kind::collective || kind == Kind::exchange; }

  /// By `kind`, an index into the trace's kernels, or the program's collectives or exchanges.
  Index detail = 0;
  Index call_site = 0;
  /// The step's waits are the `wait_count` entries of `Program::waits` that start here.
  Index first_wait = 0;
  /// How many entries later in `Program::steps` the stream's next step is, or 0 if there is none.
  std::uint32_t distance_to_next = 0;
  /// How often the step runs, which is more than once in a loop.
  std::uint32_t rounds = 1;
  /// If `ends_round`: how many entries earlier the stream's first step of the loop is.
  std::uint32_t distance_to_round_start = 0;
  std::uint16_t wait_count = 0;
  Kind kind = Kind::kernel;
  /// Whether this is its stream's last step in a loop.
  bool ends_round : 1 = false;
  /// Whether activation checkpointing runs this kernel for the second time.
  bool is_recomputed : 1 = false;
};

/// Walks through the steps of one stream in the order in which they run.
class StreamCursor {
 public:
  StreamCursor() = default;
  explicit StreamCursor(const Step* first) : step_(first) {}

  /// Null once the stream has no steps left.
  const Step* step() const { return step_; }
  /// How many steps of the other stream one of `step()`'s waits needs in the present round.
  std::uint32_t steps_awaited(const Wait& wait) const {
    return wait.steps + (round_ * wait.steps_per_round);
  }

  void advance() {
    if (step_->ends_round) {
      if (++round_ < step_->rounds) {
        step_ -= step_->distance_to_round_start;
        return;
      }
      round_ = 0;
    }
    step_ = step_->distance_to_next == 0 ? nullptr : step_ + step_->distance_to_next;
  }

 private:
  const Step* step_ = nullptr;
  std::uint32_t round_ = 0;
};

/// The entries [first_step, end_step) of `Program::steps`, which run `Step::rounds` times. Loops do
/// not nest. Each round frees as much as it allocates, so memory is counted for one round only.
struct Loop {
  Index first_step = 0;
  Index end_step = 0;
};

/// Where a stream's steps are in the program. Stream 0 is the compute stream. A script's
/// further CUDA streams, and its host, each have a stream that does not communicate either.
struct Stream {
  bool operator==(const Stream&) const = default;

  Index first_step = kNone;
  Index last_step = kNone;
  /// With every round of a loop.
  std::uint32_t step_count = 0;
  bool communicates = false;
};

/// A process group, as the first rank that has the program saw it.
struct Group {
  /// The group that `rank` uses at this place in the program, and the rank's index in that group.
  /// Ranks that share a program may use different groups along one mesh axis: for example, each
  /// uses its own tensor-parallel group.
  std::pair<internal::GroupIdentity, int> seen_from(int rank) const;
  /// Whether that group holds `rank`, and only ranks of the world.
  bool fits(int rank, int world_size) const;

  internal::GroupIdentity identity;
  /// The index in the group of the program's first rank.
  int index = 0;
  /// The stream that the group's communication runs on.
  int stream = 0;
  /// Whether ranks that share the program all have this index, each in a group whose members are as
  /// far from it as these are from the first rank. A pipeline's neighbours are so.
  bool is_translated = false;
  /// Whether the group's steps would cost the same if every member's index were rotated by the same
  /// amount. That holds for relative exchanges, and for every collective but an uneven all-to-all.
  /// It includes broadcasts and reduces only because the cost model ignores which member is the
  /// root.
  bool is_rotation_invariant = true;
  /// The messages that the rank sends in the group's shifts and uneven all-to-alls, with every
  /// round of a loop, and with empty ones. All members take part in each of those calls.
  std::int64_t message_count = 0;
};

/// One send or receive of an exchange.
struct Message {
  bool operator==(const Message&) const = default;

  /// An index in the group. In a relative exchange, it is the receiver's index less the sender's,
  /// modulo the group's size, which is the same for all ranks that share the program.
  int peer = 0;
  /// The payload's index in `TraceData::types`.
  Index type = 0;
};

/// How an exchange names its peers. A shift is relative, and receives the types that it sends.
enum class Peers : std::uint8_t { absolute, relative, shift };

/// Sends and receives that progress together. In `Program::messages`, the sends start at
/// `first_message` and the receives follow them. Both lists are sorted by peer.
struct Exchange {
  bool operator==(const Exchange&) const = default;
  bool is_relative() const { return peers != Peers::absolute; }
  bool is_shift() const { return peers == Peers::shift; }

  Index group = 0;
  Index first_message = 0;
  std::uint32_t send_count = 0;
  std::uint32_t receive_count = 0;
  /// How many ranks it sends to, or receives from if that is more.
  int peer_count = 0;
  Peers peers = Peers::absolute;
};

struct Collective {
  bool operator==(const Collective&) const = default;
  /// Whether an all-to-all has the same number of rows for every peer. Other kinds always do.
  bool is_even() const { return send_rows.runs().size() <= 1 && send_rows == receive_rows; }

  Index group = 0;
  twinrank::Collective kind = twinrank::Collective::all_reduce;
  Reduction reduction = Reduction::sum;
  /// The type of this rank's input, or for an all-to-all, of one row of it.
  Index type = 0;
  /// An index in the group, for a broadcast or a reduce.
  int root = 0;
  /// Both are empty unless this is an all-to-all.
  SplitSizes send_rows, receive_rows;
};

/// A tensor's memory, which is held during the steps from `first_step` up to but not including
/// `end_step`. The bit-fields save memory, since a program has more allocations than steps.
struct Allocation {
  bool operator==(const Allocation&) const = default;
  std::int64_t size_bytes() const { return elements * element_bytes(dtype); }

  std::int64_t elements : 56 = 0;
  DType dtype : 8 = DType::uint8;
  Index first_step = 0;
  /// kNone if the tensor is never freed.
  Index end_step = kNone;
};

enum class MemoryKind : std::uint8_t {
  other,
  parameters,
  gradients,
  optimizer_state,
  activations,
  /// FSDP's gathered weights and unsharded gradients, and DDP's buckets.
  communication_buffers,
  /// Of the backward pass and of the optimizer.
  temporaries
};
/// In the order of MemoryKind. The trace file uses them, so they must not change.
constexpr std::array<std::string_view, 7> kMemoryKindNames = {
    "other",           "parameters",  "gradients",
    "optimizer_state", "activations", "communication_buffers",
    "temporaries"};

/// What a script's allocation is for.
struct AllocationUse {
  bool operator==(const AllocationUse&) const = default;

  /// An index in `TraceData::modules`, or kNone.
  Index module = kNone;
  /// PyTorch's allocator reuses a block only on the stream that it was first allocated on.
  std::uint16_t stream = 0;
  MemoryKind kind = MemoryKind::other;
};

struct Program {
  std::span<const Wait> waits_of(const Step& step) const {
    return {waits.data() + step.first_wait, step.wait_count};
  }
  std::span<const Message> sends_of(const Exchange& exchange) const {
    return {messages.data() + exchange.first_message, exchange.send_count};
  }
  std::span<const Message> receives_of(const Exchange& exchange) const {
    return {messages.data() + exchange.first_message + exchange.send_count, exchange.receive_count};
  }
  /// The position in `groups` of a step that communicates.
  Index group_of(const Step& step) const {
    return step.kind == Step::Kind::collective ? collectives[step.detail].group
                                               : exchanges[step.detail].group;
  }
  StreamCursor start_of(const Stream& stream) const {
    return StreamCursor(stream.step_count == 0 ? nullptr : &steps[stream.first_step]);
  }
  /// The steps on all streams, with every round of a loop.
  std::int64_t steps_run() const;
  /// For each entry of `steps`, its stream, or 0 if it is on none.
  std::vector<int> stream_by_step() const;

  /// The lowest rank that has this program.
  int first_rank = 0;
  std::vector<Step> steps;
  /// Every rank has a compute stream and a shared communication stream, used or not.
  std::vector<Stream> streams = {{}, {.communicates = true}};
  std::vector<Loop> loops;
  std::vector<Wait> waits;
  std::vector<Group> groups;
  std::vector<Collective> collectives;
  std::vector<Exchange> exchanges;
  std::vector<Message> messages;
  /// In the order in which they were made.
  std::vector<Allocation> allocations;
  /// One for each of a script's allocations, and otherwise none.
  std::vector<AllocationUse> uses;
};

/// What is known of a PyTorch script that used its GPU.
struct GpuScript {
  /// As set in PYTORCH_CUDA_ALLOC_CONF.
  bool expandable_segments = false;
  /// Of the whole world. 0 if the user did not say.
  std::int64_t tokens_per_step = 0;
  /// What a run without values assumed, such as which ranks stand for which.
  std::vector<std::string> assumptions;
};

}  // namespace twinrank::trace

namespace twinrank::internal {

struct TraceData {
  int world_size() const { return static_cast<int>(program_of_rank.size()); }
  const trace::Program& program_of(int rank) const { return programs[program_of_rank[rank]]; }

  std::string name;
  Parameters parameters;
  TensorTypes input_types;
  /// Caveats about how the trace was made, which every prediction from it repeats.
  std::vector<std::string> warnings;
  std::optional<trace::GpuScript> script;

  std::vector<trace::CallSite> call_sites;
  std::vector<TensorType> types;
  std::vector<trace::Kernel> kernels;
  /// The names of a script's modules, as `named_modules` gives them.
  std::vector<std::string> modules;
  std::vector<trace::Program> programs;
  /// For each rank, an index into `programs`.
  std::vector<int> program_of_rank;
};

}  // namespace twinrank::internal
