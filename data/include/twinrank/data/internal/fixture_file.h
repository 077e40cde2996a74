#pragma once

// A fixture that stays on the disk, and is read a piece at a time. Everything here throws
// InputError, which names the file, the rank and the tensor.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>

#include "twinrank/data/fixture.h"

namespace twinrank::data {

struct StoredTensor {
  static constexpr std::int64_t kMostBestReadBytes = std::int64_t{32} << 20;

  TensorType type;
  /// Reading fewer at a time is slow.
  std::int64_t best_read_bytes = 0;
  /// Fills the bytes with row-major elements, from that one on. It must not outlive its file.
  std::function<void(std::int64_t first_element, std::span<std::byte> bytes)> read;
};

struct StoredRank {
  Named<StoredTensor> inputs, outputs, exact;
  OperationDigests operations;
};

class FixtureFile {
 public:
  explicit FixtureFile(const std::filesystem::path& path);
  ~FixtureFile();
  FixtureFile(const FixtureFile&) = delete;
  FixtureFile& operator=(const FixtureFile&) = delete;

  /// All but the ranks.
  const Fixture& header() const;
  int world_size() const;
  StoredRank rank(int rank, FixtureParts parts) const;

 private:
  class Reader;
  std::unique_ptr<Reader> reader_;
};

}  // namespace twinrank::data
