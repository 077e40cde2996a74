#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {

/// The parts of a layout that a job fixes, each to one value or several.
class Pins {
 public:
  /// `text` is as in "tp=8,pp=4/8". Throws InputError.
  Pins(const std::string& text, std::int64_t model_layers);

  bool contains(std::string_view key) const { return values_.contains(key); }
  /// A choice counts as its place among the option's.
  std::vector<int> values_or(std::string_view key, const std::vector<int>& usual) const;
  /// The layers of each chunk. It is empty unless they are pinned.
  const std::vector<std::int64_t>& stages() const { return stages_; }

 private:
  void add(const std::string& pin);

  Named<std::vector<int>> values_;
  std::vector<std::int64_t> stages_;
};

}  // namespace twinrank::simulate
