// mma.m16n8k16, with the PTX manual's fragments. The manual leaves the sum's rounding open, so that
// follows Khattak and Mikaitis (arXiv:2512.07004), here in integers alone.

#include <algorithm>

#include "interpreter/opcodes.h"
#include "settings.h"

namespace twinrank::emulator {
namespace {

constexpr int kMmaRows = 16;
constexpr int kMmaColumns = 8;
constexpr int kMmaDepth = 16;

struct Format {
  int fraction_bits;
  int exponent_bits;
};

constexpr Format kSingle{23, 8};
constexpr std::array<Format, 2> kOperandFormats = {{{10, 5}, {7, 8}}};

struct Generation {
  int products_at_once;
  int kept_fraction_bits;
  int lowest_exponent;
};

Generation generation() {
  const int capability = settings().compute_capability;
  if (capability >= 110) throw Violation("the tensor cores of this generation are not emulated");
  return capability < 90 ? Generation{8, 24, -132} : Generation{16, 25, -133};
}

/// Exponents that no finite number has, nor any product of two.
constexpr int kZeroExponent = -2000;
constexpr int kSpecialExponent = 5000;

/// digits x 2^(exponent - fraction bits). An infinity's digits are its sign, and a NaN's are 0.
struct Number {
  Number() = default;
  Number(Bits bits, Format format) {
    const int all_ones = (1 << format.exponent_bits) - 1;
    const int field = static_cast<int>(bits >> format.fraction_bits) & all_ones;
    digits = static_cast<int>(bits) & ((1 << format.fraction_bits) - 1);
    exponent = std::max(field, 1) - (all_ones / 2);
    if (field == all_ones) {
      digits = digits == 0 ? 1 : 0;
      exponent = kSpecialExponent;
    } else if (field != 0) {
      digits += 1 << format.fraction_bits;
    } else if (digits == 0) {
      exponent = kZeroExponent;
    }
    if (((bits >> (format.fraction_bits + format.exponent_bits)) & 1) != 0) digits = -digits;
  }

  int digits = 0;
  int exponent = kZeroExponent;
};

/// One row of A, or one column of B.
struct Line {
  void set_pair(int first, Bits pair, Format format) {
    for (int k = first; k < first + 2; ++k, pair >>= 16) {
      const Number number(pair, format);
      digits[k] = number.digits;
      exponents[k] = number.exponent;
    }
  }

  std::array<int, kMmaDepth> digits;
  std::array<int, kMmaDepth> exponents;
};

constexpr Bits kSingleNan = 0x7fffffff;
constexpr Bits kSingleInfinity = 0x7f800000;
constexpr Bits kSingleSign = 0x80000000;

/// count x 2^exponent, cut short to a float32.
Bits pack_single(std::int64_t count, int exponent) {
  const auto magnitude = static_cast<Bits>(std::abs(count));
  const int leading = std::max(exponent + static_cast<int>(std::bit_width(magnitude)) - 1, -126);
  const int dropped = leading - kSingle.fraction_bits - exponent;
  const Bits digits = dropped >= 0 ? magnitude >> dropped : magnitude << -dropped;
  if (digits == 0) return 0;
  // A normal number's leading digit adds the last 1 to its exponent's field.
  const Bits bits = (static_cast<Bits>(leading + 126) << kSingle.fraction_bits) + digits;
  return (count < 0 ? kSingleSign : 0) | std::min(bits, kSingleInfinity);
}

template <int kProducts>
Bits special_sum(const Line& a, const Line& b, int first, Number c) {
  bool has_positive = false;
  bool has_negative = false;
  const auto note = [&](int digits, int exponent) {
    if (exponent < kSpecialExponent / 2) return;
    // A NaN, or an infinity times 0, counts as both.
    has_positive |= digits >= 0;
    has_negative |= digits <= 0;
  };
  note(c.digits, c.exponent);
  for (int k = first; k < first + kProducts; ++k) {
    note(a.digits[k] * b.digits[k], a.exponents[k] + b.exponents[k]);
  }
  if (has_positive && has_negative) return kSingleNan;
  return kSingleInfinity | (has_negative ? kSingleSign : 0);
}

template <int kProducts>
Bits fused_sum(const Line& a, const Line& b, int first, Bits start, Format format,
               const Generation& core) {
  const Number c(start, kSingle);
  int top = std::max(c.exponent, core.lowest_exponent);
  for (int k = first; k < first + kProducts; ++k)
    top = std::max(top, a.exponents[k] + b.exponents[k]);
  if (top > kSpecialExponent / 2) return special_sum<kProducts>(a, b, first, c);

  const auto aligned = [&](int digits, int fraction_bits, int exponent) {
    const int magnitude = (std::abs(digits) << (core.kept_fraction_bits - fraction_bits)) >>
                          std::min(top - exponent, 31);
    return digits < 0 ? -magnitude : magnitude;
  };
  std::int64_t total = aligned(c.digits, kSingle.fraction_bits, c.exponent);
  for (int k = first; k < first + kProducts; ++k) {
    total += aligned(a.digits[k] * b.digits[k], 2 * format.fraction_bits,
                     a.exponents[k] + b.exponents[k]);
  }
  return pack_single(total, top - core.kept_fraction_bits);
}

/// The operands are four registers of D, four of A, two of B and four of C.
void multiply_matrices(Warp& warp, const Instruction& in, Mask active) {
  require_whole_warp(active);
  const Format format = kOperandFormats.at(in.variant);
  const Generation core = generation();
  std::array<Line, kMmaRows> a{};
  std::array<Line, kMmaColumns> b{};
  std::array<Lanes, 4> c{};
  for (int i = 0; i < 4; ++i) {
    c[i] = warp.operand(in, 10 + i);
    for (int lane = 0; lane < kWarpLanes; ++lane) {
      const int group = lane / 4;
      const int pair = lane % 4 * 2;
      a[group + (i % 2 * 8)].set_pair(pair + (i / 2 * 8), warp.operand(in, 4 + i)[lane], format);
      if (i < 2) b[group].set_pair(pair + (i * 8), warp.operand(in, 8 + i)[lane], format);
    }
  }
  for (int i = 0; i < 4; ++i) {
    for (int lane = 0; lane < kWarpLanes; ++lane) {
      const Line& row = a[(lane / 4) + (i / 2 * 8)];
      const Line& column = b[(lane % 4 * 2) + (i % 2)];
      Bits sum = c[i][lane];
      if (core.products_at_once == kMmaDepth) {
        sum = fused_sum<kMmaDepth>(row, column, 0, sum, format, core);
      } else {
        for (const int first : {0, kMmaDepth / 2}) {
          sum = fused_sum<kMmaDepth / 2>(row, column, first, sum, format, core);
        }
      }
      warp.operand(in, i)[lane] = sum;
    }
  }
}

}  // namespace

std::optional<Meaning> matrix_meaning(Opcode& opcode, Instruction& instruction) {
  if (!opcode.is("mma") || !opcode.take_all({"sync", "aligned", "m16n8k16"})) return std::nullopt;
  // Here the order of the modifiers matters.
  const bool is_half = instruction.text.find(".row.col.f32.f16.f16.f32") != std::string_view::npos;
  const bool is_brain =
      instruction.text.find(".row.col.f32.bf16.bf16.f32") != std::string_view::npos;
  if (!is_half && !is_brain) return std::nullopt;
  opcode.take_all({"row", "col", "bf16"});
  instruction.variant = is_half ? 0 : 1;
  instruction.flow = Flow::whole_warp;
  return Meaning{multiply_matrices, Instruction::kMostOperands};
}

}  // namespace twinrank::emulator
