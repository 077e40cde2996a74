// Tests trace files: a file of format version 1 must always open and be written back unchanged, and
// a damaged file must be refused with a message that says where the damage is. docs/traces.md gives
// the format.

#include <zlib.h>

#include <fstream>
#include <limits>
#include <memory>

#include "support/arrays.h"
#include "support/temporary_folder.h"
#include "twinrank/core/internal/trace/program.h"
#include "twinrank/data/traces.h"

namespace twinrank::test {
namespace {

/// A sample with every kind of record, kernel and step. It stands for the files that users have
/// already saved, so this text must never change.
constexpr std::string_view kVersion1 =
    R"({"format":"twinrank-trace","version":1,"records":27,"name":"sample","world_size":4,"parameters":{"causal":1,"layout":"zigzag","scale":0.5,"splits":[1,2]},"input_types":{"x":{"dtype":"float32","shape":[4,8]}},"warnings":["a caveat"]}
{"record":"call_site","function":"step","file":"train.py","line":7}
{"record":"type","dtype":"float32","shape":[4,8]}
{"record":"kernel","kind":"elementwise","inputs":[{"dtype":"int64","shape":[3]}],"outputs":[]}
{"record":"kernel","kind":"gather","indices":[],"outputs":[]}
{"record":"kernel","kind":"scatter","inputs":[],"destinations":[]}
{"record":"kernel","kind":"attention","dtype":"bfloat16","batch":1,"heads":4,"kv_heads":2,"head_dim":64,"first_query":8,"queries":8,"keys":16,"causal":true,"backward":false,"accumulates":true}
{"record":"kernel","kind":"convolution","dtype":"float32","activation_shape":[9,4],"weight_shape":[4,3],"passes":2,"inputs":[],"outputs":[]}
{"record":"kernel","kind":"fused","parts":[{"kind":"gemm","problems":[{"m":1,"n":2,"k":3,"count":4}],"a_dtype":"float16","b_dtype":"float16","out_dtype":"float32","addends":[]}],"inputs":[],"outputs":[]}
{"record":"kernel","kind":"host_copy","tensor":{"dtype":"int32","shape":[]},"to_host":true}
{"record":"kernel","kind":"declared","dtype":"bfloat16","flops":5.0,"memory_traffic_bytes":6.0,"seconds":null}
{"record":"program","ranks":[0,1,2,3]}
{"record":"group","name":"world","stream":1,"first_rank":0,"stride":1,"size":4}
{"record":"group","name":"dp","stream":2,"first_rank":0,"stride":2,"size":2}
{"record":"allocation","dtype":"float32","elements":32}
{"record":"allocation","dtype":"bfloat16","elements":100,"steps":2}
{"record":"step","kind":"kernel","call_site":0,"kernel":7}
{"record":"step","kind":"collective","call_site":0,"collective":"reduce","group":0,"type":0,"op":"avg","root":3,"waits":[[0,1]]}
{"record":"allocation","dtype":"uint8","elements":150,"steps":1}
{"record":"step","kind":"allocation","call_site":0}
{"record":"step","kind":"collective","call_site":0,"collective":"all-to-all","group":0,"type":0,"rows":2}
{"record":"step","kind":"collective","call_site":0,"collective":"all-to-all","group":1,"type":0,"rows":1}
{"record":"step","kind":"shift","call_site":0,"group":0,"sends":[[1,0]]}
{"record":"step","kind":"shift","call_site":0,"group":1,"sends":[[1,0],[1,0]]}
{"record":"loop","steps":2,"rounds":3}
{"record":"step","kind":"untimed_wait","call_site":0,"waits":[[2,1]]}
{"record":"step","kind":"wait","call_site":0,"waits":[[1,3],[2,2]]}
{"record":"step","kind":"exchange","call_site":0,"group":1,"sends":[[0,0],[1,0]],"receives":[[0,0],[1,0]]}
)";

class TraceFile : public testing::Test {
 protected:
  void write_gzip(std::string_view text) const {
    gzFile file = gzopen(path_.c_str(), "wb1");
    EXPECT_EQ(gzwrite(file, text.data(), text.size()), std::ssize(text));
    gzclose(file);
  }

  std::string decompressed_text() const {
    std::string text(2 * kVersion1.size(), '\0');
    gzFile file = gzopen(path_.c_str(), "rb");
    text.resize(gzread(file, text.data(), text.size()));
    gzclose(file);
    return text;
  }

