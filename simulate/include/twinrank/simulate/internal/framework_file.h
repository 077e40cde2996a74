#pragma once

#include <cstddef>

namespace twinrank::simulate {

/// The size limit for a framework's TOML file. The TOML library frees nested tables recursively, so
/// this also bounds its stack.
constexpr std::size_t kMostFrameworkBytes = std::size_t{16} << 10;

}  // namespace twinrank::simulate
