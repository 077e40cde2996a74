// float32, by the host's IEEE arithmetic, and its conversions. Instructions that approximate, flush
// or round another way are unknown, since only a GPU could say what they give.

#include <algorithm>
#include <cmath>
#include <limits>

#include "interpreter/opcodes.h"

namespace twinrank::emulator {
namespace {

using In = const Instruction&;

float real(Bits bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }

/// A GPU's arithmetic makes only this NaN.
Bits result(float x) { return std::isnan(x) ? 0x7fffffff : std::bit_cast<std::uint32_t>(x); }

Bits greater(float a, float b) {
  if (a == b) return result(std::signbit(a) ? b : a);
  return result(std::fmax(a, b));
}

constexpr int kHalfFractionBits = 10;
constexpr int kHalfLeastExponent = -14;
constexpr Bits kHalfInfinity = 0x7c00;

float from_half(Bits bits) {
  const auto field = static_cast<int>((bits >> kHalfFractionBits) & 31);
  const auto fraction = static_cast<float>(bits & 1023);
  float magnitude = std::ldexp(field == 0 ? fraction : 1024 + fraction,
                               std::max(field - 15, kHalfLeastExponent) - kHalfFractionBits);
  if (field == 31) {
    magnitude = fraction == 0 ? std::numeric_limits<float>::infinity()
                              : std::numeric_limits<float>::quiet_NaN();
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

/// Counts the value in last places of its binade. A count that rounds up to 2048 carries into the
/// exponent by itself.
Bits to_half(float x) {
  if (std::isnan(x)) return 0x7fff;
  const Bits sign = std::signbit(x) ? 0x8000 : 0;
  if (std::isinf(x)) return sign | kHalfInfinity;
  const int exponent = x == 0 ? kHalfLeastExponent : std::max(std::ilogb(x), kHalfLeastExponent);
  const auto places =
      static_cast<Bits>(std::nearbyint(std::ldexp(std::fabs(x), kHalfFractionBits - exponent)));
  const auto binades = static_cast<Bits>(exponent - kHalfLeastExponent);
  return sign | std::min((binades << kHalfFractionBits) + places, kHalfInfinity);
}

/// Ties go to the even one, and a carry out of the largest number makes an infinity.
Bits to_brain_half(float x) {
  if (std::isnan(x)) return 0x7fff;
  const Bits bits = std::bit_cast<std::uint32_t>(x);
  const Bits kept = bits >> 16;
  const Bits dropped = bits & 0xffff;
  return dropped > 0x8000 || (dropped == 0x8000 && kept % 2 == 1) ? kept + 1 : kept;
}

/// The first source goes to the upper half.
std::optional<Meaning> pair_conversion_meaning(Opcode& op) {
  if (!op.take("rn")) return std::nullopt;
  if (op.take("f16x2")) {
    return lanewise([](In, Bits a, Bits b) { return (to_half(real(a)) << 16) | to_half(real(b)); });
  }
  if (!op.take("bf16x2")) return std::nullopt;
  return lanewise(
      [](In, Bits a, Bits b) { return (to_brain_half(real(a)) << 16) | to_brain_half(real(b)); });
}

std::optional<Meaning> floating_conversion_meaning(Opcode& op, const Type& to, const Type& from) {
  if (!to.is_floating) return std::nullopt;
  if (from.is_floating && from.width == 16 && to.width == 32) {
    return lanewise([](In, Bits a) { return result(from_half(a)); });
  }
  if (!op.take("rn")) return std::nullopt;
  if (from.is_floating && from.width == 32 && to.width == 16) {
    return lanewise([](In, Bits a) { return to_half(real(a)); });
  }
  if (from.is_floating || to.width != 32) return std::nullopt;
  return lanewise([](In in, Bits a) {
    const Bits value = in.type.widen(a);
    return result(in.type.sign != 0 ? static_cast<float>(static_cast<std::int64_t>(value))
                                    : static_cast<float>(value));
  });
}

/// The variant has a bit for each outcome that satisfies it: 1 less, 2 equal, 4 greater, 8
/// unordered.
std::optional<Meaning> floating_comparison_meaning(Opcode& op, Instruction& instruction) {
  const std::optional<int> relation = op.take_one_of(
      {"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (!relation) return std::nullopt;
  instruction.variant = *relation + 1;
  return lanewise([](In in, Bits a, Bits b) {
    const float x = real(a);
    const float y = real(b);
    return Bits{in.variant} >> (std::isunordered(x, y) ? 3 : Bits{x >= y} + Bits{x > y});
  });
}

/// Without a rounding, ptxas may fuse a product and a sum, so their result is not defined.
std::optional<Meaning> rounded_meaning(Opcode& op) {
  if (!op.take("rn")) return std::nullopt;
  if (op.is("add")) return lanewise([](In, Bits a, Bits b) { return result(real(a) + real(b)); });
  if (op.is("sub")) return lanewise([](In, Bits a, Bits b) { return result(real(a) - real(b)); });
  if (op.is("mul")) return lanewise([](In, Bits a, Bits b) { return result(real(a) * real(b)); });
  if (op.is("div")) return lanewise([](In, Bits a, Bits b) { return result(real(a) / real(b)); });
  if (op.is("rcp")) return lanewise([](In, Bits a) { return result(1 / real(a)); });
  if (op.is("sqrt")) return lanewise([](In, Bits a) { return result(std::sqrt(real(a))); });
  if (!op.is("fma")) return std::nullopt;
  return lanewise(
      [](In, Bits a, Bits b, Bits c) { return result(std::fma(real(a), real(b), real(c))); });
}

}  // namespace

std::optional<Meaning> floating_meaning(Opcode& opcode, Instruction& instruction) {
  const std::vector<Type>& types = opcode.types();
  if (opcode.is("cvt") && types.size() == 2)
    return floating_conversion_meaning(opcode, types[0], types[1]);
  if (!instruction.type.is_floating || instruction.type.width != 32) return std::nullopt;
  if (opcode.is("cvt")) return pair_conversion_meaning(opcode);
  if (opcode.is("setp")) return floating_comparison_meaning(opcode, instruction);
  if (opcode.is("neg")) return lanewise([](In, Bits a) { return result(-real(a)); });
  if (opcode.is("abs")) return lanewise([](In, Bits a) { return result(std::fabs(real(a))); });
  if (opcode.is("max"))
    return lanewise([](In, Bits a, Bits b) { return greater(real(a), real(b)); });
  return rounded_meaning(opcode);
}

}  // namespace twinrank::emulator
