#include "hdf5_attributes.h"

#include <algorithm>
#include <memory>

#include "twinrank/core/internal/format.h"

namespace twinrank::data::hdf5 {
namespace {

Handle text_type() {
  Handle type(H5Tcopy(H5T_C_S1));
  checked(H5Tset_size(type, H5T_VARIABLE));
  checked(H5Tset_cset(type, H5T_CSET_UTF8));
  return type;
}

/// h5py stores a str with a variable length, and bytes with a fixed one.
std::string read_text(hid_t attribute, hid_t type) {
  if (checked(H5Tis_variable_str(type)) > 0) {
    char* letters = nullptr;
    checked(H5Aread(attribute, type, static_cast<void*>(&letters)));
    const std::unique_ptr<char, herr_t (*)(void*)> owner(letters, H5free_memory);
    return letters == nullptr ? "" : letters;
  }
  std::string text(H5Tget_size(type), '\0');
  checked(H5Aread(attribute, type, text.data()));
  text.resize(std::min(text.find('\0'), text.size()));
  if (H5Tget_strpad(type) == H5T_STR_SPACEPAD) text.resize(text.find_last_not_of(' ') + 1);
  return text;
}

void require_small(const std::string& name, hssize_t count, hid_t type) {
  constexpr double kMostAttributeBytes = 16 << 20;
  // Integers of every size are widened as they are read.
  const std::size_t each_bytes = std::max(H5Tget_size(type), sizeof(std::int64_t));
  const double size_bytes = static_cast<double>(count) * static_cast<double>(each_bytes);
  if (size_bytes <= kMostAttributeBytes) return;
  internal::refuse("attribute {} needs {}, and the limit is {}; shorten it",
                   internal::in_quotes(name), internal::byte_size(size_bytes),
                   internal::byte_size(kMostAttributeBytes));
}

void write_values(hid_t object, const std::string& name, hid_t type, hid_t space,
                  const void* values) {
  const Handle attribute(H5Acreate2(object, name.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT));
  if (values != nullptr) checked(H5Awrite(attribute, type, values));
}

}  // namespace

std::vector<std::string> attribute_names(hid_t object) {
  std::vector<std::string> names;
  const auto note = [](hid_t /*object*/, const char* name, const H5A_info_t* /*info*/,
                       void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  checked(H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, note, &names));
  return names;
}

std::optional<ParameterValue> read_attribute(hid_t object, const std::string& name) {
  if (checked(H5Aexists(object, name.c_str())) == 0) return std::nullopt;
  const Handle attribute(H5Aopen(object, name.c_str(), H5P_DEFAULT));
  const Handle type(H5Aget_type(attribute));
  const Handle space(H5Aget_space(attribute));
  const hssize_t count = checked(H5Sget_simple_extent_npoints(space));
  const int axes = checked(H5Sget_simple_extent_ndims(space));
  const H5T_class_t kind = H5Tget_class(type);
  require_small(name, count, type);

  if (kind == H5T_STRING && count == 1) return read_text(attribute, type);
  if (kind == H5T_FLOAT && count == 1) {
    double number = 0;
    checked(H5Aread(attribute, H5T_NATIVE_DOUBLE, &number));
    return number;
  }
  // h5py stores a bool as an enumeration.
  if ((kind == H5T_INTEGER || kind == H5T_ENUM) && (axes == 1 || count == 1)) {
    std::vector<std::int64_t> list(count);
    if (count > 0) checked(H5Aread(attribute, H5T_NATIVE_INT64, list.data()));
    return axes == 0 ? ParameterValue(list.front()) : ParameterValue(list);
  }
  internal::refuse(
      "attribute {} holds {} {} along {} axes; store one number, one string, or a list of integers",
      internal::in_quotes(name), count, kind == H5T_FLOAT ? "floats" : "values", axes);
}

void write_attribute(hid_t object, const std::string& name, const ParameterValue& value) {
  const Handle scalar(H5Screate(H5S_SCALAR));
  if (const auto* whole = std::get_if<std::int64_t>(&value)) {
    write_values(object, name, H5T_NATIVE_INT64, scalar, whole);
  } else if (const auto* real = std::get_if<double>(&value)) {
    write_values(object, name, H5T_NATIVE_DOUBLE, scalar, real);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    const char* letters = text->c_str();
    write_values(object, name, text_type(), scalar, static_cast<const void*>(&letters));
  } else {
    const auto& list = std::get<std::vector<std::int64_t>>(value);
    const hsize_t count = list.size();
    write_values(object, name, H5T_NATIVE_INT64, Handle(H5Screate_simple(1, &count, nullptr)),
                 list.data());
  }
}

}  // namespace twinrank::data::hdf5
