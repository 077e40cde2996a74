// The PTX interpreter's integer, bitwise and predicate instructions, and its mov and selp of every
// type.
//
// Every register has 64 bits, and the bits above a value's width may hold anything. An instruction
// such as add can ignore them. An instruction whose result depends on them, such as div, first
// extends its operands with `Type::widen`.

#include <algorithm>

#include "interpreter/opcodes.h"

namespace twinrank::emulator {
namespace {

/// The first parameter of every function that `lanewise` applies to each lane.
using In = const Instruction&;

std::int64_t as_signed(Bits x) { return static_cast<std::int64_t>(x); }
Bits low_ones(Bits count) { return count >= 64 ? ~Bits{0} : (Bits{1} << count) - 1; }
/// A shift amount is a 32-bit operand, whatever the width of the shifted value.
Bits shift_amount(Bits x) { return x & 0xffffffff; }

/// mul.hi: the upper half of the double-width product.
Bits multiply_high(In in, Bits a, Bits b) {
  const auto wide = [&](Bits x) -> __uint128_t {
    return in.type.sign != 0 ? __int128_t{as_signed(in.type.widen(x))} : x & in.type.mask;
  };
  return static_cast<Bits>((wide(a) * wide(b)) >> in.type.width);
}

/// PTX leaves the result of division by zero unspecified. A GPU does not trap on that, or on the
/// lowest integer divided by -1, so the host must not either.
Bits quotient(In in, Bits a, Bits b) {
  a = in.type.widen(a);
  b = in.type.widen(b);
  if (b == 0) return ~Bits{0};
  if (in.type.sign == 0) return a / b;
  return as_signed(b) == -1 ? -a : as_signed(a) / as_signed(b);
}

/// mul and mad. They keep the product's lower half (.lo), its upper half (.hi) or all of it
/// (.wide).
std::optional<Semantics> decode_multiply(Opcode& op) {
  const bool adds = op.is("mad");
  if (op.consume("lo")) {
    if (!adds) return lanewise([](In, Bits a, Bits b) { return a * b; });
    return lanewise([](In, Bits a, Bits b, Bits c) { return (a * b) + c; });
  }
  if (op.consume("wide")) {
    if (!adds) {
      return lanewise([](In in, Bits a, Bits b) { return in.type.widen(a) * in.type.widen(b); });
    }
    return lanewise(
        [](In in, Bits a, Bits b, Bits c) { return (in.type.widen(a) * in.type.widen(b)) + c; });
  }
  if (!adds && op.consume("hi")) {
    return lanewise([](In in, Bits a, Bits b) { return multiply_high(in, a, b); });
  }
  return std::nullopt;
}

std::optional<Semantics> decode_arithmetic(Opcode& op) {
  if (op.is("add")) return lanewise([](In, Bits a, Bits b) { return a + b; });
  if (op.is("sub")) return lanewise([](In, Bits a, Bits b) { return a - b; });
  if (op.is("neg")) return lanewise([](In, Bits a) { return -a; });
  if (op.is("mul") || op.is("mad")) return decode_multiply(op);
  if (op.is("div")) return lanewise([](In in, Bits a, Bits b) { return quotient(in, a, b); });
  if (op.is("rem")) {
    return lanewise([](In in, Bits a, Bits b) { return a - (quotient(in, a, b) * b); });
  }
  if (op.is("min")) {
    return lanewise([](In in, Bits a, Bits b) { return in.type.key(a) < in.type.key(b) ? a : b; });
  }
  if (op.is("max")) {
    return lanewise([](In in, Bits a, Bits b) { return in.type.key(a) > in.type.key(b) ? a : b; });
  }
  return std::nullopt;
}

/// An arithmetic shift for a signed type, and otherwise a logical shift. PTX allows a shift by more
/// than the width, which C++ does not.
Bits shift_right(In in, Bits a, Bits by) {
  if (in.type.sign != 0) return as_signed(in.type.widen(a)) >> std::min<Bits>(shift_amount(by), 63);
  return shift_amount(by) >= 64 ? 0 : (a & in.type.mask) >> shift_amount(by);
}

Bits reverse_bits(In in, Bits a) {
  Bits result = 0;
  for (unsigned bit = 0; bit < in.type.width; ++bit) result = (result << 1) | ((a >> bit) & 1);
  return result;
}

Bits field_mask(Bits position, Bits length) {
  return position >= 64 ? 0 : low_ones(length) << position;
}

/// Bit-field insert (bfi), extract (bfe) and mask (bmsk), and the instructions that count or
/// reverse bits. bfi and bfe use only the low 8 bits of the position and of the length.
std::optional<Semantics> decode_bit_field(Opcode& op, const Type& type) {
  if (op.is("bfi")) {
    return lanewise([](In, Bits field, Bits into, Bits position, Bits length) {
      const Bits mask = field_mask(position & 0xff, length & 0xff);
      return (into & ~mask) | ((field << (position & 63)) & mask);
    });
  }
  if (op.is("bfe") && type.sign == 0) {
    return lanewise([](In in, Bits a, Bits position, Bits length) {
      return shift_right(in, a, position & 0xff) & low_ones(length & 0xff);
    });
  }
  if (op.is("bmsk") && op.consume("clamp")) {
    return lanewise([](In, Bits position, Bits length) {
      return field_mask(shift_amount(position), shift_amount(length));
    });
  }
  if (op.is("popc")) {
    return lanewise([](In in, Bits a) -> Bits { return std::popcount(a & in.type.mask); });
  }
  if (op.is("clz")) {
    return lanewise(
        [](In in, Bits a) -> Bits { return in.type.width - std::bit_width(a & in.type.mask); });
  }
  if (op.is("brev")) return lanewise([](In in, Bits a) { return reverse_bits(in, a); });
  return std::nullopt;
}

/// prmt in its default mode. Each 4 bits of the selector pick one of the 8 bytes of `low` and
/// `high`, and their top bit replaces that byte with copies of its sign.
Bits permute_bytes(Bits low, Bits high, Bits selector) {
  const Bits bytes = (high << 32) | (low & 0xffffffff);
  Bits result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const Bits byte = (bytes >> (8 * (selector & 7))) & 0xff;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xff : byte) << (8 * i);
  }
  return result;
}

