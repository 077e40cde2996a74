// Bindings for arrays and for fixtures, which are HDF5 files of every rank's tensors. Tensors pass
// between Python and C++ as a dtype name, a shape and raw bytes, because NumPy has no type of its
// own for bfloat16.

#include <nanobind/ndarray.h>

#include <algorithm>

#include "bindings.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/number_format.h"
#include "twinrank/data/fixture.h"
#include "twinrank/data/internal/file_uses.h"

namespace twinrank::apps {
namespace {

using Bytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// Copies the bytes, because an Array is immutable and the caller may change the NumPy array.
Array array_of(std::string_view dtype_name, const std::vector<std::int64_t>& shape,
               const Bytes& bytes) {
  const TensorType type{dtype_named(dtype_name), Shape(shape)};
  if (std::cmp_not_equal(type.size_bytes(), bytes.size())) {
    internal::refuse("{} has {} bytes, not {}", type, type.size_bytes(), bytes.size());
  }
  return Array::build(type, [&](std::span<std::byte> storage) {
    std::ranges::copy(std::as_bytes(std::span(bytes.data(), bytes.size())), storage.begin());
  });
}

void bind_array(nb::module_& module) {
  nb::class_<Array>(module, "Array")
      .def(nb::new_(&array_of))
      .def_prop_ro("dtype", [](const Array& self) { return to_string(self.dtype()); })
      .def_prop_ro("shape",
                   [](const Array& self) {
                     return std::vector(self.shape().sizes().begin(), self.shape().sizes().end());
                   })
      .def_prop_ro("data", [](const Array& self) {
        return nb::ndarray<nb::numpy, const std::uint8_t>(self.bytes().data(),
                                                          {self.bytes().size()});
      });
}

void bind_fixture(nb::module_& module) {
  using data::Fixture;
  nb::class_<OperationDigest>(module, "OperationDigest")
      .def_ro("label", &OperationDigest::label)
      .def_ro("digest", &OperationDigest::digest);
  nb::class_<Fixture>(module, "Fixture")
      .def(nb::init())
      .def_rw("algorithm", &Fixture::algorithm)
      .def_rw("producer", &Fixture::producer)
      .def_rw("arithmetic", &Fixture::arithmetic)
      .def_prop_rw(
          "parameters", [](const Fixture& self) { return self.problem.parameters.values(); },
          [](Fixture& self, const Named<ParameterValue>& values) {
            self.problem.parameters = parameters_of(values);
          })
      .def_prop_rw(
          "inputs", [](const Fixture& self) { return self.problem.inputs; },
          [](Fixture& self, std::vector<Arrays> inputs) {
            self.problem.inputs = std::move(inputs);
          })
      .def_rw("outputs", &Fixture::outputs, nb::rv_policy::copy)
      .def_rw("exact", &Fixture::exact, nb::rv_policy::copy)
      .def_rw("operations", &Fixture::operations, nb::rv_policy::copy);
}

/// Throws if an output would replace an input of another kind, another output, or a read-only file.
/// Each output is the name of the Python argument that gave it, a FileKind's name and a path. Each
/// input is a FileKind's name and a path.
void check_output_files(
    const std::vector<std::tuple<std::string, std::string, std::filesystem::path>>& outputs,
    const std::vector<std::pair<std::string, std::filesystem::path>>& inputs) {
  std::vector<data::FileUse> uses;
  uses.reserve(outputs.size() + inputs.size());
  for (const auto& [named_by, kind, path] : outputs)
    uses.push_back({data::FileAccess::write, data::file_kind_named(kind), path, named_by});
  for (const auto& [input_kind, input_path] : inputs)
    uses.push_back({data::FileAccess::read, data::file_kind_named(input_kind), input_path});
  data::check_file_uses(uses);
}

}  // namespace

void bind_storage(nb::module_& module) {
  bind_array(module);
  bind_fixture(module);
  module.def("all_dtypes", [] { return internal::names_of(internal::kNumberFormats); });
  // The working floats are the types that operations load and store: float32, bfloat16 and float16.
  module.def("working_floats", &internal::working_float_names);
  module.def("fixture_dtypes", [] {
    std::vector<std::string> names = internal::names_of(internal::kNumberFormats);
    // parse_dtype knows only the types that a fixture can hold.
    std::erase_if(names, [](const std::string& name) { return !parse_dtype(name); });
    return names;
  });
  // Reading and writing keep the GIL, because HDF5 may have been built without thread safety.
  module.def("read_fixture", [](const std::filesystem::path& path, bool exact) {
    return data::read_fixture(path, {.exact = exact});
  });
  module.def("write_fixture", &data::write_fixture);
  module.def("check_output_files", &check_output_files);
  module.def("require_writable", &data::require_writable);
}

}  // namespace twinrank::apps
