// Synthetic inputs for attention: their shapes, from sizes such as `seq`, and their packed
// documents, from a list of lengths or from a mean length and a seed.

#include "attention_workload.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <optional>

#include "entries.h"
#include "twinrank/core/backend.h"
#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::entries {
namespace {

constexpr std::int64_t kDefaultRingHeads = 4;
/// Every rank that an estimate records reads its replica's whole list of documents.
constexpr std::int64_t kMaxRandomDocuments = std::int64_t{1} << 20;

/// The running totals of `document_lengths`. Throws InputError unless they end at `seq`.
std::vector<std::int64_t> totals_of_lengths(const Parameters& settings) {
  std::vector<std::int64_t> totals = {0};
  for (const std::int64_t length : settings.integers("document_lengths")) {
    if (length > Shape::kMaxElements - totals.back()) {
      internal::refuse("document_lengths add up to more than {} tokens; use shorter documents",
                       Shape::kMaxElements);
    }
    totals.push_back(totals.back() + length);
  }
  if (settings.integer_or("seq", totals.back()) != totals.back()) {
    internal::refuse(
        "document_lengths add up to {} tokens, but seq is {}; give documents that cover the "
        "sequence, or leave seq out",
        totals.back(), settings.integer("seq"));
  }
  return totals;
}

/// Fills `tokens` with documents whose lengths are exponentially distributed, and cuts the last
/// document short, as packing does.
std::vector<std::int64_t> random_totals(internal::Random random, std::int64_t mean_length,
                                        std::int64_t tokens) {
  constexpr std::int64_t kSteps = std::int64_t{1} << 24;
  std::vector<std::int64_t> totals = {0};
  while (totals.back() < tokens) {
    const float uniform = static_cast<float>(1 + random.below(kSteps)) / kSteps;
    const double length = std::round(-portable::log(uniform) * static_cast<double>(mean_length));
    const auto left = static_cast<double>(tokens - totals.back());
    totals.push_back(totals.back() + static_cast<std::int64_t>(std::clamp(length, 1.0, left)));
  }
  return totals;
}

Array cu_seqlens_array(const std::vector<std::int64_t>& totals) {
  return Array::from_integers({DType::int64, {std::ssize(totals)}}, totals);
}

/// One `cu_seqlens` for each data-parallel replica, or one for them all, or none without packing.
std::vector<Array> documents_of_replicas(const Parameters& settings, std::int64_t tokens) {
  const bool is_random = settings.contains("mean_document_length");
  if (is_random && settings.contains("document_lengths")) {
    internal::refuse(
        "document_lengths and mean_document_length both give the documents; leave one out");
  }
  if (!is_random && settings.contains("document_seed")) {
    internal::refuse("document_seed has no effect without mean_document_length; set that too");
  }
  if (settings.contains("document_lengths")) return {cu_seqlens_array(totals_of_lengths(settings))};
  if (!is_random) return {};

  const std::int64_t mean_length = settings.integer("mean_document_length");
  const std::int64_t replicas = settings.integer("dp");
  if (tokens / mean_length > kMaxRandomDocuments / replicas) {
    internal::refuse(
        "mean_document_length is {}, which makes more than {} documents in all; use longer "
        "documents",
        mean_length, kMaxRandomDocuments);
  }
  const auto seed = static_cast<std::uint64_t>(settings.integer_or("document_seed", 0));
  std::vector<Array> documents;
  documents.reserve(replicas);
  for (std::int64_t replica = 0; replica < replicas; ++replica) {
    documents.push_back(
        cu_seqlens_array(random_totals({seed, "cu_seqlens", replica}, mean_length, tokens)));
  }
  return documents;
}

/// One rank's input types, apart from `cu_seqlens`. `gradient` names the output's gradient, and is
/// empty if there is no backward pass.
TensorTypes attention_inputs(Parameters settings, int world_size, std::int64_t default_heads,
                             const std::string& gradient) {
  if (settings.contains("document_lengths"))
    settings.set("seq", totals_of_lengths(settings).back());
  const TensorType q{dtype_setting(settings),
                     {settings.integer("batch"),
                      tokens_per_rank(settings, world_size, /*pieces=*/is_zigzag(settings) ? 2 : 1),
                      settings.integer_or("heads", default_heads), settings.integer("head_dim")}};
  const TensorType k{q.dtype, q.shape.with(2, settings.integer_or("kv_heads", q.shape[2]))};
  const std::int64_t value_dim = settings.integer_or("value_dim", q.shape[3]);
  TensorTypes types{{"q", q}, {"k", k}, {"v", {q.dtype, k.shape.with(3, value_dim)}}};
  if (!gradient.empty()) types.emplace(gradient, TensorType{q.dtype, q.shape.with(3, value_dim)});
  if (settings.flag("sinks")) types.emplace("sinks", TensorType{q.dtype, {q.shape[2]}});
  return types;
}

/// Gives every rank inputs of these types, and its replica's documents.
void set_attention_inputs(const TensorTypes& types, const Parameters& settings,
                          Workload& workload) {
  const int ranks = group_size(settings, workload.world_size);
  const auto documents = std::make_shared<const std::vector<Array>>(
      documents_of_replicas(settings, types.at("q").shape[1] * ranks));
  const auto documents_of = [=](int rank) {
    return (*documents)[rank / ranks % documents->size()];
  };
  const auto types_of = [=](int rank) {
    TensorTypes all = types;
    if (!documents->empty()) all.emplace("cu_seqlens", documents_of(rank).type());
    return all;
  };
  workload.input_types = types_of;
  if (documents->size() <= 1) workload.input_types = SameOnEveryRank{types_of(0)};
  if (!documents->empty()) {
    workload.host_read = [=](std::string_view /*name*/, int rank) { return documents_of(rank); };
  }
  workload.draw_inputs = generate_each_input(
      workload, [=](std::uint64_t seed, const std::string& name, const TensorType& type, int rank) {
        if (name == "cu_seqlens") return documents_of(rank);
        // The sinks are weights, so all ranks have the same ones.
        return internal::Random(seed, name, name == "sinks" ? 0 : rank).array(type);
      });
}

void size_forward(const Parameters& settings, std::int64_t default_heads, Workload& workload) {
  set_attention_inputs(attention_inputs(settings, workload.world_size, default_heads,
                                        settings.flag("backward") ? "grad_out" : ""),
                       settings, workload);
}

/// Generates the inputs of `random_inputs`, and runs the forward pass to get an `out` and a
/// `softmax_lse` that are consistent with them.
std::vector<Arrays> generate_backward_inputs(const Workload& random_inputs, std::uint64_t seed,
                                             const Backend& backend) {
  Problem problem = generate(random_inputs, seed, backend);
  std::vector<Arrays> inputs = problem.inputs;
  for (Arrays& rank_inputs : problem.inputs) rank_inputs.erase("dout");
  Results results = backend.run(entries::ring_attention_forward(), problem);
  for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
    inputs[rank].merge(results.outputs[rank]);
  }
  return inputs;
}

}  // namespace