std::optional<Semantics> decode_logic(Opcode& op) {
  if (op.is("prmt"))
    return lanewise([](In, Bits a, Bits b, Bits c) { return permute_bytes(a, b, c); });
  if (op.is("and")) return lanewise([](In, Bits a, Bits b) { return a & b; });
  if (op.is("or")) return lanewise([](In, Bits a, Bits b) { return a | b; });
  if (op.is("xor")) return lanewise([](In, Bits a, Bits b) { return a ^ b; });
  if (op.is("not")) return lanewise([](In, Bits a) { return ~a; });
  if (op.is("shl")) {
    return lanewise(
        [](In, Bits a, Bits by) { return shift_amount(by) >= 64 ? 0 : a << shift_amount(by); });
  }
  if (op.is("shr")) return lanewise([](In in, Bits a, Bits by) { return shift_right(in, a, by); });
  return std::nullopt;
}

/// setp. `instruction.variant` has one bit for each outcome that makes the comparison true: 1 for
/// less, 2 for equal and 4 for greater. The list below is in the order of those masks, from 1.
std::optional<Semantics> decode_comparison(Opcode& op, Instruction& instruction) {
  const std::optional<int> relation = op.consume_one_of({"lt", "eq", "le", "gt", "ne", "ge"});
  if (!relation) return std::nullopt;
  instruction.variant = *relation + 1;
  return lanewise([](In in, Bits a, Bits b) {
    // The outcome is 0 for less, 1 for equal and 2 for greater. The shift brings its bit down to
    // bit 0, which is the only bit of a predicate that is read.
    const Bits outcome =
        Bits{in.type.key(a) >= in.type.key(b)} + Bits{in.type.key(a) > in.type.key(b)};
    return Bits{in.variant} >> outcome;
  });
}

/// mov {low, high}, whole.
void unpack_halves(Warp& warp, const Instruction& in, Mask active) {
  for_each_lane(active, [&](int lane) {
    const Bits whole = warp.operand(in, 2)[lane];
    warp.operand(in, 0)[lane] = whole;
    warp.operand(in, 1)[lane] = whole >> (in.type.width / 2);
  });
}

/// A mov with three operands packs or unpacks a pair of halves, which is written in braces.
Semantics decode_move(const Instruction& instruction) {
  if (instruction.operand_count != 3) return lanewise([](In, Bits a) { return a; });
  // A brace before the first comma means that the pair is the destination.
  if (instruction.text.find('{') < instruction.text.find(',')) return {unpack_halves, 3};
  return lanewise([](In in, Bits low, Bits high) {
    // NOLINTNEXTLINE(clang-analyzer-core.BitwiseShift): no type is wider than 64 bits.
    return (low & low_ones(in.type.width / 2)) | (high << (in.type.width / 2));
  });
}

/// cvt between integer types. It extends from the narrower of the two types, since the destination
/// register may be wider than the destination type.
Semantics decode_conversion(const Type& to, Instruction& instruction) {
  if (to.width <= instruction.type.width) instruction.type = to;
  return lanewise([](In in, Bits a) { return in.type.widen(a); });
}

}  // namespace

std::optional<Semantics> decode_integer(Opcode& opcode, Instruction& instruction) {
  const std::vector<Type>& types = opcode.types();
  if (opcode.is("mov")) return decode_move(instruction);
  if (opcode.is("selp")) {
    return lanewise([](In, Bits a, Bits b, Bits choice) { return (choice & 1) != 0 ? a : b; });
  }
  if (types.empty() || std::ranges::any_of(types, &Type::is_floating)) return std::nullopt;
  if (opcode.is("cvt") && types.size() == 2) return decode_conversion(types.front(), instruction);
  if (opcode.is("setp")) return decode_comparison(opcode, instruction);
  if (const auto semantics = decode_arithmetic(opcode)) return semantics;
  if (const auto semantics = decode_logic(opcode)) return semantics;
  return decode_bit_field(opcode, instruction.type);
}

}  // namespace twinrank::emulator
