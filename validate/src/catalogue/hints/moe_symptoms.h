#pragma once

// A selection bias or a shared expert that was not declared has unknown values, so no run can
// confirm it. Each is recognised by the pattern that it leaves in a sample of tokens.

#include <optional>
#include <span>
#include <string>

#include "catalogue/hints/moe_routers.h"

namespace twinrank::validate::hints {

/// Whether `variant` gives every sampled token's output, if near ties may go either way.
bool explains_sample(std::span<const SampledToken> sample, const MoeVariant& variant);

/// The hint for wrong tokens that another choice of experts explains, if most are of that kind.
std::optional<std::string> describe_rerouting(std::span<const SampledToken> sample,
                                              const MoeVariant& variant);

/// The hint for tokens that have a term beyond the routed experts' sum, if most do.
/// `experts_are_right` means that the routed experts' gradients passed.
std::optional<std::string> describe_extra_term(std::span<const SampledToken> sample,
                                               const MoeVariant& variant, bool experts_are_right);

}  // namespace twinrank::validate::hints
