#pragma once

#include "engine/call.h"

namespace twinrank::internal {

/// Fails for a type that is only sent between ranks, because op::Fill cannot write such a type.
inline void require_fillable(const Call& call, const TensorType& type) {
  call.require(format_of(type.dtype).use != NumberUse::message_byte,
               "{} can only be moved; use int32", type);
}

}  // namespace twinrank::internal
