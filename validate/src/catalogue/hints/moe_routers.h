#pragma once

// Infers which router an MoE's code has, by trying many on a sample of its tokens.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "catalogue/hints/moe_sample.h"

namespace twinrank::validate::hints {

/// A router's settings, and which of the declared optional inputs the code uses.
struct MoeVariant {
  static MoeVariant of(const Problem& problem);

  /// `declared`, changed to this variant.
  Problem applied_to(const Problem& declared) const;
  std::span<const double> bias_of(const SampledToken& token) const;
  const references::OutputFit& fit_of(const SampledToken& token) const;

  bool operator==(const MoeVariant&) const = default;

  references::RouterSettings router;
  bool has_correction_bias = false;
  bool has_shared_expert = false;
};

/// The inputs that make up the shared expert.
std::vector<std::string> shared_expert_inputs();

/// The number of features in which two variants differ.
std::int64_t changed_features(const MoeVariant& a, const MoeVariant& b);

/// `declared` and every other variant that is tried, ordered by how well they fit the sample.
std::vector<MoeVariant> ranked_variants(std::span<const SampledToken> sample,
                                        const MoeVariant& declared);

}  // namespace twinrank::validate::hints
