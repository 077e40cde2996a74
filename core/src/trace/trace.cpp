// The accessors of Trace, and how a rank finds its own groups in a program that it shares.

#include "twinrank/core/trace.h"

#include <utility>

#include "twinrank/core/internal/trace/memory_use.h"

namespace twinrank {

Trace::Trace(std::shared_ptr<const internal::TraceData> data) : data_(std::move(data)) {}

const std::string& Trace::name() const { return data_->name; }

int Trace::world_size() const { return data_->world_size(); }

const Parameters& Trace::parameters() const { return data_->parameters; }

const TensorTypes& Trace::input_types() const { return data_->input_types; }

std::int64_t Trace::peak_memory_bytes() const { return trace::memory_use_of(*data_).peak_bytes; }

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
