#include <cerrno>
#include <cstring>

#include "hdf5_attributes.h"
#include "hdf5_datasets.h"
#include "operation_table.h"
#include "replacement_file.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/data/fixture.h"

namespace twinrank::data {
namespace {

using hdf5::checked;
using hdf5::Handle;
using internal::refuse;

/// Without times, equal fixtures are equal files.
Handle timeless(hid_t kind) {
  Handle creation(H5Pcreate(kind));
  checked(H5Pset_obj_track_times(creation, false));
  return creation;
}

Handle create_file(const std::filesystem::path& path) {
  const Handle access = hdf5::file_access();
  // The 1.8 format is compact for many small groups, and every h5py reads it.
  checked(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18));
  return Handle(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, timeless(H5P_FILE_CREATE), access));
}

class Writer {
 public:
  explicit Writer(const std::filesystem::path& path) : file_(create_file(path)) {}

  void write(const Fixture& fixture) {
    hdf5::write_attribute(file_, "format", "twinrank-fixture");
    hdf5::write_attribute(file_, "version", std::int64_t{kFixtureVersion});
    hdf5::write_attribute(file_, "algorithm", fixture.algorithm);
    hdf5::write_attribute(file_, "world_size", std::int64_t{fixture.problem.world_size()});
    hdf5::write_attribute(file_, "producer", fixture.producer);
    if (!fixture.arithmetic.empty()) hdf5::write_attribute(file_, "arithmetic", fixture.arithmetic);
    write_parameters(fixture.problem.parameters);
    write_ranks(fixture);
    file_.close();
  }

 private:
  Handle create_group(hid_t parent, const std::string& name) const {
    return Handle(H5Gcreate2(parent, name.c_str(), H5P_DEFAULT, group_creation_, H5P_DEFAULT));
  }

  void write_parameters(const Parameters& parameters) const {
    const Handle group = create_group(file_, "params");
    for (const auto& [name, value] : parameters.values()) hdf5::write_attribute(group, name, value);
  }

  void write_arrays(hid_t rank, const std::string& part, const Arrays& arrays) const {
    const Handle group = create_group(rank, part);
    for (const auto& [name, array] : arrays) {
      hdf5::write_dataset(group, name, array, dataset_creation_);
    }
  }

  void write_ranks(const Fixture& fixture) const {
    const Handle ranks = create_group(file_, "ranks");
    OperationTable table;
    for (int r = 0; r < fixture.problem.world_size(); ++r) {
      const Handle rank = create_group(ranks, std::to_string(r));
      write_arrays(rank, "inputs", fixture.problem.inputs[r]);
      if (!fixture.outputs.empty()) write_arrays(rank, "outputs", fixture.outputs[r]);
      if (!fixture.exact.empty()) write_arrays(rank, "exact", fixture.exact[r]);
      if (!fixture.operations.empty()) {
        hdf5::write_dataset(rank, OperationTable::kDataset, table.to_rows(fixture.operations[r]),
                            dataset_creation_);
      }
    }
    if (!table.empty()) hdf5::write_attribute(file_, OperationTable::kAttribute, table.attribute());
  }

  Handle file_;
  Handle group_creation_ = timeless(H5P_GROUP_CREATE);
  Handle dataset_creation_ = timeless(H5P_DATASET_CREATE);
};

/// Refuses what could be written, but not read back as it is.
void check_contents(const std::filesystem::path& path, const Fixture& fixture) {
  const std::size_t ranks = fixture.problem.inputs.size();
  if (ranks == 0) {
    refuse("{}: the fixture has no ranks; give it inputs for at least one", path.string());
  }
  for (const std::size_t size :
       {fixture.outputs.size(), fixture.exact.size(), fixture.operations.size()}) {
    if (size != 0 && size != ranks) {
      refuse(
          "{}: the fixture has inputs for {} ranks and results for {}; give results for all or "
          "none",
          path.string(), ranks, size);
    }
  }
  for (const std::vector<Arrays>* part :
       {&fixture.problem.inputs, &fixture.outputs, &fixture.exact}) {
    for (std::size_t rank = 0; rank < part->size(); ++rank) {
      for (const auto& [name, array] : (*part)[rank]) {
        if (name.empty() || name == "." ||
            name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
          refuse("{}: rank {}: {} cannot name a dataset; use a name without '/'", path.string(),
                 rank, internal::in_quotes(name));
        }
      }
    }
  }
}

/// The library reports a failed system call only in words.
int error_number_in(const hdf5::Failure& failure) {
  for (const int number : {ENOSPC, EDQUOT, EFBIG, EACCES}) {
    if (std::strstr(failure.what(), fmt::format("errno = {},", number).c_str()) != nullptr) {
      return number;
    }
  }
  return EIO;
}

}  // namespace

void write_fixture(const std::filesystem::path& path, const Fixture& fixture) {
  check_contents(path, fixture);
  const hdf5::Quiet quiet;
  ReplacementFile file(path);
  try {
    Writer(file.path()).write(fixture);
  } catch (const hdf5::Failure& failure) {
    file.fail(error_number_in(failure));
  }
  file.commit();
}

void require_writable(const std::filesystem::path& path) { const ReplacementFile trial(path); }

}  // namespace twinrank::data
