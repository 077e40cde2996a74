#include "hdf5_datasets.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "hdf5_attributes.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::data::hdf5 {
namespace {

using internal::refuse;

/// Values that were never written are legal.
constexpr double kMostUnwrittenBytes = 64 << 20;

/// A fixture must not be able to make us read other files.
void require_own_storage(hid_t creation) {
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

/// A few bytes of header must not make us allocate terabytes, or read what lies after the values.
void require_stored_values(hid_t dataset, const TensorType& type, bool is_one_block) {
  // gzip can pack 1,032 bytes in one.
  constexpr double kMostCompression = 2000;
  const auto stored_bytes = static_cast<double>(H5Dget_storage_size(dataset));
  const auto claimed_bytes = static_cast<double>(type.size_bytes());
  if (is_one_block ? claimed_bytes != stored_bytes
                   : claimed_bytes > kMostUnwrittenBytes + (kMostCompression * stored_bytes)) {
    refuse("its header says {}, which is {}, but the file holds {} of it; write it again, whole",
           type, internal::byte_size(claimed_bytes), internal::byte_size(stored_bytes));
  }
}

/// HDF5 unpacks a chunk whole, however little of it the tensor fills, and takes some KiB for each
/// chunk that a read touches, written or not.
void require_modest_chunks(hid_t creation, const TensorType& type) {
  constexpr double kMostChunks = 1 << 18;
  if (H5Pget_layout(creation) != H5D_CHUNKED || type.size_bytes() == 0) return;
  std::array<hsize_t, Shape::kMaxAxes> sizes{};
  checked(H5Pget_chunk(creation, Shape::kMaxAxes, sizes.data()));
  auto chunk_bytes = static_cast<double>(element_bytes(type.dtype));
  double chunks = 1;
  for (int axis = 0; axis < type.shape.axes(); ++axis) {
    const auto size = static_cast<double>(sizes[axis]);
    chunk_bytes *= size;
    chunks *= std::ceil(static_cast<double>(type.shape[axis]) / size);
  }
  if (chunks > kMostChunks)
    refuse("it has {} chunks, and the limit is {}; use larger ones", chunks, kMostChunks);
  if (chunk_bytes > static_cast<double>(type.size_bytes()) + kMostUnwrittenBytes) {
    refuse("it is {}, in chunks of {}; use smaller ones", type, internal::byte_size(chunk_bytes));
  }
}

}  // namespace

Dataset::Dataset(Handle object) : handle_(std::move(object)) {
  if (H5Iget_type(handle_) != H5I_DATASET) refuse("it is not a dataset; store a tensor there");
  const Handle creation(H5Dget_create_plist(handle_));
  // First, since merely asking for a virtual dataset's shape can open its sources.
  require_own_storage(creation);
  type_ = {dtype_of(handle_), shape_of(handle_)};
  is_one_block_ = H5Dget_offset(handle_) != HADDR_UNDEF;
  require_stored_values(handle_, type_, is_one_block_);
  require_modest_chunks(creation, type_);
}

// Plain bytes are best read in pieces that stay in the processor's cache.
std::int64_t Dataset::best_read_bytes() const {
  return is_one_block_ ? std::int64_t{256} << 10 : kChunkCacheBytes;
}

void Dataset::read(std::int64_t first_element, std::span<std::byte> bytes) const {
  // What was never written may have no fill value, and the library then leaves our bytes alone.
  if (!is_one_block_) std::ranges::fill(bytes, std::byte{});
  if (std::ssize(bytes) == type_.size_bytes()) {
    checked(
        H5Dread(handle_, element_type(type_.dtype), H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
    return;
  }
  const std::int64_t size_bytes = element_bytes(type_.dtype);
  for (std::int64_t done = 0, count = std::ssize(bytes) / size_bytes; done < count;) {
    done += read_box(first_element + done, count - done, &bytes[done * size_bytes]);
  }
  // This empties its cache of chunks, which would otherwise last as long as it is open.
  const bool is_at_end = (first_element * size_bytes) + std::ssize(bytes) == type_.size_bytes();
  if (is_at_end && !is_one_block_) checked(H5Drefresh(handle_));
}

/// HDF5 reads boxes. This reads the largest that starts there, and returns its elements.
std::int64_t Dataset::read_box(std::int64_t first, std::int64_t most_elements,
                               std::byte* to) const {
  const Shape& shape = type_.shape;
  std::array<hsize_t, Shape::kMaxAxes> corner{};
  std::array<hsize_t, Shape::kMaxAxes> sizes{};
  std::int64_t elements = 1;
  for (int axis = shape.axes() - 1; axis >= 0; first /= shape[axis--]) {
    const std::int64_t index = first % shape[axis];
    const bool later_axes_are_whole = elements == shape.elements_between(axis + 1, shape.axes());
    const std::int64_t size =
        later_axes_are_whole ? std::min(shape[axis] - index, most_elements / elements) : 1;
    corner[axis] = index;
    sizes[axis] = size;
    elements *= size;
  }
  const Handle in_file(H5Dget_space(handle_));
  checked(
      H5Sselect_hyperslab(in_file, H5S_SELECT_SET, corner.data(), nullptr, sizes.data(), nullptr));
  const Handle in_memory(H5Screate_simple(shape.axes(), sizes.data(), nullptr));
  checked(H5Dread(handle_, element_type(type_.dtype), in_memory, in_file, H5P_DEFAULT, to));
  return elements;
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
