#include "twinrank/data/fixture.h"

#include <array>

#include "hdf5_attributes.h"
#include "support/arrays.h"
#include "support/temporary_folder.h"

namespace twinrank::data {
namespace {

namespace fs = std::filesystem;
using hdf5::checked;
using hdf5::Handle;
using namespace twinrank::test;

Fixture sample() {
  const Arrays every_type{{"f32", awkward_array("a", {DType::float32, {2, 9}}, 9)},
                          {"bf16", awkward_array("b", {DType::bfloat16, {18}}, 9)},
                          {"f16", awkward_array("c", {DType::float16, {3, 1, 6}}, 9)},
                          {"i32", integers({2}, {-1, 7}, DType::int32)},
                          {"scalar", integers({}, {1LL << 60})},
                          {"empty", floats({0, 4}, {})}};
  return {.algorithm = "mine",
          .producer = "naïve test",
          .arithmetic = "portable",
          .problem = {{{"count", 3},
                       {"scale", 0.1},
                       {"layout", "zigzag"},
                       {"splits", std::vector<std::int64_t>{2}},
                       {"none", std::vector<std::int64_t>{}}},
                      {every_type, {}}},
          .outputs = {{}, {{"y", floats({1}, {2})}}},
          .exact = {{}, {{"y", floats({1}, {2}, DType::float64)}}},
          .operations = {{{"add at a.cpp:1", false, ~0ULL}, {"exchange at b.cpp:2", true, 7}}, {}}};
}

class FixtureFile : public testing::Test {
 protected:
  FixtureFile() { write_fixture(path(), sample()); }

  const TemporaryFolder& folder() const { return folder_; }
  std::string path() const { return folder_ / "f.h5"; }
  auto reading() const {
    return [this] { read_fixture(path()); };
  }
  Handle open() const { return Handle(H5Fopen(path().c_str(), H5F_ACC_RDWR, H5P_DEFAULT)); }

  void set_attribute(const char* name, const ParameterValue& value) const {
    const Handle file = open();
    checked(H5Adelete(file, name));
    hdf5::write_attribute(file, name, value);
  }

  /// Rank 1's input "x", of two elements, which hold 1.5 and -2 where the type and layout allow.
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

