// Writes a trace file: gzip-compressed JSON Lines, with a header and then one record on each line.
// A program is what one rank does, as a list of steps (kernels, communication and waits), and ranks
// that do the same share one. docs/traces.md gives the format.

#include <cmath>
#include <nlohmann/json.hpp>

#include "traces/gzip_lines.h"
#include "traces/trace_format.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/trace/program.h"
#include "twinrank/data/traces.h"

namespace twinrank::data {
namespace {

using Record = nlohmann::ordered_json;

/// Converts kernels and tensor types to JSON, with one overload for each type of field. Each struct
/// in trace/kernel.h lists its fields and their JSON keys in `each_field`. The overloads are
/// members of a struct so that they can call each other in any order.
struct FieldWriter {
  template <typename T>
  static Record to_json(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else {
      Record object = Record::object();
      if constexpr (requires { T::kKind; }) object["kind"] = T::kKind;
      T::each_field(value, [&]<typename Field>(const char* name, const Field& field,
                                               auto... omitted_if_default) {
        if (sizeof...(omitted_if_default) == 0 || field != Field{}) object[name] = to_json(field);
      });
      return object;
    }
  }
  static Record to_json(DType dtype) { return to_string(dtype); }
  static Record to_json(const Shape& shape) {
    return std::vector<std::int64_t>(shape.sizes().begin(), shape.sizes().end());
  }
  static Record to_json(const TensorType& type) {
    return {{"dtype", to_json(type.dtype)}, {"shape", to_json(type.shape)}};
  }
  static Record to_json(const std::optional<double>& value) {
    return value ? Record(*value) : Record(nullptr);
  }
  template <typename T>
  static Record to_json(const std::vector<T>& values) {
    Record array = Record::array();
    for (const T& value : values) array.push_back(to_json(value));
    return array;
  }
  template <typename... Kinds>
  static Record to_json(const std::variant<Kinds...>& kernel) {
    return std::visit([](const auto& kind) { return to_json(kind); }, kernel);
  }
};

std::int64_t count_records(const internal::TraceData& trace) {
  std::size_t records =
      trace.call_sites.size() + trace.types.size() + trace.kernels.size() + trace.modules.size();
  for (const trace::Program& program : trace.programs) {
    // The 1 is the record that starts the program and lists its ranks.
    records += 1 + program.groups.size() + program.steps.size() + program.loops.size() +
               program.allocations.size();
  }
  return static_cast<std::int64_t>(records);
}

/// JSON has no infinity or NaN, so such a value is written as text inside an object.
Record parameter_json(const ParameterValue& value) {
  const auto* number = std::get_if<double>(&value);
  if (number != nullptr && !std::isfinite(*number))
    return {{"non_finite", fmt::to_string(*number)}};
  return std::visit([](const auto& held) { return Record(held); }, value);
}

Record header_of(const internal::TraceData& trace) {
  Record header = {{"format", kTraceFormat},           {"version", kTraceVersion},
                   {"records", count_records(trace)},  {"name", trace.name},
                   {"world_size", trace.world_size()}, {"parameters", Record::object()},
                   {"input_types", Record::object()},  {"warnings", trace.warnings}};
  for (const auto& [name, value] : trace.parameters.values()) {
    header["parameters"][name] = parameter_json(value);
  }
  for (const auto& [name, type] : trace.input_types) {
    header["input_types"][name] = FieldWriter::to_json(type);
  }
  if (const auto& script = trace.script) {
    header["script"] = {{"expandable_segments", script->expandable_segments},
                        {"tokens_per_step", script->tokens_per_step},
                        {"assumptions", script->assumptions}};
  }
  return header;
}

/// Evenly spaced ranks are written as three numbers, and any other group as a list.
Record group_record(const trace::Group& group) {
  const internal::Members& members = group.identity.members;
  Record record = {{"record", "group"}, {"name", group.identity.name}, {"stream", group.stream}};
  if (group.is_translated) record["translated"] = true;
  const int stride = members.size() > 1 ? members[1] - members[0] : 1;
  if (members == internal::Members(members[0], stride, members.size())) {
    record.update({{"first_rank", members[0]}, {"stride", stride}, {"size", members.size()}});
  } else {
    for (int index = 0; index < members.size(); ++index) record["ranks"].push_back(members[index]);
  }
  return record;
}

/// Several ranks in a row that have the same rows are written as [rows, ranks].
Record split_sizes_json(const trace::SplitSizes& sizes) {
  Record items = Record::array();
  for (const auto& [rows, first, end] : sizes.runs()) {
    items.push_back(end - first == 1 ? Record(rows) : Record::array({rows, end - first}));
  }
  return items;
}

void add_collective_fields(const trace::Collective& collective, Record& record) {
  using enum Collective;
  const Collective kind = collective.kind;
  record["collective"] = to_string(kind);
  record["group"] = collective.group;
  record["type"] = collective.type;
  if (kind == all_reduce || kind == reduce || kind == reduce_scatter) {
    record["op"] = kReductionNames.at(static_cast<std::size_t>(collective.reduction));
  }
  if (kind == broadcast || kind == reduce) record["root"] = collective.root;
  if (kind == all_to_all && collective.is_even()) {
    record["rows"] = collective.send_rows.runs().front().rows;
  }
  if (!collective.is_even()) {
    record["send_rows"] = split_sizes_json(collective.send_rows);
    record["receive_rows"] = split_sizes_json(collective.receive_rows);
  }
}

Record messages_json(std::span<const trace::Message> messages) {
  Record pairs = Record::array();
  for (const auto& [peer, type] : messages) pairs.push_back(Record::array({peer, type}));
  return pairs;
}

void add_exchange_fields(const trace::Program& program, const trace::Exchange& exchange,
                         Record& record) {
  record["group"] = exchange.group;
  record["sends"] = messages_json(program.sends_of(exchange));
  // In a shift, all ranks send the same distance round a ring, so the receives mirror the sends.
  if (!exchange.is_shift()) record["receives"] = messages_json(program.receives_of(exchange));
  if (exchange.peers == trace::Peers::relative) record["relative"] = true;
}

Record step_record(const trace::Program& program, const trace::Step& step, int stream) {
  using enum trace::Step::Kind;
  // `step.detail` is an index among the trace's kernels, or among the program's collectives or
  // exchanges.
  Record record = {{"record", "step"},
                   {"kind", kStepKindNames.at(static_cast<std::size_t>(step.kind))},
                   {"call_site", step.call_site}};
  if (step.kind == kernel) {
    record["kernel"] = step.detail;
    if (step.is_recomputed) record["recomputed"] = true;
  } else if (step.kind == collective) {
    add_collective_fields(program.collectives[step.detail], record);
  } else if (step.kind == exchange) {
    if (program.exchanges[step.detail].is_shift()) record["kind"] = "shift";
    add_exchange_fields(program, program.exchanges[step.detail], record);
  }
  if (!step.communicates() && stream != internal::kComputeStream) record["stream"] = stream;
  for (const trace::Wait& wait : program.waits_of(step)) {
    record["waits"].push_back(Record::array({wait.stream, wait.steps}));
  }
  return record;
}

/// "steps" is how many steps the memory is held for. Memory that is never freed has no such key.
Record allocation_record(const trace::Program& program, std::size_t index) {
  const trace::Allocation& allocation = program.allocations[index];
  Record record = {{"record", "allocation"},
                   {"dtype", to_string(allocation.dtype)},
                   {"elements", std::int64_t{allocation.elements}}};
  if (allocation.end_step != trace::kNone)
    record["steps"] = allocation.end_step - allocation.first_step;
  if (index < program.uses.size()) {
    const trace::AllocationUse& use = program.uses[index];
    record["kind"] = trace::kMemoryKindNames.at(static_cast<std::size_t>(use.kind));
    if (use.module != trace::kNone) record["module"] = use.module;
    if (use.stream != internal::kComputeStream) record["stream"] = use.stream;
  }
  return record;
}

class TraceWriter {
 public:
  explicit TraceWriter(const std::filesystem::path& path) : file_(path) {}

