// The PTX interpreter's tensor-core instruction, mma.m16n8k16, with the fragment layouts of the PTX
// manual. The manual does not specify how the sum is rounded, so this file follows the model of
// Khattak and Mikaitis (arXiv:2512.07004), which docs/arithmetic.md summarises. In that model a
// *block* is the 8 or 16 consecutive products that the hardware adds before it rounds.
//
// This file uses only integers, and shares no code with twinrank's CPU simulator.

#include <algorithm>

#include "interpreter/opcodes.h"
#include "settings.h"

namespace twinrank::emulator {
namespace {

constexpr int kMmaRows = 16;
constexpr int kMmaColumns = 8;
constexpr int kMmaK = 16;

/// The field widths of a float type.
struct Format {
  int fraction_bits;
  int exponent_bits;
};

constexpr Format kFloat32{.fraction_bits = 23, .exponent_bits = 8};
/// float16 and bfloat16, indexed by the instruction's variant.
constexpr std::array<Format, 2> kOperandFormats = {Format{.fraction_bits = 10, .exponent_bits = 5},
                                                   Format{.fraction_bits = 7, .exponent_bits = 8}};

/// The model's parameters, for Ampere or for Hopper.
struct Generation {
  /// How many products the hardware sums before it rounds.
  int products_per_block;
  /// How many bits each addend keeps below the block's largest exponent.
  int kept_fraction_bits;
  /// The block's largest exponent is raised to at least this value.
  int lowest_exponent;
};

constexpr Generation kAmpere{
    .products_per_block = 8, .kept_fraction_bits = 24, .lowest_exponent = -132};
constexpr Generation kHopper{
    .products_per_block = 16, .kept_fraction_bits = 25, .lowest_exponent = -133};

/// Compute capability 8.x sums as Ampere does, and 9.x and 10.x as Hopper does.
Generation generation() {
  const int capability = settings().compute_capability;
  if (capability >= 110) throw Violation("the tensor cores of this generation are not emulated");
  return capability < 90 ? kAmpere : kHopper;
}

/// Marker exponents for zero, and for infinity or NaN. They are far outside the range of any finite
/// product, and a product with an infinity or a NaN stays special even if the other factor is 0.
constexpr int kZeroExponent = -2000;
constexpr int kSpecialExponent = 5000;

/// The value significand x 2^(exponent - fraction bits), with a signed significand. An infinity has
/// a significand of +1 or -1, and a NaN has 0.
struct UnpackedFloat {
  UnpackedFloat() = default;
  UnpackedFloat(Bits bits, Format format) {
    const int all_ones = (1 << format.exponent_bits) - 1;
    const int field = static_cast<int>(bits >> format.fraction_bits) & all_ones;
    significand = static_cast<int>(bits) & ((1 << format.fraction_bits) - 1);
    // The bias is all_ones / 2. A subnormal has the exponent of the smallest normal number.
    exponent = std::max(field, 1) - (all_ones / 2);
    if (field == all_ones) {
      significand = significand == 0 ? 1 : 0;
      exponent = kSpecialExponent;
    } else if (field != 0) {
      significand += 1 << format.fraction_bits;
    } else if (significand == 0) {
      exponent = kZeroExponent;
    }
    if (((bits >> (format.fraction_bits + format.exponent_bits)) & 1) != 0)
      significand = -significand;
  }

  int significand = 0;
  int exponent = kZeroExponent;
};

/// One row of A, or one column of B.
struct MmaVector {
  /// Sets elements `first` and `first + 1` from the low and high halves of a 32-bit register.
  void set_pair(int first, Bits pair, Format format) {
    for (int k = first; k < first + 2; ++k, pair >>= 16) {
      const UnpackedFloat number(pair, format);
      significand[k] = number.significand;
      exponents[k] = number.exponent;
    }
  }