  /// Writes the sample, with the first `from` replaced by `to`.
  void write_sample_with(std::string_view from, std::string_view to) const {
    std::string text(kVersion1);
    write_gzip(text.replace(text.find(from), from.size(), to));
  }

  /// Writes the changed sample, and returns a function that reads it.
  auto reading_with(std::string_view from, std::string_view to) const {
    write_sample_with(from, to);
    return [this] { read(); };
  }

  Trace read() const { return data::read_trace(path_); }
  const std::string& path() const { return path_; }

 private:
  TemporaryFolder folder_;
  std::string path_ = folder_ / "t.trace";
};

TEST_F(TraceFile, Version1OpensWholeAndIsWrittenBackTheSame) {
  write_gzip(kVersion1);
  const Trace trace = read();
  EXPECT_EQ(trace.name(), "sample");
  EXPECT_EQ(trace.world_size(), 4);
  EXPECT_EQ(trace.parameters().number("scale"), 0.5);
  // 32 float32 values (128 bytes) are held throughout, and 100 bfloat16 values (200 bytes) for two
  // steps. The 150 uint8 values are allocated only after those steps.
  EXPECT_EQ(trace.peak_memory_bytes(), 128 + 200);
  EXPECT_NO_THROW(trace.diagnose());
  data::write_trace(path(), trace);
  EXPECT_EQ(decompressed_text(), kVersion1);
}

TEST_F(TraceFile, MayEndWithEmptyLines) {
  write_gzip(std::string(kVersion1) + "\n\n");
  data::write_trace(path(), read());
  EXPECT_EQ(decompressed_text(), kVersion1);
}

TEST_F(TraceFile, EveryTruncationAndEveryChangedByteIsRefused) {
  // The file is rewritten by `write_trace`, which unlike gzopen also checksums the gzip header.
  write_gzip(kVersion1);
  data::write_trace(path(), read());
  const std::string whole = contents_of(path());
  const auto expect_refused = [&](const std::string& bytes, std::size_t offset) {
    std::ofstream(path(), std::ios::binary) << bytes;
    EXPECT_THAT([&] { read(); }, throws_saying<InputError>("t.trace: ")) << "at byte " << offset;
  };
  for (std::size_t offset = 0; offset < whole.size(); ++offset) {
    expect_refused(whole.substr(0, offset), offset);
    std::string changed = whole;
    changed[offset] = static_cast<char>(~changed[offset]);
    expect_refused(changed, offset);
  }
  expect_refused(whole + "more", whole.size());
}

TEST_F(TraceFile, RefusesWhatNoRankCouldHaveRecorded) {
  // Each case is a piece of the sample, its replacement, and words that the error must contain.
  const std::vector<std::array<std::string_view, 3>> cases = {
      {R"("kernel":7)", R"("kernel":8)",
       "line 17: 'kernel' is 8, but must be a whole number from 0 to 7"},
      {R"("root":3)", R"("root":4)", "'root' is 4"},
      {R"("op":"avg",)", "", "'op' is missing"},
      {"[[0,1]]", "[[0,2]]", "'waits' is 2"},
      {"[[0,1]]", "[[1,1]]", "another stream"},
      {"[[1,3],[2,2]]", "[[1,3],[1,2]]", "at most one for each other stream"},
      {R"("kind":"allocation")", R"("kind":"allocation","waits":[[1,1]])", "on no stream"},
      {"[0,1,2,3]", "[0,1,2]", "rank 3 has no program"},
      {"[0,1,2,3]", "[0,1,2,2]", "rank 2 has two programs"},
      {R"("stride":2,"size":2)", R"("stride":2,"size":3)", "distinct ranks"},
      {R"("stride":2,"size":2)", R"("stride":1,"size":3)", "not an axis"},
      {R"("first_rank":0,"stride":2)", R"("first_rank":1,"stride":2)", "does not hold rank 0"},
      {R"("stride":2,"size":2)", R"("stride":1,"size":1)", "2 or more ranks"},
      {R"("rows":1)", R"("send_rows":[1],"receive_rows":[1,1])", "split sizes of exactly 2 ranks"},
      {R"("rows":1)", R"("send_rows":[[1,2],1],"receive_rows":[1,1])", "exactly 2 ranks"},
      {R"("rows":1)", R"("send_rows":[1,[1,2]],"receive_rows":[1,1])", "'send_rows' is 2"},
      {R"("steps":2,"rounds")", R"("steps":8,"rounds")", "'steps' is 8"},
      {R"("rounds":3)", R"("rounds":1)", "'rounds' is 1"},
      {R"("rounds":3)", R"("rounds":2147483648)", "'rounds' is 2147483648"},
      {"[[1,3],[2,2]]", "[[1,6],[2,2]]", "'waits' is 6, but must be a whole number from 1 to 5"},
      {R"("rows":2)", R"("rows":4503599627370496)", "'rows' is 4503599627370496"},
      {R"("sends":[[1,0]])", R"("sends":[[0,0]])", "distance of 1 or more"},
      {"[[0,0],[1,0]]", "[[1,0],[0,0]]", "sorted by peer"},
      {R"("int64")", R"("float4")", "'dtype' is 'float4'"},
      {R"("gather")", R"("sort")", "a known kind of kernel"},
      {R"("batch":1)", R"("batch":-1)", "'batch' is -1"},
      {R"("flops":5.0)", R"("flops":"many")", "'flops' is 'many'"},
      {R"("steps":2)", R"("steps":0)", "1 or more"},
      {R"("records":27)", R"("records":28)", "ends after 27 of its 28 records"},
      {R"("records":27)", R"("records":26)", "only 26 records"},
      {R"({"record":"type")", R"({"record""type")", "line 3: the line is not a JSON object"},
      {R"("world_size":4)", R"("world_size":1048577)", "from 1 to 1048576"}};
  for (const auto& [from, to, message] : cases) {
    EXPECT_THAT(reading_with(from, to), throws_saying<InputError>("t.trace: ", "damaged", message))
        << to;
  }
}

TEST_F(TraceFile, NamesOtherFormatsAndVersions) {
  EXPECT_THAT(reading_with(R"("version":1)", R"("version":2)"),
              throws_saying<InputError>("version 2", "upgrade"));
  EXPECT_THAT(reading_with("twinrank-trace", "kineto"), throws_saying<InputError>("not a trace"));
  std::ofstream(path()) << R"({"traceEvents":[]})";
  EXPECT_THAT([&] { read(); }, throws_saying<InputError>("not a trace", "--save-trace"));
  EXPECT_THAT([&] { data::read_trace(path() + ".absent"); },
              throws_saying<InputError>("No such file"));
}

TEST_F(TraceFile, RefusesWhatIsPastALimit) {
  EXPECT_THAT(reading_with(R"("records":27)", R"("records":33554433)"),
              throws_saying<InputError>("33554433 records", "limit is 33554432"));
  EXPECT_THAT(reading_with("sample", std::string(std::size_t{16} << 20, 'x')),
              throws_saying<InputError>("longer than the limit of 16"));
  // Deep nesting must not overflow the stack, even while the error message is made.
  const std::string nested = std::string(100'000, '[') + std::string(100'000, ']');
  EXPECT_THAT(reading_with("[4,8]", nested),
              throws_saying<InputError>("'shape' is an array of 1 item"));
}

TEST_F(TraceFile, RefusesManyProgramsWithHighStreams) {
  std::string text =
      R"({"format":"twinrank-trace","version":1,"records":2000,"name":"","world_size":1000,)"
      R"("parameters":{},"input_types":{},"warnings":[]})";
  for (int rank = 0; rank < 1000; ++rank) {
    const std::string ranks = R"("ranks":[)" + std::to_string(rank) + "]}";
    text.append("\n").append(R"({"record":"program",)").append(ranks);
    text.append("\n").append(R"({"record":"group","name":"g","stream":65534,)").append(ranks);
  }
  write_gzip(text);
  EXPECT_THAT([&] { read(); }, throws_saying<InputError>("streams, and the limit is 16777216"));
}

TEST_F(TraceFile, KeepsAnInfiniteParameterAndRefusesInfiniteWork) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto save_work_of = [&](double seconds) {
    const Algorithm algorithm{.describe = [=](const Rank& rank, const Parameters&, const Tensors&) {
      rank.work({.seconds = seconds});
      return Tensors{};
    }};
    auto data = std::make_shared<internal::TraceData>(record_trace(algorithm, {}).data());
    data->parameters.set("cap", -kInfinity);
    data::write_trace(path(), Trace(data));
  };
  save_work_of(1);
  EXPECT_EQ(read().parameters().number("cap"), -kInfinity);
  EXPECT_THAT([&] { save_work_of(kInfinity); }, throws_saying<InputError>("inf s", "finite"));
}

TEST_F(TraceFile, KeepsControlCharactersFromTheTerminal) {
  write_sample_with("train.py", R"(\u001b[2Jtrain.py)");
  EXPECT_EQ(read().data().call_sites.front().file, "?[2Jtrain.py");
}

}  // namespace
}  // namespace twinrank::test
