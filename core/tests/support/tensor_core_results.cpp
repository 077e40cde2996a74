// Reads the published files of results that were measured on A100, H100 and B200 tensor cores.

#include "support/tensor_core_results.h"

#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>

#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/number_format.h"

namespace twinrank::test {
namespace {

constexpr std::size_t kCasesInAFile = 5000;

/// How the files name a type, and how their 16-bit words are converted to float32.
struct FileFormat {
  const char* suffix;
  float (*widen)(std::uint16_t);
};

FileFormat file_format_of(DType dtype) {
  return internal::visit_float(
      dtype,
      [](internal::Float32) -> FileFormat {
        throw std::invalid_argument("no tensor-core results were measured for float32");
      },
      [](internal::BFloat16) { return FileFormat{"bf16", portable::from_bfloat16}; },
      [](internal::Float16) { return FileFormat{"fp16", portable::from_float16}; });
}

/// Appends one file's cases of d = c + dot(a, b) to `blocks`. A case is a list of hexadecimal
/// words: `terms` 16-bit values of a, as many of b, and then the float32 values c and d.
void add_cases(const std::string& path, std::size_t terms, DType dtype, MeasuredBlocks& blocks) {
  std::ifstream file(path);
  const std::vector<std::uint32_t> words(std::istream_iterator<std::uint32_t>(file >> std::hex),
                                         {});
  if (words.size() != kCasesInAFile * ((2 * terms) + 2)) {
    throw std::runtime_error(fmt::format("{} does not hold {} cases", path, kCasesInAFile));
  }
  const auto widen = file_format_of(dtype).widen;
  for (auto word = words.begin(); word != words.end();) {
    for (std::vector<float>* operand : {&blocks.a, &blocks.b}) {
      for (std::size_t k = 0; k < terms; ++k) {
        operand->push_back(widen(static_cast<std::uint16_t>(*word++)));
      }
    }
    blocks.c.push_back(portable::from_bits(*word++));
    blocks.d.push_back(portable::from_bits(*word++));
  }
}

}  // namespace

MeasuredBlocks measured_blocks(Arithmetic arithmetic, DType dtype) {
  const char* folder = std::getenv("TWINRANK_TENSOR_CORE_RESULTS");
  if (folder == nullptr || !std::filesystem::is_directory(folder)) return {};
  const bool is_ampere = arithmetic == Arithmetic::ampere;
  const std::size_t terms_per_block = is_ampere ? 8 : 16;
  MeasuredBlocks blocks;
  for (const char* gpu : is_ampere ? std::vector{"a100"} : std::vector{"h100", "b200"}) {
    add_cases(fmt::format("{}/{}_{}.txt", folder, gpu, file_format_of(dtype).suffix),
              terms_per_block, dtype, blocks);
  }
  return blocks;
}

}  // namespace twinrank::test
