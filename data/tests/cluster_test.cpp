// Tests cluster files: how their keys override a preset, their units, the messages for bad values,
// and that a written file reads back the same.

#include "support/arrays.h"
#include "support/temporary_folder.h"
#include "twinrank/core/internal/cluster_extension.h"
#include "twinrank/data/clusters.h"

namespace twinrank::test {
namespace {

Cluster load_cluster_text(const std::string& text) {
  const TemporaryFolder folder;
  std::ofstream(folder / "ours.toml") << text;
  return data::load_cluster(folder / "ours.toml");
}

/// A function that loads a file whose line 1 sets `base` and whose line 2 is `line`.
auto loading_with(const std::string& line) {
  return [=] { load_cluster_text("base = 'dgx-h100'\n" + line); };
}

TEST(ClusterFile, OverridesOnlyTheKeysThatItSets) {
  // The file starts with a UTF-8 byte-order mark, as some editors save it.
  const Cluster cluster = load_cluster_text(
      "\xef\xbb\xbf"
      R"(base = "dgx-h100"
gpus_per_node = 4
nic_bandwidth = "200 Gb/s"
oversubscription = 2
placement = "round-robin"
gpu.memory = "94 GiB"
[[slow]]
part = "nic"
rank = 3
speed = 0.5)");
  EXPECT_EQ(cluster.name, "ours");
  EXPECT_EQ(cluster.gpus_per_node, 4);
  EXPECT_EQ(cluster.oversubscription, 2);
  EXPECT_EQ(cluster.placement, RankOrder::round_robin);
  EXPECT_EQ(cluster.gpu.memory_bytes, 94 * 0x1p30);
  EXPECT_EQ(cluster.slow_parts.at(0).kind, SlowPart::Kind::nic);
  EXPECT_EQ(cluster.nvlink_bytes_per_second, 450e9);
  EXPECT_EQ(cluster.sources.at("nic_bandwidth"), Source::given);
  EXPECT_EQ(cluster.sources.at("network.efficiency"), Source::fitted);
}

TEST(ClusterFile, KeepsItsBasesErrorOnlyForTheBasesConstants) {
  const auto errors_with = [](const std::string& lines) {
    return load_cluster_text("base = 'dgx-h100'\n" + lines).extension->fit_errors;
  };
  EXPECT_TRUE(errors_with("").contains("network"));
  EXPECT_FALSE(errors_with("network.efficiency.fitted = 1").contains("network"));
  EXPECT_FALSE(errors_with("nic_bandwidth = '100 Gb/s'").contains("network"));
  EXPECT_TRUE(errors_with("network.efficiency.fitted = 1").contains("gemm"));
  EXPECT_EQ(errors_with("fit_error.network = {timings = 3, median_percent = 90, p90_percent = 95}")
                .at("network")
                .median_percent,
            90);
  EXPECT_THAT(loading_with("fit_error.netwrok = {}"),
              throws_saying<InputError>(":2: unknown key", "network"));
}

TEST(ClusterFile, HasSettingsThatCopiesDoNotShare) {
  const Cluster original = load_cluster_text("base = 'dgx-h100'\nattention.kernel = 'cudnn'");
  Cluster copy = original;
  EXPECT_EQ(copy.extension->attention_library, internal::AttentionLibrary::cudnn);
  copy.extension->attention_library = internal::AttentionLibrary::fa2;
  EXPECT_EQ(original.extension->attention_library, internal::AttentionLibrary::cudnn);
  EXPECT_THAT(loading_with("attention.kernel = 'cudn'"),
              throws_saying<InputError>(":2:", "did you mean 'cudnn'?"));
}

TEST(ClusterFile, TellsBitsFromBytes) {
  const auto rate = [](const std::string& text) {
    return load_cluster_text("base = 'dgx-h100'\nnic_bandwidth = '" + text + "'")
        .nic_bytes_per_second;
  };
  for (const char* text :
       {"200 Gb/s", "200Gbps", "200 Gbit/s", "25 GB/s", "0.2 Tb/s", "25000 MB/s"})
    EXPECT_EQ(rate(text), 25e9) << text;
  EXPECT_EQ(rate("1 GiB/s"), 0x1p30);
  for (const char* text : {"200 gb/s", "200 G", "200 GB", "200", "2,5 GB/s"}) {
    EXPECT_THAT([&] { rate(text); }, throws_saying<InputError>("ours.toml:2:", text, "(bits)"));
  }
}

TEST(ClusterFile, NamesTheLineAndTheRemedy) {
  EXPECT_THAT(
      loading_with("nic_bandwith = '1 GB/s'"),
      throws_saying<InputError>("ours.toml:2: unknown key", "did you mean 'nic_bandwidth'?"));
  EXPECT_THAT(loading_with("nic_bandwidth = 200"),
              throws_saying<InputError>(":2: nic_bandwidth is 200", "with its unit"));
  EXPECT_THAT(loading_with("nic_bandwidth = 200 Gb/s"),
              throws_saying<InputError>(":2: the file is not valid TOML", "in quotes"));
  EXPECT_THAT(loading_with("nics_per_node = 0"),
              throws_saying<InputError>(":2: nics_per_node is 0; use 1 or more"));
  EXPECT_THAT(loading_with("nic_bandwidth = '0 Gb/s'"),
              throws_saying<InputError>(":2:", "more than 0"));
  EXPECT_THAT(loading_with("gpus_per_node = 2.5"), throws_saying<InputError>("whole number"));
  EXPECT_THAT(loading_with("oversubscription = nan"),
              throws_saying<InputError>(":2: oversubscription"));
  EXPECT_THAT(loading_with("ranks_per_node = 9"), throws_saying<InputError>(":2:", "which is 8"));
  EXPECT_THAT(loading_with("[gpu]\njitter = 0.1"),
              throws_saying<InputError>(":3:", "move jitter above"));
  EXPECT_THAT(loading_with("[[slow]]\npart = 'gpu'\nrank = 1"),
              throws_saying<InputError>(":2: slow.speed is missing"));
  EXPECT_THAT(loading_with("version = 2"), throws_saying<InputError>("newer"));
  EXPECT_THAT([] { load_cluster_text("base = 'dgx-h10'"); },
              throws_saying<InputError>(":1:", "did you mean 'dgx-h100'?"));
  EXPECT_THAT([] { load_cluster_text("gpus_per_node = 4"); },
              throws_saying<InputError>("is missing", "base = "));
  EXPECT_THAT([] { data::load_cluster("absent.toml"); },
              throws_saying<InputError>("absent.toml: cannot read the file"));
}

TEST(ClusterFile, KeepsItsCountsInRange) {
  for (const std::string value : {"1e300", "nan", "inf", "4294967304", "9223372036854775807"}) {
    EXPECT_THAT(loading_with("seed = " + value),
                throws_saying<InputError>(":2: seed", "below 2^31"));
  }
  EXPECT_THAT(loading_with("gpus_per_node = 2000"), throws_saying<InputError>("up to 1024"));
  EXPECT_THAT(loading_with("measured_on_nvlink.reduce = {most_nodes = -1, least_size = '1 B'}"),
              throws_saying<InputError>("most_nodes is -1"));
  EXPECT_THAT(loading_with("gpu.launch_time = '+-0 us'"),
              throws_saying<InputError>("use a number"));
}

TEST(ClusterFile, IsRefusedIfDeeplyNested) {
  // A dotted key nests one table for each part. The quoted '=' must not count as the end of the
  // key, and a string that ends in four quotes must not hide the key that follows it.
  std::string key = "a";
  while (key.size() < 1'000'000) key += ".'='.a";
  for (const std::string& line : {key + " = 1", "[" + key + "]", "a = " + std::string(1000, '['),
                                  R"(a = {b = """c"""", )" + key + " = 1}"}) {
    EXPECT_THAT(loading_with(line),
                throws_saying<InputError>("ours.toml:2:", "more than 64 levels"));
  }
  // Dots and brackets inside comments and strings are not nesting.
  const std::string marks = std::string(100, '.') + std::string(100, '[');
  EXPECT_EQ(
      load_cluster_text("base = 'dgx-h100' # " + marks + "\nname = \"\\\"" + marks + '"').name,
      '"' + marks);
}

TEST(ClusterFile, SurvivesARoundTrip) {
  for (Cluster cluster : data::cluster_presets()) {
    EXPECT_THAT(cluster.sources,
                testing::Each(testing::Pair(testing::_, testing::Ne(Source::given))));
    cluster.name = "a \"name\"\nwith \\ in it";
    cluster.slow_parts = {{SlowPart::Kind::leaf, 9, 0.125}};
    EXPECT_EQ(data::cluster_text(load_cluster_text(data::cluster_text(cluster))),
              data::cluster_text(cluster));
  }
}

TEST(ClusterFile, EachPresetsFileEqualsWhatTheWriterWrites) {
  const std::filesystem::path folder = std::filesystem::path(TWINRANK_FIXTURES) / "../clusters";
  for (const Cluster& cluster : data::cluster_presets())
    EXPECT_EQ(contents_of(folder / (cluster.name + ".toml")), data::cluster_text(cluster));
}

}  // namespace
}  // namespace twinrank::test
