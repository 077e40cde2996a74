#pragma once

#include <string_view>

namespace twinrank::data {

/// The comment that explains a key, such as "gemm.wave_loss", or a table, such as "gemm", in the
/// cluster files that twinrank writes. Every key needs one: an unknown key throws
/// std::out_of_range.
std::string_view comment_for_key(std::string_view key);

}  // namespace twinrank::data
