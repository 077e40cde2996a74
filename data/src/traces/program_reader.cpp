// Checks the group, allocation, step and loop records of a trace file, and builds one rank's
// program from them. docs/traces.md lists each record's keys.

#include "traces/program_reader.h"

#include <algorithm>
#include <utility>

#include "traces/trace_format.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

/// `names` are in the order of the enumerators.
template <typename Enum>
Enum named_in(const JsonField& field, std::span<const std::string_view> names,
              std::string_view expected) {
  const auto found = std::ranges::find(names, field.text());
  if (found == names.end()) field.refuse(expected);
  return static_cast<Enum>(found - names.begin());
}

bool has_flag(const JsonField& record, std::string_view key) {
  return record.has(key) && record[key].flag();
}

/// How many rows an all-to-all sends to, or receives from, each rank of its group. An item is one
/// rank's rows, or [rows, n] for n ranks. The rows form one tensor, so their sum may not exceed
/// `most_rows`.
trace::SplitSizes split_sizes_in(const JsonField& field, int group_size, std::int64_t most_rows) {
  const std::string expected = fmt::format("the split sizes of exactly {} ranks", group_size);
  std::vector<trace::SplitSizes::Run> runs;
  int listed = 0;
  for (const JsonField& item : field.items()) {
    if (listed == group_size) field.refuse(expected);
    const std::vector<JsonField> run = item.json().is_array() ? item.items(2) : std::vector{item};
    const int ranks =
        run.size() == 1 ? 1 : static_cast<int>(run[1].integer(1, group_size - listed));
    runs.push_back({run[0].integer(0, most_rows / ranks), listed, listed + ranks});
    most_rows -= runs.back().rows * ranks;
    listed += ranks;
  }
  if (listed < group_size) field.refuse(expected);
  return trace::SplitSizes(runs);
}

/// `row` is the type of one row. The key "rows" gives one count for every peer, and an uneven
/// all-to-all has two lists in its place.
void read_split_sizes(const JsonField& record, const TensorType& row, int group_size,
                      trace::Collective& all_to_all) {
  // `with_leading` also refuses a row that has too many axes to be part of a tensor.
  const std::int64_t most_rows =
      Shape::kMaxElements / std::max<std::int64_t>(row.shape.with_leading(1).elements(), 1);
  if (record.has("rows")) {
    const trace::SplitSizes::Run all{record["rows"].integer(0, most_rows / group_size), 0,
                                     group_size};
    all_to_all.send_rows = all_to_all.receive_rows = trace::SplitSizes(std::vector{all});
  } else {
    all_to_all.send_rows = split_sizes_in(record["send_rows"], group_size, most_rows);
    all_to_all.receive_rows = split_sizes_in(record["receive_rows"], group_size, most_rows);
  }
}

}  // namespace

void ProgramReader::read_group(const JsonField& record) {
  // Stream 0 is the compute stream. Groups share stream 1, and any higher one belongs to one group.
  const auto stream = static_cast<int>(
      record["stream"].integer(internal::kSharedCommunicationStream, kMostTraceStreams - 1));
  const bool has_own_stream = stream != internal::kSharedCommunicationStream;
  const bool has_steps =
      stream < std::ssize(program_->streams) && program_->streams[stream].step_count > 0;
  if (has_own_stream && (has_steps || !own_streams_.insert(stream).second)) {
    record["stream"].refuse("1, or a stream that no other group uses");
  }
  const internal::GroupIdentity identity{record["name"].text(), members_of(record), has_own_stream};
  if (!groups_.insert(identity).second) {
    internal::refuse("group {} is listed twice", internal::in_quotes(identity.name));
  }
  builder_.add_group(identity, group_rank_in(identity.members), stream);
  program_->groups.back().is_translated = has_flag(record, "translated");
  if (ranks_.size() > 1) require_sharable(program_->groups.back());
}

// A shared program lists only its lowest rank's groups, and each other rank's are derived from
// them.
void ProgramReader::require_sharable(const trace::Group& group) const {
  const internal::Members& members = group.identity.members;
  const int world_size = trace_->world_size();
  if (members.is_axis() && !group.is_translated &&
      world_size % (members.axis().stride * members.size()) == 0) {
    return;
  }
  const auto fits = [&](int rank) { return group.fits(rank, world_size); };
  if (!std::ranges::all_of(ranks_, fits)) {
    internal::refuse("several ranks share this program, but group {} is not an axis of a mesh",
                     internal::in_quotes(group.identity.name));
  }
}

