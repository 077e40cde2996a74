#include "planning/pins.h"

#include <algorithm>
#include <boost/algorithm/string.hpp>
#include <numeric>

#include "planning/step/layout.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::simulate {
namespace {

using internal::refuse;

std::vector<std::string> split_at(const std::string& text, const char* separators) {
  std::vector<std::string> parts;
  boost::split(parts, text, boost::is_any_of(separators));
  std::erase(parts, "");
  return parts;
}

}  // namespace

Pins::Pins(const std::string& text, std::int64_t model_layers) {
  for (const std::string& pin : split_at(text, ", ")) add(pin);
  const double layers = std::accumulate(stages_.begin(), stages_.end(), 0.0);
  if (!stages_.empty() && layers != static_cast<double>(model_layers)) {
    refuse("stages add up to {} layers; make that the model's {}", layers, model_layers);
  }
}

void Pins::add(const std::string& pin) {
  const std::size_t equals = pin.find('=');
  const std::string key =
      boost::to_lower_copy(boost::replace_all_copy(pin.substr(0, equals), "-", "_"));
  const auto values = split_at(equals == std::string::npos ? "" : pin.substr(equals + 1), "/");
  if (values.empty()) {
    refuse("{} has no value; write it as in tp=8, or tp=4/8 for several", internal::in_quotes(pin));
  }
  if (contains(key)) refuse("{} is given twice; give it once, with / between its values", key);
  std::vector<int>& numbers = values_[key];
  for (const std::string& value : values) {
    const Parameters resolved =
        resolve(layout_options(), {{key, boost::replace_all_copy(value, ":", ",")}});
    if (key == "stages") {
      stages_ = resolved.integers(key);
    } else if (const int number = number_of(key, resolved.values().at(key));
               std::ranges::count(numbers, number) == 0) {
      numbers.push_back(number);
    }
  }
  if (key == "stages" && values.size() > 1)
    refuse("stages has a /; put : between its layers, as in 7:8:8:7");
}

std::vector<int> Pins::values_or(std::string_view key, const std::vector<int>& usual) const {
  const auto pin = values_.find(key);
  return pin == values_.end() ? usual : pin->second;
}

}  // namespace twinrank::simulate
