// The PTX interpreter's loads, stores, asynchronous copies and atomics. Each access is checked for
// its bounds and its alignment.

#include <fmt/format.h>

#include <cstring>

#include "interpreter/opcodes.h"
#include "settings.h"

namespace twinrank::emulator {
namespace {

/// Returns `&bytes[offset]`, or throws a Violation that calls the memory `what` if the access
/// overruns it.
std::byte* checked_address(std::span<std::byte> bytes, Address offset, unsigned size_bytes,
                           const char* what) {
  if (offset + size_bytes > bytes.size()) {
    throw Violation(fmt::format("out of bounds: {} bytes at offset {} of {} bytes of {}",
                                size_bytes, offset, bytes.size(), what));
  }
  return &bytes[offset];
}

Space space_of_generic(Address address) {
  if ((address & ~kWindowOffsetMask) == kSharedWindow) return Space::shared;
  if ((address & ~kWindowOffsetMask) == kParameterWindow) return Space::param;
  return (address & ~kWindowOffsetMask) == kLocalWindow ? Space::local : Space::global;
}

[[noreturn]] void report_misaligned(Address address, unsigned size_bytes) {
  throw Violation(fmt::format("misaligned: {} bytes at address {:#x}", size_bytes, address));
}

/// Checks one lane's access, and returns the location of its bytes on the host.
[[gnu::always_inline]] inline std::byte* resolve(Warp& warp, const Instruction& in, int lane,
                                                 Bits base, unsigned size_bytes, bool writes) {
  warp.last_lane = lane;
  const Address address = base + in.offset;
  if ((address & (size_bytes - 1)) != 0) report_misaligned(address, size_bytes);
  const auto offset = static_cast<std::uint32_t>(address);
  switch (in.space == Space::generic ? space_of_generic(address) : in.space) {
    case Space::shared:
      return warp.shared->at(offset, size_bytes, warp.thread(lane),
                             {.writes = writes, .strong = in.strong});
    case Space::param:
      return checked_address(warp.parameters, offset, size_bytes, "parameters");
    case Space::local: {
      const std::size_t lane_bytes = warp.local.size() / kWarpLanes;
      return checked_address(std::span(warp.local).subspan(lane * lane_bytes, lane_bytes), offset,
                             size_bytes, "stack");
    }
    default:
      return warp.global->at(address, size_bytes, writes);
  }
}

/// ld and st, of one element or of a .v2 or .v4 vector. A vector must be aligned to its whole size.
/// A load's address is its last operand, and a store's is its first.
template <typename Element>
struct LoadStore {
  static void load(Warp& warp, const Instruction& in, Mask active) {
    const int count = in.operand_count - 1;
    for_each_lane(active, [&](int lane) {
      const std::byte* from = resolve(warp, in, lane, warp.operand(in, count)[lane],
                                      count * sizeof(Element), /*writes=*/false);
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
      std::byte* to = resolve(warp, in, lane, warp.operand(in, 0)[lane], count * sizeof(Element),
                              /*writes=*/true);
      for (int i = 0; i < count; ++i) {
        std::memcpy(to + (i * sizeof(Element)), &warp.operand(in, i + 1)[lane], sizeof(Element));
      }
    });
  }

