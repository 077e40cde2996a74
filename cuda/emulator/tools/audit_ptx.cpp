// twinrank-audit-ptx FILE...: checks every floating-point instruction in the PTX of built programs.
//
// Compiler flags can be overridden, and library functions can bring in approximations, so only the
// instructions show whether a kernel follows docs/arithmetic.md. The audit uses an allow-list,
// because a deny-list would miss any instruction that nobody thought of.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "ptx/fat_binary.h"
#include "ptx/syntax.h"

namespace twinrank::ptx {
namespace {

using namespace std::string_view_literals;

/// These instructions are correctly rounded and keep subnormals. ptxas never fuses instructions
/// that have an explicit rounding mode.
constexpr std::array kCorrectlyRounded = {
    "add.rn.f32"sv,     "sub.rn.f32"sv,     "mul.rn.f32"sv,       "div.rn.f32"sv,
    "rcp.rn.f32"sv,     "sqrt.rn.f32"sv,    "neg.f32"sv,          "abs.f32"sv,
    "cvt.f32.f16"sv,    "cvt.rn.f16.f32"sv, "cvt.rn.f32.s32"sv,   "cvt.rn.f32.u32"sv,
    "cvt.rn.f32.s64"sv, "cvt.rn.f32.u64"sv, "cvt.rn.f16x2.f32"sv, "cvt.rn.bf16x2.f32"sv,
    "cvt.rn.f32.u16"sv};

/// The compiler can also generate these two by itself, from a multiply and an add, or from a
/// compare and a select, which would change the bits. The kernels write them only through
/// portable::fma and portable::max, in core's arithmetic.h. Those functions mark each use by first
/// declaring a register named "intended", since nvcc strips comments.
constexpr std::array kOnlyWhereIntended = {"fma.rn.f32"sv, "max.f32"sv};
constexpr std::string_view kIntended = "intended";

/// Tensor cores do not round as IEEE 754 does, so mma is allowed only in kernels named for them.
constexpr std::array kMmaOpcodes = {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"sv,
                                    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"sv};
/// So is wgmma, with a float32 accumulator. Its shape comes between the prefix and the types.
constexpr std::string_view kWgmmaPrefix = "wgmma.mma_async.sync.aligned.m64n";
constexpr std::array kWgmmaTypes = {"k16.f32.bf16.bf16"sv, "k16.f32.f16.f16"sv,
                                    "k32.f32.e4m3.e4m3"sv, "k32.f32.e4m3.e5m2"sv,
                                    "k32.f32.e5m2.e4m3"sv, "k32.f32.e5m2.e5m2"sv};
constexpr std::string_view kTensorCoreSuffix = "_on_tensor_cores<";

/// These instructions move, compare or select, and change no value unless they have .ftz.
constexpr std::array kNonArithmetic = {"ld"sv, "st"sv, "mov"sv, "selp"sv, "setp"sv};

bool is_among(std::string_view word, const auto& words) {
  return std::ranges::count(words, word) > 0;
}

bool is_floating_type(std::string_view part) {
  return std::ranges::any_of(
      std::array{"f16"sv, "f32"sv, "f64"sv, "bf16"sv, "tf32"sv, "e2m"sv, "e3m"sv, "e4m"sv, "e5m"sv},
      [&](std::string_view type) { return part.starts_with(type); });
}

bool is_allowed(std::string_view opcode, const Tokens& parts, bool is_marked) {
  return is_among(opcode, kCorrectlyRounded) ||
         (is_among(opcode, kOnlyWhereIntended) && is_marked) ||
         (is_among(parts.front(), kNonArithmetic) && !is_among("ftz", parts));
}

bool is_modelled_on_tensor_cores(std::string_view opcode) {
  const auto has_types = [&](std::string_view types) { return opcode.ends_with(types); };
  return is_among(opcode, kMmaOpcodes) ||
         (opcode.starts_with(kWgmmaPrefix) && std::ranges::any_of(kWgmmaTypes, has_types));
}

struct Counts {
  int functions = 0;
  int allowed = 0;
  int refused = 0;
};

/// Counts a function's floating-point instructions, and prints each opcode that is not allowed.
void audit(const Function& function, Counts& counts) {
  std::map<std::string_view, int> refused;
  const bool is_tensor_core_kernel =
      readable_name(function.name).find(kTensorCoreSuffix) != std::string::npos;
  bool marks_next = false;
  for (const Statement& statement : parse_body(function.body)) {
    // The mark applies only to the statement directly after the declaration.
    const bool is_marked =
        std::exchange(marks_next, statement.is_directive() && statement.tokens.back() == kIntended);
    if (!statement.is_instruction()) continue;
    const std::string_view opcode = statement.tokens.at(statement.opcode_index());
    const Tokens parts = opcode_parts(opcode);
    if (std::ranges::none_of(parts, is_floating_type)) continue;
    const bool allowed = is_allowed(opcode, parts, is_marked) ||
                         (is_tensor_core_kernel && is_modelled_on_tensor_cores(opcode));
    if (allowed) {
      ++counts.allowed;
    } else {
      ++refused[opcode];
    }
  }
  ++counts.functions;
  for (const auto& [opcode, count] : refused) {
    counts.refused += count;
    fmt::print("  {} of {}{} in {}\n", count, opcode,
               is_among(opcode, kOnlyWhereIntended) ? " that the compiler generated" : "",
               readable_name(function.name));
  }
}

/// Audits every function in a program or library, and prints a summary.
bool file_passes(const char* path) {
  const std::ifstream file(path, std::ios::binary);
  std::ostringstream buffer;
  if (!(buffer << file.rdbuf())) throw std::runtime_error(fmt::format("cannot read {}", path));
  Counts counts;
  for (const Image& image : images_in_file(buffer.view())) {
    for (const Function& function : parse_module(image.text).functions) audit(function, counts);
  }
  if (counts.functions == 0) throw std::runtime_error(fmt::format("{} has no kernels", path));
  fmt::print("{}: {} floating-point instructions allowed and {} refused, in {} functions\n", path,
             counts.allowed, counts.refused, counts.functions);
  return counts.refused == 0;
}

}  // namespace
}  // namespace twinrank::ptx

// The exit status is 0 if every file passes, 1 if any instruction is refused, and 2 for an error.
int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("name a program or library that nvcc built");
  return std::count_if(argv + 1, argv + argc, twinrank::ptx::file_passes) == argc - 1 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "twinrank-audit-ptx: %s\n", error.what());
  return 2;
}
