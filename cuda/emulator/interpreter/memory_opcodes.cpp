// Loads, stores and atomics. Each access is checked for its bounds and its alignment.

#include <fmt/format.h>

#include <cstring>

#include "interpreter/opcodes.h"
#include "settings.h"

namespace twinrank::emulator {
namespace {

/// Where shared and local memory appear among generic addresses.
constexpr Address kSharedWindow = Address{1} << 56;
constexpr Address kLocalWindow = Address{2} << 56;
constexpr Address kOffsetBits = 0xffffffff;

std::byte* within(std::span<std::byte> bytes, Address offset, unsigned size_bytes,
                  const char* what) {
  if (offset + size_bytes > bytes.size()) {
    throw Violation(fmt::format("out of bounds: {} bytes at offset {} of {} bytes of {}",
                                size_bytes, offset, bytes.size(), what));
  }
  return &bytes[offset];
}

Space space_of_generic(Address address) {
  if ((address & ~kOffsetBits) == kSharedWindow) return Space::shared;
  return (address & ~kOffsetBits) == kLocalWindow ? Space::local : Space::global;
}

[[noreturn]] void report_misaligned(Address address, unsigned size_bytes) {
  throw Violation(fmt::format("misaligned: {} bytes at address {:#x}", size_bytes, address));
}

[[gnu::always_inline]] inline std::byte* resolve(Warp& warp, const Instruction& in, int lane,
                                                 Bits base, unsigned size_bytes, bool writes) {
  warp.last_lane = lane;
  const Address address = base + in.offset;
  if ((address & (size_bytes - 1)) != 0) report_misaligned(address, size_bytes);
  const auto offset = static_cast<std::uint32_t>(address);
  switch (in.space == Space::generic ? space_of_generic(address) : in.space) {
    case Space::shared:
      return warp.shared->at(offset, size_bytes, warp.thread(lane), {writes, in.strong});
    case Space::param:
      return within(warp.parameters, offset, size_bytes, "parameters");
    case Space::local: {
      const std::size_t each = warp.local.size() / kWarpLanes;
      return within(std::span(warp.local).subspan(lane * each, each), offset, size_bytes, "stack");
    }
    default:
      return warp.global->at(address, size_bytes, writes);
  }
}

template <typename Element>
struct Transfers {
  static void load(Warp& warp, const Instruction& in, Mask active) {
    const int count = in.operand_count - 1;
    for_each_lane(active, [&](int lane) {
      const std::byte* from =
          resolve(warp, in, lane, warp.operand(in, count)[lane], count * sizeof(Element), false);
      for (int i = 0; i < count; ++i) {
        Element value;
        std::memcpy(&value, from + (i * sizeof value), sizeof value);
        warp.operand(in, i)[lane] = in.type.widen(value);
      }
    });
  }

  static void store(Warp& warp, const Instruction& in, Mask active) {
    const int count = in.operand_count - 1;
    for_each_lane(active, [&](int lane) {
      std::byte* to =
          resolve(warp, in, lane, warp.operand(in, 0)[lane], count * sizeof(Element), true);
      for (int i = 0; i < count; ++i) {
        std::memcpy(to + (i * sizeof(Element)), &warp.operand(in, i + 1)[lane], sizeof(Element));
      }
    });
  }

  static Handler handler(bool stores) { return stores ? store : load; }
};

Handler transfer_handler(unsigned width, bool stores) {
  if (width == 8) return Transfers<std::uint8_t>::handler(stores);
  if (width == 16) return Transfers<std::uint16_t>::handler(stores);
  return width == 32 ? Transfers<std::uint32_t>::handler(stores)
                     : Transfers<std::uint64_t>::handler(stores);
}

enum class Atomic : std::uint8_t { add, exchange, compare_and_swap };

void update_atomically(Warp& warp, const Instruction& in, Mask active) {
  const unsigned size_bytes = in.type.width / 8;
  for_each_lane(active, [&](int lane) {
    std::byte* place = resolve(warp, in, lane, warp.operand(in, 1)[lane], size_bytes, true);
    Bits before = 0;
    std::memcpy(&before, place, size_bytes);
    Bits after = warp.operand(in, 2)[lane];
    if (Atomic{in.variant} == Atomic::add) after += before;
    if (Atomic{in.variant} == Atomic::compare_and_swap) {
      after = before == (after & in.type.mask) ? warp.operand(in, 3)[lane] : before;
    }
    std::memcpy(place, &after, size_bytes);
    warp.operand(in, 0)[lane] = before;
  });
}

void take_space_and_order(Opcode& op, Instruction& instruction) {
  const std::optional<int> space = op.take_one_of({"global", "shared", "local", "param"});
  instruction.space = static_cast<Space>(space.value_or(-1) + 1);
  // Blocks run one after another, so every order and scope is already satisfied.
  instruction.strong = op.take_one_of({"volatile", "relaxed", "acquire", "release"}).has_value();
  op.take_one_of({"cta", "gpu", "sys"});
}

std::optional<Meaning> address_conversion_meaning(Opcode& op, Instruction& instruction) {
  const bool to_generic = !op.take("to");
  const std::optional<int> space = op.take_one_of({"global", "shared", "local"});
  if (!space) return std::nullopt;
  if (*space == 0) return lanewise([](const Instruction&, Bits a) { return a; });
  if (to_generic) instruction.offset = *space == 1 ? kSharedWindow : kLocalWindow;
  return lanewise([](const Instruction& in, Bits a) { return (a & kOffsetBits) + in.offset; });
}

}  // namespace

std::optional<Meaning> memory_meaning(Opcode& opcode, Instruction& instruction) {
  if (instruction.type.width < 8) return std::nullopt;
  if (opcode.is("cvta")) return address_conversion_meaning(opcode, instruction);
  if (opcode.is("ld") || opcode.is("st")) {
    take_space_and_order(opcode, instruction);
    opcode.take("nc");
    const int elements = 1 << (opcode.take_one_of({"v2", "v4"}).value_or(-1) + 1);
    return Meaning{transfer_handler(instruction.type.width, opcode.is("st")), elements + 1};
  }
  // A floating-point atomic's result depends on the order of arrival.
  if (!opcode.is("atom") || instruction.type.is_floating()) return std::nullopt;
  take_space_and_order(opcode, instruction);
  instruction.strong = true;
  const std::optional<int> kind = opcode.take_one_of({"add", "exch", "cas"});
  if (!kind) return std::nullopt;
  instruction.variant = *kind;
  return Meaning{update_atomically,
                 Atomic{instruction.variant} == Atomic::compare_and_swap ? 4 : 3};
}

}  // namespace twinrank::emulator