  static Handler handler(bool stores) { return stores ? store : load; }
};

Handler load_store_handler(unsigned width, bool stores) {
  if (width == 8) return LoadStore<std::uint8_t>::handler(stores);
  if (width == 16) return LoadStore<std::uint16_t>::handler(stores);
  return width == 32 ? LoadStore<std::uint32_t>::handler(stores)
                     : LoadStore<std::uint64_t>::handler(stores);
}

/// The kinds of atom, in the order in which `decode_memory` lists their modifiers.
enum class Atomic : std::uint8_t { add, exchange, compare_and_swap, max };

/// atom d, [address], b, for one lane after another. Each lane's `d` is the value before its own
/// update. atom.cas compares with b, and has the new value as a fourth operand.
void update_atomically(Warp& warp, const Instruction& in, Mask active) {
  const unsigned size_bytes = in.type.width / 8;
  for_each_lane(active, [&](int lane) {
    std::byte* target =
        resolve(warp, in, lane, warp.operand(in, 1)[lane], size_bytes, /*writes=*/true);
    Bits before = 0;
    std::memcpy(&before, target, size_bytes);
    Bits after = warp.operand(in, 2)[lane];
    if (Atomic{in.variant} == Atomic::add) after += before;
    if (Atomic{in.variant} == Atomic::max && in.type.key(before) > in.type.key(after))
      after = before;
    if (Atomic{in.variant} == Atomic::compare_and_swap) {
      after = before == (after & in.type.mask) ? warp.operand(in, 3)[lane] : before;
    }
    std::memcpy(target, &after, size_bytes);
    warp.operand(in, 0)[lane] = before;
  });
}

/// ldmatrix.x4. Lanes 8i to 8i + 7 give the row addresses of matrix i. Each lane receives two
/// adjacent elements of row lane / 4 of each matrix, or with .trans, of that column.
void load_matrices(Warp& warp, const Instruction& in, Mask active) {
  require_whole_warp(active);
  std::array<std::array<std::uint16_t, 8>, kWarpLanes> rows{};
  constexpr unsigned kRowBytes = sizeof rows[0];
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    std::memcpy(&rows[lane],
                resolve(warp, in, lane, warp.operand(in, 4)[lane], kRowBytes, /*writes=*/false),
                kRowBytes);
  }
  for (int matrix = 0; matrix < 4; ++matrix) {
    // A line is a row, or with .trans (variant 1) a column.
    const auto element = [&](int line, int along_line) -> Bits {
      return in.variant != 0 ? rows[(8 * matrix) + along_line][line]
                             : rows[(8 * matrix) + line][along_line];
    };
    for (int lane = 0; lane < kWarpLanes; ++lane) {
      const int first = lane % 4 * 2;
      warp.operand(in, matrix)[lane] =
          element(lane / 4, first) | (element(lane / 4, first + 1) << 16);
    }
  }
}

/// cp.async [shared], [global], size. The copy may land at any time before its wait. So the race
/// detector sees a write both here and at the wait, and in between the destination holds poison
/// (0xff bytes, which read as NaN).
void start_copy(Warp& warp, const Instruction& in, Mask active) {
  for_each_lane(active, [&](int lane) {
    PendingCopy copy{.lane = lane,
                     .group = warp.committed_groups[lane],
                     .address = static_cast<std::uint32_t>(warp.operand(in, 0)[lane])};
    constexpr unsigned kBytes = sizeof copy.bytes;
    std::fill_n(resolve(warp, in, lane, copy.address, kBytes, /*writes=*/true), kBytes, kPoison);
    const Address source = warp.operand(in, 1)[lane];
    if (source % kBytes != 0) report_misaligned(source, kBytes);
    if (warp.operand(in, 2)[lane] != kBytes)
      throw Violation("a copy of a size that is not emulated");
    std::copy_n(warp.global->at(source, kBytes, /*writes=*/false), kBytes, copy.bytes.begin());
    warp.copies.push_back(copy);
  });
}

/// cp.async.commit_group.
void commit_copy_group(Warp& warp, const Instruction& /*in*/, Mask active) {
  for_each_lane(active, [&](int lane) { ++warp.committed_groups[lane]; });
}

/// cp.async.wait_group N, which completes each lane's copies except those of its latest N groups.
void wait_for_copies(Warp& warp, const Instruction& in, Mask active) {
  std::erase_if(warp.copies, [&](const PendingCopy& copy) {
    const auto still_pending = static_cast<int>(warp.operand(in, 0)[copy.lane]);
    if (((active >> copy.lane) & 1) == 0 ||
        copy.group >= warp.committed_groups[copy.lane] - still_pending) {
      return false;
    }
    std::ranges::copy(copy.bytes, warp.shared->at(copy.address, sizeof copy.bytes,
                                                  warp.thread(copy.lane), {.writes = true}));
    return true;
  });
}

std::optional<Semantics> decode_copy(Opcode& op, Instruction& instruction) {
  if (op.consume("commit_group")) return Semantics{.run = commit_copy_group, .operands = 0};
  if (op.consume("wait_group")) return Semantics{.run = wait_for_copies, .operands = 1};
  // An Instruction stores one address offset, and cp.async has two addresses, so neither may have
  // an offset.
  if (!op.consume_all({"cg", "shared", "global"}) || instruction.offset != 0) {
    return std::nullopt;
  }
  instruction.space = Space::shared;
  return Semantics{.run = start_copy, .operands = 3};
}

std::optional<Semantics> decode_matrix_load(Opcode& op, Instruction& instruction) {
  if (!op.consume_all({"sync", "aligned", "m8n8", "x4", "shared"}) ||
      instruction.type.width != 16) {
    return std::nullopt;
  }
  instruction.space = Space::shared;
  instruction.flow = Flow::whole_warp;
  instruction.variant = op.consume("trans") ? 1 : 0;
  return Semantics{.run = load_matrices, .operands = 5};
}

void consume_space_and_order(Opcode& op, Instruction& instruction) {
  const std::optional<int> space = op.consume_one_of({"global", "shared", "local", "param"});
  // The list follows the order of Space, after Space::generic, which has no modifier.
  instruction.space = static_cast<Space>(space.value_or(-1) + 1);
  // Threads run one at a time, so every memory order and scope is already satisfied.
  instruction.strong = op.consume_one_of({"volatile", "relaxed", "acquire", "release"}).has_value();
  op.consume_one_of({"cta", "gpu", "sys"});
}

/// cvta, between a state space's own addresses and generic addresses.
std::optional<Semantics> decode_address_conversion(Opcode& op, Instruction& instruction) {
  const bool to_generic = !op.consume("to");
  const std::optional<int> space = op.consume_one_of({"global", "shared", "local", "param"});
  if (!space) return std::nullopt;
  // A global address (space 0) is its own generic address. Any other gains or loses its window's
  // base.
  if (*space == 0) return lanewise([](const Instruction&, Bits a) { return a; });
  if (to_generic) {
    instruction.offset = static_cast<std::int64_t>(
        std::array{kSharedWindow, kLocalWindow, kParameterWindow}.at(*space - 1));
  }
  return lanewise(
      [](const Instruction& in, Bits a) { return (a & kWindowOffsetMask) + in.offset; });
}

}  // namespace

