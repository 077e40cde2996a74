#include "twinrank/data/internal/fixture_file.h"

#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "hdf5_attributes.h"
#include "hdf5_datasets.h"
#include "operation_table.h"
#include "twinrank/core/internal/format.h"

namespace twinrank::data {
namespace {

namespace fs = std::filesystem;
using hdf5::checked;
using hdf5::Handle;
using internal::in_quotes;
using internal::refuse;

static_assert(hdf5::kChunkCacheBytes <= StoredTensor::kMostBestReadBytes);

/// Runs `read`, and puts `place` before the message of whatever it throws.
template <typename Read>
auto at_place(std::string_view place, const Read& read) {
  return internal::placed(place, [&] {
    try {
      return read();
    } catch (const hdf5::Failure& failure) {
      refuse("HDF5 cannot read it ({}); write it again, whole, and with gzip or no compression",
             failure.what());
    }
  });
}

Handle open_file(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!error && access(path.c_str(), R_OK) != 0) error.assign(errno, std::generic_category());
  if (error) refuse("cannot read it ({}); check the path", error.message());
  if (!fs::is_regular_file(status)) {
    refuse(
        "it is not a file; name a fixture, such as ring.h5, which `twinrank-import` makes from a "
        "folder of dumps");
  }
  if (H5Fis_hdf5(path.c_str()) <= 0) {
    refuse(
        "it is not an HDF5 file ({} bytes); `twinrank-import` makes a fixture from your tensors, "
        "and `twinrank generate` from a seed",
        fs::file_size(path, error));
  }
  try {
    return Handle(H5Fopen(path.c_str(), H5F_ACC_RDONLY, hdf5::file_access()));
  } catch (const hdf5::Failure& failure) {
    refuse("it is cut short, damaged or still being written ({}); copy or write it again",
           failure.what());
  }
}

std::vector<std::string> link_names(hid_t group) {
  std::vector<std::string> names;
  const auto note = [](hid_t /*group*/, const char* name, const H5L_info_t* /*info*/,
                       void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  checked(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, note, &names));
  std::ranges::sort(names);
  return names;
}

}  // namespace

class FixtureFile::Reader {
 public:
  explicit Reader(const fs::path& path)
      : path_(path), file_(open_file(path)), links_(H5Pcreate(H5P_LINK_ACCESS)) {
    const auto veto = [](const char*, const char*, const char*, const char*, unsigned*, hid_t,
                         void* met) -> herr_t {
      *static_cast<bool*>(met) = true;
      return -1;
    };
    checked(H5Pset_elink_cb(links_, veto, &met_external_link_));
    check_format();
    header_ = {.algorithm = required<std::string>("algorithm", "the algorithm's name"),
               .producer = optional_text("producer"),
               .arithmetic = optional_text("arithmetic"),
               .problem = {read_parameters()}};
    operations_ = OperationTable(optional_text(OperationTable::kAttribute));
    read_world_size();
  }

  const Fixture& header() const { return header_; }
  int world_size() const { return world_size_; }

  StoredRank rank(int number, FixtureParts parts) const {
    const std::string place = fmt::format("{}: rank {}", path_, number);
    return at_place(place, [&] {
      const Handle group = rank_group(ranks_group(), number);
      StoredRank stored{tensors_in(group, "inputs", place)};
      if (parts.outputs) {
        stored.outputs = tensors_in(group, "outputs", place);
        stored.operations = operations_in(group);
      }
      if (parts.exact) stored.exact = tensors_in(group, "exact", place);
      return stored;
    });
  }

 private:
  template <typename T>
  T required(const std::string& name, std::string_view remedy) const {
    const std::optional<ParameterValue> value = hdf5::read_attribute(file_, name);
    if (!value || !std::holds_alternative<T>(*value)) {
      refuse("attribute '{}' is {}; set it to {}", name, value ? to_string(*value) : "missing",
             remedy);
    }
    return std::get<T>(*value);
  }

  std::string optional_text(const std::string& name) const {
    return checked(H5Aexists(file_, name.c_str())) > 0 ? required<std::string>(name, "text") : "";
  }

  void check_format() const {
    const auto format =
        required<std::string>("format", "\"twinrank-fixture\" if this is a fixture");
    if (format != "twinrank-fixture") {
      refuse("attribute 'format' is {}, not 'twinrank-fixture'; name a fixture", in_quotes(format));
    }
    const auto version = required<std::int64_t>("version", "the integer 1");
    if (version < 1 || version > kFixtureVersion) {
      refuse("it has format version {}, and this twinrank reads version {}; {}", version,
             kFixtureVersion,
             version > kFixtureVersion ? "upgrade twinrank" : "correct the attribute 'version'");
    }
  }

