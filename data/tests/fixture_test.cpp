// Tests the reading and writing of fixtures, the HDF5 files that each hold one test case. Each test
// writes a valid fixture, changes it through HDF5's C interface, and reads it back.

#include "twinrank/data/fixture.h"

#include <array>

#include "fixtures/hdf5_attributes.h"
#include "support/arrays.h"
#include "support/temporary_folder.h"
#include "twinrank/core/internal/memory_limit.h"
#include "twinrank/data/internal/fixture_file.h"

namespace twinrank::data {
namespace {

namespace fs = std::filesystem;
using hdf5::checked;
using hdf5::Handle;
using namespace twinrank::test;

/// Two ranks, with every kind of parameter. Rank 0 has inputs of many dtypes and two operation
/// digests, and rank 1 has only an output.
Fixture sample() {
  const Arrays every_type{{"f32", edge_case_array("a", {DType::float32, {2, 9}}, /*count=*/9)},
                          {"bf16", edge_case_array("b", {DType::bfloat16, {18}}, /*count=*/9)},
                          {"f16", edge_case_array("c", {DType::float16, {3, 1, 6}}, /*count=*/9)},
                          {"i32", integers({2}, {-1, 7}, DType::int32)},
                          {"scalar", integers({}, {1LL << 60})},
                          {"empty", floats({0, 4}, {})}};
  const OperationDigests digests{
      {.label = "add at a.cpp:1", .communicates = false, .digest = ~0ULL},
      {.label = "exchange at b.cpp:2", .communicates = true, .digest = 7}};
  return {.algorithm = "mine",
          .producer = "naïve test",
          .arithmetic = "portable",
          .problem = {.parameters = {{"count", 3},
                                     {"scale", 0.1},
                                     {"layout", "zigzag"},
                                     {"splits", std::vector<std::int64_t>{2}},
                                     {"none", std::vector<std::int64_t>{}}},
                      .inputs = {every_type, {}}},
          .outputs = {{}, {{"y", floats({1}, {2})}}},
          .exact = {{}, {{"y", floats({1}, {2}, DType::float64)}}},
          .operations = {digests, {}}};
}

class FixtureOnDisk : public testing::Test {
 protected:
  FixtureOnDisk() { write_fixture(path(), sample()); }

  const TemporaryFolder& folder() const { return folder_; }
  std::string path() const { return folder_ / "f.h5"; }
  /// A function that reads the fixture, for matchers that expect an exception.
  auto reading() const {
    return [this] { read_fixture(path()); };
  }
  Handle open() const { return Handle(H5Fopen(path().c_str(), H5F_ACC_RDWR, H5P_DEFAULT)); }

  void set_attribute(const char* name, const ParameterValue& value) const {
    const Handle file = open();
    checked(H5Adelete(file, name));
    hdf5::write_attribute(file, name, value);
  }

