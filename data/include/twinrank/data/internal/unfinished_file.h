#pragma once

namespace twinrank::data {

/// Removes the temporary file of a write that is under way. A signal handler may call it, on the
/// process's way out. Of several writes at once, it knows only the first.
void remove_unfinished_file() noexcept;

}  // namespace twinrank::data