  /// Records refer only to earlier records, so the shared tables come before the programs.
  void write_all(const internal::TraceData& trace) {
    write(header_of(trace));
    for (const auto& [function, file, line] : trace.call_sites) {
      write({{"record", "call_site"}, {"function", function}, {"file", file}, {"line", line}});
    }
    for (const TensorType& type : trace.types) write_as("type", FieldWriter::to_json(type));
    for (const trace::Kernel& kernel : trace.kernels)
      write_as("kernel", FieldWriter::to_json(kernel));
    for (const std::string& name : trace.modules) write({{"record", "module"}, {"name", name}});
    std::vector<std::vector<int>> ranks_by_program(trace.programs.size());
    for (int rank = 0; rank < trace.world_size(); ++rank) {
      ranks_by_program[trace.program_of_rank[rank]].push_back(rank);
    }
    for (std::size_t i = 0; i < trace.programs.size(); ++i) {
      write_program(trace.programs[i], ranks_by_program[i]);
    }
    file_.commit();
  }

 private:
  /// Writes one line. A source file's name can hold bytes that are not UTF-8, which become U+FFFD.
  void write(const Record& record) {
    file_.write_line(record.dump(/*indent=*/-1, /*indent_char=*/' ', /*ensure_ascii=*/false,
                                 Record::error_handler_t::replace));
  }

