// Checks the type and range of each JSON value in a trace file as the value is read.

#include "traces/json_field.h"

#include <cmath>
#include <utility>

#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/number_format.h"

namespace twinrank::data {
namespace {

/// Reads a kernel, with one overload for each type of field. Each struct in trace/kernel.h lists
/// its fields and their JSON keys in `each_field`. The overloads are members of a struct so that
/// they can call each other in any order.
struct FieldReader {
  static void read(const JsonField& field, bool& value) { value = field.flag(); }
  static void read(const JsonField& field, std::int64_t& value) { value = field.count(); }
  static void read(const JsonField& field, double& value) { value = field.non_negative_number(); }
  static void read(const JsonField& field, DType& value) { value = field.dtype(); }
  static void read(const JsonField& field, Shape& value) { value = field.shape(); }
  static void read(const JsonField& field, TensorType& value) { value = field.tensor_type(); }
  static void read(const JsonField& field, std::optional<double>& value) {
    if (!field.json().is_null()) value = field.non_negative_number();
  }
  template <typename T>
  static void read(const JsonField& field, std::vector<T>& values) {
    for (const JsonField& item : field.items()) read(item, values.emplace_back());
  }
  /// Reads the variant's alternative whose `kKind` equals the value of the key "kind".
  template <typename... Kinds>
  static void read(const JsonField& field, std::variant<Kinds...>& kernel) {
    const JsonField kind = field["kind"];
    const auto read_if_kind_matches = [&]<typename Kind>(Kind empty) {
      if (kind.text() != Kind::kKind) return false;
      read(field, kernel.template emplace<Kind>(std::move(empty)));
      return true;
    };
    if (!(read_if_kind_matches(Kinds{}) || ...)) kind.refuse("a known kind of kernel");
  }
  template <typename T>
  static void read(const JsonField& field, T& value) {
    T::each_field(value, [&](const char* name, auto& member, auto... omitted_if_default) {
      if (sizeof...(omitted_if_default) == 0 || field.has(name)) read(field[name], member);
    });
  }
};

}  // namespace

JsonField JsonField::operator[](std::string_view key) const {
  if (!value_->is_object()) refuse("an object");
  const auto found = value_->find(key);
  if (found == value_->end()) internal::refuse("'{}' is missing", key);
  return {*found, found.key()};
}

std::vector<std::pair<std::string, JsonField>> JsonField::members() const {
  if (!value_->is_object()) refuse("an object");
  std::vector<std::pair<std::string, JsonField>> members;
  for (const auto& [key, value] : value_->items())
    members.emplace_back(key, JsonField(value, name_));
  return members;
}

std::vector<JsonField> JsonField::items(std::optional<std::size_t> count) const {
  if (!value_->is_array()) refuse("an array");
  if (count && value_->size() != *count) refuse(fmt::format("an array of {} items", *count));
  std::vector<JsonField> items;
  items.reserve(value_->size());
  for (const nlohmann::json& item : *value_) items.emplace_back(item, name_);
  return items;
}

std::int64_t JsonField::integer(std::int64_t least, std::int64_t most) const {
  // The JSON library holds a non-negative integer as uint64, which may be too large for int64.
  const bool fits = value_->is_number_unsigned()
                        ? std::in_range<std::int64_t>(value_->get<std::uint64_t>())
                        : value_->is_number_integer();
  const std::int64_t value = fits ? value_->get<std::int64_t>() : 0;
  if (!fits || value < least || value > most) {
    refuse(fmt::format("a whole number from {} to {}", least, most));
  }
  return value;
}

std::uint32_t JsonField::index(std::size_t size) const {
  if (size == 0) refuse("the number of an earlier record, of which there is none");
  return integer(0, static_cast<std::int64_t>(size) - 1);
}

double JsonField::non_negative_number() const {
  const double value = value_->is_number() ? value_->get<double>() : NAN;
  if (!std::isfinite(value) || value < 0) refuse("a number of 0 or more");
  return value;
}

bool JsonField::flag() const {
  if (!value_->is_boolean()) refuse("true or false");
  return value_->get<bool>();
}

const std::string& JsonField::text() const {
  if (!value_->is_string()) refuse("a string");
  return value_->get_ref<const std::string&>();
}

DType JsonField::dtype() const {
  const std::optional<DType> dtype = internal::find_dtype(text());
  if (!dtype) refuse("a known type, such as bfloat16");
  return *dtype;
}

Shape JsonField::shape() const {
  std::vector<std::int64_t> sizes;
  for (const JsonField& size : items()) sizes.push_back(size.count());
  return Shape(sizes);
}

trace::Kernel JsonField::kernel() const {
  trace::Kernel kernel;
  FieldReader::read(*this, kernel);
  return kernel;
}

// The contents of an array or an object are left out of the message. Printing them is recursive, so
// deep nesting would overflow the stack.
void JsonField::refuse(std::string_view expected) const {
  std::string value = "an object";
  if (value_->is_array()) value = "an array of " + internal::counted(value_->size(), "item");
  if (value_->is_primitive()) value = value_->dump();
  if (value_->is_string()) value = internal::in_quotes(value_->get_ref<const std::string&>());
  internal::refuse("'{}' is {}, but must be {}", name_, value, expected);
}

}  // namespace twinrank::data
