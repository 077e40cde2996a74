// Loads, stores, copies and atomics. Each access is checked for its bounds and its alignment.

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

/// Lanes 8i to 8i + 7 name the rows of matrix i. A lane gets two neighbours from row lane / 4, or
/// from that column if the variant says to transpose.
void load_matrices(Warp& warp, const Instruction& in, Mask active) {
  require_whole_warp(active);
  std::array<std::array<std::uint16_t, 8>, kWarpLanes> rows{};
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    std::memcpy(&rows[lane], resolve(warp, in, lane, warp.operand(in, 4)[lane], 16, false), 16);
  }
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](int line, int place) -> Bits {
      return in.variant != 0 ? rows[(8 * matrix) + place][line] : rows[(8 * matrix) + line][place];
    };
    for (int lane = 0; lane < kWarpLanes; ++lane) {
      const int place = lane % 4 * 2;
      warp.operand(in, matrix)[lane] =
          element(lane / 4, place) | (element(lane / 4, place + 1) << 16);
    }
  }
}

/// A copy may land at any time until it is waited for. So it counts as a write at both ends, and
/// its place holds poison in between.
void start_copy(Warp& warp, const Instruction& in, Mask active) {
  for_each_lane(active, [&](int lane) {
    PendingCopy copy{lane, warp.closed_groups[lane],
                     static_cast<std::uint32_t>(warp.operand(in, 0)[lane])};
    constexpr unsigned kBytes = sizeof copy.bytes;
    std::fill_n(resolve(warp, in, lane, copy.address, kBytes, true), kBytes, kPoison);
    const Address source = warp.operand(in, 1)[lane];
    if (source % kBytes != 0) report_misaligned(source, kBytes);
    if (warp.operand(in, 2)[lane] != kBytes)
      throw Violation("a copy of a size that is not emulated");
    std::copy_n(warp.global->at(source, kBytes, false), kBytes, copy.bytes.begin());
    warp.copies.push_back(copy);
  });
}

void close_copy_group(Warp& warp, const Instruction& /*in*/, Mask active) {
  for_each_lane(active, [&](int lane) { ++warp.closed_groups[lane]; });
}

void wait_for_copies(Warp& warp, const Instruction& in, Mask active) {
  std::erase_if(warp.copies, [&](const PendingCopy& copy) {
    const auto still_pending = static_cast<int>(warp.operand(in, 0)[copy.lane]);
    if (((active >> copy.lane) & 1) == 0 ||
        copy.group >= warp.closed_groups[copy.lane] - still_pending) {
      return false;
    }
    std::ranges::copy(copy.bytes, warp.shared->at(copy.address, sizeof copy.bytes,
                                                  warp.thread(copy.lane), {.writes = true}));
    return true;
  });
}

std::optional<Meaning> copy_meaning(Opcode& op, Instruction& instruction) {
  if (op.take("commit_group")) return Meaning{close_copy_group, 0};
  if (op.take("wait_group")) return Meaning{wait_for_copies, 1};
  // An instruction has one offset, and this one has two addresses.
  if (!op.take_all({"cg", "shared", "global"}) || instruction.offset != 0) {
    return std::nullopt;
  }
  instruction.space = Space::shared;
  return Meaning{start_copy, 3};
}

std::optional<Meaning> matrix_load_meaning(Opcode& op, Instruction& instruction) {
  if (!op.take_all({"sync", "aligned", "m8n8", "x4", "shared"}) || instruction.type.width != 16) {
    return std::nullopt;
  }
  instruction.space = Space::shared;
  instruction.flow = Flow::whole_warp;
  instruction.variant = op.take("trans") ? 1 : 0;
  return Meaning{load_matrices, 5};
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
  if (opcode.is("cp") && opcode.take("async")) return copy_meaning(opcode, instruction);
  if (opcode.is("ldmatrix")) return matrix_load_meaning(opcode, instruction);
  if (instruction.type.width < 8) return std::nullopt;
  if (opcode.is("cvta")) return address_conversion_meaning(opcode, instruction);
  if (opcode.is("ld") || opcode.is("st")) {
    take_space_and_order(opcode, instruction);
    opcode.take("nc");
    const int elements = 1 << (opcode.take_one_of({"v2", "v4"}).value_or(-1) + 1);
    return Meaning{transfer_handler(instruction.type.width, opcode.is("st")), elements + 1};
  }
  // A floating-point atomic's result depends on the order of arrival.
  if (!opcode.is("atom") || instruction.type.is_floating) return std::nullopt;
  take_space_and_order(opcode, instruction);
  instruction.strong = true;
  const std::optional<int> kind = opcode.take_one_of({"add", "exch", "cas"});
  if (!kind) return std::nullopt;
  instruction.variant = *kind;
  return Meaning{update_atomically,
                 Atomic{instruction.variant} == Atomic::compare_and_swap ? 4 : 3};
}

}  // namespace twinrank::emulator
