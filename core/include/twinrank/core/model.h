#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

namespace twinrank {

namespace internal {
struct Architecture;
}

/// The architecture of a decoder-only transformer: the parts of a Hugging Face config.json that
/// decide the time and memory of training. For a model with other kinds of layer, such as latent
/// attention, the fields are only a summary. If you change them, the planner follows them and
/// warns that it leaves those layers out.
struct Model {
  std::string name;
  std::int64_t layers = 0;
  std::int64_t hidden = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  /// The intermediate (FFN) size of a dense layer's MLP.
  std::int64_t intermediate = 0;
  std::int64_t vocabulary = 0;
  /// The length of the learned position embedding, or 0 for rotary embeddings.
  std::int64_t learned_positions = 0;

  /// Whether the MLP has three matrices, as with SwiGLU, instead of two.
  bool gated = true;
  bool tied_embeddings = false;
  bool qk_norm = false;
  bool norm_bias = false;
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  bool attention_dropout = false;
  bool residual_dropout = false;

  /// For each layer, whether it is an MoE layer. Empty for a dense model.
  std::vector<bool> has_experts;
  std::int64_t experts = 0;
  std::int64_t top_k = 0;
  std::int64_t expert_intermediate = 0;
  /// The intermediate size of the shared expert, which every token passes through. 0 if there is
  /// no shared expert.
  std::int64_t shared_intermediate = 0;

  /// The context length that the model was published with, and its sliding attention window.
  /// 0 means no limit.
  std::int64_t published_context_tokens = 0;
  std::int64_t sliding_window_tokens = 0;
  /// One sentence for each feature in the model's file that the fields above cannot represent.
  std::vector<std::string> unmodelled;

  /// The list of layers, where the fields above cannot hold it. Only twinrank can read it.
  // NOLINTNEXTLINE(readability-redundant-member-init): initialisers may then leave it out unwarned.
  std::shared_ptr<const internal::Architecture> extension = {};

  /// A structured binding has a name for every field but `extension`.
  template <std::size_t kIndex, typename Self>
    requires std::same_as<std::remove_cvref_t<Self>, Model>
  friend auto&& get(Self&& self) {
    using M = Model;
    constexpr std::tuple kFields(
        &M::name, &M::layers, &M::hidden, &M::heads, &M::kv_heads, &M::head_dim, &M::intermediate,
        &M::vocabulary, &M::learned_positions, &M::gated, &M::tied_embeddings, &M::qk_norm,
        &M::norm_bias, &M::qkv_bias, &M::attention_output_bias, &M::mlp_bias, &M::attention_dropout,
        &M::residual_dropout, &M::has_experts, &M::experts, &M::top_k, &M::expert_intermediate,
        &M::shared_intermediate, &M::published_context_tokens, &M::sliding_window_tokens,
        &M::unmodelled);
    return std::forward<Self>(self).*std::get<kIndex>(kFields);
  }
};

}  // namespace twinrank

template <>
struct std::tuple_size<twinrank::Model> : std::integral_constant<std::size_t, 26> {};
template <std::size_t kIndex>
struct std::tuple_element<kIndex, twinrank::Model>
    : std::remove_reference<decltype(get<kIndex>(std::declval<twinrank::Model>()))> {};
