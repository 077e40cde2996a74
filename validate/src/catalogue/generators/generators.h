#pragma once

// Generators of small problems for the catalogue's algorithms. They favour awkward cases: empty
// tensors, sizes of 1, and sizes that no tile or vector width divides. Some problems are invalid on
// purpose, to test that the algorithm refuses them.
//
// A choice's name seeds its random stream, so renaming a choice changes the problems that
// `twinrank check` generates.

#include "catalogue/references/references.h"
#include "twinrank/validate/sweep.h"

namespace twinrank::validate::generators {

using Generator = Problem (*)(Choices& choices);

Problem ring_attention_forward(Choices& choices);
Problem ring_attention_backward(Choices& choices);
Problem ulysses_attention(Choices& choices);
Problem moe(Choices& choices);
Problem jagged_all_to_all(Choices& choices);
Problem causal_conv1d(Choices& choices);
Problem all_gather_linear(Choices& choices);

// These generators give only the input x.

Problem any_tensor(Choices& choices);
Problem reduce_scatter(Choices& choices);
Problem all_to_all(Choices& choices);
Problem split_sequence(Choices& choices);
Problem gather_sequence(Choices& choices);
Problem split_from_second_dim(Choices& choices);
Problem gather_from_second_dim(Choices& choices);

/// Runs `generate_x`, and in most floating cases adds grad_y in the shape that `reference` gives y.
Problem with_grad_y(Generator generate_x, references::GroupReference reference, Choices& choices);

}  // namespace twinrank::validate::generators