// A group is either a list of ranks or, if its ranks are evenly spaced, three numbers.
internal::Members ProgramReader::members_of(const JsonField& record) const {
  const int world_size = trace_->world_size();
  if (record.has("ranks")) {
    std::vector<int> ranks;
    for (const JsonField& rank : record["ranks"].items())
      ranks.push_back(static_cast<int>(rank.index(world_size)));
    if (ranks.empty() || std::set(ranks.begin(), ranks.end()).size() != ranks.size()) {
      record["ranks"].refuse("a list of distinct ranks");
    }
    return internal::Members(ranks);
  }
  const std::int64_t first = record["first_rank"].index(world_size);
  const std::int64_t stride = record["stride"].integer(-world_size, world_size);
  const std::int64_t size = record["size"].integer(1, world_size);
  const std::int64_t last = first + ((size - 1) * stride);
  if (stride == 0 || last < 0 || last >= world_size) {
    record["stride"].refuse(
        fmt::format("such that the group is {} distinct ranks of the world", size));
  }
  return {static_cast<int>(first), static_cast<int>(stride), static_cast<int>(size)};
}

int ProgramReader::group_rank_in(const internal::Members& members) const {
  const int rank = program_->first_rank;
  // A mesh axis gives the index by arithmetic, which saves searching a large group.
  if (members.is_axis() && members[members.axis().index_of(rank)] == rank)
    return members.axis().index_of(rank);
  for (int index = 0; index < members.size(); ++index) {
    if (members[index] == rank) return index;
  }
  internal::refuse("the group does not hold rank {}, whose program this is", rank);
}

void ProgramReader::read_allocation(const JsonField& record) {
  const trace::Index index = builder_.allocate(record["dtype"].dtype(), record["elements"].count());
  if (record.has("kind")) {
    builder_.set_use(
        index, {.module = record.has("module") ? record["module"].index(trace_->modules.size())
                                               : trace::kNone,
                .stream = static_cast<std::uint16_t>(
                    record.has("stream") ? record["stream"].index(kMostTraceStreams) : 0),
                .kind = named_in<trace::MemoryKind>(record["kind"], trace::kMemoryKindNames,
                                                    "a known kind of memory")});
  }
  // "steps" is how many steps the memory is held for. Without that key, it is never freed.
  if (!record.has("steps")) return;
  trace::Allocation& allocation = program_->allocations.back();
  allocation.end_step = allocation.first_step + record["steps"].index(kMostTraceRecords);
  if (allocation.end_step == allocation.first_step) record["steps"].refuse("1 or more");
}

void ProgramReader::read_step(const JsonField& record) {
  using enum trace::Step::Kind;
  const bool is_shift = record["kind"].text() == "shift";
  const auto kind = is_shift ? exchange
                             : named_in<trace::Step::Kind>(record["kind"], kStepKindNames,
                                                           "a known kind of step");
  const bool communicates = kind == collective || kind == exchange;
  const trace::Index group = communicates ? record["group"].index(program_->groups.size()) : 0;
  const int stream = communicates ? program_->groups[group].stream : local_stream_of(record);
  const std::vector<trace::Wait> waits = waits_of(record, stream);
  const Origin origin{record["call_site"].index(trace_->call_sites.size()), waits, stream};
  if (kind == kernel) {
    builder_.add_kernel(origin, record["kernel"].index(trace_->kernels.size()),
                        has_flag(record, "recomputed"));
  } else if (kind == collective) {
    read_collective(record, origin, group);
  } else if (is_shift) {
    read_shift(record, origin, group);
  } else if (kind == exchange) {
    read_exchange(record, origin, group);
  } else if (kind == allocation) {
    if (!waits.empty()) record["waits"].refuse("absent, as this step is on no stream");
    builder_.add_allocation_step(origin.call_site);
  } else {
    builder_.add_wait(origin, kind);
  }
}

int ProgramReader::local_stream_of(const JsonField& record) {
  if (!record.has("stream")) return internal::kComputeStream;
  const auto stream = static_cast<int>(record["stream"].index(kMostTraceStreams));
  if (stream < std::ssize(program_->streams) && program_->streams[stream].communicates) {
    record["stream"].refuse("a stream that no group uses");
  }
  has_side_streams_ |= stream != internal::kComputeStream;
  return stream;
}

