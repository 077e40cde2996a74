#pragma once

// Streaming access to a fixture, for files that are larger than memory. Every function here throws
// InputError for a damaged file, and the message names the file, the rank and the tensor.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>

#include "twinrank/data/fixture.h"

namespace twinrank::data {

/// A tensor whose values are still on disk.
struct StoredTensor {
  /// An upper limit on `best_read_bytes`, for sizing buffers.
  static constexpr std::int64_t kMostBestReadBytes = std::int64_t{32} << 20;

  TensorType type;
  /// The block size in which the tensor is fastest to read. Smaller reads are slow.
  std::int64_t best_read_bytes = 0;
  /// Fills `bytes` with elements in row-major order, starting at `first_element`. The function
  /// must not be called after its FixtureFile is destroyed.
  std::function<void(std::int64_t first_element, std::span<std::byte> bytes)> read;
};

/// One rank's part of a fixture. `exact` holds the reference results in float64.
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

  /// The fixture's attributes and parameters, without any tensors.
  const Fixture& header() const;
  int world_size() const;
  /// Opens and checks one rank's datasets, without reading the tensors' values.
  StoredRank rank(int rank, FixtureParts parts) const;

 private:
  class Reader;
  std::unique_ptr<Reader> reader_;
};

}  // namespace twinrank::data
