// Checks an AttentionConfig's values, and turns the config into what the operations take.

#include "twinrank/core/attention_config.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "attention_spec.h"
#include "twinrank/core/internal/format.h"

namespace twinrank {

AttentionConfig& AttentionConfig::causal(bool causal) {
  causal_ = causal;
  return *this;
}

AttentionConfig& AttentionConfig::softmax_scale(std::optional<float> scale) {
  softmax_scale_ = scale;
  return *this;
}

AttentionConfig& AttentionConfig::sliding_window(std::int64_t tokens) {
  if (tokens < 0) {
    internal::refuse("sliding_window is {}; use a number of tokens, or 0 for no window", tokens);
  }
  sliding_window_ = tokens;
  return *this;
}

AttentionConfig& AttentionConfig::softcap(float softcap) {
  if (softcap < 0 || (softcap != 0 && !std::isnormal(softcap))) {
    internal::refuse("softcap is {}; use a positive number such as 50, or 0 for no cap", softcap);
  }
  softcap_ = softcap;
  return *this;
}

AttentionConfig& AttentionConfig::cu_seqlens(std::vector<std::int64_t> totals) {
  if (const auto descent = std::ranges::is_sorted_until(totals); descent != totals.end()) {
    internal::refuse(
        "cu_seqlens falls from {} to {} at index {}; give running totals of the documents' lengths",
        *(descent - 1), *descent, descent - totals.begin());
  }
  cu_seqlens_ = std::move(totals);
  return *this;
}

internal::AttentionSpec whole_sequence_spec(const AttentionConfig& config, const Tensor& q,
                                            std::int64_t tokens) {
  constexpr internal::TokenRange kEveryToken{0, internal::kUnlimitedTokens};
  const float scale = config.softmax_scale().value_or(default_softmax_scale(q.dim(-1)));
  internal::AttentionSpec spec{
      .mask = {.queries = kEveryToken,
               .keys = kEveryToken,
               .causal = config.causal(),
               .sliding_window = config.sliding_window() < tokens ? config.sliding_window() : 0},
      .scores = internal::ScoreFunction::of(scale, config.softcap())};
  const std::vector<std::int64_t>& totals = config.cu_seqlens();
  if (totals.empty()) return spec;
  if (totals.front() != 0 || totals.back() != tokens) {
    internal::refuse(
        "cu_seqlens runs from {0} to {1}, but the whole sequence has {2} tokens; make cu_seqlens "
        "run from 0 to {2}",
        totals.front(), totals.back(), tokens);
  }
  if (q.dim(0) != 1) {
    internal::refuse(
        "q is {}, but packed documents need a batch of 1; pack the batch into one "
        "sequence",
        q.type());
  }
  spec.cu_seqlens = std::make_shared<const std::vector<std::int64_t>>(totals);
  spec.mask.documents = {spec.cu_seqlens->data(), std::ssize(totals)};
  return spec;
}

}  // namespace twinrank
