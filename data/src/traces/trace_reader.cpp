// Reads a trace file: gzip-compressed JSON Lines, with a header and then one record on each line.
// This file reads the header and the tables that all ranks share: call sites, tensor types and
// kernels. program_reader.cpp reads the programs, each of which is what one or more ranks do.
// docs/traces.md gives the format.

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <limits>
#include <memory>
#include <optional>
#include <set>

#include "traces/gzip_lines.h"
#include "traces/program_reader.h"
#include "traces/trace_format.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/data/traces.h"

namespace twinrank::data {
namespace {

constexpr int kNoProgram = -1;

/// Replaces control characters with '?'. Reports print text from the file, which must not be able
/// to send escape sequences to a terminal.
std::string printable_name(std::string name) {
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, '?');
  return name;
}

ParameterValue parameter_in(const JsonField& field) {
  const auto any_integer = [](const JsonField& item) {
    return item.integer(std::numeric_limits<std::int64_t>::min(),
                        std::numeric_limits<std::int64_t>::max());
  };
  if (field.json().is_string()) return printable_name(field.text());
  if (field.json().is_object()) return std::strtod(field["non_finite"].text().c_str(), nullptr);
  if (field.json().is_number_float()) return field.json().get<double>();
  if (!field.json().is_array()) return any_integer(field);
  std::vector<std::int64_t> integers;
  for (const JsonField& item : field.items()) integers.push_back(any_integer(item));
  return integers;
}

trace::GpuScript script_in(const JsonField& field) {
  trace::GpuScript script{.expandable_segments = field["expandable_segments"].flag(),
                          .tokens_per_step = field["tokens_per_step"].count()};
  for (const JsonField& assumption : field["assumptions"].items()) {
    script.assumptions.push_back(printable_name(assumption.text()));
  }
  return script;
}

/// Refuses a file that is not a trace, is of a later version, or has too many records. These checks
/// come first, because any later error calls the file damaged and advises copying it again.
void require_readable_format(const nlohmann::json& header) {
  if (!header.contains("format") || header["format"] != kTraceFormat) {
    internal::refuse(
        "the file is not a trace, as it has no trace's header; give a file that --save-trace "
        "wrote");
  }
  const auto exceeds = [&](const char* key, std::int64_t most) {
    return header.contains(key) && header[key].is_number() &&
           header[key].get<double>() > static_cast<double>(most);
  };
  if (exceeds("version", kTraceVersion)) {
    internal::refuse(
        "the trace has format version {}, and this twinrank reads up to version {}; upgrade "
        "twinrank",
        header["version"].dump(), kTraceVersion);
  }
  if (exceeds("records", kMostTraceRecords)) {
    internal::refuse(
        "the trace has {} records, and the limit is {}; trace fewer steps, or fewer ranks that "
        "differ",
        header["records"].dump(), kMostTraceRecords);
  }
}

class TraceReader {
 public:
  explicit TraceReader(const std::filesystem::path& path) : file_(path) {}

  Trace read_all() {
    const nlohmann::json header = parse(file_.next_line().value_or(""));
    require_readable_format(header);
    at_line(1, [&] { read_header(JsonField(header, "the header")); });
    // The header is line 1, so `line_number - 1` counts the records so far.
    std::int64_t line_number = 1;
    while (const std::optional<std::string_view> line = file_.next_line()) {
      // An editor may have left empty lines at the end.
      if (line->empty() && line_number - 1 == promised_records_) continue;
      at_line(++line_number, [&] {
        if (line_number - 1 > promised_records_)
          internal::refuse("the header promises only {} records", promised_records_);
        const nlohmann::json record = parse(*line);
        if (!record.is_object()) internal::refuse("the line is not a JSON object");
        read_record(JsonField(record, "record"));
      });
    }
    at_line(line_number, [&] { require_complete(line_number - 1); });
    return Trace(trace_);
  }

 private:
  /// Invalid JSON gives a value that is not an object, which the callers refuse.
  static nlohmann::json parse(std::string_view line) {
    return nlohmann::json::parse(line, /*cb=*/nullptr, /*allow_exceptions=*/false);
  }

  /// Calls `read`, and rewords any InputError as damage at that line of the file.
  static void at_line(std::int64_t line_number, const auto& read) {
    try {
      read();
    } catch (const InputError& error) {
      internal::refuse(
          "the trace is damaged at line {}: {}; copy the file again, or save the trace again",
          line_number, error.what());
    }
  }

