// The accessors of Trace, its limit on messages, and how a rank finds its own groups in a program
// that it shares.

#include "twinrank/core/trace.h"

#include <utility>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/trace/memory_use.h"

namespace twinrank {

Trace::Trace(std::shared_ptr<const internal::TraceData> data) : data_(std::move(data)) {}

const std::string& Trace::name() const { return data_->name; }

int Trace::world_size() const { return data_->world_size(); }

const Parameters& Trace::parameters() const { return data_->parameters; }

const TensorTypes& Trace::input_types() const { return data_->input_types; }

std::int64_t Trace::peak_memory_bytes() const { return trace::memory_use_of(*data_).peak_bytes; }

void trace::require_few_messages(int ranks, double messages) {
  if (messages <= static_cast<double>(kMostMessages)) return;
  internal::refuse(
      "{} ranks must each be timed, and their ring steps and uneven all-to-alls send at least "
      "{:.0f} messages, where an estimate's limit is 2^30; use fewer ranks, or smaller groups with "
      "a larger dp",
      ranks, messages);
}

std::int64_t trace::Program::steps_run() const {
  std::int64_t count = 0;
  for (const Stream& stream : streams) count += stream.step_count;
  return count;
}

std::vector<int> trace::Program::stream_by_step() const {
  std::vector<int> by_step(steps.size());
  for (int stream = 0; stream < std::ssize(streams); ++stream) {
    for (Index step = streams[stream].first_step; step != kNone;) {
      by_step[step] = stream;
      step = steps[step].distance_to_next == 0 ? kNone : step + steps[step].distance_to_next;
    }
  }
  return by_step;
}

std::pair<internal::GroupIdentity, int> trace::Group::seen_from(int rank) const {
  if (is_translated) {
    const internal::Members moved = identity.members.moved_by(rank - identity.members[index]);
    return {{identity.name, moved, identity.own_stream}, index};
  }
  // A group that is not a mesh axis comes from an explicit list of members. A rank that creates
  // such a group never shares its program, so the recorded group is already this rank's own.
  if (!identity.members.is_axis()) return {identity, index};
  const internal::Axis axis = identity.members.axis();
  const int own_index = axis.index_of(rank);
  const int first_member = rank - (own_index * axis.stride);
  const internal::Members members(first_member, axis.stride, axis.size);
  return {{identity.name, members, identity.own_stream}, own_index};
}

bool trace::Group::fits(int rank, int world_size) const {
  const auto [own, own_index] = seen_from(rank);
  return own.members[own_index] == rank && own.members.lie_within(world_size);
}

}  // namespace twinrank
