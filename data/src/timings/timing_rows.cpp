#include "timings/timing_rows.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "twinrank/core/algorithm.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/number_format.h"
#include "twinrank/core/internal/timing_extension.h"
#include "twinrank/core/internal/units.h"

namespace twinrank::data {
namespace {

using internal::AttentionLibrary;
using internal::Precision;

/// The limit on each size of a kernel.
constexpr std::int64_t kMaxDimension = std::int64_t{1} << 31;
/// A layer's experts are priced one by one.
constexpr std::int64_t kMaxTimedExperts = 4096;
/// Cells are parsed as doubles, which hold integers exactly up to 2^53.
constexpr std::int64_t kMaxCollectiveBytes = std::int64_t{1} << 53;
constexpr int kDeepEpNodeRanks = internal::DeepEpRun::kRanksPerNode;

std::string lower_case(std::string text) {
  for (char& character : text)
    character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return text;
}

/// A timing of an operation that `nearest` only approximates.
Timing extended(const Run& nearest, const internal::TimingExtension& extension) {
  return {.run = nearest, .extension = std::make_shared<internal::TimingExtension>(extension)};
}

/// Reads the operation that one row timed.
class TimedRow {
 public:
  TimedRow(const CsvTable& table, const CsvRow& row) : table_(table), row_(row) {}

  /// A row of any file but DeepEP's.
  Timing operation() const {
    if (table_.has("collective")) return {collective()};
    if (table_.has("q_len")) return attention();
    return table_.has("m") || !table_.has("top_k") ? gemm() : experts();
  }

  /// `exchange` is "dispatch" or "combine". A row has the time of both.
  Timing deepep(const std::string& exchange) const {
    constexpr std::int64_t kMostSms = 1024;
    const auto nodes = static_cast<int>(size("node_num", kMaxWorldSize / kDeepEpNodeRanks));
    const std::int64_t experts = size("num_experts", kMaxTimedExperts);
    const internal::DeepEpRun run{
        .is_combine = exchange == "combine",
        .nodes = nodes,
        .multiprocessors = static_cast<int>(size(exchange + "_sms", kMostSms)),
        .tokens = size("num_token"),
        .hidden = size("hidden_size"),
        .top_k = size("num_topk", experts),
        .experts = experts};
    return extended(CollectiveRun{.collective = Collective::all_to_all,
                                  .ranks = nodes * kDeepEpNodeRanks,
                                  .ranks_per_node = kDeepEpNodeRanks,
                                  .size_bytes = run.tokens * run.hidden},
                    {run});
  }

  /// Absent for a blank cell. Any kernel but cuDNN and FlashAttention-2 counts as the generic one.
  std::optional<AttentionLibrary> attention_library() const {
    std::string name = word("kernel");
    std::erase_if(name, [](unsigned char character) { return std::isalnum(character) == 0; });
    if (name.empty()) return std::nullopt;
    if (name.starts_with("cudnn")) return AttentionLibrary::cudnn;
    const bool is_fa2 = name == "fa2" || name == "flashattention2" || name == "flashattn2";
    return is_fa2 ? AttentionLibrary::fa2 : AttentionLibrary::generic;
  }

 private:
  std::int64_t size(std::string_view column, std::int64_t most = kMaxDimension) const {
    return table_.integer(row_, column, 1, most);
  }
  std::int64_t size_or(std::string_view column, std::int64_t usual,
                       std::int64_t most = kMaxDimension) const {
    return word(column).empty() ? usual : size(column, most);
  }
  std::string word(std::string_view column) const {
    return lower_case(table_.text_or_empty(row_, column));
  }

  Precision precision() const {
    for (const Precision each : {Precision::fp8, Precision::fp8_block, Precision::nvfp4}) {
      if (word("dtype") == precision_name(each)) return each;
    }
    return Precision::unscaled;
  }

  /// Takes float32, bfloat16 or float16, by PyTorch's name or by the usual short one: "fp16" for
  /// float16, and "bf16" for bfloat16. `other_names` are those that the caller takes besides.
  DType dtype(std::string_view other_names) const {
    std::string name = lower_case(table_.text(row_, "dtype"));
    if (name.starts_with("fp")) name.replace(0, 2, "float");
    if (name == "bf16") name = "bfloat16";
    const std::optional<DType> dtype = parse_dtype(name);
    if (!dtype || !is_working_float(*dtype)) {
      table_.refuse(row_, "dtype",
                    fmt::format("use {}{}", other_names, internal::working_float_list()));
    }
    return *dtype;
  }

  DType gemm_dtype() const {
    if (precision() != Precision::unscaled) return DType::float8_e4m3fn;
    return dtype("fp8, fp8_block, nvfp4, ");
  }

  CollectiveRun collective() const {
    CollectiveRun run;
    const std::string name = table_.text(row_, "collective");
    run.collective =
        internal::with_error_context(table_.place(row_), [&] { return parse_collective(name); });
    run.ranks_per_node = static_cast<int>(size("ranks_per_node", kMaxWorldSize));
    run.ranks =
        run.ranks_per_node * static_cast<int>(size("nodes", kMaxWorldSize / run.ranks_per_node));
    run.size_bytes = table_.integer(row_, "bytes", 0, kMaxCollectiveBytes);
    return run;
  }

  Timing gemm() const {
    const GemmRun run{gemm_dtype(), size("m"), size("n"), size("k")};
    if (precision() == Precision::unscaled) return {run};
    return extended(run, {internal::ScaledGemmRun{precision(), run.m, run.n, run.k}});
  }

