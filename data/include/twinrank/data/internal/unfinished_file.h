#pragma once

namespace twinrank::data {

/// Removes the temporary file of a write that is in progress. A signal handler may call this just
/// before the process exits. If several writes are in progress, only the first one's file is
/// removed.
void remove_unfinished_file() noexcept;

}  // namespace twinrank::data
