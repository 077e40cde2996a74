// The PTX interpreter's mbarriers, TMA copies and proxy fences.

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "interpreter/opcodes.h"
#include "interpreter/tensor_map.h"
#include "settings.h"

namespace twinrank::emulator {
namespace {

std::uint32_t word_of(const Warp& warp, const Instruction& in, int operand, int lane) {
  return static_cast<std::uint32_t>(warp.operand(in, operand)[lane]);
}

/// Calls `body(lane, thread)` for each active lane, and lets an error message name that lane.
template <typename Body>
void for_each_thread(Warp& warp, Mask active, const Body& body) {
  for_each_lane(active, [&](int lane) {
    warp.last_lane = lane;
    body(lane, warp.thread(lane));
  });
}

/// mbarrier.init [address], arrivals.
void initialize_mbarrier(Warp& warp, const Instruction& in, Mask active) {
  for_each_thread(warp, active, [&](int lane, int thread) {
    warp.mbarriers->initialize(word_of(warp, in, 0, lane), thread, word_of(warp, in, 1, lane));
  });
}

/// mbarrier.arrive _, [address]. With .expect_tx, a third operand gives the bytes.
void arrive_at_mbarrier(Warp& warp, const Instruction& in, Mask active) {
  for_each_thread(warp, active, [&](int lane, int thread) {
    const std::uint32_t bytes = in.operand_count == 3 ? word_of(warp, in, 2, lane) : 0;
    warp.mbarriers->arrive(word_of(warp, in, 1, lane), thread, bytes);
  });
}

/// mbarrier.try_wait.parity result, [address], parity. WarpRunner suspends the lanes until their
/// phases have ended, as the hardware may, so the result is always true.
void pass_mbarrier(Warp& warp, const Instruction& in, Mask active) {
  for_each_thread(warp, active, [&](int lane, int thread) {
    if (word_of(warp, in, 2, lane) > 1) throw Violation("a phase's parity must be 0 or 1");
    warp.mbarriers->pass(word_of(warp, in, 1, lane), thread);
    warp.operand(in, 0)[lane] = 1;
  });
}

void fence_async_proxy(Warp& warp, const Instruction& /*in*/, Mask active) {
  for_each_thread(warp, active,
                  [&](int, int thread) { warp.shared->clocks().fence_proxy(thread); });
}

/// fence.proxy.tensormap::generic.acquire [address], 128.
void acquire_tensor_map(Warp& warp, const Instruction& in, Mask active) {
  for_each_lane(
      active, [&](int lane) { warp.acquired_maps.emplace_back(lane, warp.operand(in, 0)[lane]); });
}

/// Reads a map from the kernel's parameters, or from global memory.
TensorMap tensor_map_at(Warp& warp, int lane, Address address) {
  if (address % TensorMap::kAlignment != 0)
    throw Violation(fmt::format("misaligned: a tensor map at address {:#x}", address));
  TensorMap map;
  const Address offset = address - kParameterWindow;
  if (offset < warp.parameters.size() && offset + sizeof map <= warp.parameters.size()) {
    std::memcpy(&map, &warp.parameters[offset], sizeof map);
  } else {
    std::memcpy(&map, warp.global->at(address, sizeof map, /*writes=*/false), sizeof map);
    if (std::ranges::count(warp.acquired_maps, std::pair(lane, address)) == 0)
      throw Violation("a tensor map in global memory is used with no fence.proxy.tensormap");
  }
  if (map.signature != TensorMap::kSignature)
    throw Violation("the tensor map was not made by cuTensorMapEncodeTiled");
  return map;
}

/// One row of the box whose first element is at (x, y). What lies beyond the matrix is zero.
std::array<std::byte, kSwizzleBytes> box_row(Warp& warp, const TensorMap& map, std::int64_t x,
                                             std::int64_t y) {
  std::array<std::byte, kSwizzleBytes> row{};
  const std::int64_t first = std::max<std::int64_t>(x, 0);
  const std::int64_t end = std::min(x + map.box[0], map.sizes[0]);
  if (y < 0 || y >= map.sizes[1] || first >= end) return row;
  const std::size_t size_bytes = (end - first) * map.element_bytes;
  const Address from = map.base + (y * map.pitch_bytes) + (first * map.element_bytes);
  std::copy_n(warp.global->at(from, size_bytes, /*writes=*/false), size_bytes,
              &row[(first - x) * map.element_bytes]);
  return row;
}

/// cp.async.bulk.tensor.2d [shared], [map, {x, y}], [mbarrier]. The bytes are copied at once, and
/// the detector of races reports any use of them that the mbarrier does not order.
void copy_box(Warp& warp, const Instruction& in, Mask active) {
  for_each_thread(warp, active, [&](int lane, int thread) {
    const std::uint32_t to = word_of(warp, in, 0, lane);
    const TensorMap map = tensor_map_at(warp, lane, warp.operand(in, 1)[lane]);
    const std::int64_t x = static_cast<std::int32_t>(word_of(warp, in, 2, lane));
    const std::int64_t y = static_cast<std::int32_t>(word_of(warp, in, 3, lane));
    if (to % kSwizzleBytes != 0 || x * map.element_bytes % kChunkBytes != 0)
      throw Violation(fmt::format("misaligned: a TMA copy from column {} to byte {}", x, to));
    const unsigned size_bytes = map.box[1] * kSwizzleBytes;
    std::byte* box = warp.shared->unrecorded(to, size_bytes);
    for (std::uint32_t i = 0; i < map.box[1]; ++i) {
      const auto row = box_row(warp, map, x, y + i);
      for (std::uint32_t at = 0; at < kSwizzleBytes; at += kChunkBytes)
        std::copy_n(&row[at], kChunkBytes, box + (swizzled(to + (i * kSwizzleBytes) + at) - to));
    }
    warp.mbarriers->complete_copy(word_of(warp, in, 4, lane), thread, to, size_bytes);
  });
}

std::optional<Semantics> decode_mbarrier(Opcode& op, Instruction& instruction) {
  if (!op.consume_one_of({"shared", "shared::cta"})) return std::nullopt;
  if (op.consume("init")) return Semantics{.run = initialize_mbarrier, .operands = 2};
  // The state that an arrival returns is not emulated, so it must be discarded.
  if (instruction.operands[0] == kSink && op.consume("arrive"))
    return Semantics{.run = arrive_at_mbarrier, .operands = op.consume("expect_tx") ? 3 : 2};
  if (!op.consume_all({"try_wait", "parity"})) return std::nullopt;
  instruction.flow = Flow::phase_wait;
  return Semantics{.run = pass_mbarrier, .operands = 3};
}

}  // namespace

bool phases_have_ended(const Warp& warp, const Instruction& instruction, Mask active) {
  bool all = true;
  for_each_lane(active, [&](int lane) {
    all &= warp.mbarriers->has_ended(word_of(warp, instruction, 1, lane),
                                     word_of(warp, instruction, 2, lane));
  });
  return all;
}

std::optional<Semantics> decode_pipeline(Opcode& opcode, Instruction& instruction) {
  // None of the handlers adds an offset to an address.
  if (instruction.offset != 0) return std::nullopt;
  if (opcode.is("mbarrier")) return decode_mbarrier(opcode, instruction);
  if (opcode.is("fence") && opcode.consume("proxy")) {
    if (opcode.consume_all({"tensormap::generic", "acquire", "sys"}))
      return Semantics{.run = acquire_tensor_map, .operands = 2};
    if (opcode.consume_all({"async", "shared::cta"}))
      return Semantics{.run = fence_async_proxy, .operands = 0};
  }
  if (opcode.is("cp") && opcode.consume_all({"bulk", "async", "tensor", "2d", "shared::cluster",
                                             "global", "mbarrier::complete_tx::bytes"})) {
    return Semantics{.run = copy_box, .operands = 5};
  }
  return std::nullopt;
}

}  // namespace twinrank::emulator
