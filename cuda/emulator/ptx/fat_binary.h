#pragma once

// Extracts the PTX from the fat binaries that nvcc embeds in a program. NVIDIA does not document
// the format, so anything unexpected is an error.

#include <string_view>
#include <vector>

namespace twinrank::ptx {

/// One translation unit's PTX for one architecture.
struct Image {
  /// For example, 80 for compute_80.
  int architecture = 0;
  std::string_view text;
};

/// Throws std::runtime_error if there is no PTX, or if it is compressed.
std::vector<Image> images_in_fat_binary(const char* fat_binary);

/// The same for every fat binary in a program or library, given that file's contents.
std::vector<Image> images_in_file(std::string_view contents);

}  // namespace twinrank::ptx
