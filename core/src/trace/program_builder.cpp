// Appends steps and allocations to a program, which is the record of what one rank does.

#include "twinrank/core/internal/trace/program_builder.h"

#include <algorithm>
#include <map>
#include <utility>

namespace twinrank::trace {
namespace {

/// How many of a program's latest calls a new call is compared with, to store equal parts once.
constexpr std::size_t kMostCompared = 4;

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
  program_->streams[stream].communicates = true;
  program_->groups.push_back({identity, index, stream});
  return program_->groups.size() - 1;
}

void ProgramBuilder::add_kernel(const Origin& origin, Index kernel, bool is_recomputed) {
  append(origin, Step::Kind::kernel, kernel, origin.stream);
  program_->steps.back().is_recomputed = is_recomputed;
}

void ProgramBuilder::add_wait(const Origin& origin, Step::Kind kind) {
  append(origin, kind, /*detail=*/0, origin.stream);
}

void ProgramBuilder::add_collective(const Origin& origin, Collective collective) {
  Group& group = program_->groups[collective.group];
  group.is_rotation_invariant &= collective.is_even();
  append(origin, Step::Kind::collective, program_->collectives.size(), group.stream);
  share_split_sizes(collective);
  program_->collectives.push_back(std::move(collective));
  count_messages(program_->steps.back(), /*times=*/1);
}

// An MoE's results and gradients travel with the split sizes of its tokens.
void ProgramBuilder::share_split_sizes(Collective& collective) const {
  if (collective.is_even()) return;
  const std::span<const Collective> all = program_->collectives;
  for (const Collective& earlier : all.last(std::min(kMostCompared, all.size()))) {
    for (SplitSizes* own : {&collective.send_rows, &collective.receive_rows}) {
      if (*own == earlier.send_rows) *own = earlier.send_rows;
      if (*own == earlier.receive_rows) *own = earlier.receive_rows;
    }
  }
}

int ProgramBuilder::count_messages(const Step& step, std::int64_t times) {
  if (step.kind == Step::Kind::collective) {
    const Collective& collective = program_->collectives[step.detail];
    Group& group = program_->groups[collective.group];
    if (!collective.is_even()) group.message_count += times * (group.identity.members.size() - 1);
    return group.stream;
  }
  if (step.kind != Step::Kind::exchange) return internal::kComputeStream;
  const Exchange& exchange = program_->exchanges[step.detail];
  Group& group = program_->groups[exchange.group];
  if (exchange.is_shift()) group.message_count += times * exchange.send_count;
  return group.stream;
}

void ProgramBuilder::add_exchange(const Origin& origin, Index group, Peers peers,
                                  std::span<const Message> sends,
                                  std::span<const Message> receives) {
  program_->groups[group].is_rotation_invariant &= peers != Peers::absolute;
  const Index exchange = find_or_add({.group = group, .peers = peers}, sends, receives);
  append(origin, Step::Kind::exchange, exchange, program_->groups[group].stream);
  count_messages(program_->steps.back(), /*times=*/1);
}

// Returns the index of an equal exchange if a recent one exists, and otherwise adds this one. A
// ring algorithm repeats the same one or two exchanges in every round, so comparing with only the
// latest few saves most of the memory of a large ring's trace.
Index ProgramBuilder::find_or_add(Exchange exchange, std::span<const Message> sends,
                                  std::span<const Message> receives) {
  std::vector<Exchange>& exchanges = program_->exchanges;
  for (std::size_t age = 1; age <= std::min(kMostCompared, exchanges.size()); ++age) {
    const Exchange& earlier = exchanges[exchanges.size() - age];
    if (earlier.group == exchange.group && earlier.peers == exchange.peers &&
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

void ProgramBuilder::add_loop(Index first_step, std::uint32_t rounds) {
  std::vector<Step>& steps = program_->steps;
  const Loop& loop =
      program_->loops.emplace_back(Loop{first_step, static_cast<Index>(steps.size())});
  // Each stream's part of one round.
  std::map<std::uint32_t, Stream> parts;
  for (Index position = loop.first_step; position < loop.end_step; ++position) {
    Step& step = steps[position];
    step.rounds = rounds;
    if (step.kind == Step::Kind::allocation) continue;
    Stream& part = parts[count_messages(step, /*times=*/rounds - 1)];
    part = {std::min(part.first_step, position), position, part.step_count + 1};
  }
  for (const Step& step : std::span(steps).subspan(first_step)) {
    for (Wait& wait : std::span(program_->waits).subspan(step.first_wait, step.wait_count)) {
      const auto part = parts.find(wait.stream);
      if (part == parts.end()) continue;
      const std::uint32_t age = program_->streams[wait.stream].step_count - wait.steps;
      if (age < 2 * part->second.step_count) wait.steps_per_round = part->second.step_count;
    }
  }
  for (const auto& [stream, part] : parts) {
    steps[part.last_step].ends_round = true;
    steps[part.last_step].distance_to_round_start = part.last_step - part.first_step;
    program_->streams[stream].step_count += (rounds - 1) * part.step_count;
  }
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
  if (stream >= std::ssize(program_->streams)) program_->streams.resize(stream + 1);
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

void ProgramBuilder::set_use(Index allocation, const AllocationUse& use) {
  program_->uses.resize(program_->allocations.size());
  program_->uses[allocation] = use;
}

void ProgramBuilder::free(Index allocation) {
  Allocation& freed = program_->allocations[allocation];
  freed.end_step = std::max<Index>(program_->steps.size(), freed.first_step + 1);
}

void ProgramBuilder::forget_kernels_and_memory() {
  for (Step& step : program_->steps) {
    if (step.kind != Step::Kind::kernel) continue;
    step.kind = Step::Kind::wait;
    step.detail = 0;
    step.is_recomputed = false;
  }
  program_->allocations.clear();
  program_->uses.clear();
}

}  // namespace twinrank::trace
