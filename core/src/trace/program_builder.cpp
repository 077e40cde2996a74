// Appends steps and allocations to a program, which is the record of what one rank does.

#include "twinrank/core/internal/trace/program_builder.h"

#include <algorithm>
#include <utility>

namespace twinrank::trace {
namespace {

/// The number of distinct peers in `messages`, which must be sorted by peer.
int count_peers(std::span<const Message> messages) {
  int peers = 0;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (i == 0 || messages[i].peer != messages[i - 1].peer) ++peers;
  }
  return peers;
}

}  // namespace

Index ProgramBuilder::add_group(const internal::GroupIdentity& identity, int index, int stream) {
  if (stream >= std::ssize(program_->streams)) program_->streams.resize(stream + 1);
  program_->groups.push_back({identity, index, stream});
  return program_->groups.size() - 1;
}

void ProgramBuilder::add_kernel(const Origin& origin, Index kernel) {
  append(origin, Step::Kind::kernel, kernel, internal::kComputeStream);
}

void ProgramBuilder::add_wait(const Origin& origin, Step::Kind kind) {
  append(origin, kind, /*detail=*/0, internal::kComputeStream);
}

void ProgramBuilder::add_collective(const Origin& origin, Collective collective) {
  Group& group = program_->groups[collective.group];
  group.is_rotation_invariant &= collective.is_even();
  append(origin, Step::Kind::collective, program_->collectives.size(), group.stream);
  program_->collectives.push_back(std::move(collective));
}

void ProgramBuilder::add_exchange(const Origin& origin, Index group, bool is_shift,
                                  std::span<const Message> sends,
                                  std::span<const Message> receives) {
  program_->groups[group].is_rotation_invariant &= is_shift;
  const Index exchange = find_or_add({.group = group, .is_shift = is_shift}, sends, receives);
  append(origin, Step::Kind::exchange, exchange, program_->groups[group].stream);
}

// Returns the index of an equal exchange if a recent one exists, and otherwise adds this one. A
// ring algorithm repeats the same one or two exchanges in every round, so comparing with only the
// latest few saves most of the memory of a large ring's trace.
Index ProgramBuilder::find_or_add(Exchange exchange, std::span<const Message> sends,
                                  std::span<const Message> receives) {
  constexpr std::size_t kMostCompared = 4;
  std::vector<Exchange>& exchanges = program_->exchanges;
  for (std::size_t age = 1; age <= std::min(kMostCompared, exchanges.size()); ++age) {
    const Exchange& earlier = exchanges[exchanges.size() - age];
    if (earlier.group == exchange.group && earlier.is_shift == exchange.is_shift &&
        std::ranges::equal(program_->sends_of(earlier), sends) &&
        std::ranges::equal(program_->receives_of(earlier), receives)) {
      return exchanges.size() - age;
    }
  }
  std::vector<Message>& messages = program_->messages;
  exchange.first_message = messages.size();
  exchange.send_count = sends.size();
  exchange.receive_count = receives.size();
  exchange.peer_count = std::max(count_peers(sends), count_peers(receives));
  messages.insert(messages.end(), sends.begin(), sends.end());
  messages.insert(messages.end(), receives.begin(), receives.end());
  exchanges.push_back(exchange);
  return exchanges.size() - 1;
}

void ProgramBuilder::add_allocation_step(Index call_site) {
  program_->steps.push_back({.call_site = call_site, .kind = Step::Kind::allocation});
}

void ProgramBuilder::append(const Origin& origin, Step::Kind kind, Index detail, int stream) {
  std::vector<Step>& steps = program_->steps;
  const Index position = steps.size();
  steps.push_back({.detail = detail,
                   .call_site = origin.call_site,
                   .first_wait = static_cast<Index>(program_->waits.size()),
                   .wait_count = static_cast<std::uint16_t>(origin.waits.size()),
                   .kind = kind});
  for (const Wait& wait : origin.waits) program_->waits.push_back(wait);

  // Link the step to the end of its stream's list.
  Stream& list = program_->streams[stream];
  if (list.step_count == 0) {
    list.first_step = position;
  } else {
    steps[list.last_step].distance_to_next = position - list.last_step;
  }
  list.last_step = position;
  ++list.step_count;
}

Index ProgramBuilder::allocate(DType dtype, std::int64_t elements) {
  program_->allocations.push_back({.elements = elements,
                                   .dtype = dtype,
                                   .first_step = static_cast<Index>(program_->steps.size())});
  return program_->allocations.size() - 1;
}

void ProgramBuilder::free(Index allocation) {
  Allocation& freed = program_->allocations[allocation];
  freed.end_step = std::max<Index>(program_->steps.size(), freed.first_step + 1);
}

}  // namespace twinrank::trace
