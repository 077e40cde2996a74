// Kernels that only move bytes: fill, strided copies, and the MoE's token permutation. The copies
// use the widest loads and stores, up to 16 bytes, that every address and size is aligned to.

#include <bit>
#include <tuple>

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {
namespace {

std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

/// Calls `use(Word{})` with the widest type that fits. `alignment_bits` is the bitwise OR of every
/// address, size and pitch that must be a multiple of the word's size.
template <typename Use>
void with_widest_word(std::uint64_t alignment_bits, const Use& use) {
  if (alignment_bits % 16 == 0) {
    use(uint4{});
  } else if (alignment_bits % 8 == 0) {
    use(std::uint64_t{});
  } else if (alignment_bits % 4 == 0) {
    use(std::uint32_t{});
  } else if (alignment_bits % 2 == 0) {
    use(std::uint16_t{});
  } else {
    use(std::uint8_t{});
  }
}

/// The unsigned type of 2^i bytes is at index i.
using Words = std::tuple<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>;

template <typename Word>
void fill_words(LaunchContext& context, void* out, Index count, std::uint64_t bits) {
  for_each_index(context, count,
                 [=] __device__(Index i) { static_cast<Word*>(out)[i] = static_cast<Word>(bits); });
}

/// One copy, and the total size of all earlier copies in the launch.
struct ScheduledCopy {
  StridedCopy region;
  Index bytes_before;
};

/// Each thread moves one word, and finds the copy that its word belongs to by binary search. A
/// *run* is one contiguous row of a 2D copy.
template <typename Word>
void copy_words(LaunchContext& context, const ScheduledCopy* copies, Index count,
                Index total_bytes) {
  constexpr Index kWordBytes = sizeof(Word);
  for_each_index(context, total_bytes / kWordBytes, [=] __device__(Index word) {
    const Index byte = word * kWordBytes;
    const auto [region, bytes_before] =
        copies[partition_point(count, [&](Index i) { return copies[i].bytes_before <= byte; }) - 1];
    const Index run = region.runs == 1 ? 0 : (byte - bytes_before) / region.run_bytes;
    const Index offset_in_run = byte - bytes_before - (run * region.run_bytes);
    *reinterpret_cast<Word*>(region.to + (run * region.to_pitch_bytes) + offset_in_run) =
        *reinterpret_cast<const Word*>(region.from + (run * region.from_pitch_bytes) +
                                       offset_in_run);
  });
}

/// Each thread reads one word of a token, and writes that word to the token's top_k rows. `choices`
/// is the shape of `positions`, [tokens, top_k].
template <typename Word>
void dispatch_words(LaunchContext& context, const Word* tokens, const Index* positions,
                    MatrixShape choices, Index row_count, Index row_words, Word* rows) {
  for_each_element(context, {choices.rows, row_words}, [=] __device__(Index token, Index column) {
    const Word word = tokens[(token * row_words) + column];
    for (Index choice = 0; choice < choices.columns; ++choice) {
      const Index row = positions[(token * choices.columns) + choice];
      if (in_range(row, row_count)) rows[(row * row_words) + column] = word;
    }
  });
}

}  // namespace

void fill(LaunchContext& context, TypedPointer out, Index elements, std::uint64_t bits) {
  internal::visit_dtype(out.dtype, [&]<typename Format>(Format) {
    constexpr auto kBytes = static_cast<std::size_t>(Format::kRow.size_bytes);
    using Word = std::tuple_element_t<std::countr_zero(kBytes), Words>;
    static_assert(sizeof(Word) == kBytes);
    fill_words<Word>(context, out.data, elements, bits);
  });
}

void copy(LaunchContext& context, const std::vector<StridedCopy>& copies) {
  std::vector<ScheduledCopy> scheduled;
  Index total_bytes = 0;
  std::uint64_t alignment_bits = 0;
  for (const StridedCopy& region : copies) {
    if (region.runs * region.run_bytes == 0) continue;
    scheduled.push_back({region, total_bytes});
    total_bytes += region.runs * region.run_bytes;
    alignment_bits |= address_of(region.from) | address_of(region.to) |
                      (region.run_bytes | region.from_pitch_bytes | region.to_pitch_bytes);
  }
  const ScheduledCopy* table = context.upload(scheduled);
  with_widest_word(alignment_bits, [&]<typename Word>(Word) {
    copy_words<Word>(context, table, std::ssize(scheduled), total_bytes);
  });
}

void dispatch(LaunchContext& context, const void* tokens, const Index* positions,
              MatrixShape choices, Index row_count, Index row_bytes, void* rows) {
  with_widest_word(address_of(tokens) | address_of(rows) | row_bytes, [&]<typename Word>(Word) {
    dispatch_words(context, static_cast<const Word*>(tokens), positions, choices, row_count,
                   row_bytes / Index{sizeof(Word)}, static_cast<Word*>(rows));
  });
}

}  // namespace twinrank::cuda::kernels
