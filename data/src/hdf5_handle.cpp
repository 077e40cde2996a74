#include "hdf5_handle.h"

#include <algorithm>

#include "twinrank/core/internal/format.h"

namespace twinrank::data::hdf5 {
namespace {

/// IEEE binary16, laid out as h5py writes it.
Handle float16_type() {
  Handle type(H5Tcopy(H5T_NATIVE_FLOAT));
  checked(H5Tset_fields(type, /*spos=*/15, /*epos=*/10, /*esize=*/5, /*mpos=*/0, /*msize=*/10));
  checked(H5Tset_size(type, 2));
  checked(H5Tset_ebias(type, 15));
  return type;
}

}  // namespace

void throw_failure() {
  std::string reason;
  const auto keep_first = [](unsigned /*depth*/, const H5E_error2_t* error, void* text) -> herr_t {
    auto& kept = *static_cast<std::string*>(text);
    // A missing filter is reported from inside the search for a plug-in, which tells users nothing.
    if (kept.empty() && error->desc != nullptr && error->maj_num != H5E_PLUGIN) kept = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &reason);
  std::ranges::replace_if(reason, [](unsigned char letter) { return letter < ' '; }, ' ');
  throw Failure(reason.empty() ? "no reason given" : reason);
}

Quiet::Quiet() {
  // At exit the library closes what is still open, and crashes on a file whose writing failed.
  H5dont_atexit();
  H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Quiet::~Quiet() { H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_); }

Handle file_access() {
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  // Each object is visited once, so a cache that grows with the ranks only wastes time and memory.
  constexpr std::size_t kCacheBytes = std::size_t{1} << 20;
  H5AC_cache_config_t cache{.version = H5AC__CURR_CACHE_CONFIG_VERSION};
  checked(H5Pget_mdc_config(access, &cache));
  cache.set_initial_size = true;
  cache.initial_size = cache.min_size = cache.max_size = kCacheBytes;
  checked(H5Pset_mdc_config(access, &cache));
  constexpr std::size_t kChunkSlots = 10007;
  checked(H5Pset_cache(access, 0, kChunkSlots, kChunkCacheBytes, /*rdcc_w0=*/1));
  // Clusters' file systems often have no locks.
  checked(H5Pset_file_locking(access, /*use_file_locking=*/true, /*ignore_when_disabled=*/true));
  return access;
}

Handle element_type(DType dtype) {
  switch (dtype) {
    case DType::float32:
      return Handle(H5Tcopy(H5T_NATIVE_FLOAT));
    case DType::bfloat16:
      return Handle(H5Tcopy(H5T_NATIVE_UINT16));
    case DType::float16:
      return float16_type();
    case DType::float64:
      return Handle(H5Tcopy(H5T_NATIVE_DOUBLE));
    case DType::int32:
      return Handle(H5Tcopy(H5T_NATIVE_INT32));
    case DType::int8:
    case DType::uint8:
      internal::refuse("a fixture cannot hold {}; convert it to int32", dtype);
    case DType::int64:
      break;
  }
  return Handle(H5Tcopy(H5T_NATIVE_INT64));
}

}  // namespace twinrank::data::hdf5
