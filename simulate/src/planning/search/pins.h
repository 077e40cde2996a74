#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "twinrank/simulate/planning.h"

namespace twinrank::simulate {

/// The keys of a layout that a job fixes, each to one value or several.
class Pins {
 public:
  /// `text` is as in "tp=8,pp=4/8". Throws InputError.
  explicit Pins(const std::string& text);

  /// Takes the pins of `defaults` for the keys that are still open.
  void fill_from(const Pins& defaults);

  bool contains(std::string_view key) const { return values_.contains(key); }
  /// The values are those of `number_of`.
  std::vector<int> values_or(std::string_view key, const std::vector<int>& usual) const;
  /// "schedule=zero-bubble", for each of the layout's keys that is pinned here to other values.
  std::vector<std::string> broken_by(const Parameters& layout) const;
  /// The layers of each chunk. It is empty unless they are pinned.
  const std::vector<std::int64_t>& stages() const { return stages_; }

 private:
  void add(const std::string& pin);
  void imply(const char* detail, const char* key, const char* choice);

  Named<std::vector<int>> values_;
  std::vector<std::int64_t> stages_;
};

}  // namespace twinrank::simulate