bool is_zigzag(const Parameters& parameters) {
  return parameters.contains("layout") && parameters.text("layout") == "zigzag";
}

std::vector<Option> attention_sizes(bool with_backward) {
  std::vector<Option> options = {
      count_option("batch", "sequences in the batch", /*fallback=*/1, /*minimum=*/0),
      seq_option(),
      count_option("heads", "query heads; the default is 4, or 2 per rank for Ulysses",
                   /*fallback=*/std::nullopt),
      count_option("kv_heads", "key and value heads, a divisor of heads; the default is heads",
                   /*fallback=*/std::nullopt),
      count_option("head_dim", "size of each query and key head", /*fallback=*/32),
      count_option("value_dim", "size of each value head; the default is head_dim",
                   /*fallback=*/std::nullopt),
      Option{.name = "document_lengths",
             .kind = Option::Kind::integers,
             .help = "pack documents of these lengths, which add up to seq",
             .minimum = 0},
      count_option("mean_document_length",
                   "pack documents of random lengths with this mean, which differ between replicas",
                   /*fallback=*/std::nullopt),
      count_option("document_seed", "seed of the random lengths; the default is 0",
                   /*fallback=*/std::nullopt, /*minimum=*/0),
      flag_option("sinks", "give each head an attention sink"),
      dtype_option()};
  if (with_backward) options.push_back(backward_option());
  return options;
}

void size_ring_forward(const Parameters& settings, Workload& workload) {
  size_forward(settings, kDefaultRingHeads, workload);
}

void size_ulysses(const Parameters& settings, Workload& workload) {
  size_forward(settings, std::int64_t{2} * group_size(settings, workload.world_size), workload);
}

void size_ring_backward(const Parameters& settings, Workload& workload) {
  TensorTypes types = attention_inputs(settings, workload.world_size, kDefaultRingHeads, "dout");
  // Only the inputs so far are random. The forward pass computes the other two.
  Workload random_inputs = workload;
  set_attention_inputs(types, settings, random_inputs);

  const TensorType out = types.at("dout");
  types.emplace("out", out);
  types.emplace("softmax_lse",
                TensorType{DType::float32, {out.shape[0], out.shape[2], out.shape[1]}});
  set_attention_inputs(types, settings, workload);
  workload.draw_inputs = std::bind_front(generate_backward_inputs, std::move(random_inputs));
}

}  // namespace twinrank::entries
