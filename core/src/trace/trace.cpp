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

std::pair<internal::GroupIdentity, int> trace::Group::seen_from(int rank) const {
  // A group that is not a mesh axis comes from an explicit list of members. A rank that creates
  // such a group never shares its program, so the recorded group is already this rank's own.
  if (!identity.members.is_axis()) return {identity, index};
  const internal::Axis axis = identity.members.axis();
  const int own_index = axis.index_of(rank);
  const int first_member = rank - (own_index * axis.stride);
  const internal::Members members(first_member, axis.stride, axis.size);
  return {{identity.name, members, identity.own_stream}, own_index};
}

}  // namespace twinrank