  Timing attention() const {
    const std::string pass = word("pass");
    if (!pass.empty() && pass != "forward" && pass != "backward")
      table_.refuse(row_, "pass", "use forward or backward");
    const AttentionRun run{.dtype = dtype(""),
                           .batch = size("batch"),
                           .queries = size("q_len"),
                           .keys = size("kv_len"),
                           .heads = size("heads"),
                           .kv_heads = size("kv_heads"),
                           .head_dim = size("head_dim"),
                           .backward = pass == "backward"};
    const internal::LibraryAttentionRun whole{run, size_or("value_dim", run.head_dim),
                                              attention_library()};
    if (!whole.library && whole.value_dim == run.head_dim) return {run};
    return extended(run, {whole});
  }

  /// Reads "balanced", or an exponent from a name such as "power_law_1.2".
  std::optional<double> power_law() const {
    constexpr std::string_view kPrefix = "power_law_";
    constexpr double kMostExponent = 10;
    const std::string routing = word("routing");
    if (routing.empty() || routing == "balanced") return std::nullopt;
    const std::optional<double> exponent =
        routing.starts_with(kPrefix)
            ? internal::parse_quantity(routing.substr(kPrefix.size()), internal::Unit::none)
            : std::nullopt;
    if (!exponent || *exponent < 0 || *exponent > kMostExponent) {
      table_.refuse(row_, "routing",
                    "use balanced, or power_law_ and an exponent up to 10, as in power_law_1.2");
    }
    return exponent;
  }

  Timing experts() const {
    const DType dtype = gemm_dtype();
    if (dtype == DType::float32) {
      table_.refuse(row_, "dtype",
                    "time the experts in bfloat16, float16, fp8, fp8_block or nvfp4");
    }
    const std::int64_t experts = size("experts", kMaxTimedExperts);
    const std::int64_t intermediate = size("intermediate");
    const internal::ExpertsRun run{.precision = precision(),
                                   .tokens = size("tokens"),
                                   .hidden = size("hidden"),
                                   .intermediate = intermediate,
                                   .top_k = size("top_k", experts),
                                   .experts = experts,
                                   .etp = size_or("etp", 1, intermediate),
                                   .ep = size_or("ep", 1, experts),
                                   .power_law = power_law()};
    if (experts % run.ep != 0)
      table_.refuse(row_, "ep", fmt::format("use a divisor of the {} experts", experts));
    // One GEMM with the FLOPs of the three projections.
    return extended(GemmRun{dtype, std::max<std::int64_t>(1, run.tokens * run.top_k / run.ep),
                            3 * intermediate / run.etp, run.hidden},
                    {run});
  }

  const CsvTable& table_;
  const CsvRow& row_;
};

/// DeepEP's timings name a GPU, such as "h100", where other files name a cluster.
std::string cluster_in(const CsvTable& table, const CsvRow& row) {
  const std::string gpu = lower_case(table.text_or_empty(row, "gpu"));
  const bool is_by_gpu = table.has("num_topk") && !table.has("cluster") && !gpu.empty();
  if (!is_by_gpu) return table.text_or_empty(row, "cluster");
  return gpu.starts_with("gb") ? gpu + "-nvl72" : "dgx-" + gpu;
}

/// Adds a timing for each row. `column` has the time, and `operation` reads what was timed.
void add_timings(const CsvTable& table, const std::string& column,
                 const std::function<Timing(const TimedRow&)>& operation,
                 std::vector<Timing>& timings) {
  const char mark = table.decimal_mark(column);
  table.for_each_row([&](const CsvRow& row) {
    if (timings.size() == kMostTimings) {
      internal::refuse("{}: the file has more than {} timings; split the file or shorten it",
                       table.place(row), kMostTimings);
    }
    Timing& timing = timings.emplace_back(operation(TimedRow(table, row)));
    timing.seconds = table.positive_number(row, column, mark) * 1e-6;
    timing.site = table.text_or_empty(row, "site");
    timing.cluster = cluster_in(table, row);
    timing.place = table.place(row);
    // A tiny positive time can underflow to 0 when it is converted to seconds.
    if (timing.seconds == 0) table.refuse(row, column, "use a longer time");
  });
}

/// A note for each attention kernel that has no constants of its own.
std::vector<std::string> notes_on_kernels(const CsvTable& table) {
  std::vector<std::string> notes;
  std::set<std::string> seen = {"generic"};
  table.for_each_row([&](const CsvRow& row) {
    const std::string name = table.text_or_empty(row, "kernel");
    if (TimedRow(table, row).attention_library() != AttentionLibrary::generic) return;
    if (!seen.insert(name).second) return;
    notes.push_back(fmt::format("{}: the kernel {} is not cudnn or fa2, so it counts as generic",
                                table.place(row), internal::in_quotes(name)));
  });
  return notes;
}

}  // namespace

// Each kind of file has a column that the others lack.
bool is_timings_header(const std::vector<std::string>& names) {
  const auto has = [&](const char* name) { return std::ranges::count(names, name) > 0; };
  return names.size() > 1 && (has("collective") || has("q_len") || (has("m") && has("k")) ||
                              has("top_k") || has("dispatch_transmit_us"));
}

TimingFile timings_in(const CsvTable& table) {
  TimingFile file;
  if (table.has("dispatch_transmit_us")) {
    for (const std::string exchange : {"dispatch", "combine"}) {
      add_timings(
          table, exchange + "_transmit_us",
          [&](const TimedRow& row) { return row.deepep(exchange); }, file.timings);
    }
  } else {
    add_timings(table, "time_us", &TimedRow::operation, file.timings);
  }
  if (table.has("q_len") && table.has("kernel")) file.notes = notes_on_kernels(table);
  return file;
}

}  // namespace twinrank::data
