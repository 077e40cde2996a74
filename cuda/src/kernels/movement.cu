// Kernels that do no arithmetic. They move the widest words that every address allows.

#include <bit>
#include <tuple>

#include "kernels/launch.cuh"

namespace twinrank::cuda::kernels {
namespace {

std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

/// Calls `use(Word{})`, where `offsets` is the bitwise or of all that must be whole words.
template <typename Use>
void with_widest_word(std::uint64_t offsets, const Use& use) {
  if (offsets % 16 == 0) {
    use(uint4{});
  } else if (offsets % 8 == 0) {
    use(std::uint64_t{});
  } else if (offsets % 4 == 0) {
    use(std::uint32_t{});
  } else if (offsets % 2 == 0) {
    use(std::uint16_t{});
  } else {
    use(std::uint8_t{});
  }
}

/// The unsigned type of 2^i bytes is at index i.
using Words = std::tuple<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>;

template <typename Word>
void fill_words(Queue& queue, void* out, Index count, std::uint64_t bits) {
  for_each_index(queue, count,
                 [=] __device__(Index i) { static_cast<Word*>(out)[i] = static_cast<Word>(bits); });
}

/// A piece, and the bytes of all those before it.
struct PlacedPiece {
  Piece piece;
  Index bytes_before;
};

template <typename Word>
void copy_words(Queue& queue, const PlacedPiece* pieces, Index count, Index total_bytes) {
  constexpr Index kWordBytes = sizeof(Word);
  for_each_index(queue, total_bytes / kWordBytes, [=] __device__(Index word) {
    const Index byte = word * kWordBytes;
    const auto [piece, bytes_before] =
        pieces[count_leading(count, [&](Index i) { return pieces[i].bytes_before <= byte; }) - 1];
    const Index run = piece.runs == 1 ? 0 : (byte - bytes_before) / piece.run_bytes;
    const Index within = byte - bytes_before - (run * piece.run_bytes);
    *reinterpret_cast<Word*>(piece.to + (run * piece.to_pitch_bytes) + within) =
        *reinterpret_cast<const Word*>(piece.from + (run * piece.from_pitch_bytes) + within);
  });
}

template <typename Word>
void dispatch_words(Queue& queue, const Word* tokens, const Index* positions, Extent choices,
                    Index row_words, Word* rows) {
  for_each_cell(queue, {choices.rows, row_words}, [=] __device__(Index token, Index column) {
    const Word word = tokens[(token * row_words) + column];
    for (Index choice = 0; choice < choices.columns; ++choice) {
      const Index row = positions[(token * choices.columns) + choice];
      if (is_below(row, choices.rows * choices.columns)) rows[(row * row_words) + column] = word;
    }
  });
}

}  // namespace

void fill(Queue& queue, Typed out, Index elements, std::uint64_t bits) {
  internal::visit_dtype(out.dtype, [&]<typename Format>(Format) {
    constexpr auto kBytes = static_cast<std::size_t>(Format::kRow.size_bytes);
    using Word = std::tuple_element_t<std::countr_zero(kBytes), Words>;
    static_assert(sizeof(Word) == kBytes);
    fill_words<Word>(queue, out.data, elements, bits);
  });
}

void copy(Queue& queue, const std::vector<Piece>& pieces) {
  std::vector<PlacedPiece> placed;
  Index total_bytes = 0;
  std::uint64_t offsets = 0;
  for (const Piece& piece : pieces) {
    if (piece.runs * piece.run_bytes == 0) continue;
    placed.push_back({piece, total_bytes});
    total_bytes += piece.runs * piece.run_bytes;
    offsets |= address_of(piece.from) | address_of(piece.to) |
               (piece.run_bytes | piece.from_pitch_bytes | piece.to_pitch_bytes);
  }
  const PlacedPiece* table = queue.upload(placed);
  with_widest_word(offsets, [&]<typename Word>(Word) {
    copy_words<Word>(queue, table, std::ssize(placed), total_bytes);
  });
}

void dispatch(Queue& queue, const void* tokens, const Index* positions, Extent choices,
              Index row_bytes, void* rows) {
  with_widest_word(address_of(tokens) | address_of(rows) | row_bytes, [&]<typename Word>(Word) {
    dispatch_words(queue, static_cast<const Word*>(tokens), positions, choices,
                   row_bytes / Index{sizeof(Word)}, static_cast<Word*>(rows));
  });
}

}  // namespace twinrank::cuda::kernels
