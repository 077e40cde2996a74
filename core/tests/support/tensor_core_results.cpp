// Reads the published files of results that were measured on A100, H100 and B200 tensor cores.

#include "support/tensor_core_results.h"

#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <stdexcept>

#include "twinrank/core/internal/arithmetic.h"
#include "twinrank/core/internal/number_format.h"

namespace twinrank::test {
namespace {

constexpr std::size_t kCasesInAFile = 5000;

/// How the files name a type, and how their words are converted to float32.
struct FileFormat {
  const char* suffix;
  std::function<float(std::uint16_t)> widen;
};

FileFormat file_format_of(DType dtype) {
  if (dtype == DType::float8_e4m3fn) return {"e4m3", internal::E4m3Codes::widen};
  if (dtype == DType::float8_e5m2) return {"e5m2", internal::E5m2Codes::widen};
  return internal::visit_float(
      dtype,
      [](internal::Float32) -> FileFormat {
        throw std::invalid_argument("no tensor-core results were measured for float32");
      },
      [](internal::BFloat16) { return FileFormat{"bf16", portable::from_bfloat16}; },
      [](internal::Float16) { return FileFormat{"fp16", portable::from_float16}; });
}

/// Appends one file's cases of d = c + dot(a, b) to `blocks`. A case is a list of hexadecimal
/// words: `terms` values of a, as many of b, and then the float32 values c and d.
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
  if (is_float8(dtype)) {
    add_cases(fmt::format("{}/h100_{}.txt", folder, file_format_of(dtype).suffix), /*terms=*/32,
              dtype, blocks);
    return blocks;
  }
  for (const char* gpu : is_ampere ? std::vector{"a100"} : std::vector{"h100", "b200"}) {
    add_cases(fmt::format("{}/{}_{}.txt", folder, gpu, file_format_of(dtype).suffix),
              terms_per_block, dtype, blocks);
  }
  return blocks;
}

}  // namespace twinrank::test
