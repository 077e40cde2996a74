#include "report/script_report.h"

#include <algorithm>
#include <cmath>

#include "cost/picoseconds.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/report_text.h"

namespace twinrank::simulate::report {
namespace {

/// The text lists this many of the largest parts. The JSON has all.
constexpr std::size_t kMostListedParts = 5;

std::string memory_size(std::int64_t size_bytes) {
  return internal::byte_size(static_cast<double>(size_bytes));
}

std::vector<std::string> largest_parts(const std::vector<Part>& parts, std::size_t most) {
  std::vector<std::string> lines;
  for (const Part& part : std::span(parts).first(std::min(parts.size(), most))) {
    lines.push_back(fmt::format("{:>10}  {}", internal::byte_size(part.amount), part.name));
  }
  return lines;
}

internal::Json bytes_by_name(const std::vector<Part>& parts) {
  internal::Json object = internal::Json::object();
  for (const Part& part : parts) object[part.name] = static_cast<std::int64_t>(part.amount);
  return object;
}

internal::TextAndJson exposed_lines(const ScriptProfile& profile, const StepProfile& step) {
  std::vector<std::string> lines;
  internal::Json parts = internal::Json::array();
  const internal::TraceData& trace = profile.trace.data();
  for (const StepProfile::Exposed& each : step.exposed) {
    const double share = in_seconds(each.time) / in_seconds(step.time);
    if (lines.size() < kMostListedParts && share >= 0.005) {
      lines.push_back(fmt::format("{:3.0f}% {:>10}  {} x {}", 100 * share,
                                  internal::duration_text(each.time), each.calls,
                                  profile.text_of(each)));
    }
    const internal::GroupIdentity& group = trace.program_of(step.rank).groups[each.group].identity;
    parts.push_back({{"operation", trace.call_sites[each.call_site].function},
                     {"site", trace.call_sites[each.call_site].place()},
                     {"group", group.name},
                     {"group_size", group.members.size()},
                     {"calls", each.calls},
                     {"time_us", microseconds(each.time)}});
  }
  return {internal::labelled("exposed", lines), parts};
}

std::string place_text(const internal::TraceData& trace, trace::Index call_site) {
  if (call_site == trace::kNone) return "the script's end";
  const trace::CallSite& call = trace.call_sites[call_site];
  return fmt::format("{} at {}", call.function, call.place());
}

}  // namespace

double microseconds(Picoseconds time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

ScriptProfile::ScriptProfile(const Trace& recorded, const Cluster& priced_on,
                             const StepSpans& spans)
    : trace(recorded),
      script(recorded.data().script.value_or(trace::GpuScript{})),
      cluster(priced_on),
      step(profile_step(recorded.data(), spans)),
      memory(profile_memory(recorded.data(), priced_on.gpu)) {
  const std::vector<StepSpan>& own = spans[recorded.data().program_of_rank[memory.rank]];
  const std::vector<int> streams = recorded.data().program_of(memory.rank).stream_by_step();
  memory_times.emplace_back();
  for (std::size_t i = 0; i < own.size(); ++i) {
    const Picoseconds end = streams[i] == internal::kComputeStream ? own[i].end : Picoseconds{};
    memory_times.push_back(std::max(memory_times.back(), end));
  }
}

std::string ScriptProfile::text_of(const StepProfile::Exposed& exposed) const {
  const internal::GroupIdentity& group =
      trace.data().program_of(step ? step->rank : 0).groups[exposed.group].identity;
  return fmt::format("{}, on {} of {}", place_text(trace.data(), exposed.call_site),
                     internal::in_quotes(group.name),
                     internal::counted(group.members.size(), "rank"));
}

std::optional<double> ScriptProfile::tokens_per_second() const {
  if (!step || step->time.count() == 0 || script.tokens_per_step == 0) return std::nullopt;
  return static_cast<double>(script.tokens_per_step) / in_seconds(step->time);
}

std::optional<double> ScriptProfile::mfu() const {
  if (!step || step->time.count() == 0 || step->model_flops == 0) return std::nullopt;
  return step->model_flops / in_seconds(step->time) / trace.world_size() /
         cluster.gpu.tensor_flops_per_second;
}

std::string ScriptProfile::step_text() const {
  if (!step) return "unknown, since the script took fewer than two optimizer steps";
  std::string text = internal::duration_text(step->time);
  if (const auto tokens = tokens_per_second()) {
    text += fmt::format(", {} tokens/s ({} per GPU)", internal::with_commas(std::llround(*tokens)),
                        internal::with_commas(std::llround(*tokens / trace.world_size())));
  }
  if (const auto share = mfu()) text += fmt::format(", {:.1f}% MFU", 100 * *share);
  return text;
}

std::string ScriptProfile::fit_text() const {
  const std::string room = fmt::format("the {} that the {} leaves to PyTorch",
                                       memory_size(memory.capacity_bytes), cluster.gpu.name);
  if (!memory.out_of_memory) return "fits in " + room;
  return fmt::format(
      "DOES NOT FIT: rank {} runs out of memory in {}, asking for {}, and at its peak needs {} "
      "more than {}",
      memory.rank, place_text(trace.data(), memory.out_of_memory->call_site),
      memory_size(memory.out_of_memory->size_bytes),
      memory_size(memory.peak.reserved_bytes - memory.capacity_bytes), room);
}

internal::TextAndJson step_section(const ScriptProfile& profile) {
  internal::TextAndJson result{
      internal::labelled("step time", {profile.step_text()}),
      {{"step_time_us", nullptr},
       {"tokens_per_second", internal::or_null(profile.tokens_per_second())},
       {"mfu", internal::or_null(profile.mfu())},
       {"step", nullptr}}};
  if (!profile.step) return result;
  const StepProfile& step = *profile.step;
  const internal::TextAndJson exposed = exposed_lines(profile, step);
  result.text +=
      internal::labelled(
          "busiest rank",
          {fmt::format(
              "{}: {} of compute, {} of exposed communication, and {} waiting for its host",
              step.rank, internal::duration_text(step.compute_time),
              internal::duration_text(step.exposed_communication_time),
              internal::duration_text(step.host_time))}) +
      exposed.text;
  result.json["step_time_us"] = microseconds(step.time);
  result.json["step"] = {
      {"number", step.number},
      {"busiest_rank", step.rank},
      {"compute_us", microseconds(step.compute_time)},
      {"exposed_communication_us", microseconds(step.exposed_communication_time)},
      {"host_us", microseconds(step.host_time)},
      {"exposed", exposed.json}};
  return result;
}

internal::TextAndJson memory_section(const ScriptProfile& profile) {
  const MemoryProfile& memory = profile.memory;
  internal::TextAndJson result{
      internal::labelled("peak memory",
                         {fmt::format("{} allocated and {} reserved, on rank {}",
                                      memory_size(memory.peak.allocated_bytes),
                                      memory_size(memory.peak.reserved_bytes), memory.rank),
                          profile.fit_text()}) +
          internal::labelled("by kind",
                             largest_parts(memory.by_kind, trace::kMemoryKindNames.size())) +
          internal::labelled("by module", largest_parts(memory.by_module, kMostListedParts)) +
          internal::labelled("by line", largest_parts(memory.by_line, kMostListedParts)),
      {{"peak_memory_bytes", memory.peak.allocated_bytes},
       {"reserved_memory_bytes", memory.peak.reserved_bytes},
       {"gpu_memory_bytes", static_cast<std::int64_t>(profile.cluster.gpu.memory_bytes)},
       {"fits_in_memory", !memory.out_of_memory},
       {"out_of_memory", nullptr},
       {"live_at_peak",
        {{"rank", memory.rank},
         {"by_kind", bytes_by_name(memory.by_kind)},
         {"by_module", bytes_by_name(memory.by_module)},
         {"by_line", bytes_by_name(memory.by_line)}}}}};
  if (memory.out_of_memory) {
    result.json["out_of_memory"] = {
        {"rank", memory.rank},
        {"site", place_text(profile.trace.data(), memory.out_of_memory->call_site)},
        {"requested_bytes", memory.out_of_memory->size_bytes},
        {"shortfall_bytes", memory.peak.reserved_bytes - memory.capacity_bytes}};
  }
  return result;
}

internal::TextAndJson assumptions_section(const ScriptProfile& profile) {
  std::vector<std::string> lines = profile.script.assumptions;
  lines.push_back(fmt::format("the CUDA context and NCCL's buffers take {}",
                              memory_size(kBytesOutsideAllocator)));
  return {internal::labelled("assumed", lines), {{"assumptions", lines}}};
}

std::string stream_name(const trace::Program& program, int stream) {
  const auto group = std::ranges::find(program.groups, stream, &trace::Group::stream);
  if (group != program.groups.end()) return "NCCL: " + group->identity.name;
  if (stream == internal::kComputeStream) return "compute";
  const trace::Step::Kind first = program.steps[program.streams[stream].first_step].kind;
  const bool is_host =
      first == trace::Step::Kind::synchronize || first == trace::Step::Kind::untimed_wait;
  return is_host ? "host" : fmt::format("CUDA stream {}", stream);
}

}  // namespace twinrank::simulate::report
