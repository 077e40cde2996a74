#pragma once

// A kernel, decoded so that each instruction is one call that serves a whole warp.

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "interpreter/global_memory.h"
#include "interpreter/shared_memory.h"
#include "ptx/syntax.h"

namespace twinrank::emulator {

/// Every register has 64 bits. Those above its type's width are undefined, and readers drop them.
using Bits = std::uint64_t;
/// A bit for each lane.
using Mask = std::uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

struct alignas(64) Lanes : std::array<Bits, kWarpLanes> {};

/// Constants, addresses of variables and special registers all get one too.
using Register = std::uint32_t;
/// Always there: operands that an instruction lacks read the first, and results that nobody wants
/// go to the second.
constexpr Register kZero = 0;
constexpr Register kSink = 1;

struct Type {
  /// The value in 64 bits, by zero or sign extension.
  Bits widen(Bits x) const { return ((x & mask) ^ sign) - sign; }
  /// Unsigned, and in the order of the values.
  Bits key(Bits x) const { return (x & mask) ^ sign; }

  bool is_floating = false;
  unsigned width = 0;
  Bits mask = 0;
  /// The sign bit of a signed integer, or else 0.
  Bits sign = 0;
};

enum class Space : std::uint8_t { generic, global, shared, local, param };

enum class Flow : std::uint8_t {
  next,
  /// To instruction `offset`.
  branch,
  exit,
  /// Waits for the block.
  barrier,
  /// Waits for the lanes that its last operand names.
  warp_wide,
  /// Waits for all the lanes.
  whole_warp
};

struct Warp;
struct Instruction;
using Handler = void (*)(Warp& warp, const Instruction& instruction, Mask active);

struct Instruction {
  static constexpr int kMostOperands = 14;

  Handler run = nullptr;
  /// In the order in which they are written, with vectors and addresses unwrapped.
  std::array<Register, kMostOperands> operands{};
  std::uint8_t operand_count = 0;
  Flow flow = Flow::next;
  bool is_branch_target = false;
  bool guard_is_negated = false;
  /// kZero for none.
  Register guard = kZero;
  /// The `p` of `d|p`.
  Register second_result = kSink;
  Type type;
  /// An address's constant part, or a branch's target.
  std::int64_t offset = 0;
  Space space = Space::generic;
  bool strong = false;
  /// The meaning is the handler's.
  std::uint8_t variant = 0;
  std::string_view text;
};

struct Parameter {
  std::size_t offset_bytes = 0;
  std::size_t size_bytes = 0;
};

struct Program {
  std::string name;
  std::vector<Parameter> parameters;
  std::size_t parameter_bytes = 0;
  std::size_t static_shared_bytes = 0;
  std::size_t local_bytes = 0;
  /// The least that it reads or writes of shared memory at once.
  unsigned shared_cell_bytes = 4;
  unsigned most_threads = kMostBlockThreads;

  std::vector<Instruction> instructions;
  Register registers = 2;
  std::vector<std::pair<Register, Bits>> constants;
  /// Such as "%tid.x".
  std::vector<std::pair<Register, std::string_view>> specials;
};

/// Throws Violation for anything that the interpreter does not know, down to one modifier.
Program decode(const ptx::Module& module, const ptx::Function& function);

/// An asynchronous copy to shared memory, which has not been waited for.
struct PendingCopy {
  int lane = 0;
  /// How many groups the lane had closed before it.
  int group = 0;
  std::uint32_t address = 0;
  std::array<std::byte, 16> bytes{};
};

/// What an instruction can reach.
struct Warp {
  Lanes& operand(const Instruction& instruction, int place) const {
    return registers[instruction.operands[place]];
  }
  int thread(int lane) const { return (index * kWarpLanes) + lane; }

  Lanes* registers = nullptr;
  int index = 0;
  KernelMemory* global = nullptr;
  SharedMemory* shared = nullptr;
  std::span<std::byte> parameters;
  /// Lane after lane.
  std::vector<std::byte> local;
  std::vector<PendingCopy> copies;
  std::array<int, kWarpLanes> closed_groups{};
  /// The last to touch memory, for a report.
  int last_lane = 0;
};

template <typename Body>
void for_each_lane(Mask lanes, const Body& body) {
  for (; lanes != 0; lanes &= lanes - 1) body(std::countr_zero(lanes));
}

inline void assign(Lanes& to, const Lanes& from, Mask active) {
  if (active == kAllLanes) {
    to = from;
  } else {
    for_each_lane(active, [&](int lane) { to[lane] = from[lane]; });
  }
}

/// The lanes in which a predicate holds.
inline Mask lanes_where(const Lanes& predicate) {
  Bits mask = 0;
  for (Bits lane = 0; lane < kWarpLanes; ++lane) mask |= (predicate[lane] & 1) << lane;
  return static_cast<Mask>(mask);
}

}  // namespace twinrank::emulator
