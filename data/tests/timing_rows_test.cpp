// Tests the CSV files of timings whose operations a public `Run` only approximates.

#include "support/arrays.h"
#include "support/temporary_folder.h"
#include "twinrank/core/internal/timing_extension.h"
#include "twinrank/data/timings.h"

namespace twinrank::test {
namespace {

using internal::AttentionLibrary;
using internal::Precision;

data::TimingFile csv_timings(const std::string& text) {
  const TemporaryFolder folder;
  std::ofstream(folder / "t.csv") << text;
  return data::read_timings(folder / "t.csv");
}

template <typename WholeRun>
WholeRun whole_run(const data::TimingFile& file, std::size_t index) {
  const Timing& timing = file.timings.at(index);
  if (!timing.extension) throw std::logic_error("the timing has no extension");
  return std::get<WholeRun>(timing.extension->run);
}

TEST(TimingRows, GiveAGemmsPrecision) {
  const data::TimingFile file =
      csv_timings("dtype,m,n,k,time_us\nFP8_block,1,2,3,4\nnvfp4,1,2,3,4\nfp16,1,2,3,4\n");
  EXPECT_EQ(whole_run<internal::ScaledGemmRun>(file, 0).precision, Precision::fp8_block);
  EXPECT_EQ(whole_run<internal::ScaledGemmRun>(file, 1).precision, Precision::nvfp4);
  EXPECT_EQ(file.timings.at(2).extension, nullptr);
  EXPECT_THAT([] { csv_timings("dtype,m,n,k,time_us\nfp4,1,2,3,4\n"); },
              throws_saying<InputError>("t.csv:2: dtype is 'fp4'", "nvfp4", "bfloat16"));
}

TEST(TimingRows, GiveAttentionsKernelAndValueDim) {
  const data::TimingFile file = csv_timings(
      "kernel,dtype,batch,q_len,kv_len,heads,kv_heads,head_dim,value_dim,time_us\n"
      "cuDNN-via-TE,bf16,1,8,8,2,2,192,128,5\n"
      "FlashAttention-2,bf16,1,8,8,2,2,128,,5\n"
      "triton,bf16,1,8,8,2,2,128,128,5\n"
      ",bf16,1,8,8,2,2,192,64,5\n");
  const auto run = [&](int index) { return whole_run<internal::LibraryAttentionRun>(file, index); };
  EXPECT_EQ(run(0).library, AttentionLibrary::cudnn);
  EXPECT_EQ(run(0).value_dim, 128);
  EXPECT_EQ(run(1).library, AttentionLibrary::fa2);
  EXPECT_EQ(run(2).library, AttentionLibrary::generic);
  EXPECT_EQ(run(3).library, std::nullopt);
  EXPECT_EQ(run(3).value_dim, 64);
  EXPECT_THAT(file.notes, testing::ElementsAre(testing::HasSubstr("t.csv:4: the kernel 'triton'")));
}

TEST(TimingRows, GiveALayerOfExperts) {
  const auto reading = [](const std::string& cells) {
    return [=] {
      return csv_timings("dtype,tokens,hidden,intermediate,top_k,experts,ep,routing,time_us\n" +
                         cells + ",9\n");
    };
  };
  const auto run =
      whole_run<internal::ExpertsRun>(reading("fp8,64,32,16,2,8,4,power_law_1.2")(), 0);
  EXPECT_EQ(run.power_law, 1.2);
  EXPECT_EQ(std::tuple(run.precision, run.top_k, run.etp, run.ep),
            std::tuple(Precision::fp8, 2, 1, 4));
  EXPECT_THAT(reading("fp8,64,32,16,2,8,3,balanced"),
              throws_saying<InputError>("t.csv:2: ep is '3'", "divisor of the 8 experts"));
  EXPECT_THAT(reading("fp8,64,32,16,9,8,4,balanced"), throws_saying<InputError>("top_k is '9'"));
  EXPECT_THAT(reading("fp8,64,32,16,2,8,4,zipf"),
              throws_saying<InputError>("routing is 'zipf'", "power_law_1.2"));
}

TEST(TimingRows, GiveBothOfDeepEpsExchanges) {
  const data::TimingFile file = csv_timings(
      "gpu,node_num,hidden_size,num_token,num_topk,num_experts,dispatch_sms,dispatch_transmit_us,"
      "combine_sms,combine_transmit_us\nH200,2,7168,128,8,256,20,100,24,300\n");
  ASSERT_EQ(file.timings.size(), 2);
  const auto combine = whole_run<internal::DeepEpRun>(file, 1);
  EXPECT_EQ(std::tuple(combine.is_combine, combine.nodes, combine.multiprocessors),
            std::tuple(true, 2, 24));
  EXPECT_DOUBLE_EQ(file.timings[0].seconds, 100e-6);
  EXPECT_DOUBLE_EQ(file.timings[1].seconds, 300e-6);
  EXPECT_EQ(file.timings[0].cluster, "dgx-h200");
}

}  // namespace
}  // namespace twinrank::test
