// Integers, bits and predicates, and the moves and choices that serve every type.

#include <algorithm>

#include "interpreter/opcodes.h"

namespace twinrank::emulator {
namespace {

using In = const Instruction&;

std::int64_t as_signed(Bits x) { return static_cast<std::int64_t>(x); }
Bits low_ones(Bits count) { return count >= 64 ? ~Bits{0} : (Bits{1} << count) - 1; }
Bits amount(Bits x) { return x & 0xffffffff; }

Bits high_product(In in, Bits a, Bits b) {
  const auto wide = [&](Bits x) -> __uint128_t {
    return in.type.sign != 0 ? __int128_t{as_signed(in.type.widen(x))} : x & in.type.mask;
  };
  return static_cast<Bits>((wide(a) * wide(b)) >> in.type.width);
}

/// The manual leaves division by zero unspecified, and a GPU does not trap.
Bits quotient(In in, Bits a, Bits b) {
  a = in.type.widen(a);
  b = in.type.widen(b);
  if (b == 0) return ~Bits{0};
  if (in.type.sign == 0) return a / b;
  return as_signed(b) == -1 ? -a : as_signed(a) / as_signed(b);
}

std::optional<Meaning> product_meaning(Opcode& op) {
  const bool adds = op.is("mad");
  if (op.take("lo")) {
    return adds ? lanewise([](In, Bits a, Bits b, Bits c) { return (a * b) + c; })
                : lanewise([](In, Bits a, Bits b) { return a * b; });
  }
  if (op.take("wide")) {
    return adds ? lanewise([](In in, Bits a, Bits b, Bits c) {
      return (in.type.widen(a) * in.type.widen(b)) + c;
    })
                : lanewise(
                      [](In in, Bits a, Bits b) { return in.type.widen(a) * in.type.widen(b); });
  }
  if (!adds && op.take("hi")) {
    return lanewise([](In in, Bits a, Bits b) { return high_product(in, a, b); });
  }
  return std::nullopt;
}

std::optional<Meaning> arithmetic_meaning(Opcode& op) {
  if (op.is("add")) return lanewise([](In, Bits a, Bits b) { return a + b; });
  if (op.is("sub")) return lanewise([](In, Bits a, Bits b) { return a - b; });
  if (op.is("neg")) return lanewise([](In, Bits a) { return -a; });
  if (op.is("mul") || op.is("mad")) return product_meaning(op);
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

Bits shift_right(In in, Bits a, Bits by) {
  if (in.type.sign != 0) return as_signed(in.type.widen(a)) >> std::min<Bits>(amount(by), 63);
  return amount(by) >= 64 ? 0 : (a & in.type.mask) >> amount(by);
}

Bits reversed(In in, Bits a) {
  Bits result = 0;
  for (unsigned bit = 0; bit < in.type.width; ++bit) result = (result << 1) | ((a >> bit) & 1);
  return result;
}

Bits field_mask(Bits position, Bits length) {
  return position >= 64 ? 0 : low_ones(length) << position;
}

std::optional<Meaning> bit_field_meaning(Opcode& op, const Type& type) {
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
  if (op.is("bmsk") && op.take("clamp")) {
    return lanewise([](In, Bits position, Bits length) {
      return field_mask(amount(position), amount(length));
    });
  }
  if (op.is("popc")) {
    return lanewise([](In in, Bits a) -> Bits { return std::popcount(a & in.type.mask); });
  }
  if (op.is("clz")) {
    return lanewise(
        [](In in, Bits a) -> Bits { return in.type.width - std::bit_width(a & in.type.mask); });
  }
  if (op.is("brev")) return lanewise([](In in, Bits a) { return reversed(in, a); });
  return std::nullopt;
}

std::optional<Meaning> logic_meaning(Opcode& op) {
  if (op.is("and")) return lanewise([](In, Bits a, Bits b) { return a & b; });
  if (op.is("or")) return lanewise([](In, Bits a, Bits b) { return a | b; });
  if (op.is("xor")) return lanewise([](In, Bits a, Bits b) { return a ^ b; });
  if (op.is("not")) return lanewise([](In, Bits a) { return ~a; });
  if (op.is("shl")) {
    return lanewise([](In, Bits a, Bits by) { return amount(by) >= 64 ? 0 : a << amount(by); });
  }
  if (op.is("shr")) return lanewise([](In in, Bits a, Bits by) { return shift_right(in, a, by); });
  return std::nullopt;
}

/// The variant has a bit for each outcome that satisfies it: 1 less, 2 equal, 4 greater.
std::optional<Meaning> comparison_meaning(Opcode& op, Instruction& instruction) {
  const std::optional<int> relation = op.take_one_of({"lt", "eq", "le", "gt", "ne", "ge"});
  if (!relation) return std::nullopt;
  instruction.variant = *relation + 1;
  return lanewise([](In in, Bits a, Bits b) {
    const Bits outcome =
        Bits{in.type.key(a) >= in.type.key(b)} + Bits{in.type.key(a) > in.type.key(b)};
    return Bits{in.variant} >> outcome;
  });
}

void unpack_halves(Warp& warp, const Instruction& in, Mask active) {
  for_each_lane(active, [&](int lane) {
    const Bits whole = warp.operand(in, 2)[lane];
    warp.operand(in, 0)[lane] = whole;
    warp.operand(in, 1)[lane] = whole >> (in.type.width / 2);
  });
}

/// With three operands, one side is a pair of halves in braces.
Meaning move_meaning(const Instruction& instruction) {
  if (instruction.operand_count != 3) return lanewise([](In, Bits a) { return a; });
  if (instruction.text.find('{') < instruction.text.find(',')) return {unpack_halves, 3};
  return lanewise([](In in, Bits low, Bits high) {
    return (low & low_ones(in.type.width / 2)) | (high << (in.type.width / 2));
  });
}

/// The result may lie in a wider register, which then gets it extended.
Meaning conversion_meaning(const Type& to, Instruction& instruction) {
  if (to.width <= instruction.type.width) instruction.type = to;
  return lanewise([](In in, Bits a) { return in.type.widen(a); });
}

}  // namespace

std::optional<Meaning> integer_meaning(Opcode& opcode, Instruction& instruction) {
  const std::vector<Type>& types = opcode.types();
  if (opcode.is("mov")) return move_meaning(instruction);
  if (opcode.is("selp")) {
    return lanewise([](In, Bits a, Bits b, Bits choice) { return (choice & 1) != 0 ? a : b; });
  }
  if (types.empty() || std::ranges::any_of(types, &Type::is_floating)) return std::nullopt;
  if (opcode.is("cvt") && types.size() == 2) return conversion_meaning(types.front(), instruction);
  if (opcode.is("setp")) return comparison_meaning(opcode, instruction);
  if (const auto meaning = arithmetic_meaning(opcode)) return meaning;
  if (const auto meaning = logic_meaning(opcode)) return meaning;
  return bit_field_meaning(opcode, instruction.type);
}

}  // namespace twinrank::emulator
