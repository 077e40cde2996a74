#pragma once

#include "planning/emit/launch.h"

namespace twinrank::simulate::emit {

/// --module and --config. torchtitan takes the model, its precision, LoRA and the dispatcher from a
/// recipe, which is a Python function. This picks one that it ships, or asks for one.
void write_torchtitan_recipe(const Launch& launch, CommandLine& line);

}  // namespace twinrank::simulate::emit
