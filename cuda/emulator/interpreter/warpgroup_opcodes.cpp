// The PTX interpreter's warpgroup-wide instructions: wgmma with both operands in shared memory, its
// fence, commit and wait, and setmaxnreg.
//
// Each warp computes its 16 rows when it reaches the wgmma. That cannot differ from computing them
// later, because any use of the accumulators, or any write to the operands, before the wait is
// reported. grid.cpp checks that the four warps ran the same instructions.

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "interpreter/opcodes.h"
#include "interpreter/tensor_core_sum.h"
#include "interpreter/tensor_map.h"
#include "settings.h"

namespace twinrank::emulator {
namespace {

constexpr int kRowsPerWarp = 16;
/// Every wgmma takes this many bytes of K.
constexpr int kStepBytes = 32;

/// The types of A and B as an opcode ends in them. An instruction's variant indexes this table.
struct WgmmaForm {
  std::string_view suffix;
  int terms;
  Format a, b;
};

constexpr std::array kWgmmaForms = {
    WgmmaForm{"f16.f16", 16, kFloat16, kFloat16}, WgmmaForm{"bf16.bf16", 16, kBfloat16, kBfloat16},
    WgmmaForm{"e4m3.e4m3", 32, kE4m3, kE4m3},     WgmmaForm{"e4m3.e5m2", 32, kE4m3, kE5m2},
    WgmmaForm{"e5m2.e4m3", 32, kE5m2, kE4m3},     WgmmaForm{"e5m2.e5m2", 32, kE5m2, kE5m2}};

/// The operands of wgmma.mma_async after D. Only the 16-bit forms have the last two.
enum WgmmaOperand : std::uint8_t {
  a_descriptor,
  b_descriptor,
  adds_to_d,
  a_sign,
  b_sign,
  a_transposed,
  b_transposed
};

/// Requires all lanes to run the instruction with the same operands, and adds it to the history.
void enter_warpgroup_wide(Warp& warp, const Instruction& in, Mask active) {
  require_whole_warp(active);
  constexpr std::uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
  std::uint64_t& history = warp.wgmma.history;
  history = (history + reinterpret_cast<std::uintptr_t>(&in)) * kOddMultiplier;
  for (int i = 0; i < in.operand_count; ++i) {
    // Of a predicate, only the lowest bit is defined.
    const Bits defined = i == adds_to_d ? 1 : ~Bits{0};
    const Lanes& values = warp.operand(in, i);
    if (std::ranges::any_of(values, [&](Bits x) { return ((x ^ values[0]) & defined) != 0; }))
      throw Violation("the lanes of a warp give a warpgroup-wide instruction different operands");
    history = (std::rotl(history, 32) + (values[0] & defined)) * kOddMultiplier;
  }
}

/// An operand in shared memory, as its 64-bit matrix descriptor gives it.
class MatrixDescriptor {
 public:
  explicit MatrixDescriptor(Bits bits)
      : start_(field_bytes(bits, 0)),
        leading_(field_bytes(bits, 16)),
        stride_(field_bytes(bits, 32)) {
    constexpr Bits kDefinedBits = 0xc00e3fff3fff3fff;
    if ((bits & ~kDefinedBits) != 0)
      throw Violation(fmt::format("the matrix descriptor {:#x} sets reserved bits", bits));
    if (bits >> 62 != 1 || ((bits >> 49) & 7) != 0)
      throw Violation("only the 128-byte swizzle with a base offset of 0 is emulated");
    // A pattern that starts anywhere else would need a base offset.
    if (start_ % kPatternBytes >= kSwizzleBytes || stride_ % kPatternBytes != 0) {
      throw Violation(fmt::format(
          "the matrix descriptor {:#x} does not start its swizzle patterns on 1,024 bytes", bits));
    }
  }

  /// The address of byte `k_byte` of a K-major operand's row or column `mn`.
  std::uint32_t k_major(std::uint32_t mn, std::uint32_t k_byte) const {
    return swizzled(start_ + (mn / 8 * stride_) + (mn % 8 * kSwizzleBytes) + k_byte);
  }
  /// The address of an element of a transposed operand, which has 64 elements in 128 bytes.
  std::uint32_t mn_major(std::uint32_t mn, std::uint32_t k) const {
    return swizzled(start_ + (mn / 64 * leading_) + (mn % 64 * 2) + (k / 8 * stride_) +
                    (k % 8 * kSwizzleBytes));
  }

 private:
  static constexpr std::uint32_t kPatternBytes = 8 * kSwizzleBytes;

  static std::uint32_t field_bytes(Bits bits, int position) {
    return ((bits >> position) & 0x3fff) << 4;
  }

