#pragma once

// What is kept of a rank's description: its steps, reduced to what decides their time.

#include <cstdint>
#include <vector>

#include "twinrank/core/internal/executor.h"
#include "twinrank/core/prediction.h"
#include "twinrank/core/timing.h"

namespace twinrank::simulate {

/// One line of a description.
struct Label {
  const char* operation;
  Site site;
};

struct Wait {
  std::uint32_t stream, steps;
};

struct Instruction {
  enum class Kind : std::uint8_t { compute, exchange, collective };

  /// A compute step's picoseconds, or else its place in the program's exchanges or collectives.
  std::int64_t detail = 0;
  std::uint32_t label = 0;
  std::uint32_t first_wait = 0;
  std::uint16_t waits = 0;
  Kind kind = Kind::compute;
};

struct RecordedMessage {
  std::int64_t size_bytes;
  /// An index in the group. In a shift, how far on the receiver is from the sender.
  int peer;
  std::uint32_t type_hash;
};

/// Its sends and then its receives are consecutive messages of the program, each sorted by peer.
struct RecordedExchange {
  std::uint32_t group, first_message, sends, receives;
  /// How many it sends to, or receives from if that is more.
  int peers;
  bool is_shift;
};

struct RecordedCollective {
  std::int64_t rows_to(int index) const { return is_even() ? even_rows : send_rows[index]; }
  std::int64_t rows_from(int index) const { return is_even() ? even_rows : receive_rows[index]; }
  bool is_even() const { return send_rows.empty(); }

  std::uint32_t group = 0;
  Collective kind = Collective::all_reduce;
  /// As in CollectiveRun.
  double size_bytes = 0;
  /// Of all that the members must agree on, but for an all-to-all's counts.
  std::size_t signature = 0;
  // An all-to-all's.
  std::int64_t row_bytes = 0;
  std::int64_t even_rows = 0;
  std::vector<std::int64_t> send_rows, receive_rows;
};

struct RecordedGroup {
  /// As it was for the rank that was recorded. For an axis, other ranks have their own.
  internal::GroupIdentity identity;
  int index = 0;
  int stream = 0;
  /// Whether its steps would be the same if the members were renumbered round the ring.
  bool is_cyclic = true;
};

struct Program {
  std::vector<std::vector<Instruction>> streams;
  std::vector<Wait> waits;
  std::vector<RecordedExchange> exchanges;
  std::vector<RecordedMessage> messages;
  std::vector<RecordedCollective> collectives;
  std::vector<RecordedGroup> groups;
};

/// Every rank's program.
struct Recording {
  int world_size() const { return static_cast<int>(program_of_rank.size()); }
  const Program& program_of(int rank) const { return programs[program_of_rank[rank]]; }

  std::vector<Program> programs;
  std::vector<int> program_of_rank;
  std::vector<Label> labels;
  std::int64_t peak_memory_bytes = 0;
  std::int64_t final_memory_bytes = 0;

  /// The largest tensor, and where it first appears.
  struct {
    std::int64_t elements = 0;
    int rank = 0;
    std::uint32_t label = 0;
  } largest;

  /// The kinds of kernel that calibration can tell apart.
  struct {
    bool gemm = false, attention = false, attention_backward = false;
    bool float32_products = false, unusual_attention = false;
  } has;
};

}  // namespace twinrank::simulate