  Handle open(hid_t group, const std::string& name) const {
    const hid_t object = H5Oopen(group, name.c_str(), links_);
    if (object < 0 && met_external_link_) {
      refuse("{} is a link to another file; store it in the fixture", in_quotes(name));
    }
    return Handle(object);
  }

  std::optional<Handle> find_group(hid_t parent, const std::string& name) const {
    if (checked(H5Lexists(parent, name.c_str(), links_)) == 0) return std::nullopt;
    Handle group = open(parent, name);
    if (H5Iget_type(group) != H5I_GROUP) refuse("'{}' is not a group; make it one", name);
    return group;
  }

  Parameters read_parameters() const {
    Parameters parameters;
    const std::optional<Handle> group = find_group(file_, "params");
    if (!group) {
      // A misspelt group must not leave every parameter at its default.
      for (const std::string& name : link_names(file_)) {
        if (name != "ranks") {
          refuse("there is no group /params, but there is {}; rename it, or add /params",
                 in_quotes(name));
        }
      }
      return parameters;
    }
    if (const std::vector<std::string> links = link_names(*group); !links.empty()) {
      refuse("parameter {} is stored as a dataset; make it an attribute of /params",
             in_quotes(links.front()));
    }
    for (const std::string& name : hdf5::attribute_names(*group)) {
      if (auto value = hdf5::read_attribute(*group, name)) parameters.set(name, std::move(*value));
    }
    return parameters;
  }

  Handle ranks_group() const {
    std::optional<Handle> ranks = find_group(file_, "ranks");
    if (!ranks) {
      refuse("the group /ranks is missing; store each rank's inputs in /ranks/<r>/inputs");
    }
    return std::move(*ranks);
  }

  Handle rank_group(hid_t ranks, int number) const {
    std::optional<Handle> rank = find_group(ranks, std::to_string(number));
    if (!rank) {
      refuse("/ranks/{} is missing, though world_size is {}; add it, or correct world_size", number,
             world_size_);
    }
    return std::move(*rank);
  }

  void read_world_size() {
    const auto size = required<std::int64_t>("world_size", "the number of ranks, as an integer");
    if (size < 1 || size > kMaxWorldSize) {
      refuse("attribute 'world_size' is {}; use 1 to {}", size, kMaxWorldSize);
    }
    world_size_ = static_cast<int>(size);
    const Handle ranks = ranks_group();
    H5G_info_t listed{};
    checked(H5Gget_info(ranks, &listed));
    if (std::cmp_equal(listed.nlinks, size)) return;
    for (int number = 0; number < world_size_; ++number) {
      at_place(fmt::format("rank {}", number), [&] { return rank_group(ranks, number); });
    }
    refuse("/ranks has {} entries, but world_size is {}; remove the others, or correct world_size",
           listed.nlinks, size);
  }

  Named<StoredTensor> tensors_in(hid_t rank, const std::string& part,
                                 const std::string& rank_place) const {
    Named<StoredTensor> tensors;
    const std::optional<Handle> group = find_group(rank, part);
    if (!group) return tensors;
    for (const std::string& name : link_names(*group)) {
      const std::string place = fmt::format("{} in {}", in_quotes(name), part);
      const auto dataset =
          at_place(place, [&] { return std::make_shared<hdf5::Dataset>(open(*group, name)); });
      const auto read = [dataset, whole_place = fmt::format("{}: {}", rank_place, place)](
                            std::int64_t first, std::span<std::byte> bytes) {
        at_place(whole_place, [&] { dataset->read(first, bytes); });
      };
      tensors.emplace(name, StoredTensor{dataset->type(), dataset->best_read_bytes(), read});
    }
    return tensors;
  }

  OperationDigests operations_in(hid_t rank) const {
    if (operations_.empty()) return {};
    return at_place(OperationTable::kDataset, [&] {
      const hdf5::Dataset rows(open(rank, OperationTable::kDataset));
      OperationTable::check_type(rows.type());
      return operations_.from_rows(
          Array::build(rows.type(), [&](std::span<std::byte> bytes) { rows.read(0, bytes); }));
    });
  }

  hdf5::Quiet quiet_;
  std::string path_;
  Handle file_;
  Handle links_;
  bool met_external_link_ = false;
  Fixture header_;
  OperationTable operations_;
  int world_size_ = 0;
};

FixtureFile::FixtureFile(const fs::path& path)
    : reader_(at_place(path.string(), [&] { return std::make_unique<Reader>(path); })) {}

FixtureFile::~FixtureFile() = default;

const Fixture& FixtureFile::header() const { return reader_->header(); }

int FixtureFile::world_size() const { return reader_->world_size(); }

StoredRank FixtureFile::rank(int rank, FixtureParts parts) const {
  return reader_->rank(rank, parts);
}

}  // namespace twinrank::data
