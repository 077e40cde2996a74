// Reads CSV files of timings, and passes any other file to the parser of nccl-tests' logs.

#include "twinrank/data/timings.h"

#include <algorithm>
#include <cctype>

#include "files/csv_table.h"
#include "timings/nccl_tests_json.h"
#include "timings/nccl_tests_log.h"
#include "twinrank/core/algorithm.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/number_format.h"
#include "twinrank/data/text_file.h"

namespace twinrank::data {
namespace {

/// The limit on each size of a GEMM or of attention.
constexpr std::int64_t kMaxDimension = std::int64_t{1} << 31;
/// Cells are parsed as doubles, which hold integers exactly up to 2^53.
constexpr std::int64_t kMaxCollectiveBytes = std::int64_t{1} << 53;

/// The header tells the three kinds of file apart: collectives, attention and GEMMs.
bool is_timings_header(const std::vector<std::string>& names) {
  const auto has = [&](const char* name) { return std::ranges::count(names, name) > 0; };
  return names.size() > 1 && (has("collective") || has("q_len") || (has("m") && has("k")));
}

std::string lower_case(std::string text) {
  for (char& character : text)
    character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return text;
}

/// Takes float32, bfloat16 or float16 (the "working floats"), by PyTorch's name or by the usual
/// short one: "fp16" for float16, and "bf16" for bfloat16.
DType dtype_in(const CsvTable& table, const CsvRow& row) {
  std::string name = lower_case(table.text(row, "dtype"));
  if (name.starts_with("fp")) name.replace(0, 2, "float");
  if (name == "bf16") name = "bfloat16";
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype || !is_working_float(*dtype))
    table.refuse(row, "dtype", "use " + internal::working_float_list());
  return *dtype;
}

CollectiveRun collective_in(const CsvTable& table, const CsvRow& row) {
  CollectiveRun run;
  const std::string name = table.text(row, "collective");
  run.collective =
      internal::with_error_context(table.place(row), [&] { return parse_collective(name); });
  run.ranks_per_node = static_cast<int>(table.integer(row, "ranks_per_node", 1, kMaxWorldSize));
  run.ranks = run.ranks_per_node *
              static_cast<int>(table.integer(row, "nodes", 1, kMaxWorldSize / run.ranks_per_node));
  run.size_bytes = table.integer(row, "bytes", 0, kMaxCollectiveBytes);
  return run;
}

/// What a row timed: a collective, a GEMM or attention, according to the file's columns.
Run run_in(const CsvTable& table, const CsvRow& row) {
  if (table.has("collective")) return collective_in(table, row);
  const auto size = [&](const char* column) {
    return table.integer(row, column, 1, kMaxDimension);
  };
  if (!table.has("q_len")) return GemmRun{dtype_in(table, row), size("m"), size("n"), size("k")};
  const std::string pass = lower_case(table.text_or_empty(row, "pass"));
  if (!pass.empty() && pass != "forward" && pass != "backward")
    table.refuse(row, "pass", "use forward or backward");
  return AttentionRun{.dtype = dtype_in(table, row),
                      .batch = size("batch"),
                      .queries = size("q_len"),
                      .keys = size("kv_len"),
                      .heads = size("heads"),
                      .kv_heads = size("kv_heads"),
                      .head_dim = size("head_dim"),
                      .backward = pass == "backward"};
}

std::vector<Timing> timings_in(const CsvTable& table) {
  std::vector<Timing> timings;
  const char mark = table.decimal_mark("time_us");
  table.for_each_row([&](const CsvRow& row) {
    if (timings.size() == kMostTimings) {
      internal::refuse("{}: the file has more than {} timings; split the file or shorten it",
                       table.place(row), kMostTimings);
    }
    timings.push_back({.run = run_in(table, row),
                       .seconds = table.positive_number(row, "time_us", mark) * 1e-6,
                       .site = table.text_or_empty(row, "site"),
                       .cluster = table.text_or_empty(row, "cluster"),
                       .place = table.place(row)});
    // A tiny positive time can underflow to 0 when it is converted to seconds.
    if (timings.back().seconds == 0) table.refuse(row, "time_us", "use a longer time");
  });
  return timings;
}

}  // namespace

TimingFile read_timings(const std::filesystem::path& path, const LogFacts& facts) {
  const std::string text = read_text(path);
  if (is_nccl_tests_json(text)) return parse_nccl_tests_log(text, path, facts);
  const std::optional<CsvTable> table = CsvTable::find(text, path, is_timings_header);
  if (!table) return parse_nccl_tests_log(text, path, facts);
  TimingFile file{.timings = timings_in(*table)};
  if (file.timings.empty())
    file.notes.push_back(path.string() + ": the file has a header but no rows");
  return file;
}

}  // namespace twinrank::data
