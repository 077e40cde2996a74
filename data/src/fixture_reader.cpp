#include <algorithm>
#include <limits>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"
#include "twinrank/core/internal/memory_limit.h"
#include "twinrank/data/internal/fixture_file.h"

namespace twinrank::data {
namespace {

Arrays read_whole(const Named<StoredTensor>& tensors, internal::Arena& arena) {
  Arrays arrays;
  for (const auto& [name, tensor] : tensors) {
    const internal::Storage storage = arena.allocate(tensor.type.size_bytes());
    tensor.read(0, std::span(storage.get(), tensor.type.size_bytes()));
    arrays.emplace(name, Array(tensor.type, storage));
  }
  return arrays;
}

double bytes_to_hold(const StoredRank& rank) {
  double size_bytes = 0;
  for (const Named<StoredTensor>* tensors : {&rank.inputs, &rank.outputs, &rank.exact}) {
    for (const auto& [name, tensor] : *tensors)
      size_bytes += static_cast<double>(tensor.type.size_bytes());
  }
  for (const OperationDigest& operation : rank.operations)
    size_bytes += static_cast<double>(sizeof operation + operation.label.size());
  return size_bytes;
}

/// Refuses a fixture that memory cannot hold, before it has filled any more than its file's size.
/// Adding up every rank is as slow as reading small ones. So that is done only for a file that is
/// itself too large, or that turns out to hold more than its size, by compression or by links.
class MemoryCheck {
 public:
  MemoryCheck(const std::filesystem::path& path, const FixtureFile& file, FixtureParts parts)
      : file_(&file), parts_(parts) {
    std::error_code ignored;
    const auto file_bytes = static_cast<double>(std::filesystem::file_size(path, ignored));
    unchecked_bytes_ = file_bytes < memory_bytes_ ? file_bytes : 0;
  }

  void admit(const StoredRank& rank) {
    unchecked_bytes_ -= bytes_to_hold(rank);
    if (unchecked_bytes_ >= 0) return;
    check_all_ranks();
    unchecked_bytes_ = std::numeric_limits<double>::infinity();
  }

 private:
  void check_all_ranks() const {
    double size_bytes = 0;
    for (int ranks = 1; ranks <= file_->world_size(); ++ranks) {
      size_bytes += bytes_to_hold(file_->rank(ranks - 1, parts_));
      if (size_bytes <= memory_bytes_) continue;
      throw ResourceError(fmt::format(
          "its tensors need about {}, going by {} of {}, and this process may use {}; {}",
          internal::byte_size(size_bytes / ranks * file_->world_size()), ranks,
          internal::counted(file_->world_size(), "rank"), internal::byte_size(memory_bytes_),
          internal::kEstimateInstead));
    }
  }

  const FixtureFile* file_;
  FixtureParts parts_;
  double memory_bytes_ = static_cast<double>(internal::usable_memory_bytes());
  double unchecked_bytes_ = 0;
};

template <typename Part>
void clear_if_absent(std::vector<Part>& ranks) {
  if (std::ranges::all_of(ranks, &Part::empty)) ranks.clear();
}

}  // namespace

Arithmetic arithmetic_of(const Fixture& fixture) {
  if (fixture.arithmetic.empty()) return fixture.problem.arithmetic;
  if (const auto known = find_arithmetic(fixture.arithmetic)) return *known;
  internal::refuse("its arithmetic is {}, which this twinrank does not have; upgrade twinrank",
                   internal::in_quotes(fixture.arithmetic));
}

Fixture read_fixture(const std::filesystem::path& path, FixtureParts parts) {
  const FixtureFile file(path);
  Fixture fixture = file.header();
  fixture.problem.arithmetic = find_arithmetic(fixture.arithmetic).value_or(Arithmetic::portable);
  internal::Arena arena;
  MemoryCheck memory(path, file, parts);
  try {
    for (int number = 0; number < file.world_size(); ++number) {
      StoredRank rank = file.rank(number, parts);
      memory.admit(rank);
      fixture.problem.inputs.push_back(read_whole(rank.inputs, arena));
      fixture.outputs.push_back(read_whole(rank.outputs, arena));
      fixture.exact.push_back(read_whole(rank.exact, arena));
      fixture.operations.push_back(std::move(rank.operations));
    }
  } catch (const ResourceError& error) {
    throw ResourceError(fmt::format("{}: {}", path.string(), error.what()));
  }
  clear_if_absent(fixture.outputs);
  clear_if_absent(fixture.exact);
  clear_if_absent(fixture.operations);
  return fixture;
}

}  // namespace twinrank::data