  std::uint32_t start_, leading_, stride_;
};

/// The bytes of one row of A, or one column of B.
using OperandBytes = std::array<std::uint8_t, kStepBytes>;

/// Gathers `count` rows or columns from `first` on, and appends the chunks read to `chunks`.
std::vector<OperandBytes> gather_operand(Warp& warp, MatrixDescriptor descriptor,
                                         bool is_transposed, std::uint32_t first,
                                         std::uint32_t count, std::vector<std::uint32_t>& chunks) {
  const auto read = [&](std::uint32_t address) {
    return warp.shared->unrecorded(chunks.emplace_back(address), kChunkBytes);
  };
  std::vector<OperandBytes> vectors(count);
  for (std::uint32_t i = 0; i < count && !is_transposed; ++i) {
    for (std::uint32_t at = 0; at < kStepBytes; at += kChunkBytes)
      std::memcpy(&vectors[i][at], read(descriptor.k_major(first + i, at)), kChunkBytes);
  }
  // A transposed chunk has one term of each of 8 vectors.
  for (std::uint32_t i = 0; i < count && is_transposed; i += 8) {
    for (std::size_t k = 0; k < kStepBytes / 2; ++k) {
      const std::byte* chunk = read(descriptor.mn_major(first + i, k));
      for (std::size_t j = 0; j < 8; ++j) std::memcpy(&vectors[i + j][2 * k], chunk + (2 * j), 2);
    }
  }
  return vectors;
}

template <int kTerms>
struct WgmmaVector : MmaVector<kTerms> {
  WgmmaVector(const OperandBytes& bytes, Format format) : is_zero(bytes == OperandBytes{}) {
    this->exponents.fill(kZeroExponent);
    this->significand.fill(0);
    for (std::size_t k = 0; k < kTerms && !is_zero; ++k) {
      this->set(k, kTerms == kStepBytes ? bytes[k] : bytes[2 * k] | (bytes[(2 * k) + 1] << 8),
                format);
      is_finite &= this->exponents[k] != kSpecialExponent;
    }
  }

