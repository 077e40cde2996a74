#include "support/tensor_core_results.h"

#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>

#include "twinrank/core/internal/arithmetic.h"

namespace twinrank::test {
namespace {

constexpr std::size_t kCasesInAFile = 5000;

void add_cases(const std::string& path, std::size_t terms, DType dtype, MeasuredBlocks& blocks) {
  std::ifstream file(path);
  const std::vector<std::uint32_t> words(std::istream_iterator<std::uint32_t>(file >> std::hex),
                                         {});
  if (words.size() != kCasesInAFile * ((2 * terms) + 2)) {
    throw std::runtime_error(fmt::format("{} does not hold {} cases", path, kCasesInAFile));
  }
  const auto widen = dtype == DType::float16 ? portable::from_float16 : portable::from_bfloat16;
  for (auto word = words.begin(); word != words.end();) {
    for (std::size_t k = 0; k < 2 * terms; ++k) {
      (k < terms ? blocks.a : blocks.b).push_back(widen(static_cast<std::uint16_t>(*word++)));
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
  MeasuredBlocks blocks;
  for (const char* gpu : is_ampere ? std::vector{"a100"} : std::vector{"h100", "b200"}) {
    add_cases(fmt::format("{}/{}_{}.txt", folder, gpu, dtype == DType::float16 ? "fp16" : "bf16"),
              is_ampere ? 8 : 16, dtype, blocks);
  }
  return blocks;
}

}  // namespace twinrank::test
