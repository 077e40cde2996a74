#include <algorithm>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/memory.h"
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
  for (int number = 0; number < file.world_size(); ++number) {
    try {
      StoredRank rank = file.rank(number, parts);
      fixture.problem.inputs.push_back(read_whole(rank.inputs, arena));
      fixture.outputs.push_back(read_whole(rank.outputs, arena));
      fixture.exact.push_back(read_whole(rank.exact, arena));
      fixture.operations.push_back(std::move(rank.operations));
    } catch (const ResourceError& error) {
      throw ResourceError(fmt::format("{}: rank {}: {}", path.string(), number, error.what()));
    }
  }
  clear_if_absent(fixture.outputs);
  clear_if_absent(fixture.exact);
  clear_if_absent(fixture.operations);
  return fixture;
}

}  // namespace twinrank::data