std::optional<Semantics> decode_memory(Opcode& opcode, Instruction& instruction) {
  if (opcode.is("cp") && opcode.consume("async")) return decode_copy(opcode, instruction);
  if (opcode.is("ldmatrix")) return decode_matrix_load(opcode, instruction);
  if (instruction.type.width < 8) return std::nullopt;
  if (opcode.is("cvta")) return decode_address_conversion(opcode, instruction);
  if (opcode.is("ld") || opcode.is("st")) {
    consume_space_and_order(opcode, instruction);
    // The non-coherent load, from __ldg, differs only in the cache that it uses.
    opcode.consume("nc");
    // The access has 1 element, or 2 with .v2, or 4 with .v4.
    const int elements = 1 << (opcode.consume_one_of({"v2", "v4"}).value_or(-1) + 1);
    return Semantics{load_store_handler(instruction.type.width, opcode.is("st")), elements + 1};
  }
  // Floating-point atomics are rejected, because their result depends on the order of the threads.
  if (!opcode.is("atom") || instruction.type.is_floating) return std::nullopt;
  consume_space_and_order(opcode, instruction);
  instruction.strong = true;
  const std::optional<int> kind = opcode.consume_one_of({"add", "exch", "cas", "max"});
  if (!kind) return std::nullopt;
  instruction.variant = *kind;
  return Semantics{update_atomically,
                   Atomic{instruction.variant} == Atomic::compare_and_swap ? 4 : 3};
}

}  // namespace twinrank::emulator
