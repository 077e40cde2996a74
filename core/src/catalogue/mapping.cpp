// Builds a full catalogue entry from a Mapping, which is a function from one tensor x to one tensor
// y, such as a collective.
//
// `parameters` are the options that the algorithm reads as it runs, such as `dim`. `settings` are
// the parameters together with the options that only choose the inputs, such as `shape` and
// `dtype`.

#include "mapping.h"

#include <functional>

#include "entries.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/internal/random.h"

namespace twinrank::entries {
namespace {

/// The type of y. A shape that does not fit is reported as an error about input x, as in
/// "rank 0: input 'x' is float32[2, 3], but the first axis of x must have the group's size, 4;
/// reshape x". `refuse_input` writes the part before "but".
TensorType output_type(const Mapping& mapping, const InputCheck& check, int ranks,
                       const Parameters& parameters) {
  const TensorType& x = check.type_of("x");
  try {
    return {x.dtype, mapping.output_shape(x.shape, ranks, parameters)};
  } catch (const InputError& error) {
    check.refuse_input("x", fmt::format("but {}", error.what()));
  }
}

/// Throws InputError unless the types of x and of any grad_y suit the mapping.
void check_mapping(const Mapping& mapping, const Parameters& parameters, const WorldTypes& inputs) {
  const int ranks = group_size(parameters, std::ssize(inputs));
  check_each_group(parameters, inputs, [&](InputCheck& check) {
    // Requires x to have the same dtype and shape on every rank of the group.
    check.same_type("x");
    const TensorType y = output_type(mapping, check, ranks, parameters);
    const bool backward = check.all_have("grad_y");
    // Data movement accepts any type. Gradients need float32, bfloat16 or float16, which is what
    // `shared_float_type` requires. An x that is `summed` over the ranks, as in an all-reduce, may
    // also be an integer.
    if (backward || (mapping.input == Mapping::Input::summed && !is_integer(y.dtype))) {
      check.shared_float_type("x");
    }
    if (backward && check.type_of("grad_y") != y) {
      check.refuse_input("grad_y",
                         fmt::format("but must be {}, the type of y; make them agree", y));
    }
  });
}

/// A small shape in which every axis that gets split is a multiple of the group's size.
Shape default_shape(const Mapping& mapping, const Parameters& settings, std::int64_t ranks) {
  // The sizes are arbitrary. There are enough axes for the defaults of `dim` and `scatter_dim`.
  Shape shape{2, 4, 4, 4};
  // A reduce-scatter splits axis 0. So does a mapping with `batch_size`, whose axis 0 holds that
  // many sequences end to end; each sequence gets one token per rank.
  if (mapping.input == Mapping::Input::summed || settings.contains("batch_size")) {
    return shape.with(0, ranks * settings.integer_or("batch_size", 1));
  }
  for (const char* name : {"dim", "scatter_dim"}) {
    if (settings.contains(name) && shape.has_axis(settings.integer(name))) {
      shape = shape.with(static_cast<int>(settings.integer(name)), ranks);
    }
  }
  return shape;
}

/// Fills in `workload`, the description of a run's inputs, from the settings: the types of x and
/// grad_y, and, where x is replicated, how to generate random values.
void size_mapping(const Mapping& mapping, const Parameters& settings, Workload& workload) {
  const std::int64_t ranks = group_size(settings, workload.world_size);
  const TensorType x{dtype_setting(settings), settings.contains("shape")
                                                  ? Shape(settings.integers("shape"))
                                                  : default_shape(mapping, settings, ranks)};
  TensorTypes types{{"x", x}};
  if (settings.integer_or("backward", 0) != 0) {
    InputCheck check;
    check.begin_rank(/*rank=*/0, types);
    types.emplace("grad_y", output_type(mapping, check, static_cast<int>(ranks), settings));
  }
  workload.input_types = SameOnEveryRank{types};
  if (mapping.input != Mapping::Input::replicated) return;
  // A data-parallel replica is `ranks` consecutive ranks, so `rank / ranks` is the replica's index.
  // Seeding x with that index gives all of a replica's ranks the same x.
  workload.draw_inputs = generate_each_input(
      workload,
      [ranks](std::uint64_t seed, const std::string& name, const TensorType& type, int rank) {
        return internal::Random(seed, name, name == "x" ? rank / ranks : rank).array(type);
      });
}

}  // namespace

Algorithm to_algorithm(const Mapping& mapping) {
  Algorithm algorithm{
      .name = mapping.name,
      .summary = mapping.summary,
      .parameters = mapping.parameters,
      .sizes = {Option{.name = "shape",
                       .kind = Option::Kind::integers,
                       .help = "shape of x on each rank; the default is a small shape that fits",
                       .minimum = 0},
                dtype_option()}};
  algorithm.parameters.insert(algorithm.parameters.begin(), dp_option());
  algorithm.inputs = {"x"};
  algorithm.outputs = {"y"};
  if (mapping.backward != nullptr) {
    algorithm.sizes.push_back(backward_option());
    algorithm.inputs.emplace_back("grad_y");
    algorithm.outputs.emplace_back("grad_x");
  }
  algorithm.describe = [mapping](const Rank& rank, const Parameters& parameters,
                                 const Tensors& in) {
    const Group group = mesh_with_dp("sp", rank, parameters).along("sp");
    Tensors outputs{{"y", mapping.forward(group, parameters, in.at("x"))}};
    if (in.contains("grad_y")) {
      outputs.emplace("grad_x", mapping.backward(group, parameters, in.at("grad_y")));
    }
    return outputs;
  };
  algorithm.check = std::bind_front(check_mapping, mapping);
  algorithm.size = std::bind_front(size_mapping, mapping);
  return algorithm;
}

}  // namespace twinrank::entries
