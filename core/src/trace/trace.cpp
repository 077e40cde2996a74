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
  // Any other group is listed by a rank that knew its own number, and so shares no program.
  if (!identity.members.is_axis()) return {identity, index};
  const internal::Axis axis = identity.members.axis();
  const int own_index = axis.index_of(rank);
  const internal::Members members(rank - (own_index * axis.stride), axis.stride, axis.size);
  return {{identity.name, members, identity.own_stream}, own_index};
}

}  // namespace twinrank