  bool is_zero;
  bool is_finite = true;
};

/// A lane's registers of D come in fours for each 8 columns: two adjacent columns of the row
/// lane / 4, and then the same columns 8 rows further down.
template <int kTerms>
void accumulate(Warp& warp, const Instruction& in, const std::vector<OperandBytes>& a,
                const std::vector<OperandBytes>& b, const Generation& model) {
  const WgmmaForm& form = kWgmmaForms.at(in.variant);
  const bool adds = (warp.operand(in, adds_to_d)[0] & 1) != 0;
  std::vector<WgmmaVector<kTerms>> rows;
  rows.reserve(a.size());
  for (const OperandBytes& bytes : a) rows.emplace_back(bytes, form.a);
  for (std::size_t n = 0; n < b.size(); ++n) {
    const WgmmaVector<kTerms> column(b[n], form.b);
    for (std::size_t m = 0; m < kRowsPerWarp; ++m) {
      const Register d = in.accumulators[(n / 8 * 4) + (m / 8 * 2) + (n % 2)];
      Bits& sum = warp.registers[d][(m % 8 * 4) + (n % 8 / 2)];
      sum = adds ? static_cast<std::uint32_t>(sum) : 0;
      // Most of a small problem's tile is padding, whose sums stay +0.
      const bool adds_zeros =
          (rows[m].is_zero && column.is_finite) || (column.is_zero && rows[m].is_finite);
      if (sum == 0 && adds_zeros) continue;
      sum = fused_sum<kTerms, kTerms>(rows[m], column, /*first=*/0, sum,
                                      form.a.fraction_bits + form.b.fraction_bits, model);
    }
  }
}

void claim_accumulators(WgmmaState& state, const Instruction& in) {
  for (const Register d : in.accumulators) {
    WgmmaState::RegisterUse& use = state.registers[d];
    if (use.fences == state.fences)
      throw Violation("no wgmma.fence separates a wgmma from the last use of its accumulators");
    if (use.group > state.finished && use.width != in.accumulators.size())
      throw Violation("a wgmma uses the accumulators of one in flight that has another shape");
    use.group = state.committed + 1;
    use.width = in.accumulators.size();
  }
}

void start_wgmma(Warp& warp, const Instruction& in, Mask active) {
  enter_warpgroup_wide(warp, in, active);
  const auto value = [&](WgmmaOperand operand) {
    return operand < in.operand_count ? warp.operand(in, operand)[0] : 0;
  };
  if (value(a_sign) != 1 || value(b_sign) != 1)
    throw Violation("negated operands are not emulated");
  claim_accumulators(warp.wgmma, in);
  WgmmaState::Reads reads{.group = warp.wgmma.committed + 1};
  const auto a =
      gather_operand(warp, MatrixDescriptor(value(a_descriptor)), value(a_transposed) != 0,
                     warp.index % kWarpgroupWarps * kRowsPerWarp, kRowsPerWarp, reads.chunks);
  const auto b =
      gather_operand(warp, MatrixDescriptor(value(b_descriptor)), value(b_transposed) != 0,
                     /*first=*/0, 2 * in.accumulators.size(), reads.chunks);
  reads.since = warp.shared->clocks().start_wgmma_reads(reads.chunks, warp.index);
  warp.wgmma.reads.push_back(std::move(reads));
  if (kWgmmaForms.at(in.variant).terms == kHopperFloat8.products_per_block) {
    accumulate<kHopperFloat8.products_per_block>(warp, in, a, b, kHopperFloat8);
  } else {
    accumulate<kHopper.products_per_block>(warp, in, a, b, kHopper);
  }
}

void fence_wgmma(Warp& warp, const Instruction& in, Mask active) {
  enter_warpgroup_wide(warp, in, active);
  ++warp.wgmma.fences;
}

void commit_wgmma_group(Warp& warp, const Instruction& in, Mask active) {
  enter_warpgroup_wide(warp, in, active);
  ++warp.wgmma.committed;
}

/// wgmma.wait_group N, which finishes all committed groups but the latest N. The warp's lanes wait
/// together, so one of them can then release the operands for all.
void wait_for_wgmma_groups(Warp& warp, const Instruction& in, Mask active) {
  enter_warpgroup_wide(warp, in, active);
  WgmmaState& state = warp.wgmma;
  state.finished =
      std::max(state.finished, state.committed - static_cast<int>(warp.operand(in, 0)[0]));
  std::erase_if(state.reads, [&](const WgmmaState::Reads& reads) {
    if (reads.group > state.finished) return false;
    warp.shared->clocks().finish_wgmma_reads(reads.chunks, warp.index, reads.since);
    return true;
  });
  warp.shared->pass_warp_barrier(warp.index);
}

/// The shape is m64nNkK, where N follows from the number of accumulators.
std::optional<Semantics> decode_wgmma_product(Opcode& op, Instruction& instruction) {
  const std::size_t columns = 2 * instruction.accumulators.size();
  if (columns == 0 || columns % 8 != 0 || columns > 256) return std::nullopt;
  for (const WgmmaForm& form : kWgmmaForms) {
    const std::string shape = fmt::format("m64n{}k{}", columns, form.terms);
    // The order of the types matters, so they are matched as text.
    if (instruction.text.find(fmt::format(".{}.f32.{}", shape, form.suffix)) ==
        std::string_view::npos)
      continue;
    op.consume(shape);
    for (const std::string_view type : ptx::opcode_parts(form.suffix)) op.consume(type);
    instruction.variant = &form - kWgmmaForms.data();
    return Semantics{.run = start_wgmma, .operands = form.terms == kStepBytes ? 5 : 7};
  }
  return std::nullopt;
}

}  // namespace

void note_register_uses(Warp& warp, const Instruction& instruction) {
  for (const Register operand : std::span(instruction.operands).first(instruction.operand_count)) {
    WgmmaState::RegisterUse& use = warp.wgmma.registers[operand];
    if (use.group > warp.wgmma.finished)
      throw Violation("an accumulator is used while its wgmma is in flight");
    use.fences = warp.wgmma.fences;
  }
}

std::optional<Semantics> decode_warpgroup(Opcode& opcode, Instruction& instruction) {
  if (!opcode.is("wgmma") && !opcode.is("setmaxnreg")) return std::nullopt;
  if (!opcode.consume_all({"sync", "aligned"})) return std::nullopt;
  instruction.flow = Flow::whole_warp;
  // Registers are allocated by ptxas, so setmaxnreg has nothing else to do here.
  if (opcode.is("setmaxnreg") && opcode.consume_one_of({"inc", "dec"}))
    return Semantics{.run = enter_warpgroup_wide, .operands = 1};
  if (opcode.consume("fence")) return Semantics{.run = fence_wgmma, .operands = 0};
  if (opcode.consume("commit_group")) return Semantics{.run = commit_wgmma_group, .operands = 0};
  if (opcode.consume("wait_group")) return Semantics{.run = wait_for_wgmma_groups, .operands = 1};
  return opcode.consume("mma_async") ? decode_wgmma_product(opcode, instruction) : std::nullopt;
}

}  // namespace twinrank::emulator
