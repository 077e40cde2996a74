// The PTX interpreter's float32 arithmetic, which uses the host's IEEE operations, and its
// conversions. Instructions that approximate, flush subnormals or round other than to nearest even
// are rejected as unknown.

#include <algorithm>
#include <cmath>
#include <limits>

#include "interpreter/opcodes.h"

namespace twinrank::emulator {
namespace {

/// The first parameter of every function that `lanewise` applies to each lane.
using In = const Instruction&;

float as_float(Bits bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }

/// A GPU's float32 arithmetic produces only the canonical NaN.
Bits to_register(float x) { return std::isnan(x) ? 0x7fffffff : std::bit_cast<std::uint32_t>(x); }

/// PTX's max.f32, in which +0 is greater than -0, and a NaN loses to any number.
Bits ptx_max(float a, float b) {
  if (a == b) return to_register(std::signbit(a) ? b : a);
  return to_register(std::fmax(a, b));
}

// float16 (half) has a sign bit, 5 exponent bits with a bias of 15, and 10 fraction bits.
constexpr int kHalfFractionBits = 10;
constexpr int kHalfMinExponent = -14;
constexpr Bits kHalfInfinity = 0x7c00;
constexpr Bits kHalfSignBit = 0x8000;
/// The canonical NaN of both float16 and bfloat16.
constexpr Bits k16BitNan = 0x7fff;

/// Converts exactly. An exponent field of 0 is a subnormal, which lacks the implicit leading 1
/// (worth 1024 units of the fraction), and a field of 31 is an infinity or a NaN.
float from_half(Bits bits) {
  const auto exponent_field = static_cast<int>((bits >> kHalfFractionBits) & 31);
  const auto fraction = static_cast<float>(bits & 1023);
  float magnitude = std::ldexp(exponent_field == 0 ? fraction : 1024 + fraction,
                               std::max(exponent_field - 15, kHalfMinExponent) - kHalfFractionBits);
  if (exponent_field == 31) {
    magnitude = fraction == 0 ? std::numeric_limits<float>::infinity()
                              : std::numeric_limits<float>::quiet_NaN();
  }
  return (bits & kHalfSignBit) != 0 ? -magnitude : magnitude;
}

/// Rounds to nearest even, by counting the value in float16 ulps of its own exponent. A count that
/// rounds up to 2048 carries into the exponent field.
Bits to_half(float x) {
  if (std::isnan(x)) return k16BitNan;
  const Bits sign = std::signbit(x) ? kHalfSignBit : 0;
  if (std::isinf(x)) return sign | kHalfInfinity;
  const int exponent = x == 0 ? kHalfMinExponent : std::max(std::ilogb(x), kHalfMinExponent);
  const auto ulps =
      static_cast<Bits>(std::nearbyint(std::ldexp(std::fabs(x), kHalfFractionBits - exponent)));
  const auto binades = static_cast<Bits>(exponent - kHalfMinExponent);
  return sign | std::min((binades << kHalfFractionBits) + ulps, kHalfInfinity);
}

/// Keeps the upper 16 bits of the float32, and rounds to nearest even. A carry out of the largest
/// finite number gives infinity.
Bits to_bfloat16(float x) {
  if (std::isnan(x)) return k16BitNan;
  const Bits bits = std::bit_cast<std::uint32_t>(x);
  const Bits kept = bits >> 16;
  const Bits dropped = bits & 0xffff;
  constexpr Bits kHalfway = 0x8000;
  const bool rounds_up = dropped > kHalfway || (dropped == kHalfway && kept % 2 == 1);
  return rounds_up ? kept + 1 : kept;
}

/// cvt to f16x2 or bf16x2, which puts the first source in the upper half of the result.
std::optional<Semantics> decode_pair_conversion(Opcode& op) {
  if (!op.consume("rn")) return std::nullopt;
  if (op.consume("f16x2")) {
    return lanewise(
        [](In, Bits a, Bits b) { return (to_half(as_float(a)) << 16) | to_half(as_float(b)); });
  }
  if (!op.consume("bf16x2")) return std::nullopt;
  return lanewise([](In, Bits a, Bits b) {
    return (to_bfloat16(as_float(a)) << 16) | to_bfloat16(as_float(b));
  });
}

/// cvt from float16 to float32, from float32 to float16, or from an integer to float32.
std::optional<Semantics> decode_floating_conversion(Opcode& op, const Type& to, const Type& from) {
  if (!to.is_floating) return std::nullopt;
  if (from.is_floating && from.width == 16 && to.width == 32) {
    return lanewise([](In, Bits a) { return to_register(from_half(a)); });
  }
  if (!op.consume("rn")) return std::nullopt;
  if (from.is_floating && from.width == 32 && to.width == 16) {
    return lanewise([](In, Bits a) { return to_half(as_float(a)); });
  }
  if (from.is_floating || to.width != 32) return std::nullopt;
  return lanewise([](In in, Bits a) {
    const Bits value = in.type.widen(a);
    return to_register(in.type.sign != 0 ? static_cast<float>(static_cast<std::int64_t>(value))
                                         : static_cast<float>(value));
  });
}

/// setp. `instruction.variant` has one bit for each outcome that makes the comparison true: 1 for
/// less, 2 for equal, 4 for greater and 8 for unordered. The list below is in the order of those
/// masks, from 1.
std::optional<Semantics> decode_floating_comparison(Opcode& op, Instruction& instruction) {
  const std::optional<int> relation = op.consume_one_of(
      {"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (!relation) return std::nullopt;
  instruction.variant = *relation + 1;
  return lanewise([](In in, Bits a, Bits b) {
    const float x = as_float(a);
    const float y = as_float(b);
    // Shifts the outcome's bit down to bit 0, which is the only bit of a predicate that is read.
    return Bits{in.variant} >> (std::isunordered(x, y) ? 3 : Bits{x >= y} + Bits{x > y});
  });
}

/// Requires .rn. Without an explicit rounding mode, ptxas may fuse a multiply and an add, so the
/// PTX would not determine the result.
std::optional<Semantics> decode_rounded(Opcode& op) {
  if (!op.consume("rn")) return std::nullopt;
  if (op.is("add"))
    return lanewise([](In, Bits a, Bits b) { return to_register(as_float(a) + as_float(b)); });
  if (op.is("sub"))
    return lanewise([](In, Bits a, Bits b) { return to_register(as_float(a) - as_float(b)); });
  if (op.is("mul"))
    return lanewise([](In, Bits a, Bits b) { return to_register(as_float(a) * as_float(b)); });
  if (op.is("div"))
    return lanewise([](In, Bits a, Bits b) { return to_register(as_float(a) / as_float(b)); });
  if (op.is("rcp")) return lanewise([](In, Bits a) { return to_register(1 / as_float(a)); });
  if (op.is("sqrt"))
    return lanewise([](In, Bits a) { return to_register(std::sqrt(as_float(a))); });
  if (!op.is("fma")) return std::nullopt;
  return lanewise([](In, Bits a, Bits b, Bits c) {
    return to_register(std::fma(as_float(a), as_float(b), as_float(c)));
  });
}

}  // namespace

std::optional<Semantics> decode_floating(Opcode& opcode, Instruction& instruction) {
  const std::vector<Type>& types = opcode.types();
  if (opcode.is("cvt") && types.size() == 2)
    return decode_floating_conversion(opcode, types[0], types[1]);
  if (!instruction.type.is_floating || instruction.type.width != 32) return std::nullopt;
  if (opcode.is("cvt")) return decode_pair_conversion(opcode);
  if (opcode.is("setp")) return decode_floating_comparison(opcode, instruction);
  if (opcode.is("neg")) return lanewise([](In, Bits a) { return to_register(-as_float(a)); });
  if (opcode.is("abs"))
    return lanewise([](In, Bits a) { return to_register(std::fabs(as_float(a))); });
  if (opcode.is("max"))
    return lanewise([](In, Bits a, Bits b) { return ptx_max(as_float(a), as_float(b)); });
  return decode_rounded(opcode);
}

}  // namespace twinrank::emulator