  void read_header(const JsonField& header) {
    // This only checks the value: there is one version so far, so nothing depends on it.
    header["version"].integer(1, kTraceVersion);
    promised_records_ = header["records"].integer(0, kMostTraceRecords);
    trace_->name = printable_name(header["name"].text());
    trace_->program_of_rank.assign(header["world_size"].integer(1, kMaxWorldSize), kNoProgram);
    for (const auto& [name, value] : header["parameters"].members()) {
      trace_->parameters.set(printable_name(name), parameter_in(value));
    }
    for (const auto& [name, type] : header["input_types"].members()) {
      trace_->input_types.emplace(printable_name(name), type.tensor_type());
    }
    for (const JsonField& warning : header["warnings"].items()) {
      trace_->warnings.push_back(printable_name(warning.text()));
    }
    if (header.has("script")) trace_->script = script_in(header["script"]);
  }

  void read_record(const JsonField& record) {
    const std::string& kind = record["record"].text();
    if (kind == "step") {
      program().read_step(record);
    } else if (kind == "allocation") {
      program().read_allocation(record);
    } else if (kind == "loop") {
      program().read_loop(record);
    } else if (kind == "group") {
      program().read_group(record);
    } else if (kind == "program") {
      begin_program(record["ranks"]);
    } else if (kind == "kernel") {
      trace_->kernels.push_back(record.kernel());
    } else if (kind == "type") {
      add_type(record.tensor_type());
    } else if (kind == "module") {
      trace_->modules.push_back(printable_name(record["name"].text()));
    } else if (kind == "call_site") {
      constexpr std::size_t kUint32Values = std::size_t{1} << 32;
      trace_->call_sites.push_back({.function = printable_name(record["function"].text()),
                                    .file = printable_name(record["file"].text()),
                                    .line = record["line"].index(kUint32Values)});
    } else {
      record["record"].refuse("a known kind of record");
    }
  }

  /// The prediction matches ranks' messages by their types' indices in this table, so no type may
  /// be listed twice.
  void add_type(const TensorType& type) {
    if (!type_names_.insert(to_string(type)).second)
      internal::refuse("type {} is listed twice", type);
    trace_->types.push_back(type);
  }

  /// Starts the program of `ranks`, to which the records up to the next program belong.
  void begin_program(const JsonField& ranks) {
    const std::vector<JsonField> items = ranks.items();
    if (items.empty()) ranks.refuse("one or more ranks");
    std::vector<int> sharing;
    for (const JsonField& item : items) {
      const auto rank = static_cast<int>(item.index(trace_->world_size()));
      int& program = trace_->program_of_rank[rank];
      if (program != kNoProgram) internal::refuse("rank {} has two programs", rank);
      program = static_cast<int>(trace_->programs.size());
      sharing.push_back(rank);
    }
    if (program_) earlier_streams_ += std::ssize(trace_->programs.back().streams);
    if (earlier_streams_ > kMostStreamsInAllPrograms) {
      internal::refuse("the programs so far have {} streams, and the limit is {}", earlier_streams_,
                       kMostStreamsInAllPrograms);
    }
    trace_->programs.push_back({.first_rank = std::ranges::min(sharing)});
    program_.emplace(*trace_, std::move(sharing));
  }

  ProgramReader& program() {
    if (!program_) internal::refuse("the record comes before the first program");
    return *program_;
  }

  void require_complete(std::int64_t records) const {
    if (records < promised_records_)
      internal::refuse("the file ends after {} of its {} records", records, promised_records_);
    const std::vector<int>& programs = trace_->program_of_rank;
    if (const auto missing = std::ranges::find(programs, kNoProgram); missing != programs.end()) {
      internal::refuse("rank {} has no program", missing - programs.begin());
    }
  }

  GzipLineReader file_;
  std::shared_ptr<internal::TraceData> trace_ = std::make_shared<internal::TraceData>();
  std::int64_t promised_records_ = 0;
  /// The streams of the programs before the current one.
  std::int64_t earlier_streams_ = 0;
  std::set<std::string> type_names_;
  std::optional<ProgramReader> program_;
};

}  // namespace

Trace read_trace(const std::filesystem::path& path) {
  return internal::with_error_context(path.string(), [&] { return TraceReader(path).read_all(); });
}

}  // namespace twinrank::data