 private:
  TemporaryFolder folder_;
};

TEST_F(FixtureFile, ComesBackWhole) {
  const Fixture wanted = sample();
  const Fixture got = read_fixture(path());
  EXPECT_EQ(got.algorithm, wanted.algorithm);
  EXPECT_EQ(got.producer, wanted.producer);
  EXPECT_EQ(got.arithmetic, wanted.arithmetic);
  EXPECT_EQ(got.problem.parameters, wanted.problem.parameters);
  EXPECT_EQ(got.problem.inputs, wanted.problem.inputs);
  EXPECT_EQ(got.outputs, wanted.outputs);
  EXPECT_EQ(got.exact, wanted.exact);
  EXPECT_EQ(got.operations, wanted.operations);
  EXPECT_TRUE(read_fixture(path(), {.outputs = false}).outputs.empty());
}

TEST_F(FixtureFile, MayBeBigEndianChunkedAndCompressed) {
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  const hsize_t chunk = 1;
  checked(H5Pset_chunk(creation, 1, &chunk));
  checked(H5Pset_deflate(creation, 6));
  put_input(H5T_IEEE_F32BE, creation);
  EXPECT_EQ(read_fixture(path()).problem.inputs[1].at("x"), floats({2}, {1.5, -2}));
}

TEST_F(FixtureFile, MayHaveUnknownAttributes) {
  hdf5::write_attribute(open(), "comment", "from the night run");
  EXPECT_NO_THROW(reading()());
}

TEST_F(FixtureFile, MayLackItsParametersButNotMisspellThem) {
  checked(H5Lmove(open(), "params", H5L_SAME_LOC, "parameters", H5P_DEFAULT, H5P_DEFAULT));
  EXPECT_THAT(reading(), throws_saying<InputError>("no group /params", "'parameters'"));
  checked(H5Ldelete(open(), "parameters", H5P_DEFAULT));
  EXPECT_EQ(read_fixture(path()).problem.parameters, Parameters());
}

TEST_F(FixtureFile, MustBeWholeHdf5) {
  fs::resize_file(path(), fs::file_size(path()) / 2);
  EXPECT_THAT(reading(), throws_saying<InputError>(path(), "cut short"));
  std::ofstream(path()) << "q,k,v\n";
  EXPECT_THAT(reading(), throws_saying<InputError>(path(), "not an HDF5 file"));
  fs::remove(path());
  EXPECT_THAT(reading(), throws_saying<InputError>(path(), "No such file"));
  fs::create_directory(path());
  EXPECT_THAT(reading(), throws_saying<InputError>(path(), "not a file"));
}

TEST_F(FixtureFile, MustHoldTheBytesThatItClaims) {
  const hsize_t size = hsize_t{1} << 40;
  checked(H5Dclose(H5Dcreate2(open(), "ranks/1/inputs/x", H5T_NATIVE_FLOAT,
                              Handle(H5Screate_simple(1, &size, nullptr)), H5P_DEFAULT, H5P_DEFAULT,
                              H5P_DEFAULT)));
  EXPECT_THAT(reading(), throws_saying<InputError>(path(), "'x'", "4.00 TiB"));
}

TEST_F(FixtureFile, MustHaveTheRanksThatItClaims) {
  set_attribute("world_size", 3);
  EXPECT_THAT(reading(),
              throws_saying<InputError>("rank 2: /ranks/2 is missing", "world_size is 3"));
  set_attribute("world_size", 1);
  EXPECT_THAT(reading(), throws_saying<InputError>("2 entries", "world_size is 1"));
  set_attribute("world_size", "two");
  EXPECT_THAT(reading(), throws_saying<InputError>("'world_size' is 'two'"));
  set_attribute("world_size", -4);
  EXPECT_THAT(reading(), throws_saying<InputError>("'world_size' is -4"));
}

TEST_F(FixtureFile, OfANewerVersionIsRefusedByName) {
  set_attribute("version", 2);
  EXPECT_THAT(reading(), throws_saying<InputError>("version 2", "upgrade"));
  set_attribute("format", "other");
  EXPECT_THAT(reading(), throws_saying<InputError>("'format' is 'other'"));
}

TEST_F(FixtureFile, MustHoldTypesThatWeKnow) {
  put_input(H5T_STD_U16LE);
  EXPECT_THAT(reading(), throws_saying<InputError>(path() + ": rank 1: 'x' in inputs", "uint16",
                                                   "dtype = \"bfloat16\""));
  put_input(H5T_STD_I8LE);
  EXPECT_THAT(reading(), throws_saying<InputError>("int8", "convert it"));
}

TEST_F(FixtureFile, CannotMakeUsReadOtherFiles) {
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  checked(H5Pset_external(creation, (folder() / "raw").c_str(), 0, 8));
  put_input(H5T_NATIVE_FLOAT, creation, false);
  EXPECT_THAT(reading(), throws_saying<InputError>("'x'", "another file"));

  write_fixture(path(), sample());
  write_fixture(folder() / "other.h5", sample());
  checked(H5Lcreate_external((folder() / "other.h5").c_str(), "ranks/0/inputs/f32", open(),
                             "ranks/1/inputs/x", H5P_DEFAULT, H5P_DEFAULT));
  EXPECT_THAT(reading(), throws_saying<InputError>("'x' is a link to another file"));
}

TEST_F(FixtureFile, IsReplacedThroughItsLinkWithItsPermissions) {
  const std::string before = contents_of(path());
  fs::permissions(path(), fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(path(), folder() / "link.h5");
  write_fixture(folder() / "link.h5", sample());
  EXPECT_TRUE(fs::is_symlink(folder() / "link.h5"));
  EXPECT_EQ(fs::status(path()).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(contents_of(path()), before);
  EXPECT_THAT(folder().file_names(), testing::UnorderedElementsAre("f.h5", "link.h5"));
}

TEST_F(FixtureFile, IsNotWrittenWhereItCouldNotBeReadBack) {
  EXPECT_THAT([&] { write_fixture(folder() / "no/f.h5", sample()); },
              throws_saying<InputError>("no/f.h5", "folder that exists"));
  EXPECT_THAT([&] { require_writable(folder() / ""); },
              throws_saying<InputError>("not an ordinary file"));
  Fixture odd = sample();
  odd.outputs[1].emplace("a/b", Array());
  EXPECT_THAT([&] { write_fixture(path(), odd); }, throws_saying<InputError>("rank 1: 'a/b'"));
  odd.outputs.pop_back();
  EXPECT_THAT([&] { write_fixture(path(), odd); },
              throws_saying<InputError>("2 ranks and results for 1"));
}

}  // namespace
}  // namespace twinrank::data
