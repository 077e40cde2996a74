// Hashes all the tensors of a run into one short string, so that two runs can be compared by eye.

#include <xxhash.h>

#include <bit>

#include "twinrank/core/internal/format.h"
#include "twinrank/validate/compare.h"

namespace twinrank::validate {
namespace {

static_assert(std::endian::native == std::endian::little, "digests hash little-endian elements");

std::string hash(const void* bytes, std::size_t size_bytes) {
  const XXH128_hash_t value = XXH3_128bits(bytes, size_bytes);
  return fmt::format("{:016x}{:016x}", value.high64, value.low64);
}

}  // namespace

std::string digest(std::span<const Arrays> ranks) {
  // The digest is the hash of a listing that has one line for each tensor.
  std::string listing;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const auto& [name, array] : ranks[rank]) {
      listing += fmt::format("{}/{} {} {}\n", rank, name, array.type(),
                             hash(array.bytes().data(), array.bytes().size()));
    }
  }
  return hash(listing.data(), listing.size());
}

}  // namespace twinrank::validate
