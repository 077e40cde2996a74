#include "planning/search/pins.h"

#include <algorithm>
#include <boost/algorithm/string.hpp>

#include "planning/layout.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {
namespace {

using internal::refuse;

std::vector<std::string> split_at(const std::string& text, std::string_view separators) {
  std::vector<std::string> parts;
  boost::split(parts, text, [&](char character) {
    return separators.find(character) != std::string_view::npos;
  });
  std::erase(parts, "");
  return parts;
}

/// Other names that people have for keys and for values.
std::string usual_name(const std::string& name) {
  static const Named<std::string> kAliases = {
      {"vpp", "interleave"},   {"sp", "sequence_parallel"},  {"mbs", "micro_batch"},
      {"ddp", "none"},         {"zero1", "optimizer"},       {"zero2", "gradients"},
      {"zero3", "parameters"}, {"fsdp", "parameters"},       {"hsdp", "hybrid"},
      {"hybridep", "deepep"},  {"zerobubble", "zero-bubble"}};
  const auto alias = kAliases.find(boost::erase_all_copy(boost::erase_all_copy(name, "-"), "_"));
  return alias == kAliases.end() ? name : alias->second;
}

}  // namespace

Pins::Pins(const std::string& text) {
  std::vector<std::string> pins;
  for (const std::string& word : split_at(boost::to_lower_copy(text), ", ")) {
    // In "stages=7,8,8,7", the commas separate the layers.
    if (!pins.empty() && pins.back().starts_with("stages=") &&
        boost::all(word, boost::is_digit())) {
      pins.back() += ":" + word;
    } else {
      pins.push_back(word);
    }
  }
  for (const std::string& pin : pins) add(pin);
  imply("recompute_modules", "recompute", "modules");
  imply("recompute_layers", "recompute", "layers");
  if (values_or("dp_replicate", {}) != std::vector{1}) imply("dp_replicate", "sharding", "hybrid");
}

void Pins::fill_from(const Pins& defaults) {
  values_.insert(defaults.values_.begin(), defaults.values_.end());
}

// A key that only refines one choice of another key also makes that choice.
void Pins::imply(const char* detail, const char* key, const char* choice) {
  if (!contains(detail)) return;
  const int number = number_of(key, choice);
  const std::vector<int>& chosen = values_.try_emplace(key, 1, number).first->second;
  if (std::ranges::count(chosen, number) == 0)
    refuse("{0} applies only to {1}={2}; pin that, or leave {0} out", detail, key, choice);
}

void Pins::add(const std::string& pin) {
  const std::size_t equals = pin.find('=');
  const std::string key = usual_name(boost::replace_all_copy(pin.substr(0, equals), "-", "_"));
  const auto values = split_at(equals == std::string::npos ? "" : pin.substr(equals + 1), "/");
  if (values.empty()) {
    refuse("{} has no value; write it as in tp=8, or tp=4/8 for several", internal::in_quotes(pin));
  }
  if (contains(key)) refuse("{} is given twice; give it once, with / between its values", key);
  std::vector<int>& numbers = values_[key];
  for (const std::string& value : values) {
    // `resolve` knows no lists of choices, so `number_of` checks the modules.
    const Parameters given{{key, boost::replace_all_copy(usual_name(value), ":", ",")}};
    const Parameters resolved =
        key == "recompute_modules" ? given : resolve(layout_options(), given);
    if (key == "stages") {
      stages_ = resolved.integers(key);
    } else if (const int number = number_of(key, resolved.values().at(key));
               std::ranges::count(numbers, number) == 0) {
      numbers.push_back(number);
    }
  }
  if (key == "stages" && values.size() > 1)
    refuse("stages has a /; put : between its layers, as in 7:8:8:7");
  if (stages_.size() > 2 && std::count(stages_.begin() + 1, stages_.end() - 1, 0) > 0)
    refuse("stages has an empty chunk in the middle; only the first and the last may be 0");
}

std::vector<std::string> Pins::broken_by(const Parameters& layout) const {
  std::vector<std::string> settings;
  for (const auto& [key, value] : layout.values()) {
    if (key != "stages" && contains(key) &&
        std::ranges::count(values_.at(key), number_of(key, value)) == 0)
      settings.push_back(layout_text({{key, value}}));
  }
  return settings;
}

std::vector<int> Pins::values_or(std::string_view key, const std::vector<int>& usual) const {
  const auto pin = values_.find(key);
  return pin == values_.end() ? usual : pin->second;
}

}  // namespace twinrank::simulate
