// The table of rounding places, and the parser of `--rounding`. A place is a point in a computation
// where the code under test may round an intermediate result.

#include "twinrank/validate/rounding.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "twinrank/core/internal/format.h"

namespace twinrank::validate {

std::span<const RoundingPlace> rounding_places() {
  using enum Rounding::Place;
  // The last column says whether "default" includes the place.
  static constexpr std::array<RoundingPlace, 13> kPlaces = {{
      {chains, "chains", "a dot product uses one float32 accumulator for all of K", true},
      {hops, "hops", "a sum over ranks or experts is rounded at every hop", true},
      {layers, "layers", "each GEMM, bias and activation rounds its result", true},
      {router, "router", "the router's logits and probabilities are rounded", true},
      {probabilities, "probabilities", "attention rounds P and dS", true},
      {blocks, "blocks", "attention rounds each block's result before merging it", true},
      {tiles, "tiles", "attention rounds its gradient accumulators after each tile", true},
      {scores, "scores", "attention rounds its scores, or a scaled Q", false},
      {merges, "merges", "the ring rounds its running results at every step", false},
      {accumulators, "accumulators", "a dot product rounds its accumulator after every term",
       false},
      {tf32, "tf32", "float32 GEMMs use TF32", false},
      {float16, "float16", "float32 tensors are computed in float16", false},
      {bfloat16, "bfloat16", "float32 tensors are computed in bfloat16", false},
  }};
  return kPlaces;
}

Rounding Rounding::production() {
  Rounding rounding;
  for (const RoundingPlace& each : rounding_places()) {
    if (each.in_production) rounding = rounding.with(each.place);
  }
  return rounding;
}

Rounding Rounding::parse(std::string_view list) {
  std::vector<std::string> known = internal::names_of(rounding_places());
  known.insert(known.end(), {"default", "none"});
  Rounding rounding;
  // The extra comma makes an empty list, or an empty last item, an error.
  std::istringstream items(std::string(list) + ",");
  for (std::string name; std::getline(items >> std::ws, name, ',');) {
    name.erase(name.find_last_not_of(' ') + 1);
    const auto index = static_cast<std::size_t>(std::ranges::find(known, name) - known.begin());
    if (index == known.size()) {
      internal::refuse("unknown rounding place {}; {}", internal::in_quotes(name),
                       internal::suggest(name, known));
    }
    // "default" and "none" follow the places in `known`, and "none" adds nothing.
    if (index < rounding_places().size()) rounding = rounding.with(rounding_places()[index].place);
    if (name == "default") rounding.places_ |= production().places_;
  }
  return rounding;
}

Rounding Rounding::with(Place place) const {
  Rounding extended = *this;
  extended.places_ |= bit_of(place);
  return extended;
}

std::vector<std::string> Rounding::names() const {
  std::vector<std::string> names;
  for (const RoundingPlace& each : rounding_places()) {
    if (has(each.place)) names.emplace_back(each.name);
  }
  return names;
}

}  // namespace twinrank::validate