  void write_as(const char* kind, const Record& fields) {
    Record record = {{"record", kind}};
    record.update(fields);
    write(record);
  }

  /// Each allocation comes just before the first step during which it is held, and each loop just
  /// after its last step.
  void write_program(const trace::Program& program, const std::vector<int>& ranks) {
    write({{"record", "program"}, {"ranks", ranks}});
    for (const trace::Group& group : program.groups) write(group_record(group));
    const std::vector<int> streams = program.stream_by_step();
    auto allocation = program.allocations.begin();
    auto loop = program.loops.begin();
    // The loop goes one past the last step, for allocations that no step follows.
    for (std::size_t step = 0; step <= program.steps.size(); ++step) {
      if (loop != program.loops.end() && loop->end_step == step) {
        write({{"record", "loop"},
               {"steps", loop->end_step - loop->first_step},
               {"rounds", program.steps[loop->first_step].rounds}});
        ++loop;
      }
      for (; allocation != program.allocations.end() && allocation->first_step == step;
           ++allocation) {
        write(allocation_record(program, allocation - program.allocations.begin()));
      }
      if (step < program.steps.size())
        write(step_record(program, program.steps[step], streams[step]));
    }
  }

  GzipLineWriter file_;
};

void require_within_limits(const internal::TraceData& trace) {
  if (const std::int64_t records = count_records(trace); records > kMostTraceRecords) {
    internal::refuse(
        "the trace has {} records, and a file holds at most {}; trace fewer steps, or fewer ranks "
        "that differ",
        records, kMostTraceRecords);
  }
  std::int64_t all_streams = 0;
  for (const trace::Program& program : trace.programs) {
    all_streams += std::ssize(program.streams);
    if (std::ssize(program.streams) > kMostTraceStreams ||
        all_streams > kMostStreamsInAllPrograms) {
      internal::refuse(
          "rank {} has {} streams, and a file holds at most {} for one rank and {} in all; use "
          "fewer groups or tags",
          program.first_rank, program.streams.size(), kMostTraceStreams, kMostStreamsInAllPrograms);
    }
  }
}

/// `Rank::work` accepts infinite amounts, which JSON cannot hold and no cluster can price.
void require_finite_work(const internal::TraceData& trace) {
  for (const trace::Kernel& kernel : trace.kernels) {
    const auto* work = std::get_if<trace::Declared>(&kernel);
    if (work == nullptr) continue;
    if (!std::isfinite(work->flops + work->memory_traffic_bytes + work->seconds.value_or(0))) {
      internal::refuse("a call of Rank::work has {} flops, {} bytes and {} s; give finite amounts",
                       work->flops, work->memory_traffic_bytes, work->seconds.value_or(0));
    }
  }
}

}  // namespace

void write_trace(const std::filesystem::path& path, const Trace& trace) {
  internal::with_error_context(path.string(), [&] {
    require_within_limits(trace.data());
    require_finite_work(trace.data());
  });
  TraceWriter(path).write_all(trace.data());
}

}  // namespace twinrank::data