// A loop follows its steps, which must all come after the loop before it.
void ProgramReader::read_loop(const JsonField& record) {
  if (trace_->script || has_side_streams_) internal::refuse("a script's trace has no loops");
  const std::int64_t stored_steps = std::ssize(program_->steps);
  const std::int64_t free_steps =
      stored_steps - (program_->loops.empty() ? 0 : program_->loops.back().end_step);
  if (free_steps == 0) internal::refuse("the loop follows no step of its own");
  const std::int64_t steps = record["steps"].integer(1, free_steps);
  const std::int64_t rounds =
      record["rounds"].integer(2, 1 + ((kMostRepeatedSteps - repeated_steps_) / steps));
  repeated_steps_ += (rounds - 1) * steps;
  builder_.add_loop(stored_steps - steps, rounds);
}

// Each wait is a pair [stream, n]: the step starts once n steps of that stream have finished. A
// step can wait only for steps that were issued before it. That rules out a deadlock within one
// rank, so every deadlock involves communication, which the deadlock report can name.
std::vector<trace::Wait> ProgramReader::waits_of(const JsonField& record, int stream) const {
  std::vector<trace::Wait> waits;
  if (!record.has("waits")) return waits;
  const std::vector<trace::Stream>& streams = program_->streams;
  std::set<std::uint32_t> awaited;
  for (const JsonField& item : record["waits"].items()) {
    const std::vector<JsonField> pair = item.items(2);
    const std::uint32_t other = pair[0].index(streams.size());
    if (std::cmp_equal(other, stream)) pair[0].refuse("another stream than the step's own");
    if (!awaited.insert(other).second) record["waits"].refuse("at most one for each other stream");
    const auto steps = static_cast<std::uint32_t>(pair[1].integer(1, streams[other].step_count));
    waits.push_back({.stream = other, .steps = steps});
  }
  return waits;
}

void ProgramReader::read_collective(const JsonField& record, const Origin& origin,
                                    trace::Index group) {
  using enum Collective;
  const int group_size = group_size_of(group);
  // A collective on one rank moves nothing and is never recorded.
  if (group_size < 2) record["group"].refuse("a group of 2 or more ranks");
  const Collective kind = parse_collective(record["collective"].text());
  if (kind == send_recv) record["collective"].refuse("a collective, and not a send");
  trace::Collective collective{
      .group = group, .kind = kind, .type = record["type"].index(trace_->types.size())};
  if (kind == all_reduce || kind == reduce || kind == reduce_scatter) {
    collective.reduction =
        named_in<Reduction>(record["op"], kReductionNames, "sum, avg, max, min or product");
  }
  if (kind == broadcast || kind == reduce)
    collective.root = static_cast<int>(record["root"].index(group_size));
  if (kind == all_to_all) {
    read_split_sizes(record, trace_->types[collective.type], group_size, collective);
  }
  builder_.add_collective(origin, std::move(collective));
}

// Each message is a pair [peer, type]: an index in the group, and the number of a "type" record.
std::vector<trace::Message> ProgramReader::messages_of(const JsonField& list,
                                                       int group_size) const {
  std::vector<trace::Message> messages;
  for (const JsonField& item : list.items()) {
    const std::vector<JsonField> pair = item.items(2);
    messages.push_back({.peer = static_cast<int>(pair[0].index(group_size)),
                        .type = pair[1].index(trace_->types.size())});
  }
  if (!std::ranges::is_sorted(messages, {}, &trace::Message::peer)) list.refuse("sorted by peer");
  return messages;
}

// An exchange is a batch of sends and receives, as in one NCCL group call.
void ProgramReader::read_exchange(const JsonField& record, const Origin& origin,
                                  trace::Index group) {
  const std::vector<trace::Message> sends = messages_of(record["sends"], group_size_of(group));
  const std::vector<trace::Message> receives =
      messages_of(record["receives"], group_size_of(group));
  if (sends.empty() && receives.empty()) internal::refuse("the exchange has no message");
  const auto peers = has_flag(record, "relative") ? trace::Peers::relative : trace::Peers::absolute;
  builder_.add_exchange(origin, group, peers, sends, receives);
}

// In a shift, every rank sends the same distance round the group's ring, and receives the same
// types from that far back. So `peer` holds the distance, and the file lists only the sends.
void ProgramReader::read_shift(const JsonField& record, const Origin& origin, trace::Index group) {
  const std::vector<trace::Message> sends = messages_of(record["sends"], group_size_of(group));
  if (sends.empty() || sends.front().peer == 0 || sends.front().peer != sends.back().peer) {
    record["sends"].refuse("one or more messages, all over the same distance of 1 or more");
  }
  builder_.add_exchange(origin, group, trace::Peers::shift, sends, /*receives=*/sends);
}

}  // namespace twinrank::data
