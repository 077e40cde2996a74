#include "hdf5_datasets.h"

#include <algorithm>
#include <array>
#include <vector>

#include "hdf5_attributes.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::data::hdf5 {
namespace {

using internal::refuse;

/// A fixture must not be able to make us read other files.
void require_own_storage(hid_t dataset) {
  const Handle creation(H5Dget_create_plist(dataset));
  if (H5Pget_layout(creation) == H5D_VIRTUAL || checked(H5Pget_external_count(creation)) > 0) {
    refuse("it keeps its values in another file; store them in the fixture");
  }
}

/// NumPy's name for a plain type.
std::string type_name(hid_t type) {
  const std::size_t bits = 8 * H5Tget_size(type);
  switch (H5Tget_class(type)) {
    case H5T_FLOAT:
      // HDF5's own bfloat16 would be read as a float16 of the same value, and lose its range.
      return bits == 16 && H5Tget_ebias(type) != 15 ? "a 16-bit float that is not IEEE's"
                                                    : fmt::format("float{}", bits);
    case H5T_INTEGER:
      return fmt::format("{}int{}", H5Tget_sign(type) == H5T_SGN_NONE ? "u" : "", bits);
    case H5T_ENUM:
      return "bool or an enumeration";
    case H5T_STRING:
      return "text";
    default:
      return "not a plain number";
  }
}

DType dtype_of(hid_t dataset) {
  const std::string stored = type_name(Handle(H5Dget_type(dataset)));
  const std::optional<ParameterValue> label = read_attribute(dataset, "dtype");
  if (label == ParameterValue("bfloat16")) {
    if (stored == "uint16") return DType::bfloat16;
    refuse("it is labelled bfloat16 but stored as {}; store the bits as uint16", stored);
  }
  if (const std::optional<DType> dtype = parse_dtype(stored)) return *dtype;
  if (stored == "uint16") {
    refuse(
        "its type is uint16; if these are bfloat16's bits, add the attribute dtype = \"bfloat16\"");
  }
  refuse("its type is {}; convert it to float32, bfloat16, float16, int32 or int64", stored);
}

Shape shape_of(hid_t dataset) {
  const Handle space(H5Dget_space(dataset));
  if (H5Sget_simple_extent_type(space) == H5S_NULL) {
    refuse("it has no shape; store an empty tensor with a size of 0");
  }
  std::array<hsize_t, H5S_MAX_RANK> sizes{};
  const int axes = checked(H5Sget_simple_extent_dims(space, sizes.data(), nullptr));
  return Shape(std::vector<std::int64_t>(sizes.begin(), sizes.begin() + axes));
}

}  // namespace

Array read_dataset(hid_t dataset, internal::Arena& arena) {
  if (H5Iget_type(dataset) != H5I_DATASET) refuse("it is not a dataset; store a tensor there");
  require_own_storage(dataset);
  const TensorType type{dtype_of(dataset), shape_of(dataset)};
  const internal::Storage storage = arena.allocate(type.size_bytes());
  // What was never written may have no fill value, and the library then leaves our bytes alone.
  if (H5Dget_offset(dataset) == HADDR_UNDEF) {
    std::fill_n(storage.get(), type.size_bytes(), std::byte{});
  }
  checked(H5Dread(dataset, element_type(type.dtype), H5S_ALL, H5S_ALL, H5P_DEFAULT, storage.get()));
  return {type, storage};
}

void write_dataset(hid_t group, const std::string& name, const Array& array, hid_t creation) {
  const std::vector<hsize_t> sizes(array.shape().sizes().begin(), array.shape().sizes().end());
  const Handle space(H5Screate_simple(array.shape().axes(), sizes.data(), nullptr));
  const Handle type = element_type(array.dtype());
  Handle dataset(H5Dcreate2(group, name.c_str(), type, space, H5P_DEFAULT, creation, H5P_DEFAULT));
  if (array.dtype() == DType::bfloat16) write_attribute(dataset, "dtype", "bfloat16");
  if (!array.bytes().empty()) {
    checked(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.bytes().data()));
  }
  dataset.close();
}

}  // namespace twinrank::data::hdf5