  std::array<int, kMmaK> significand;
  std::array<int, kMmaK> exponents;
};

constexpr Bits kFloat32Nan = 0x7fffffff;
constexpr Bits kFloat32Infinity = 0x7f800000;
constexpr Bits kFloat32Sign = 0x80000000;

/// Converts count x 2^exponent to float32, rounding toward zero. Overflow gives infinity.
Bits truncate_to_float32(std::int64_t count, int exponent) {
  const auto magnitude = static_cast<Bits>(std::abs(count));
  // The result's exponent is that of the leading 1, but at least -126, where subnormals begin. The
  // bits that lie more than 23 places below that exponent are dropped.
  const int leading = std::max(exponent + static_cast<int>(std::bit_width(magnitude)) - 1, -126);
  const int dropped = leading - kFloat32.fraction_bits - exponent;
  const Bits significand = dropped >= 0 ? magnitude >> dropped : magnitude << -dropped;
  if (significand == 0) return 0;
  // A normal number's leading 1 carries into the exponent field, which completes the bias of 127.
  const Bits bits = (static_cast<Bits>(leading + 126) << kFloat32.fraction_bits) + significand;
  return (count < 0 ? kFloat32Sign : 0) | std::min(bits, kFloat32Infinity);
}

/// The result of a block that has an infinity or a NaN among its inputs.
template <int kProducts>
Bits special_sum(const MmaVector& a, const MmaVector& b, int first, UnpackedFloat c) {
  bool has_positive = false;
  bool has_negative = false;
  const auto include = [&](int significand, int exponent) {
    if (exponent < kSpecialExponent / 2) return;
    // A NaN, or an infinity times 0, counts as an infinity of both signs.
    has_positive |= significand >= 0;
    has_negative |= significand <= 0;
  };
  include(c.significand, c.exponent);
  for (int k = first; k < first + kProducts; ++k) {
    include(a.significand[k] * b.significand[k], a.exponents[k] + b.exponents[k]);
  }
  if (has_positive && has_negative) return kFloat32Nan;
  return kFloat32Infinity | (has_negative ? kFloat32Sign : 0);
}

/// Adds one block of products to the accumulator `start`. Every addend is aligned to the largest
/// exponent and truncated, the addends are summed exactly, and the sum is truncated to float32.
template <int kProducts>
Bits fused_sum(const MmaVector& a, const MmaVector& b, int first, Bits start, Format format,
               const Generation& model) {
  const UnpackedFloat c(start, kFloat32);
  int max_exponent = std::max(c.exponent, model.lowest_exponent);
  for (int k = first; k < first + kProducts; ++k)
    max_exponent = std::max(max_exponent, a.exponents[k] + b.exponents[k]);
  if (max_exponent > kSpecialExponent / 2) return special_sum<kProducts>(a, b, first, c);

  // Returns an addend as a whole number of units of 2^(max_exponent - kept_fraction_bits). A shift
  // by 31 already leaves 0, and a longer shift of an int would be undefined.
  const auto aligned = [&](int significand, int fraction_bits, int exponent) {
    const int magnitude = (std::abs(significand) << (model.kept_fraction_bits - fraction_bits)) >>
                          std::min(max_exponent - exponent, 31);
    return significand < 0 ? -magnitude : magnitude;
  };
  std::int64_t total = aligned(c.significand, kFloat32.fraction_bits, c.exponent);
  for (int k = first; k < first + kProducts; ++k) {
    total += aligned(a.significand[k] * b.significand[k], 2 * format.fraction_bits,
                     a.exponents[k] + b.exponents[k]);
  }
  return truncate_to_float32(total, max_exponent - model.kept_fraction_bits);
}

/// D = A B + C. The operands are four registers of D, four of A, two of B and four of C. The lanes'
/// fragments are first gathered into whole rows of A and columns of B.
void execute_mma(Warp& warp, const Instruction& in, Mask active) {
  require_whole_warp(active);
  const Format format = kOperandFormats.at(in.variant);
  const Generation model = generation();
  // Each 4 adjacent lanes (a group) share a row of A and a column of B, and each lane holds a pair
  // of adjacent values of K. A's odd registers are 8 rows further down. A's last two registers, and
  // B's second, are 8 further along K.
  std::array<MmaVector, kMmaRows> a{};
  std::array<MmaVector, kMmaColumns> b{};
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
  // A lane's registers of C and D are two adjacent columns of its group's row, and then the same
  // columns 8 rows further down.
  for (int i = 0; i < 4; ++i) {
    for (int lane = 0; lane < kWarpLanes; ++lane) {
      const MmaVector& row = a[(lane / 4) + (i / 2 * 8)];
      const MmaVector& column = b[(lane % 4 * 2) + (i % 2)];
      Bits sum = c[i][lane];
      // Hopper sums all 16 products as one block, and Ampere as two blocks of 8.
      if (model.products_per_block == kMmaK) {
        sum = fused_sum<kMmaK>(row, column, /*first=*/0, sum, format, model);
      } else {
        for (const int first : {0, kMmaK / 2}) {
          sum = fused_sum<kMmaK / 2>(row, column, first, sum, format, model);
        }
      }
      warp.operand(in, i)[lane] = sum;
    }
  }
}

}  // namespace

std::optional<Semantics> decode_matrix(Opcode& opcode, Instruction& instruction) {
  if (!opcode.is("mma") || !opcode.consume_all({"sync", "aligned", "m16n8k16"}))
    return std::nullopt;
  // The order of these modifiers matters, so they are matched as text.
  const bool is_float16 =
      instruction.text.find(".row.col.f32.f16.f16.f32") != std::string_view::npos;
  const bool is_bfloat16 =
      instruction.text.find(".row.col.f32.bf16.bf16.f32") != std::string_view::npos;
  if (!is_float16 && !is_bfloat16) return std::nullopt;
  // Opcode treats bf16 as a modifier and not as a type. It comes last here, since a float16 mma
  // lacks it.
  opcode.consume_all({"row", "col", "bf16"});
  instruction.variant = is_float16 ? 0 : 1;
  instruction.flow = Flow::whole_warp;
  return Semantics{execute_mma, Instruction::kMaxOperands};
}

}  // namespace twinrank::emulator
