// Generators of small random test problems for ring attention and Ulysses attention. Each choice
// lists its simplest value first, and repeats a value to make it more likely. `injects`
// occasionally makes a problem invalid on purpose.

#include <algorithm>

#include "catalogue/generators/case_builder.h"
#include "catalogue/generators/generators.h"
#include "twinrank/core/catalogue.h"

namespace twinrank::validate::generators {
namespace {

/// The longest whole sequence. The reference's time grows with the square of the length.
constexpr std::int64_t kMostTokens = 280;

/// What a rank holds. A chunk is a run of consecutive tokens, of which a zigzag shard has two.
struct ShardSizes {
  std::int64_t tokens = 0;
  std::int64_t chunk_tokens = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
};

/// Gives every rank of one data-parallel replica the same input.
void add_to_replica(CaseBuilder& builder, int first_rank, const char* name, const Array& array) {
  for (int rank = first_rank; rank < first_rank + builder.group_size(); ++rank) {
    builder.problem().inputs[rank].emplace(name, array);
  }
}

/// Windows end on and beside the edges of chunks, of the kernels' tiles, and of the sequence.
std::int64_t choose_window(Choices& choices, std::int64_t chunk, std::int64_t sequence) {
  const std::int64_t edge =
      choices.size("window_edge", {2, chunk, chunk, 2 * chunk, 16, 128, sequence});
  return std::max<std::int64_t>(1, edge + choices.size("window_offset", {0, -1, 1}));
}

/// One replica's cu_seqlens. Boundaries fall anywhere, or on and beside the edges of chunks, and
/// may repeat or be adjacent, which makes documents of no tokens and of one.
std::vector<std::int64_t> choose_boundaries(Choices& choices, int first_rank, std::int64_t chunk,
                                            std::int64_t sequence) {
  const TensorType type{DType::int64, {choices.size("more_documents", {0, 1, 2, 5, 40})}};
  std::vector<std::int64_t> boundaries =
      choices.values("starts", first_rank, type, static_cast<double>(sequence)).integers();
  if (choices.flag("near_chunk_edges") && chunk > 0) {
    const Array offsets = choices.values("start_offsets", first_rank, type, /*spread=*/2);
    for (std::int64_t i = 0; i < std::ssize(boundaries); ++i) {
      const std::int64_t edge = (boundaries[i] + (chunk / 2)) / chunk * chunk;
      boundaries[i] = std::clamp<std::int64_t>(edge + offsets.integer_at(i) - 1, 0, sequence);
    }
  }
  boundaries.insert(boundaries.end(), {0, sequence});
  std::ranges::sort(boundaries);
  return boundaries;
}

/// Gives each replica documents of its own.
void add_documents(CaseBuilder& builder, Choices& choices, const ShardSizes& sizes) {
  const DType dtype = choices.pick("index_type", {DType::int32, DType::int64});
  for (int first = 0; first < builder.world_size(); first += builder.group_size()) {
    std::vector<std::int64_t> boundaries =
        choose_boundaries(choices, first, sizes.chunk_tokens, sizes.tokens * builder.group_size());
    if (builder.injects("unordered")) std::swap(boundaries[1], boundaries.back());
    if (builder.injects("too_long")) ++boundaries.back();
    add_to_replica(builder, first, "cu_seqlens",
                   Array::from_integers({dtype, {std::ssize(boundaries)}}, boundaries));
  }
}

void add_sinks(CaseBuilder& builder, Choices& choices, DType token_type, std::int64_t heads) {
  const TensorType type{choices.flag("float32_sinks") ? DType::float32 : token_type,
                        {builder.injects("extra_sink") ? heads + 1 : heads}};
  // Wide sinks take nearly all of some heads' weight, and nearly none of others'.
  const double spread = choices.pick("sink_spread", {1.0, 5.0});
  for (int first = 0; first < builder.world_size(); first += builder.group_size()) {
    add_to_replica(builder, first, "sinks", choices.values("sinks", first, type, spread));
  }
}

/// Chooses the mask and the scores' features, and adds q, k and v. Returns the type of out.
TensorType add_attention_inputs(CaseBuilder& builder, Choices& choices, const ShardSizes& sizes) {
  // Each feature is in a third of the problems, so that some problems have none and some have all.
  const auto has = [&](const char* feature) { return choices.below(feature, 3) == 2; };
  builder.set("causal", choices.below("causal", 2));
  if (choices.flag("scaled")) {
    builder.set("softmax_scale", choices.pick("scale", {0.25, -0.5, 0.0}));
  }
  if (has("windowed")) {
    builder.set("sliding_window",
                choose_window(choices, sizes.chunk_tokens, sizes.tokens * builder.group_size()));
  }
  if (has("soft_capped")) builder.set("softcap", choices.pick("softcap", {2.0, 50.0, 0.125}));

  std::int64_t batch = choices.size("batch", {1, 1, 1, 2, 2, 0});
  if (has("packed")) {
    batch = builder.injects("packed_batch") ? 2 : 1;
    add_documents(builder, choices, sizes);
  }
  // q is [batch, tokens, heads, head_dim], and k and v have kv_heads in place of heads.
  const TensorType q{choices.float_type(),
                     {batch, sizes.tokens, sizes.heads, choices.size("head_dim", {1, 3, 8, 17})}};
  const Shape k =
      q.shape.with(2, builder.injects("odd_kv_heads") ? sizes.heads + 1 : sizes.kv_heads);
  const std::int64_t value_dim =
      has("other_value_dim") ? choices.size("value_dim", {1, 2, 16, 35}) : q.shape[3];
  builder.add_to_all("q", q);
  builder.add_to_all("k", {q.dtype, k});
  builder.add_to_all("v", {q.dtype, k.with(3, value_dim)});
  if (has("sinks")) add_sinks(builder, choices, q.dtype, sizes.heads);
  return {q.dtype, q.shape.with(3, value_dim)};
}

/// Chooses the ring's layout and sizes, and then does what `add_attention_inputs` does.
TensorType add_ring_inputs(CaseBuilder& builder, Choices& choices) {
  std::int64_t tokens = std::min(choices.size("tokens", {1, 2, 3, 5, 8, 33, 131, 0}),
                                 kMostTokens / builder.world_size());
  const bool is_zigzag = choices.flag("zigzag");
  if (is_zigzag) {
    builder.set("layout", "zigzag");
    // A zigzag shard is two equal chunks, so its length must be even.
    if (!builder.injects("odd_zigzag")) tokens += tokens % 2;
  }
  const std::int64_t kv_heads = choices.size("kv_heads", {1, 2});
  return add_attention_inputs(builder, choices,
                              {.tokens = tokens,
                               .chunk_tokens = is_zigzag ? tokens / 2 : tokens,
                               .heads = kv_heads * choices.size("query_heads", {1, 2, 3}),
                               .kv_heads = kv_heads});
}

Array rounded_to_its_type(const Expected& expected) {
  return Array::from_floats(expected.type,
                            std::vector<float>(expected.values.begin(), expected.values.end()));
}

}  // namespace

Problem ring_attention_forward(Choices& choices) {
  CaseBuilder builder(choices);
  const TensorType out = add_ring_inputs(builder, choices);
  if (choices.flag("backward")) builder.add_to_all("grad_out", out);
  return builder.problem();
}

Problem ring_attention_backward(Choices& choices) {
  CaseBuilder builder(choices);
  const TensorType out = add_ring_inputs(builder, choices);
  // The backward pass takes out and softmax_lse, which must be those of this q, k and v.
  try {
    const Parameters parameters =
        resolve(find_algorithm("ring-attention-forward").parameters, builder.problem().parameters);
    const Answer forward = references::for_each_group(references::ring_attention_forward,
                                                      {parameters, builder.problem().inputs});
    for (int rank = 0; rank < builder.world_size(); ++rank) {
      for (const auto& [name, expected] : forward[rank]) {
        builder.problem().inputs[rank].emplace(name, rounded_to_its_type(expected));
      }
    }
  } catch (const InputError&) {
    // An invalid problem has no forward pass. It must be refused whatever these values are.
    builder.add_to_all("out", out);
    builder.add_to_all("softmax_lse", {DType::float32, {out.shape[0], out.shape[2], out.shape[1]}});
  }
  builder.add_to_all("dout", out);
  return builder.problem();
}

Problem ulysses_attention(Choices& choices) {
  CaseBuilder builder(choices);
  const std::int64_t heads = (builder.group_size() * choices.size("heads", {1, 2})) +
                             (builder.injects("odd_heads") ? 1 : 0);
  std::int64_t kv_heads = std::min(choices.size("kv_heads", {heads, heads, 1, 2, 3}), heads);
  while (heads % kv_heads != 0) --kv_heads;
  // The number of heads grows with the group, so a large world gets a shorter sequence.
  const std::int64_t most_tokens = builder.world_size() <= 2 ? kMostTokens : 100;
  const std::int64_t tokens =
      std::min(choices.size("tokens", {1, 2, 7, 45, 131, 0}),
               std::max<std::int64_t>(1, most_tokens / builder.world_size()));
  const TensorType out = add_attention_inputs(
      builder, choices,
      {.tokens = tokens, .chunk_tokens = tokens, .heads = heads, .kv_heads = kv_heads});
  if (choices.flag("backward")) builder.add_to_all("grad_out", out);
  return builder.problem();
}

}  // namespace twinrank::validate::generators