  /// Gives rank 1 an input "x" of two elements: 1.5 and -2, converted to `type`, if `write` is set.
  void put_input(hid_t type, hid_t creation = H5P_DEFAULT, bool write = true) const {
    const Handle file = open();
    if (H5Lexists(file, "ranks/1/inputs/x", H5P_DEFAULT) > 0) {
      checked(H5Ldelete(file, "ranks/1/inputs/x", H5P_DEFAULT));
    }
    const hsize_t size = 2;
    const Handle dataset(H5Dcreate2(file, "ranks/1/inputs/x", type,
                                    Handle(H5Screate_simple(1, &size, nullptr)), H5P_DEFAULT,
                                    creation, H5P_DEFAULT));
    const std::array values{1.5F, -2.0F};
    if (write) {
      checked(H5Dwrite(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
    }
  }

  /// Creates a chunked dataset without writing any values, so that a tiny file claims a huge size.
  void declare_unwritten(const char* name, hid_t type, const std::vector<hsize_t>& sizes,
                         const std::vector<hsize_t>& chunk) const {
    const Handle file = open();
    if (H5Lexists(file, name, H5P_DEFAULT) > 0) checked(H5Ldelete(file, name, H5P_DEFAULT));
    const auto axes = static_cast<int>(sizes.size());
    const std::vector<hsize_t> max_sizes(axes, H5S_UNLIMITED);
    const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
    checked(H5Pset_chunk(creation, axes, chunk.data()));
    checked(H5Dclose(H5Dcreate2(file, name, type,
                                Handle(H5Screate_simple(axes, sizes.data(), max_sizes.data())),
                                H5P_DEFAULT, creation, H5P_DEFAULT)));
  }

  /// Expects both `read_fixture` and the streaming reader to refuse the file with these words.
  void expect_refusal(const char* words) const {
    const auto streaming = [this] {
      const FixtureFile file(path());
      for (int rank = 0; rank < file.world_size(); ++rank) file.rank(rank, {});
    };
    EXPECT_THAT(reading(), throws_saying<InputError>(path(), words));
    EXPECT_THAT(streaming, throws_saying<InputError>(path(), words));
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(FixtureOnDisk, SurvivesARoundTrip) {
  const Fixture expected = sample();
  const Fixture actual = read_fixture(path());
  EXPECT_EQ(actual.algorithm, expected.algorithm);
  EXPECT_EQ(actual.producer, expected.producer);
  EXPECT_EQ(actual.arithmetic, expected.arithmetic);
  EXPECT_EQ(actual.problem.parameters, expected.problem.parameters);
  EXPECT_EQ(actual.problem.inputs, expected.problem.inputs);
  EXPECT_EQ(actual.outputs, expected.outputs);
  EXPECT_EQ(actual.exact, expected.exact);
  EXPECT_EQ(actual.operations, expected.operations);
  EXPECT_TRUE(read_fixture(path(), {.outputs = false}).outputs.empty());
}

TEST_F(FixtureOnDisk, MayBeBigEndianChunkedAndCompressed) {
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  const hsize_t chunk = 1;
  checked(H5Pset_chunk(creation, 1, &chunk));
  checked(H5Pset_deflate(creation, 6));
  put_input(H5T_IEEE_F32BE, creation);
  EXPECT_EQ(read_fixture(path()).problem.inputs[1].at("x"), floats({2}, {1.5, -2}));
}

TEST_F(FixtureOnDisk, MayHaveUnknownAttributes) {
  hdf5::write_attribute(open(), "comment", "from the night run");
  EXPECT_NO_THROW(reading()());
}

TEST_F(FixtureOnDisk, MayLackItsParametersButNotMisspellThem) {
  checked(H5Lmove(open(), "params", H5L_SAME_LOC, "parameters", H5P_DEFAULT, H5P_DEFAULT));
  EXPECT_THAT(reading(), throws_saying<InputError>("no group /params", "'parameters'"));
  checked(H5Ldelete(open(), "parameters", H5P_DEFAULT));
  EXPECT_EQ(read_fixture(path()).problem.parameters, Parameters());
}

TEST_F(FixtureOnDisk, MustBeACompleteHdf5File) {
  fs::resize_file(path(), fs::file_size(path()) / 2);
  EXPECT_THAT(reading(), throws_saying<InputError>(path(), "cut short"));
  std::ofstream(path()) << "q,k,v\n";
  EXPECT_THAT(reading(), throws_saying<InputError>(path(), "not an HDF5 file"));
  fs::remove(path());
  EXPECT_THAT(reading(), throws_saying<InputError>(path(), "No such file"));
  fs::create_directory(path());
  EXPECT_THAT(reading(), throws_saying<InputError>(path(), "not a file"));
}

TEST_F(FixtureOnDisk, MustHoldTheBytesThatItClaims) {
  const hsize_t size = hsize_t{1} << 40;
  checked(H5Dclose(H5Dcreate2(open(), "ranks/1/inputs/x", H5T_NATIVE_FLOAT,
                              Handle(H5Screate_simple(1, &size, nullptr)), H5P_DEFAULT, H5P_DEFAULT,
                              H5P_DEFAULT)));
  EXPECT_THAT(reading(), throws_saying<InputError>(path(), "'x'", "4.00 TiB"));
}

TEST_F(FixtureOnDisk, MustFitInMemoryAsAWhole) {
  constexpr hsize_t kDatasetBytes = 64 << 20;
  declare_unwritten("ranks/1/inputs/x", H5T_NATIVE_FLOAT, /*sizes=*/{kDatasetBytes / sizeof(float)},
                    /*chunk=*/{1 << 20});
  {
    // Each hard link to the dataset is one more tensor to load, at no cost in file size.
    const Handle file = open();
    for (hsize_t link = 0; link <= internal::usable_memory_bytes() / kDatasetBytes; ++link) {
      checked(H5Lcreate_hard(file, "ranks/1/inputs/x", file,
                             ("ranks/1/inputs/x" + std::to_string(link)).c_str(), H5P_DEFAULT,
                             H5P_DEFAULT));
    }
  }
  EXPECT_THAT(reading(), throws_saying<ResourceError>(path(), "need about", "estimate"));
}

TEST_F(FixtureOnDisk, HasLimitsOnItsChunks) {
  declare_unwritten("ranks/1/inputs/x", H5T_NATIVE_FLOAT, /*sizes=*/{hsize_t{1} << 40},
                    /*chunk=*/{1 << 20});
  expect_refusal("4.00 TiB");
  declare_unwritten("ranks/1/inputs/x", H5T_NATIVE_FLOAT, /*sizes=*/{1 << 24}, /*chunk=*/{1});
  expect_refusal("16777216 chunks");
  declare_unwritten("ranks/1/inputs/x", H5T_NATIVE_FLOAT, /*sizes=*/{2}, /*chunk=*/{1 << 29});
  expect_refusal("chunks of 2.00 GiB");
}

TEST_F(FixtureOnDisk, HasLimitsOnItsAttributes) {
  set_attribute("operation_labels", std::string(1000, 'a'));
  expect_refusal("a line of 1000 bytes");
  {
    // Only the newer HDF5 file format holds attributes above 64 KiB.
    const Handle access(H5Pcreate(H5P_FILE_ACCESS));
    checked(H5Pset_libver_bounds(access, H5F_LIBVER_LATEST, H5F_LIBVER_LATEST));
    const Handle file(H5Fcreate(path().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access));
    hdf5::write_attribute(file, "format", std::vector<std::int64_t>(3 << 20));
  }
  expect_refusal("'format' needs 24.00 MiB");
}

TEST_F(FixtureOnDisk, MustHaveTheRanksThatItClaims) {
  set_attribute("world_size", 3);
  EXPECT_THAT(reading(),
              throws_saying<InputError>("rank 2: /ranks/2 is missing", "world_size is 3"));
  set_attribute("world_size", 1);
  EXPECT_THAT(reading(), throws_saying<InputError>("2 entries", "world_size is 1"));
  set_attribute("world_size", "two");
  EXPECT_THAT(reading(), throws_saying<InputError>("'world_size' is 'two'"));
  set_attribute("world_size", -4);
  EXPECT_THAT(reading(), throws_saying<InputError>("'world_size' is -4"));
  set_attribute("world_size", std::int64_t{1} << 40);
  expect_refusal("'world_size' is 1099511627776");
  set_attribute("world_size", kMaxWorldSize);
  expect_refusal("/ranks/2 is missing");
}

TEST_F(FixtureOnDisk, OfANewerVersionIsRefusedByName) {
  set_attribute("version", 2);
  expect_refusal("version 2, and this twinrank reads version 1; upgrade");
  set_attribute("format", "other");
  EXPECT_THAT(reading(), throws_saying<InputError>("'format' is 'other'"));
}

TEST_F(FixtureOnDisk, MustHoldSupportedDTypes) {
  put_input(H5T_STD_U16LE);
  EXPECT_THAT(reading(), throws_saying<InputError>(path() + ": rank 1: 'x' in inputs", "uint16",
                                                   "dtype = \"bfloat16\""));
  put_input(H5T_STD_I8LE);
  EXPECT_THAT(reading(), throws_saying<InputError>("type is int8", "convert the tensor"));
}

TEST_F(FixtureOnDisk, TakesRawBitsOnlyForTheFormatThatTheyAreLabelledWith) {
  const auto put_labelled = [&](hid_t type, const char* label) {
    put_input(type);
    hdf5::write_attribute(Handle(H5Oopen(open(), "ranks/1/inputs/x", H5P_DEFAULT)), "dtype", label);
  };
  put_labelled(H5T_STD_U8LE, "float8_e3m4");
  expect_refusal("holds uint8 with the attribute dtype = 'float8_e3m4'");
  put_labelled(H5T_STD_U16LE, "float16");
  expect_refusal("holds uint16 with the attribute dtype = 'float16'");
  put_labelled(H5T_STD_U8LE, "bfloat16");
  expect_refusal("labelled bfloat16 but stored as uint8");
  put_labelled(H5T_IEEE_F32LE, "torch.float32");
  EXPECT_EQ(read_fixture(path()).problem.inputs[1].at("x"), floats({2}, {1.5, -2}));
}

// int8 and uint8 are only sent between ranks, so no fixture holds them.
TEST_F(FixtureOnDisk, HoldsEveryDTypeButInt8AndUint8) {
  for (const internal::NumberFormat& format : internal::kNumberFormats) {
    SCOPED_TRACE(format.name);
    const Array x = Array::build({format.dtype, {3}}, [](std::span<std::byte> bytes) {
      for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i + 1);
    });
    Fixture fixture = sample();
    fixture.problem.inputs[1].emplace("x", x);
    if (format.use == internal::NumberUse::message_byte) {
      EXPECT_THAT([&] { write_fixture(path(), fixture); },
                  throws_saying<InputError>("cannot hold " + std::string(format.name)));
    } else {
      write_fixture(path(), fixture);
      EXPECT_EQ(read_fixture(path()).problem.inputs[1].at("x"), x);
    }
  }
}

TEST_F(FixtureOnDisk, CannotKeepValuesInOtherFiles) {
  const Handle external(H5Pcreate(H5P_DATASET_CREATE));
  checked(H5Pset_external(external, (folder() / "raw").c_str(), /*offset=*/0, /*size=*/8));
  put_input(H5T_NATIVE_FLOAT, external, /*write=*/false);
  expect_refusal("'x' in inputs: the dataset keeps its values in another file");

  const Handle mapped(H5Pcreate(H5P_DATASET_CREATE));
  const hsize_t size = 2;
  const Handle space(H5Screate_simple(1, &size, nullptr));
  checked(H5Pset_virtual(mapped, space, (folder() / "other.h5").c_str(), "x", space));
  put_input(H5T_NATIVE_FLOAT, mapped, /*write=*/false);
  expect_refusal("'x' in inputs: the dataset keeps its values in another file");
}

TEST_F(FixtureOnDisk, CannotLinkToOtherFiles) {
  const std::string other = folder() / "other.h5";
  write_fixture(other, sample());
  for (const std::string name : {"params", "ranks", "ranks/0", "ranks/0/inputs",
                                 "ranks/1/outputs/y", "ranks/1/exact", "ranks/0/operations"}) {
    SCOPED_TRACE(name);
    write_fixture(path(), sample());
    checked(H5Ldelete(open(), name.c_str(), H5P_DEFAULT));
    checked(H5Lcreate_external(other.c_str(), name.c_str(), open(), name.c_str(), H5P_DEFAULT,
                               H5P_DEFAULT));
    expect_refusal("is a link to another file");

    // The same, with the external link hidden behind a soft link.
    checked(H5Ldelete(open(), name.c_str(), H5P_DEFAULT));
    checked(H5Lcreate_external(other.c_str(), "/", open(), "door", H5P_DEFAULT, H5P_DEFAULT));
    checked(
        H5Lcreate_soft(("/door/" + name).c_str(), open(), name.c_str(), H5P_DEFAULT, H5P_DEFAULT));
    expect_refusal("is a link to another file");
  }
}

TEST_F(FixtureOnDisk, NamesTheTargetOfADanglingLink) {
  for (const std::string name : {"params", "ranks", "ranks/0", "ranks/0/inputs",
                                 "ranks/1/outputs/y", "ranks/0/operations"}) {
    // The last link leads to itself.
    for (const std::string& target : std::vector<std::string>{"/gone", "/gone/too", "/" + name}) {
      write_fixture(path(), sample());
      checked(H5Ldelete(open(), name.c_str(), H5P_DEFAULT));
      checked(H5Lcreate_soft(target.c_str(), open(), name.c_str(), H5P_DEFAULT, H5P_DEFAULT));
      expect_refusal(("is a soft link to '" + target + "', which leads to nothing").c_str());
    }
  }
}

TEST_F(FixtureOnDisk, KeepsItsSymlinkAndPermissionsWhenReplaced) {
  const std::string before = contents_of(path());
  fs::permissions(path(), fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(path(), folder() / "link.h5");
  write_fixture(folder() / "link.h5", sample());
  EXPECT_TRUE(fs::is_symlink(folder() / "link.h5"));
  EXPECT_EQ(fs::status(path()).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(contents_of(path()), before);
  EXPECT_THAT(folder().file_names(), testing::UnorderedElementsAre("f.h5", "link.h5"));
}

TEST_F(FixtureOnDisk, IsNotWrittenWhereItCouldNotBeReadBack) {
  EXPECT_THAT([&] { write_fixture(folder() / "no/f.h5", sample()); },
              throws_saying<InputError>("no/f.h5", "folder that exists"));
  EXPECT_THAT([&] { require_writable(folder() / ""); },
              throws_saying<InputError>("not an ordinary file"));
  Fixture invalid = sample();
  invalid.outputs[1].emplace("a/b", Array());
  EXPECT_THAT([&] { write_fixture(path(), invalid); }, throws_saying<InputError>("rank 1: 'a/b'"));
  invalid.outputs.pop_back();
  EXPECT_THAT([&] { write_fixture(path(), invalid); },
              throws_saying<InputError>("2 ranks and results for 1"));
}

}  // namespace
}  // namespace twinrank::data
