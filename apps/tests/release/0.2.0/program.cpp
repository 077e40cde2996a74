// Written by `./dev record release`. Do not edit it.
// clang-format off
#include "../checks.h"
using release::argument, release::function, release::method;

#include <twinrank/core/arithmetic.h>
namespace twinrank { void check_0() {
static_assert(Arithmetic::portable == Arithmetic{0});
static_assert(Arithmetic::ampere == Arithmetic{1});
static_assert(Arithmetic::hopper == Arithmetic{2});
function<std::string_view (Arithmetic)>(&to_string);
function<std::optional<Arithmetic> (std::string_view)>(&find_arithmetic);
function<Arithmetic (std::string_view)>(&parse_arithmetic);
}}

#include <twinrank/core/dtype.h>
namespace twinrank { void check_1() {
static_assert(DType::float32 == DType{0});
static_assert(DType::bfloat16 == DType{1});
static_assert(DType::float16 == DType{2});
static_assert(DType::float64 == DType{3});
static_assert(DType::int32 == DType{4});
static_assert(DType::int64 == DType{5});
static_assert(DType::int8 == DType{6});
static_assert(DType::uint8 == DType{7});
static_assert(DType::float8_e4m3fn == DType{8});
static_assert(DType::float8_e5m2 == DType{9});
function<std::int64_t (DType)>(&element_bytes);
function<bool (DType)>(&is_working_float);
function<bool (DType)>(&is_float8);
function<bool (DType)>(&is_integer);
function<std::string_view (DType)>(&to_string);
function<std::optional<DType> (std::string_view)>(&parse_dtype);
}}

#include <twinrank/core/shape.h>
namespace twinrank { void check_2() {
static_assert(std::is_copy_constructible_v<Shape>);
SAME_TYPE(decltype(Shape::kMaxAxes), const int);
static_assert(Shape::kMaxAxes == (8));
SAME_TYPE(decltype(Shape::kMaxElements), const std::int64_t);
static_assert(Shape::kMaxElements == (std::int64_t{1} << 52));
CALLABLE(Shape());
CALLABLE(Shape(argument<std::initializer_list<std::int64_t>>()));
CALLABLE(Shape(argument<std::span<const std::int64_t>>()));
method<Shape, int () const>(&Shape::axes);
method<Shape, std::span<const std::int64_t> () const>(&Shape::sizes);
method<Shape, bool (std::int64_t) const>(&Shape::has_axis);
method<Shape, int (int) const>(&Shape::from_front);
method<Shape, std::int64_t (int) const>(&Shape::operator[]);
method<Shape, std::int64_t () const>(&Shape::elements);
method<Shape, std::int64_t (int, int) const>(&Shape::elements_between);
method<Shape, Shape (int, std::int64_t) const>(&Shape::with);
method<Shape, Shape (std::int64_t) const>(&Shape::with_leading);
method<Shape, Shape () const>(&Shape::without_leading);
method<Shape, bool (const Shape&) const>(&Shape::operator==);
{ AGGREGATE(TensorType, dtype, shape);
  FIELD(dtype, DType); DEFAULT(dtype, DType::float32);
  FIELD(shape, Shape);
}
method<TensorType, std::int64_t () const>(&TensorType::size_bytes);
method<TensorType, bool (const TensorType&) const>(&TensorType::operator==);
function<std::string (const Shape&)>(&to_string);
function<std::string (const TensorType&)>(&to_string);
}}

#include <twinrank/core/array.h>
namespace twinrank { void check_3() {
static_assert(std::is_copy_constructible_v<Array>);
CALLABLE(Array());
CALLABLE(Array(argument<const TensorType&>(), argument<std::shared_ptr<const std::byte>>()));
function<Array (const TensorType&, const std::function<void (std::span<std::byte>)>&)>(&Array::build);
function<Array (const TensorType&, std::span<const float>)>(&Array::from_floats);
function<Array (const TensorType&, std::span<const std::int64_t>)>(&Array::from_integers);
method<Array, const TensorType&() const>(&Array::type);
method<Array, DType () const>(&Array::dtype);
method<Array, const Shape&() const>(&Array::shape);
method<Array, std::span<const std::byte> () const>(&Array::bytes);
method<Array, const std::shared_ptr<const std::byte>&() const>(&Array::storage);
method<Array, double (std::int64_t) const>(&Array::number_at);
method<Array, std::int64_t (std::int64_t) const>(&Array::integer_at);
method<Array, std::vector<double> () const>(&Array::numbers);
method<Array, std::vector<std::int64_t> () const>(&Array::integers);
method<Array, bool (const Array&) const>(&Array::operator==);
SAME_TYPE(Named<int>, std::map<std::string, int, std::less<>>);
SAME_TYPE(Arrays, Named<Array>);
SAME_TYPE(TensorTypes, Named<TensorType>);
}}

#include <twinrank/core/error.h>
namespace twinrank { void check_4() {
static_assert(std::is_copy_constructible_v<Error>);
static_assert(std::is_convertible_v<Error*, std::runtime_error*>);
CALLABLE(Error("message"));
static_assert(std::is_copy_constructible_v<InputError>);
static_assert(std::is_convertible_v<InputError*, Error*>);
CALLABLE(InputError("message"));
static_assert(std::is_copy_constructible_v<Fault>);
static_assert(std::is_convertible_v<Fault*, Error*>);
CALLABLE(Fault("message"));
static_assert(std::is_copy_constructible_v<ResourceError>);
static_assert(std::is_convertible_v<ResourceError*, Error*>);
CALLABLE(ResourceError("message"));
}}

#include <twinrank/core/parameters.h>
namespace twinrank { void check_5() {
SAME_TYPE(ParameterValue, std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>>);
function<std::string (const ParameterValue&)>(&to_string);
static_assert(std::is_copy_constructible_v<Parameters>);
CALLABLE(Parameters());
CALLABLE(Parameters(argument<std::initializer_list<Named<ParameterValue>::value_type>>()));
method<Parameters, void (const std::string&, ParameterValue)>(&Parameters::set);
method<Parameters, bool (std::string_view) const>(&Parameters::contains);
method<Parameters, const Named<ParameterValue>&() const>(&Parameters::values);
method<Parameters, std::int64_t (std::string_view) const>(&Parameters::integer);
method<Parameters, std::int64_t (std::string_view, std::int64_t) const>(&Parameters::integer_or);
method<Parameters, bool (std::string_view) const>(&Parameters::flag);
method<Parameters, double (std::string_view) const>(&Parameters::number);
method<Parameters, const std::string&(std::string_view) const>(&Parameters::text);
method<Parameters, const std::vector<std::int64_t>&(std::string_view) const>(&Parameters::integers);
method<Parameters, bool (const Parameters&) const>(&Parameters::operator==);
{ AGGREGATE(Option, name, kind, help, fallback, required, minimum, choices);
  FIELD(name, std::string);
  FIELD(kind, Option::Kind); DEFAULT(kind, Option::Kind::integer);
  FIELD(help, std::string);
  FIELD(fallback, std::optional<ParameterValue>);
  FIELD(required, bool); DEFAULT(required, false);
  FIELD(minimum, double); DEFAULT(minimum, -std::numeric_limits<double>::infinity());
  FIELD(choices, std::vector<std::string>);
}
static_assert(Option::Kind::integer == Option::Kind{0});
static_assert(Option::Kind::flag == Option::Kind{1});
static_assert(Option::Kind::number == Option::Kind{2});
static_assert(Option::Kind::choice == Option::Kind{3});
static_assert(Option::Kind::integers == Option::Kind{4});
function<std::string (const Option&)>(&accepted_values);
function<Parameters (std::span<const Option>, const Parameters&)>(&resolve);
}}

#include <twinrank/core/tensor.h>
namespace twinrank { void check_6() {
static_assert(std::is_copy_constructible_v<Site>);
CALLABLE(Site());
CALLABLE(Site(argument<const char*>(), argument<std::uint32_t>()));
function<Site (const char*, std::uint32_t)>(&Site::current);
CALLABLE(Site::current());
method<Site, const char*() const>(&Site::file_name);
method<Site, std::uint32_t () const>(&Site::line);
static_assert(std::is_copy_constructible_v<Tensor>);
CALLABLE(Tensor());
CALLABLE(Tensor(argument<const Tensor&>()));
CALLABLE(Tensor(argument<Tensor&&>()));
method<Tensor, Tensor&(Tensor) noexcept>(&Tensor::operator=);
method<Tensor, bool () const>(&Tensor::operator bool);
method<Tensor, const TensorType&() const>(&Tensor::type);
method<Tensor, DType () const>(&Tensor::dtype);
method<Tensor, const Shape&() const>(&Tensor::shape);
method<Tensor, std::int64_t (int) const>(&Tensor::dim);
SAME_TYPE(Tensors, Named<Tensor>);
function<Tensor (const Tensors&, std::string_view)>(&find_tensor);
}}

#include <twinrank/core/group.h>
namespace twinrank { void check_7() {
static_assert(Reduction::sum == Reduction{0});
static_assert(Reduction::mean == Reduction{1});
static_assert(Reduction::max == Reduction{2});
static_assert(Reduction::min == Reduction{3});
static_assert(Reduction::product == Reduction{4});
{ AGGREGATE(Send, peer, tensor);
  FIELD(peer, int); DEFAULT(peer, 0);
  FIELD(tensor, Tensor);
}
{ AGGREGATE(Receive, peer, type);
  FIELD(peer, int); DEFAULT(peer, 0);
  FIELD(type, TensorType);
}
static_assert(std::is_copy_constructible_v<Group>);
method<Group, int () const>(&Group::size);
method<Group, int () const>(&Group::index);
method<Group, std::vector<Tensor> (const std::vector<Send>&, const std::vector<Receive>&, Site) const>(&Group::exchange);
CALLABLE(argument<Group&>().exchange(argument<const std::vector<Send>&>(), argument<const std::vector<Receive>&>()));
method<Group, Tensor (const Tensor&, int, Site) const>(&Group::shift);
CALLABLE(argument<Group&>().shift(argument<const Tensor&>(), argument<int>()));
method<Group, std::vector<Tensor> (std::vector<Tensor>, int, Site) const>(&Group::shift_all);
CALLABLE(argument<Group&>().shift_all(argument<std::vector<Tensor>>(), argument<int>()));
method<Group, Tensor (const Tensor&, Site) const>(&Group::all_gather);
CALLABLE(argument<Group&>().all_gather(argument<const Tensor&>()));
method<Group, Tensor (const Tensor&, Reduction, Site) const>(&Group::all_reduce);
CALLABLE(argument<Group&>().all_reduce(argument<const Tensor&>()));
method<Group, Tensor (const Tensor&, Reduction, Site) const>(&Group::reduce_scatter);
CALLABLE(argument<Group&>().reduce_scatter(argument<const Tensor&>()));
method<Group, Tensor (const Tensor&, int, Site) const>(&Group::broadcast);
CALLABLE(argument<Group&>().broadcast(argument<const Tensor&>(), argument<int>()));
method<Group, Tensor (const Tensor&, std::vector<std::int64_t>, std::vector<std::int64_t>, Site) const>(&Group::all_to_all);
CALLABLE(argument<Group&>().all_to_all(argument<const Tensor&>(), argument<std::vector<std::int64_t>>(), argument<std::vector<std::int64_t>>()));
}}

#include <twinrank/core/rank.h>
namespace twinrank { void check_8() {
static_assert(GroupStream::shared == GroupStream{0});
static_assert(GroupStream::own == GroupStream{1});
{ AGGREGATE(Work, name, flops, memory_traffic_bytes, dtype, inputs, outputs, seconds);
  FIELD(name, std::string);
  FIELD(flops, double); DEFAULT(flops, 0);
  FIELD(memory_traffic_bytes, double); DEFAULT(memory_traffic_bytes, 0);
  FIELD(dtype, DType); DEFAULT(dtype, DType::bfloat16);
  FIELD(inputs, std::vector<Tensor>);
  FIELD(outputs, std::vector<TensorType>);
  FIELD(seconds, std::optional<double>);
}
static_assert(std::is_copy_constructible_v<Rank>);
method<Rank, int () const>(&Rank::index);
method<Rank, int () const>(&Rank::world_size);
method<Rank, Group () const>(&Rank::world);
method<Rank, Group (std::string, const std::vector<int>&, GroupStream, Site) const>(&Rank::group);
CALLABLE(argument<Rank&>().group(argument<std::string>(), argument<const std::vector<int>&>()));
method<Rank, Tensor (const TensorType&, float, Site) const>(&Rank::full);
CALLABLE(argument<Rank&>().full(argument<const TensorType&>(), argument<float>()));
method<Rank, Tensor (const TensorType&, Site) const>(&Rank::zeros);
CALLABLE(argument<Rank&>().zeros(argument<const TensorType&>()));
method<Rank, Tensor (Array, Site) const>(&Rank::upload);
CALLABLE(argument<Rank&>().upload(argument<Array>()));
method<Rank, std::vector<Tensor> (const Work&, Site) const>(&Rank::work);
CALLABLE(argument<Rank&>().work(argument<const Work&>()));
static_assert(std::is_copy_constructible_v<Mesh>);
{ AGGREGATE(Mesh::Axis, name, size);
  FIELD(name, std::string);
  FIELD(size, int); DEFAULT(size, 1);
}
CALLABLE(Mesh(argument<const Rank&>(), argument<std::vector<Mesh::Axis>>(), argument<Site>()));
CALLABLE(Mesh(argument<const Rank&>(), argument<std::vector<Mesh::Axis>>()));
method<Mesh, Group (std::string_view, GroupStream, Site) const>(&Mesh::along);
CALLABLE(argument<Mesh&>().along(argument<std::string_view>()));
}}

#include <twinrank/core/algorithm.h>
namespace twinrank { void check_9() {
SAME_TYPE(decltype(kMaxWorldSize), const int);
static_assert(kMaxWorldSize == (1 << 20));
{ AGGREGATE(Problem, parameters, inputs, arithmetic);
  FIELD(parameters, Parameters);
  FIELD(inputs, std::vector<Arrays>);
  FIELD(arithmetic, Arithmetic); DEFAULT(arithmetic, Arithmetic::portable);
}
method<Problem, int () const>(&Problem::world_size);
{ AGGREGATE(SameOnEveryRank, types);
  FIELD(types, TensorTypes);
}
method<SameOnEveryRank, TensorTypes (int) const>(&SameOnEveryRank::operator());
static_assert(std::is_copy_constructible_v<WorldTypes>);
CALLABLE(WorldTypes(argument<std::vector<TensorTypes>>()));
CALLABLE(WorldTypes(argument<int>(), argument<const SameOnEveryRank&>()));
method<WorldTypes, int () const>(&WorldTypes::size);
method<WorldTypes, const TensorTypes&(int) const>(&WorldTypes::operator[]);
method<WorldTypes, int () const>(&WorldTypes::listed);
{ AGGREGATE(Workload, world_size, parameters, input_types, host_read, draw_inputs);
  FIELD(world_size, int); DEFAULT(world_size, 1);
  FIELD(parameters, Parameters);
  FIELD(input_types, std::function<TensorTypes (int)>);
  FIELD(host_read, std::function<Array (std::string_view, int)>);
  FIELD(draw_inputs, std::function<std::vector<Arrays> (std::uint64_t, const Backend&)>);
}
{ AGGREGATE(Algorithm, name, summary, parameters, sizes, describe, check, size, check_values, inputs, outputs);
  FIELD(name, std::string);
  FIELD(summary, std::string);
  FIELD(parameters, std::vector<Option>);
  FIELD(sizes, std::vector<Option>);
  FIELD(describe, std::function<Tensors (const Rank&, const Parameters&, const Tensors&)>);
  FIELD(check, std::function<void (const Parameters&, const WorldTypes&)>);
  FIELD(size, std::function<void (const Parameters&, Workload&)>);
  FIELD(check_values, std::function<void (const Parameters&, std::span<const Arrays>)>);
  FIELD(inputs, std::vector<std::string>);
  FIELD(outputs, std::vector<std::string>);
}
function<Parameters (const Algorithm&, const Problem&)>(&check_problem);
function<Parameters (const Algorithm&, const Workload&)>(&check_workload);
function<Workload (const Algorithm&, int, const Parameters&)>(&make_workload);
function<Problem (const Workload&, std::uint64_t, const Backend&)>(&generate);
}}

#include <twinrank/core/convolution.h>
namespace twinrank { void check_10() {
static_assert(Activation::none == Activation{0});
static_assert(Activation::silu == Activation{1});
{ AGGREGATE(ConvLayer, weight, bias, activation);
  FIELD(weight, Tensor);
  FIELD(bias, Tensor);
  FIELD(activation, Activation); DEFAULT(activation, Activation::none);
}
{ AGGREGATE(ConvShard, x, first_token, halo, cu_seqlens);
  FIELD(x, Tensor);
  FIELD(first_token, std::int64_t); DEFAULT(first_token, 0);
  FIELD(halo, Tensor);
  FIELD(cu_seqlens, Tensor);
}
function<Tensor (const ConvShard&, const ConvLayer&, Site)>(&convolve);
CALLABLE(convolve(argument<const ConvShard&>(), argument<const ConvLayer&>()));
{ AGGREGATE(ConvGradients, halo, x, weight, bias);
  FIELD(halo, Tensor);
  FIELD(x, Tensor);
  FIELD(weight, Tensor);
  FIELD(bias, Tensor);
}
function<ConvGradients (const Tensor&, const ConvShard&, const ConvLayer&, Site)>(&convolve_backward);
CALLABLE(convolve_backward(argument<const Tensor&>(), argument<const ConvShard&>(), argument<const ConvLayer&>()));
}}

#include <twinrank/core/algorithms/causal_conv1d.h>
namespace twinrank { void check_11() {
{ AGGREGATE(CausalConv1dForward, y, saved);
  FIELD(y, Tensor);
  FIELD(saved, ConvShard);
}
function<CausalConv1dForward (const Group&, const Tensor&, const Tensor&, const ConvLayer&)>(&causal_conv1d_forward);
{ AGGREGATE(CausalConv1dGradients, x, weight, bias);
  FIELD(x, Tensor);
  FIELD(weight, Tensor);
  FIELD(bias, Tensor);
}
function<CausalConv1dGradients (const Group&, const Tensor&, const ConvLayer&, const ConvShard&)>(&causal_conv1d_backward);
}}

#include <twinrank/core/algorithms/jagged_all_to_all.h>
namespace twinrank { void check_12() {
{ AGGREGATE(JaggedBatch, lengths, values, weights);
  FIELD(lengths, Tensor);
  FIELD(values, Tensor);
  FIELD(weights, Tensor);
}
{ AGGREGATE(JaggedLayout, key_splits, stagger, batch_size, variable_stride, stride_per_key);
  FIELD(key_splits, std::vector<std::int64_t>);
  FIELD(stagger, std::int64_t); DEFAULT(stagger, 1);
  FIELD(batch_size, std::int64_t); DEFAULT(batch_size, 0);
  FIELD(variable_stride, bool); DEFAULT(variable_stride, false);
  FIELD(stride_per_key, std::vector<std::int64_t>);
}
{ AGGREGATE(JaggedResult, batch, stride_per_rank, stride_per_key_per_rank);
  FIELD(batch, JaggedBatch);
  FIELD(stride_per_rank, std::vector<std::int64_t>);
  FIELD(stride_per_key_per_rank, std::vector<std::int64_t>);
}
function<JaggedResult (const Rank&, const Group&, const JaggedBatch&, const JaggedLayout&)>(&jagged_all_to_all);
}}

#include <twinrank/core/float8.h>
namespace twinrank { void check_13() {
static_assert(Scaling::tensorwise == Scaling{0});
static_assert(Scaling::rowwise == Scaling{1});
static_assert(Scaling::blockwise_1x128 == Scaling{2});
static_assert(Scaling::blockwise_128x128 == Scaling{3});
function<Shape (const Shape&, Scaling)>(&scales_shape);
static_assert(std::is_copy_constructible_v<Float8Tensor>);
CALLABLE(Float8Tensor());
CALLABLE(Float8Tensor(argument<Tensor>(), argument<Tensor>(), argument<Scaling>(), argument<Site>()));
CALLABLE(Float8Tensor(argument<Tensor>(), argument<Tensor>(), argument<Scaling>()));
method<Float8Tensor, bool () const>(&Float8Tensor::operator bool);
method<Float8Tensor, const Tensor&() const>(&Float8Tensor::values);
method<Float8Tensor, const Tensor&() const>(&Float8Tensor::scales);
method<Float8Tensor, Scaling () const>(&Float8Tensor::scaling);
static_assert(std::is_copy_constructible_v<QuantizeOptions>);
CALLABLE(QuantizeOptions(argument<DType>(), argument<Scaling>()));
method<QuantizeOptions, QuantizeOptions&(bool)>(&QuantizeOptions::power_of_two_scales);
method<QuantizeOptions, QuantizeOptions&(bool)>(&QuantizeOptions::transpose);
method<QuantizeOptions, QuantizeOptions&(Tensor)>(&QuantizeOptions::scales);
method<QuantizeOptions, DType () const>(&QuantizeOptions::dtype);
method<QuantizeOptions, Scaling () const>(&QuantizeOptions::scaling);
method<QuantizeOptions, bool () const>(&QuantizeOptions::power_of_two_scales);
method<QuantizeOptions, bool () const>(&QuantizeOptions::transpose);
method<QuantizeOptions, const Tensor&() const>(&QuantizeOptions::scales);
function<Float8Tensor (const Tensor&, const QuantizeOptions&, Site)>(&quantize);
CALLABLE(quantize(argument<const Tensor&>(), argument<const QuantizeOptions&>()));
function<Tensor (const Float8Tensor&, DType, Site)>(&dequantize);
CALLABLE(dequantize(argument<const Float8Tensor&>(), argument<DType>()));
static_assert(std::is_copy_constructible_v<ScaledMatmulOptions>);
CALLABLE(ScaledMatmulOptions(argument<DType>()));
CALLABLE(ScaledMatmulOptions());
method<ScaledMatmulOptions, ScaledMatmulOptions&(bool)>(&ScaledMatmulOptions::fast_accum);
method<ScaledMatmulOptions, ScaledMatmulOptions&(Tensor)>(&ScaledMatmulOptions::bias);
method<ScaledMatmulOptions, ScaledMatmulOptions&(std::vector<std::int64_t>)>(&ScaledMatmulOptions::group_rows);
method<ScaledMatmulOptions, ScaledMatmulOptions&(std::vector<std::int64_t>)>(&ScaledMatmulOptions::group_terms);
method<ScaledMatmulOptions, DType () const>(&ScaledMatmulOptions::out_dtype);
method<ScaledMatmulOptions, bool () const>(&ScaledMatmulOptions::fast_accum);
method<ScaledMatmulOptions, const Tensor&() const>(&ScaledMatmulOptions::bias);
method<ScaledMatmulOptions, const std::vector<std::int64_t>&() const>(&ScaledMatmulOptions::group_rows);
method<ScaledMatmulOptions, const std::vector<std::int64_t>&() const>(&ScaledMatmulOptions::group_terms);
function<Tensor (const Float8Tensor&, const Float8Tensor&, const ScaledMatmulOptions&, Site)>(&scaled_matmul);
CALLABLE(scaled_matmul(argument<const Float8Tensor&>(), argument<const Float8Tensor&>()));
}}

#include <twinrank/core/algorithms/linear.h>
namespace twinrank { void check_14() {
{ AGGREGATE(Linear, weight, bias);
  FIELD(weight, Tensor);
  FIELD(bias, Tensor);
}
function<Tensor (const Linear&, const Tensor&, const std::vector<std::int64_t>&)>(&linear);
CALLABLE(linear(argument<const Linear&>(), argument<const Tensor&>()));
function<Linear (const Linear&, const Tensor&, const Tensor&, const std::vector<std::int64_t>&)>(&linear_weight_gradients);
CALLABLE(linear_weight_gradients(argument<const Linear&>(), argument<const Tensor&>(), argument<const Tensor&>()));
{ AGGREGATE(AllGatherLinearForward, y, gathered);
  FIELD(y, Tensor);
  FIELD(gathered, Tensor);
}
function<AllGatherLinearForward (const Group&, const Tensor&, const Linear&)>(&all_gather_linear_forward);
function<Tensor (const Group&, const Float8Tensor&, const Float8Tensor&, const ScaledMatmulOptions&)>(&all_gather_scaled_matmul);
{ AGGREGATE(AllGatherLinearGradients, x, layer);
  FIELD(x, Tensor);
  FIELD(layer, Linear);
}
function<AllGatherLinearGradients (const Group&, const Tensor&, const Linear&, const Tensor&)>(&all_gather_linear_backward);
}}

#include <twinrank/core/routing.h>
namespace twinrank { void check_15() {
{ AGGREGATE(Routing, probabilities, experts, weights);
  FIELD(probabilities, Tensor);
  FIELD(experts, Tensor);
  FIELD(weights, Tensor);
}
function<Routing (const Tensor&, std::int64_t, Site)>(&route);
CALLABLE(route(argument<const Tensor&>(), argument<std::int64_t>()));
function<Tensor (const Routing&, const Tensor&, Site)>(&route_backward);
CALLABLE(route_backward(argument<const Routing&>(), argument<const Tensor&>()));
{ AGGREGATE(Placement, positions, counts);
  FIELD(positions, Tensor);
  FIELD(counts, Tensor);
}
function<Placement (const Tensor&, std::int64_t, Site)>(&place_by_key);
CALLABLE(place_by_key(argument<const Tensor&>(), argument<std::int64_t>()));
function<Tensor (const Tensor&, const Tensor&, Site)>(&dispatch);
CALLABLE(dispatch(argument<const Tensor&>(), argument<const Tensor&>()));
function<Tensor (const Tensor&, const Tensor&, const Tensor&, std::optional<DType>, Site)>(&combine);
CALLABLE(combine(argument<const Tensor&>(), argument<const Tensor&>(), argument<const Tensor&>()));
{ AGGREGATE(CombineGradients, rows, weights);
  FIELD(rows, Tensor);
  FIELD(weights, Tensor);
}
function<CombineGradients (const Tensor&, const Tensor&, const Tensor&, const Tensor&, Site)>(&combine_backward);
CALLABLE(combine_backward(argument<const Tensor&>(), argument<const Tensor&>(), argument<const Tensor&>(), argument<const Tensor&>()));
}}

#include <twinrank/core/algorithms/moe.h>
namespace twinrank { void check_16() {
{ AGGREGATE(MoeWeights, router, gate_proj, up_proj, down_proj);
  FIELD(router, Linear);
  FIELD(gate_proj, Linear);
  FIELD(up_proj, Linear);
  FIELD(down_proj, Linear);
}
{ AGGREGATE(MoeTraffic, send_rows, receive_rows, arriving_rows, expert_rows);
  FIELD(send_rows, std::vector<std::int64_t>);
  FIELD(receive_rows, std::vector<std::int64_t>);
  FIELD(arriving_rows, std::vector<std::int64_t>);
  FIELD(expert_rows, std::vector<std::int64_t>);
}
{ AGGREGATE(MoeSaved, tokens, routing, positions, traffic, expert_input, gate, up, activated, returned_rows);
  FIELD(tokens, Tensor);
  FIELD(routing, Routing);
  FIELD(positions, Tensor);
  FIELD(traffic, MoeTraffic);
  FIELD(expert_input, Tensor);
  FIELD(gate, Tensor);
  FIELD(up, Tensor);
  FIELD(activated, Tensor);
  FIELD(returned_rows, Tensor);
}
{ AGGREGATE(MoeOptions, top_k, save_for_backward);
  FIELD(top_k, std::int64_t); DEFAULT(top_k, 1);
  FIELD(save_for_backward, bool); DEFAULT(save_for_backward, false);
}
{ AGGREGATE(MoeForward, out, saved);
  FIELD(out, Tensor);
  FIELD(saved, MoeSaved);
}
function<MoeForward (const Group&, const Tensor&, const MoeWeights&, const MoeOptions&)>(&moe_forward);
{ AGGREGATE(MoeGradients, tokens, weights);
  FIELD(tokens, Tensor);
  FIELD(weights, MoeWeights);
}
function<MoeGradients (const Group&, const Tensor&, const MoeWeights&, const MoeSaved&)>(&moe_backward);
}}

#include <twinrank/core/algorithms/moe_layer.h>
namespace twinrank { void check_17() {
static_assert(ScoringFunc::softmax == ScoringFunc{0});
static_assert(ScoringFunc::sigmoid == ScoringFunc{1});
static_assert(MoeDispatcher::alltoall == MoeDispatcher{0});
static_assert(MoeDispatcher::deepep == MoeDispatcher{1});
static_assert(std::is_copy_constructible_v<MoeConfig>);
CALLABLE(MoeConfig(argument<std::int64_t>()));
method<MoeConfig, MoeConfig&(ScoringFunc)>(&MoeConfig::scoring_func);
method<MoeConfig, MoeConfig&(bool)>(&MoeConfig::norm_topk_prob);
method<MoeConfig, MoeConfig&(float)>(&MoeConfig::routed_scaling_factor);
method<MoeConfig, MoeConfig&(std::int64_t, std::int64_t)>(&MoeConfig::group_limit);
method<MoeConfig, MoeConfig&(MoeDispatcher)>(&MoeConfig::dispatcher);
method<MoeConfig, MoeConfig&(std::int64_t)>(&MoeConfig::ranks_per_node);
method<MoeConfig, MoeConfig&(bool)>(&MoeConfig::fp8);
method<MoeConfig, std::int64_t () const>(&MoeConfig::top_k);
method<MoeConfig, ScoringFunc () const>(&MoeConfig::scoring_func);
method<MoeConfig, bool () const>(&MoeConfig::norm_topk_prob);
method<MoeConfig, float () const>(&MoeConfig::routed_scaling_factor);
method<MoeConfig, std::int64_t () const>(&MoeConfig::n_group);
method<MoeConfig, std::int64_t () const>(&MoeConfig::topk_group);
method<MoeConfig, MoeDispatcher () const>(&MoeConfig::dispatcher);
method<MoeConfig, std::int64_t () const>(&MoeConfig::ranks_per_node);
method<MoeConfig, bool () const>(&MoeConfig::fp8);
{ AGGREGATE(MlpWeights, gate_proj, up_proj, down_proj);
  FIELD(gate_proj, Linear);
  FIELD(up_proj, Linear);
  FIELD(down_proj, Linear);
}
{ AGGREGATE(MoeLayerForward, out, saved);
  FIELD(out, Tensor);
  FIELD(saved, std::shared_ptr<const internal::MoeActivations>);
}
{ AGGREGATE(MoeLayerGradients, tokens, weights, shared_expert);
  FIELD(tokens, Tensor);
  FIELD(weights, MoeWeights);
  FIELD(shared_expert, MlpWeights);
}
static_assert(std::is_copy_constructible_v<MoeLayer>);
CALLABLE(MoeLayer(argument<const Group&>(), argument<const MoeConfig&>(), argument<MoeWeights>()));
method<MoeLayer, MoeLayer&(Tensor)>(&MoeLayer::e_score_correction_bias);
method<MoeLayer, MoeLayer&(MlpWeights)>(&MoeLayer::shared_expert);
method<MoeLayer, MoeLayerForward (const Tensor&, bool) const>(&MoeLayer::forward);
method<MoeLayer, MoeLayerGradients (const Tensor&, const MoeLayerForward&) const>(&MoeLayer::backward);
}}

#include <twinrank/core/attention.h>
namespace twinrank { void check_18() {
{ AGGREGATE(AttentionMask, causal, first_query, key_limit);
  FIELD(causal, bool); DEFAULT(causal, false);
  FIELD(first_query, std::int64_t); DEFAULT(first_query, 0);
  FIELD(key_limit, std::int64_t); DEFAULT(key_limit, std::numeric_limits<std::int64_t>::max());
}
{ AGGREGATE(AttentionOptions, scale, mask);
  FIELD(scale, float); DEFAULT(scale, 1);
  FIELD(mask, AttentionMask);
}
function<float (std::int64_t)>(&default_softmax_scale);
{ AGGREGATE(AttentionState, weighted_values, max, sum);
  FIELD(weighted_values, Tensor);
  FIELD(max, Tensor);
  FIELD(sum, Tensor);
}
function<AttentionState (const Tensor&, const Tensor&, const Tensor&, const AttentionOptions&, AttentionState, Site)>(&attend);
CALLABLE(attend(argument<const Tensor&>(), argument<const Tensor&>(), argument<const Tensor&>(), argument<const AttentionOptions&>()));
{ AGGREGATE(AttentionResult, out, softmax_lse);
  FIELD(out, Tensor);
  FIELD(softmax_lse, Tensor);
}
function<AttentionResult (const AttentionState&, DType, Site)>(&finish_attention);
CALLABLE(finish_attention(argument<const AttentionState&>(), argument<DType>()));
function<Tensor (const Tensor&, const Tensor&, Site)>(&attention_delta);
CALLABLE(attention_delta(argument<const Tensor&>(), argument<const Tensor&>()));
{ AGGREGATE(AttentionQueries, q, dout, softmax_lse, delta);
  FIELD(q, Tensor);
  FIELD(dout, Tensor);
  FIELD(softmax_lse, Tensor);
  FIELD(delta, Tensor);
}
{ AGGREGATE(AttentionGradients, dq, dk, dv);
  FIELD(dq, Tensor);
  FIELD(dk, Tensor);
  FIELD(dv, Tensor);
}
function<AttentionGradients (const AttentionQueries&, const Tensor&, const Tensor&, const AttentionOptions&, Tensor, Site)>(&attend_backward);
CALLABLE(attend_backward(argument<const AttentionQueries&>(), argument<const Tensor&>(), argument<const Tensor&>(), argument<const AttentionOptions&>()));
}}

#include <twinrank/core/attention_config.h>
namespace twinrank { void check_19() {
static_assert(std::is_copy_constructible_v<AttentionConfig>);
method<AttentionConfig, AttentionConfig&(bool)>(&AttentionConfig::causal);
method<AttentionConfig, AttentionConfig&(std::optional<float>)>(&AttentionConfig::softmax_scale);
method<AttentionConfig, AttentionConfig&(std::int64_t)>(&AttentionConfig::sliding_window);
method<AttentionConfig, AttentionConfig&(float)>(&AttentionConfig::softcap);
method<AttentionConfig, AttentionConfig&(std::vector<std::int64_t>)>(&AttentionConfig::cu_seqlens);
method<AttentionConfig, bool () const>(&AttentionConfig::causal);
method<AttentionConfig, std::optional<float> () const>(&AttentionConfig::softmax_scale);
method<AttentionConfig, std::int64_t () const>(&AttentionConfig::sliding_window);
method<AttentionConfig, float () const>(&AttentionConfig::softcap);
method<AttentionConfig, const std::vector<std::int64_t>&() const>(&AttentionConfig::cu_seqlens);
{ AGGREGATE(AttentionLayerGradients, q, k, v, sinks);
  FIELD(q, Tensor);
  FIELD(k, Tensor);
  FIELD(v, Tensor);
  FIELD(sinks, Tensor);
}
}}

#include <twinrank/core/algorithms/ring_attention.h>
namespace twinrank { void check_20() {
static_assert(RingLayout::contiguous == RingLayout{0});
static_assert(RingLayout::zigzag == RingLayout{1});
static_assert(std::is_copy_constructible_v<RingAttention>);
CALLABLE(RingAttention(argument<const Group&>(), argument<RingLayout>(), argument<AttentionConfig>(), argument<Tensor>()));
CALLABLE(RingAttention(argument<const Group&>(), argument<RingLayout>(), argument<AttentionConfig>()));
method<RingAttention, AttentionResult (const Tensor&, Tensor, Tensor) const>(&RingAttention::forward);
method<RingAttention, AttentionLayerGradients (const Tensor&, const Tensor&, Tensor, Tensor, const AttentionResult&) const>(&RingAttention::backward);
{ AGGREGATE(RingAttentionOptions, causal, softmax_scale, layout);
  FIELD(causal, bool); DEFAULT(causal, false);
  FIELD(softmax_scale, std::optional<float>);
  FIELD(layout, RingLayout); DEFAULT(layout, RingLayout::contiguous);
}
function<AttentionResult (const Group&, const Tensor&, Tensor, Tensor, const RingAttentionOptions&)>(&ring_attention_forward);
function<AttentionGradients (const Group&, const Tensor&, const Tensor&, Tensor, Tensor, const AttentionResult&, const RingAttentionOptions&)>(&ring_attention_backward);
}}

#include <twinrank/core/algorithms/sequence_parallel.h>
namespace twinrank { void check_21() {
function<std::int64_t (std::int64_t, int)>(&pad_for);
function<Tensor (const Group&, const Tensor&)>(&shard_parameters);
function<Tensor (const Group&, const Tensor&, int, std::int64_t)>(&split_sequence);
function<Tensor (const Group&, const Tensor&, int, std::int64_t)>(&gather_sequence);
{ AGGREGATE(Reshard, scatter_axis, gather_axis, scatter_pad, gather_pad);
  FIELD(scatter_axis, int); DEFAULT(scatter_axis, 2);
  FIELD(gather_axis, int); DEFAULT(gather_axis, 1);
  FIELD(scatter_pad, std::int64_t); DEFAULT(scatter_pad, 0);
  FIELD(gather_pad, std::int64_t); DEFAULT(gather_pad, 0);
}
method<Reshard, Reshard () const>(&Reshard::inverse);
function<Tensor (const Group&, const Tensor&, const Reshard&)>(&reshard);
}}

#include <twinrank/core/algorithms/ulysses_attention.h>
namespace twinrank { void check_22() {
{ AGGREGATE(UlyssesSaved, q, k, v, result, options, kv_repeats);
  FIELD(q, Tensor);
  FIELD(k, Tensor);
  FIELD(v, Tensor);
  FIELD(result, AttentionResult);
  FIELD(options, AttentionOptions);
  FIELD(kv_repeats, std::int64_t); DEFAULT(kv_repeats, 1);
}
{ AGGREGATE(UlyssesForward, out, saved);
  FIELD(out, Tensor);
  FIELD(saved, UlyssesSaved);
}
static_assert(std::is_copy_constructible_v<UlyssesAttention>);
CALLABLE(UlyssesAttention(argument<const Group&>(), argument<AttentionConfig>(), argument<Tensor>()));
CALLABLE(UlyssesAttention(argument<const Group&>(), argument<AttentionConfig>()));
method<UlyssesAttention, UlyssesForward (const Tensor&, const Tensor&, const Tensor&, bool) const>(&UlyssesAttention::forward);
method<UlyssesAttention, AttentionLayerGradients (const Tensor&, const UlyssesSaved&) const>(&UlyssesAttention::backward);
{ AGGREGATE(UlyssesOptions, causal, softmax_scale, save_for_backward);
  FIELD(causal, bool); DEFAULT(causal, false);
  FIELD(softmax_scale, std::optional<float>);
  FIELD(save_for_backward, bool); DEFAULT(save_for_backward, false);
}
function<UlyssesForward (const Group&, const Tensor&, const Tensor&, const Tensor&, const UlyssesOptions&)>(&ulysses_attention_forward);
function<AttentionGradients (const Group&, const Tensor&, const UlyssesSaved&)>(&ulysses_attention_backward);
}}

#include <twinrank/core/operation_digest.h>
namespace twinrank { void check_23() {
{ AGGREGATE(OperationDigest, label, communicates, digest);
  FIELD(label, std::string);
  FIELD(communicates, bool); DEFAULT(communicates, false);
  FIELD(digest, std::uint64_t); DEFAULT(digest, 0);
}
method<OperationDigest, bool (const OperationDigest&) const>(&OperationDigest::operator==);
SAME_TYPE(OperationDigests, std::vector<OperationDigest>);
}}

#include <twinrank/core/prediction.h>
namespace twinrank { void check_24() {
SAME_TYPE(Picoseconds, std::chrono::duration<std::int64_t, std::pico>);
{ AGGREGATE(PathPart, operation, site, method, steps, time);
  FIELD(operation, std::string);
  FIELD(site, std::string);
  FIELD(method, std::string);
  FIELD(steps, std::int64_t); DEFAULT(steps, 0);
  FIELD(time, Picoseconds); DEFAULT(time, );
}
method<PathPart, bool (const PathPart&) const>(&PathPart::operator==);
{ AGGREGATE(LinkLoad, name, bytes, utilisation);
  FIELD(name, std::string);
  FIELD(bytes, double); DEFAULT(bytes, 0);
  FIELD(utilisation, double); DEFAULT(utilisation, 0);
}
method<LinkLoad, bool (const LinkLoad&) const>(&LinkLoad::operator==);
{ AGGREGATE(Solver, programs, clocks, flows, sharing, error_bound);
  FIELD(programs, int); DEFAULT(programs, 0);
  FIELD(clocks, int); DEFAULT(clocks, 0);
  FIELD(flows, std::int64_t); DEFAULT(flows, 0);
  FIELD(sharing, Solver::Sharing); DEFAULT(sharing, Solver::Sharing::none);
  FIELD(error_bound, double); DEFAULT(error_bound, 0);
}
static_assert(Solver::Sharing::none == Solver::Sharing{0});
static_assert(Solver::Sharing::exact == Solver::Sharing{1});
static_assert(Solver::Sharing::approximate == Solver::Sharing{2});
method<Solver, bool (const Solver&) const>(&Solver::operator==);
{ AGGREGATE(TraceEvent, rank, stream, operation, site, start, end, is_critical);
  FIELD(rank, int); DEFAULT(rank, 0);
  FIELD(stream, int); DEFAULT(stream, 0);
  FIELD(operation, std::string);
  FIELD(site, std::string);
  FIELD(start, Picoseconds); DEFAULT(start, );
  FIELD(end, Picoseconds); DEFAULT(end, );
  FIELD(is_critical, bool); DEFAULT(is_critical, false);
}
method<TraceEvent, bool (const TraceEvent&) const>(&TraceEvent::operator==);
{ AGGREGATE(Prediction, time, slowest_rank, compute_time, exposed_communication_time, idle_time, critical_path, peak_memory_bytes, final_memory_bytes, nvlink_traffic_bytes, network_traffic_bytes, spine_traffic_bytes, busiest_link, busiest_by_kind, solver, extrapolations, warnings, trace);
  FIELD(time, Picoseconds); DEFAULT(time, );
  FIELD(slowest_rank, int); DEFAULT(slowest_rank, 0);
  FIELD(compute_time, Picoseconds); DEFAULT(compute_time, );
  FIELD(exposed_communication_time, Picoseconds); DEFAULT(exposed_communication_time, );
  FIELD(idle_time, Picoseconds); DEFAULT(idle_time, );
  FIELD(critical_path, std::vector<PathPart>);
  FIELD(peak_memory_bytes, std::int64_t); DEFAULT(peak_memory_bytes, 0);
  FIELD(final_memory_bytes, std::int64_t); DEFAULT(final_memory_bytes, 0);
  FIELD(nvlink_traffic_bytes, double); DEFAULT(nvlink_traffic_bytes, 0);
  FIELD(network_traffic_bytes, double); DEFAULT(network_traffic_bytes, 0);
  FIELD(spine_traffic_bytes, double); DEFAULT(spine_traffic_bytes, 0);
  FIELD(busiest_link, LinkLoad);
  FIELD(busiest_by_kind, std::map<std::string, LinkLoad>);
  FIELD(solver, Solver);
  FIELD(extrapolations, std::vector<std::string>);
  FIELD(warnings, std::vector<std::string>);
  FIELD(trace, std::vector<TraceEvent>);
}
method<Prediction, bool (const Prediction&) const>(&Prediction::operator==);
}}

#include <twinrank/core/backend.h>
namespace twinrank { void check_25() {
{ AGGREGATE(Measurement, time, device_count, device_name, workload);
  FIELD(time, std::chrono::duration<double>); DEFAULT(time, );
  FIELD(device_count, int); DEFAULT(device_count, 0);
  FIELD(device_name, std::string);
  FIELD(workload, Workload);
}
{ AGGREGATE(Results, outputs, prediction, measurement, operations);
  FIELD(outputs, std::vector<Arrays>);
  FIELD(prediction, std::optional<Prediction>);
  FIELD(measurement, std::optional<Measurement>);
  FIELD(operations, std::vector<OperationDigests>);
}
{ struct Mine : Backend { Results run(const Algorithm&, const Problem&) const override { __builtin_trap(); } }; CALLABLE(Mine()); }
method<Backend, Results (const Algorithm&, const Problem&) const>(&Backend::run);
}}

#include <twinrank/core/catalogue.h>
namespace twinrank { void check_26() {
function<std::span<const Algorithm> ()>(&catalogue);
function<const Algorithm&(std::string_view)>(&find_algorithm);
function<void (Workload&, const Array&)>(&route_as_logged);
}}

#include <twinrank/core/cluster.h>
namespace twinrank { void check_27() {
SAME_TYPE(decltype(kUnlimited), const double);
static_assert(kUnlimited == (std::numeric_limits<double>::infinity()));
{ AGGREGATE(Gpu, name, architecture, multiprocessors, tensor_flops_per_second, float32_flops_per_second, memory_bytes, memory_bytes_per_second, host_bytes_per_second, memory_efficiency, kernel_seconds, launch_seconds, host_read_seconds, overlap_slowdown);
  FIELD(name, std::string);
  FIELD(architecture, std::string);
  FIELD(multiprocessors, int); DEFAULT(multiprocessors, 1);
  FIELD(tensor_flops_per_second, double); DEFAULT(tensor_flops_per_second, 0);
  FIELD(float32_flops_per_second, double); DEFAULT(float32_flops_per_second, 0);
  FIELD(memory_bytes, double); DEFAULT(memory_bytes, 0);
  FIELD(memory_bytes_per_second, double); DEFAULT(memory_bytes_per_second, 0);
  FIELD(host_bytes_per_second, double); DEFAULT(host_bytes_per_second, 0);
  FIELD(memory_efficiency, double); DEFAULT(memory_efficiency, 1);
  FIELD(kernel_seconds, double); DEFAULT(kernel_seconds, 0);
  FIELD(launch_seconds, double); DEFAULT(launch_seconds, 0);
  FIELD(host_read_seconds, double); DEFAULT(host_read_seconds, 0);
  FIELD(overlap_slowdown, double); DEFAULT(overlap_slowdown, 0);
}
{ AGGREGATE(GemmModel, efficiency, tile_bytes_per_second, tile_overhead_terms, wave_loss, split_seconds, long_factor);
  FIELD(efficiency, double); DEFAULT(efficiency, 1);
  FIELD(tile_bytes_per_second, double); DEFAULT(tile_bytes_per_second, kUnlimited);
  FIELD(tile_overhead_terms, double); DEFAULT(tile_overhead_terms, 0);
  FIELD(wave_loss, double); DEFAULT(wave_loss, 0);
  FIELD(split_seconds, double); DEFAULT(split_seconds, 0);
  FIELD(long_factor, double); DEFAULT(long_factor, 1);
}
{ AGGREGATE(AttentionModel, efficiency, backward_efficiency, kernel_seconds, tile_seconds, tail, query_passes, key_passes);
  FIELD(efficiency, double); DEFAULT(efficiency, 1);
  FIELD(backward_efficiency, double); DEFAULT(backward_efficiency, 1);
  FIELD(kernel_seconds, double); DEFAULT(kernel_seconds, 0);
  FIELD(tile_seconds, double); DEFAULT(tile_seconds, 0);
  FIELD(tail, double); DEFAULT(tail, 0);
  FIELD(query_passes, double); DEFAULT(query_passes, 0);
  FIELD(key_passes, double); DEFAULT(key_passes, 0);
}
{ AGGREGATE(ProtocolSeconds, ll, ll128_extra, simple_extra);
  FIELD(ll, double); DEFAULT(ll, 0);
  FIELD(ll128_extra, double); DEFAULT(ll128_extra, 0);
  FIELD(simple_extra, double); DEFAULT(simple_extra, 0);
}
{ AGGREGATE(NcclOnNvlink, efficiency, start, hop, ll_bytes_per_second, ramp, local_copy, nvls_efficiency, nvls_seconds, channel_bytes_per_second, send_seconds, large_send_seconds, peer_seconds, send_pipeline_seconds);
  FIELD(efficiency, double); DEFAULT(efficiency, 1);
  FIELD(start, ProtocolSeconds);
  FIELD(hop, ProtocolSeconds);
  FIELD(ll_bytes_per_second, double); DEFAULT(ll_bytes_per_second, kUnlimited);
  FIELD(ramp, double); DEFAULT(ramp, 0);
  FIELD(local_copy, double); DEFAULT(local_copy, 0);
  FIELD(nvls_efficiency, double); DEFAULT(nvls_efficiency, 1);
  FIELD(nvls_seconds, double); DEFAULT(nvls_seconds, 0);
  FIELD(channel_bytes_per_second, double); DEFAULT(channel_bytes_per_second, kUnlimited);
  FIELD(send_seconds, double); DEFAULT(send_seconds, 0);
  FIELD(large_send_seconds, double); DEFAULT(large_send_seconds, 0);
  FIELD(peer_seconds, double); DEFAULT(peer_seconds, 0);
  FIELD(send_pipeline_seconds, double); DEFAULT(send_pipeline_seconds, 0);
}
{ AGGREGATE(NcclOnNetwork, efficiency, hop, ll_efficiency, tree_efficiency, ring_pipeline_seconds, tree_pipeline_seconds, send_efficiency, send_seconds);
  FIELD(efficiency, double); DEFAULT(efficiency, 1);
  FIELD(hop, ProtocolSeconds);
  FIELD(ll_efficiency, double); DEFAULT(ll_efficiency, 1);
  FIELD(tree_efficiency, double); DEFAULT(tree_efficiency, 1);
  FIELD(ring_pipeline_seconds, double); DEFAULT(ring_pipeline_seconds, 0);
  FIELD(tree_pipeline_seconds, double); DEFAULT(tree_pipeline_seconds, 0);
  FIELD(send_efficiency, double); DEFAULT(send_efficiency, 1);
  FIELD(send_seconds, double); DEFAULT(send_seconds, 0);
}
static_assert(RankOrder::packed == RankOrder{0});
static_assert(RankOrder::round_robin == RankOrder{1});
static_assert(RankOrder::scattered == RankOrder{2});
{ AGGREGATE(SlowPart, kind, rank, speed);
  FIELD(kind, SlowPart::Kind); DEFAULT(kind, SlowPart::Kind::gpu);
  FIELD(rank, int); DEFAULT(rank, 0);
  FIELD(speed, double); DEFAULT(speed, 1);
}
static_assert(SlowPart::Kind::gpu == SlowPart::Kind{0});
static_assert(SlowPart::Kind::nvlink == SlowPart::Kind{1});
static_assert(SlowPart::Kind::nic == SlowPart::Kind{2});
static_assert(SlowPart::Kind::leaf == SlowPart::Kind{3});
SAME_TYPE(Straggler, SlowPart);
static_assert(Source::given == Source{0});
static_assert(Source::data_sheet == Source{1});
static_assert(Source::fitted == Source{2});
static_assert(Source::assumed == Source{3});
{ AGGREGATE(Coverage, most_nodes, least_bytes);
  FIELD(most_nodes, int); DEFAULT(most_nodes, 0);
  FIELD(least_bytes, double); DEFAULT(least_bytes, 0);
}
static_assert(std::is_copy_constructible_v<ClusterExtension>);
CALLABLE(ClusterExtension());
CALLABLE(ClusterExtension(argument<const ClusterExtension&>()));
method<ClusterExtension, ClusterExtension&(const ClusterExtension&)>(&ClusterExtension::operator=);
{ AGGREGATE(Cluster, name, base, gpus_per_node, nodes_per_nvlink_domain, nvlink_bytes_per_second, nvls, fabric, nics_per_node, nic_bytes_per_second, rail_optimized, pxn, nodes_per_leaf, oversubscription, ranks_per_node, placement, slow_parts, jitter, seed, gpu, gemm, attention, nvlink, network, sources, measured_on_nvlink, measured_on_network);
  FIELD(name, std::string);
  FIELD(base, std::string);
  FIELD(gpus_per_node, int); DEFAULT(gpus_per_node, 1);
  FIELD(nodes_per_nvlink_domain, int); DEFAULT(nodes_per_nvlink_domain, 1);
  FIELD(nvlink_bytes_per_second, double); DEFAULT(nvlink_bytes_per_second, 0);
  FIELD(nvls, bool); DEFAULT(nvls, false);
  FIELD(fabric, std::string);
  FIELD(nics_per_node, int); DEFAULT(nics_per_node, 1);
  FIELD(nic_bytes_per_second, double); DEFAULT(nic_bytes_per_second, 0);
  FIELD(rail_optimized, bool); DEFAULT(rail_optimized, true);
  FIELD(pxn, bool); DEFAULT(pxn, false);
  FIELD(nodes_per_leaf, int); DEFAULT(nodes_per_leaf, 32);
  FIELD(oversubscription, double); DEFAULT(oversubscription, 1);
  FIELD(ranks_per_node, int); DEFAULT(ranks_per_node, 0);
  FIELD(placement, RankOrder); DEFAULT(placement, RankOrder::packed);
  FIELD(slow_parts, std::vector<SlowPart>);
  FIELD(jitter, double); DEFAULT(jitter, 0);
  FIELD(seed, int); DEFAULT(seed, 0);
  FIELD(gpu, Gpu);
  FIELD(gemm, GemmModel);
  FIELD(attention, AttentionModel);
  FIELD(nvlink, NcclOnNvlink);
  FIELD(network, NcclOnNetwork);
  FIELD(sources, Named<Source>);
  FIELD(measured_on_nvlink, Named<Coverage>);
  FIELD(measured_on_network, Named<Coverage>);
}
}}

#include <twinrank/core/model.h>
namespace twinrank { void check_28() {
{ AGGREGATE(Model, name, layers, hidden, heads, kv_heads, head_dim, intermediate, vocabulary, learned_positions, gated, tied_embeddings, qk_norm, norm_bias, qkv_bias, attention_output_bias, mlp_bias, attention_dropout, residual_dropout, has_experts, experts, top_k, expert_intermediate, shared_intermediate, published_context_tokens, sliding_window_tokens, unmodelled);
  FIELD(name, std::string);
  FIELD(layers, std::int64_t); DEFAULT(layers, 0);
  FIELD(hidden, std::int64_t); DEFAULT(hidden, 0);
  FIELD(heads, std::int64_t); DEFAULT(heads, 0);
  FIELD(kv_heads, std::int64_t); DEFAULT(kv_heads, 0);
  FIELD(head_dim, std::int64_t); DEFAULT(head_dim, 0);
  FIELD(intermediate, std::int64_t); DEFAULT(intermediate, 0);
  FIELD(vocabulary, std::int64_t); DEFAULT(vocabulary, 0);
  FIELD(learned_positions, std::int64_t); DEFAULT(learned_positions, 0);
  FIELD(gated, bool); DEFAULT(gated, true);
  FIELD(tied_embeddings, bool); DEFAULT(tied_embeddings, false);
  FIELD(qk_norm, bool); DEFAULT(qk_norm, false);
  FIELD(norm_bias, bool); DEFAULT(norm_bias, false);
  FIELD(qkv_bias, bool); DEFAULT(qkv_bias, false);
  FIELD(attention_output_bias, bool); DEFAULT(attention_output_bias, false);
  FIELD(mlp_bias, bool); DEFAULT(mlp_bias, false);
  FIELD(attention_dropout, bool); DEFAULT(attention_dropout, false);
  FIELD(residual_dropout, bool); DEFAULT(residual_dropout, false);
  FIELD(has_experts, std::vector<bool>);
  FIELD(experts, std::int64_t); DEFAULT(experts, 0);
  FIELD(top_k, std::int64_t); DEFAULT(top_k, 0);
  FIELD(expert_intermediate, std::int64_t); DEFAULT(expert_intermediate, 0);
  FIELD(shared_intermediate, std::int64_t); DEFAULT(shared_intermediate, 0);
  FIELD(published_context_tokens, std::int64_t); DEFAULT(published_context_tokens, 0);
  FIELD(sliding_window_tokens, std::int64_t); DEFAULT(sliding_window_tokens, 0);
  FIELD(unmodelled, std::vector<std::string>);
}
}}

#include <twinrank/core/ops.h>
namespace twinrank { void check_29() {
function<Tensor (const Tensor&, const Shape&, Site)>(&reshape);
CALLABLE(reshape(argument<const Tensor&>(), argument<const Shape&>()));
function<Tensor (const Tensor&, int, std::int64_t, std::int64_t, Site)>(&slice);
CALLABLE(slice(argument<const Tensor&>(), argument<int>(), argument<std::int64_t>(), argument<std::int64_t>()));
function<Tensor (const std::vector<Tensor>&, int, Site)>(&concat);
CALLABLE(concat(argument<const std::vector<Tensor>&>(), argument<int>()));
function<Tensor (const Tensor&, std::int64_t, Site)>(&repeat);
CALLABLE(repeat(argument<const Tensor&>(), argument<std::int64_t>()));
function<Tensor (const Tensor&, Site)>(&swap_leading_axes);
CALLABLE(swap_leading_axes(argument<const Tensor&>()));
function<Tensor (const Tensor&, int, std::int64_t, Site)>(&pad);
CALLABLE(pad(argument<const Tensor&>(), argument<int>(), argument<std::int64_t>()));
function<Tensor (const Tensor&, std::span<const std::int64_t>, std::span<const std::int64_t>, Site)>(&gather_segments);
CALLABLE(gather_segments(argument<const Tensor&>(), argument<std::span<const std::int64_t>>(), argument<std::span<const std::int64_t>>()));
function<Tensor (const Tensor&, std::vector<std::int64_t>, Site)>(&sum_segments);
CALLABLE(sum_segments(argument<const Tensor&>(), argument<std::vector<std::int64_t>>()));
function<Tensor (const Tensor&, DType, Site)>(&convert);
CALLABLE(convert(argument<const Tensor&>(), argument<DType>()));
function<Tensor (Tensor, const Tensor&, Site)>(&add);
CALLABLE(add(argument<Tensor>(), argument<const Tensor&>()));
function<Tensor (Tensor, std::int64_t, const Tensor&, Site)>(&add_to_rows);
CALLABLE(add_to_rows(argument<Tensor>(), argument<std::int64_t>(), argument<const Tensor&>()));
function<Tensor (const Tensor&, float, Site)>(&multiply);
CALLABLE(multiply(argument<const Tensor&>(), argument<float>()));
function<Tensor (const Tensor&, float, Site)>(&divide);
CALLABLE(divide(argument<const Tensor&>(), argument<float>()));
function<Tensor (const Tensor&, const Tensor&, Site)>(&swiglu);
CALLABLE(swiglu(argument<const Tensor&>(), argument<const Tensor&>()));
{ AGGREGATE(SwigluGradients, gate, up);
  FIELD(gate, Tensor);
  FIELD(up, Tensor);
}
function<SwigluGradients (const Tensor&, const Tensor&, const Tensor&, Site)>(&swiglu_backward);
CALLABLE(swiglu_backward(argument<const Tensor&>(), argument<const Tensor&>(), argument<const Tensor&>()));
{ AGGREGATE(MatmulOptions, transpose_a, transpose_b, bias, accumulator, dtype, group_rows);
  FIELD(transpose_a, bool); DEFAULT(transpose_a, false);
  FIELD(transpose_b, bool); DEFAULT(transpose_b, false);
  FIELD(bias, Tensor);
  FIELD(accumulator, Tensor);
  FIELD(dtype, std::optional<DType>);
  FIELD(group_rows, std::vector<std::int64_t>);
}
function<Tensor (const Tensor&, const Tensor&, MatmulOptions, Site)>(&matmul);
CALLABLE(matmul(argument<const Tensor&>(), argument<const Tensor&>()));
function<Tensor (const Tensor&, std::vector<std::int64_t>, Site)>(&sum_rows);
CALLABLE(sum_rows(argument<const Tensor&>()));
function<Array (const Tensor&, std::string, Site)>(&read);
CALLABLE(read(argument<const Tensor&>(), argument<std::string>()));
}}

#include <twinrank/core/timing.h>
namespace twinrank { void check_30() {
static_assert(Collective::all_reduce == Collective{0});
static_assert(Collective::all_gather == Collective{1});
static_assert(Collective::reduce_scatter == Collective{2});
static_assert(Collective::broadcast == Collective{3});
static_assert(Collective::reduce == Collective{4});
static_assert(Collective::all_to_all == Collective{5});
static_assert(Collective::send_recv == Collective{6});
function<std::string_view (Collective)>(&to_string);
function<Collective (std::string_view)>(&parse_collective);
function<bool (Collective)>(&is_in_parts);
function<double (Collective, double)>(&bus_factor);
{ AGGREGATE(CollectiveRun, collective, ranks, ranks_per_node, size_bytes);
  FIELD(collective, Collective); DEFAULT(collective, Collective::all_reduce);
  FIELD(ranks, int); DEFAULT(ranks, 1);
  FIELD(ranks_per_node, int); DEFAULT(ranks_per_node, 0);
  FIELD(size_bytes, std::int64_t); DEFAULT(size_bytes, 0);
}
{ AGGREGATE(GemmRun, dtype, m, n, k);
  FIELD(dtype, DType); DEFAULT(dtype, DType::bfloat16);
  FIELD(m, std::int64_t); DEFAULT(m, 0);
  FIELD(n, std::int64_t); DEFAULT(n, 0);
  FIELD(k, std::int64_t); DEFAULT(k, 0);
}
{ AGGREGATE(AttentionRun, dtype, batch, queries, keys, heads, kv_heads, head_dim, backward);
  FIELD(dtype, DType); DEFAULT(dtype, DType::bfloat16);
  FIELD(batch, std::int64_t); DEFAULT(batch, 0);
  FIELD(queries, std::int64_t); DEFAULT(queries, 0);
  FIELD(keys, std::int64_t); DEFAULT(keys, 0);
  FIELD(heads, std::int64_t); DEFAULT(heads, 0);
  FIELD(kv_heads, std::int64_t); DEFAULT(kv_heads, 0);
  FIELD(head_dim, std::int64_t); DEFAULT(head_dim, 0);
  FIELD(backward, bool); DEFAULT(backward, false);
}
SAME_TYPE(Run, std::variant<CollectiveRun, GemmRun, AttentionRun>);
{ AGGREGATE(Timing, run, seconds, site, cluster, place);
  FIELD(run, Run);
  FIELD(seconds, double); DEFAULT(seconds, 0);
  FIELD(site, std::string);
  FIELD(cluster, std::string);
  FIELD(place, std::string);
}
}}

#include <twinrank/core/trace.h>
namespace twinrank { void check_31() {
static_assert(std::is_copy_constructible_v<Trace>);
method<Trace, const std::string&() const>(&Trace::name);
method<Trace, int () const>(&Trace::world_size);
method<Trace, const Parameters&() const>(&Trace::parameters);
method<Trace, const TensorTypes&() const>(&Trace::input_types);
method<Trace, std::int64_t () const>(&Trace::peak_memory_bytes);
method<Trace, void () const>(&Trace::diagnose);
static_assert(ProgramSharing::shared == ProgramSharing{0});
static_assert(ProgramSharing::one_per_rank == ProgramSharing{1});
function<Trace (const Algorithm&, const Workload&, ProgramSharing)>(&record_trace);
CALLABLE(record_trace(argument<const Algorithm&>(), argument<const Workload&>()));
}}

#include <twinrank/cuda/backend.h>
namespace twinrank::cuda { void check_32() {
{ AGGREGATE(Rendezvous, folder, process, processes);
  FIELD(folder, std::string);
  FIELD(process, int); DEFAULT(process, 0);
  FIELD(processes, int); DEFAULT(processes, 1);
}
{ AGGREGATE(Options, gpus, timeout, timed_runs, nccl_path, rendezvous, schedule_seed, digests);
  FIELD(gpus, int); DEFAULT(gpus, 0);
  FIELD(timeout, std::chrono::duration<double>); DEFAULT(timeout, std::chrono::minutes(5));
  FIELD(timed_runs, int); DEFAULT(timed_runs, 0);
  FIELD(nccl_path, std::string);
  FIELD(rendezvous, std::optional<Rendezvous>);
  FIELD(schedule_seed, std::optional<std::uint64_t>);
  FIELD(digests, bool); DEFAULT(digests, false);
}
static_assert(std::is_copy_constructible_v<Backend>);
static_assert(std::is_convertible_v<Backend*, twinrank::Backend*>);
CALLABLE(Backend(argument<const Options&>()));
CALLABLE(Backend());
method<Backend, Results (const Algorithm&, const Problem&) const>(&Backend::run);
method<Backend, int () const>(&Backend::process);
}}

#include <twinrank/data/clusters.h>
namespace twinrank::data { void check_33() {
function<std::span<const Cluster> ()>(&cluster_presets);
function<const Cluster&(std::string_view)>(&find_cluster);
function<Cluster (const std::string&)>(&load_cluster);
function<std::string (const Cluster&)>(&cluster_text);
function<void (const std::filesystem::path&, const Cluster&)>(&write_cluster);
}}

#include <twinrank/data/fixture.h>
namespace twinrank::data { void check_34() {
SAME_TYPE(decltype(kFixtureVersion), const int);
static_assert(kFixtureVersion == (1));
{ AGGREGATE(Fixture, algorithm, producer, arithmetic, problem, outputs, exact, operations);
  FIELD(algorithm, std::string);
  FIELD(producer, std::string);
  FIELD(arithmetic, std::string);
  FIELD(problem, Problem);
  FIELD(outputs, std::vector<Arrays>);
  FIELD(exact, std::vector<Arrays>);
  FIELD(operations, std::vector<OperationDigests>);
}
function<Arithmetic (const Fixture&)>(&arithmetic_of);
{ AGGREGATE(FixtureParts, outputs, exact);
  FIELD(outputs, bool); DEFAULT(outputs, true);
  FIELD(exact, bool); DEFAULT(exact, true);
}
function<Fixture (const std::filesystem::path&, FixtureParts)>(&read_fixture);
CALLABLE(read_fixture(argument<const std::filesystem::path&>()));
function<void (const std::filesystem::path&, const Fixture&)>(&write_fixture);
function<void (const std::filesystem::path&)>(&require_writable);
}}

#include <twinrank/data/models.h>
namespace twinrank::data { void check_35() {
function<std::span<const Model> ()>(&built_in_models);
function<Model (const std::string&)>(&load_model);
}}

#include <twinrank/data/text_file.h>
namespace twinrank::data { void check_36() {
SAME_TYPE(decltype(kMostSettingsBytes), const std::size_t);
static_assert(kMostSettingsBytes == (std::size_t{4} << 20));
SAME_TYPE(decltype(kMostLogBytes), const std::size_t);
static_assert(kMostLogBytes == (std::size_t{256} << 20));
function<std::string (const std::filesystem::path&, std::size_t)>(&read_text);
CALLABLE(read_text(argument<const std::filesystem::path&>()));
function<void (const std::filesystem::path&, std::string_view)>(&write_text);
}}

#include <twinrank/data/timings.h>
namespace twinrank::data { void check_37() {
SAME_TYPE(decltype(kMostTimings), const std::size_t);
static_assert(kMostTimings == (1'000'000));
{ AGGREGATE(LogFacts, collective, nodes, ranks_per_node);
  FIELD(collective, std::optional<Collective>);
  FIELD(nodes, std::optional<int>);
  FIELD(ranks_per_node, std::optional<int>);
}
{ AGGREGATE(TimingFile, timings, notes, gpu_name);
  FIELD(timings, std::vector<Timing>);
  FIELD(notes, std::vector<std::string>);
  FIELD(gpu_name, std::string);
}
function<TimingFile (const std::filesystem::path&, const LogFacts&)>(&read_timings);
CALLABLE(read_timings(argument<const std::filesystem::path&>()));
{ AGGREGATE(RoutingLog, counts, top_k);
  FIELD(counts, Array);
  FIELD(top_k, std::optional<std::int64_t>);
}
function<RoutingLog (const std::filesystem::path&)>(&read_routing);
}}

#include <twinrank/data/traces.h>
namespace twinrank::data { void check_38() {
function<Trace (const std::filesystem::path&)>(&read_trace);
function<void (const std::filesystem::path&, const Trace&)>(&write_trace);
}}

#include <twinrank/simulate/accuracy.h>
namespace twinrank::simulate { void check_39() {
static_assert(LeaveOut::site == LeaveOut{0});
static_assert(LeaveOut::ranks == LeaveOut{1});
static_assert(LeaveOut::fifth == LeaveOut{2});
{ AGGREGATE(AccuracyOptions, leave_out);
  FIELD(leave_out, std::optional<LeaveOut>);
}
static_assert(std::is_copy_constructible_v<Accuracy>);
CALLABLE(Accuracy(argument<std::span<const Timing>>(), argument<const Cluster&>(), argument<const AccuracyOptions&>()));
CALLABLE(Accuracy(argument<std::span<const Timing>>(), argument<const Cluster&>()));
CALLABLE(Accuracy(argument<std::span<const Timing>>(), argument<std::span<const Cluster>>(), argument<const AccuracyOptions&>()));
CALLABLE(Accuracy(argument<std::span<const Timing>>(), argument<std::span<const Cluster>>()));
method<Accuracy, double (std::size_t) const>(&Accuracy::predicted_seconds);
method<Accuracy, double () const>(&Accuracy::median_error_percent);
method<Accuracy, double () const>(&Accuracy::p90_error_percent);
method<Accuracy, std::string () const>(&Accuracy::text);
method<Accuracy, std::string () const>(&Accuracy::summary_text);
method<Accuracy, std::string () const>(&Accuracy::json);
{ AGGREGATE(FitOptions, afresh, other_clusters);
  FIELD(afresh, bool); DEFAULT(afresh, false);
  FIELD(other_clusters, std::span<const Cluster>);
}
static_assert(std::is_copy_constructible_v<ClusterFit>);
CALLABLE(ClusterFit(argument<const Cluster&>(), argument<std::span<const std::vector<Timing>>>(), argument<const FitOptions&>()));
CALLABLE(ClusterFit(argument<const Cluster&>(), argument<std::span<const std::vector<Timing>>>()));
method<ClusterFit, const Cluster&() const>(&ClusterFit::cluster);
method<ClusterFit, const std::optional<Accuracy>&() const>(&ClusterFit::before);
method<ClusterFit, const std::optional<Accuracy>&() const>(&ClusterFit::after);
method<ClusterFit, const std::vector<std::string>&() const>(&ClusterFit::warnings);
method<ClusterFit, bool () const>(&ClusterFit::contradicts_hardware);
method<ClusterFit, std::string () const>(&ClusterFit::text);
method<ClusterFit, std::string () const>(&ClusterFit::json);
}}

#include <twinrank/simulate/backend.h>
namespace twinrank::simulate { void check_40() {
SAME_TYPE(decltype(kMaxThreads), const int);
static_assert(kMaxThreads == (1024));
{ AGGREGATE(Options, threads, simd_target, schedule_seed, cluster, digests, progress);
  FIELD(threads, int); DEFAULT(threads, 0);
  FIELD(simd_target, std::string);
  FIELD(schedule_seed, std::optional<std::uint64_t>);
  FIELD(cluster, std::optional<Cluster>);
  FIELD(digests, bool); DEFAULT(digests, false);
  FIELD(progress, std::function<void (double)>);
}
function<std::vector<std::string> ()>(&simd_targets);
static_assert(std::is_copy_constructible_v<Backend>);
static_assert(std::is_convertible_v<Backend*, twinrank::Backend*>);
CALLABLE(Backend(argument<Options>()));
CALLABLE(Backend());
method<Backend, Results (const Algorithm&, const Problem&) const>(&Backend::run);
method<Backend, Trace (const Algorithm&, const Problem&) const>(&Backend::record_trace);
static_assert(Folding::none == Folding{0});
static_assert(Folding::programs == Folding{1});
static_assert(Folding::clocks == Folding{2});
{ AGGREGATE(EstimateOptions, folding, exact, trace_ranks);
  FIELD(folding, Folding); DEFAULT(folding, Folding::clocks);
  FIELD(exact, bool); DEFAULT(exact, false);
  FIELD(trace_ranks, int); DEFAULT(trace_ranks, 0);
}
function<Prediction (const Algorithm&, const Workload&, const Cluster&, const EstimateOptions&)>(&estimate);
CALLABLE(estimate(argument<const Algorithm&>(), argument<const Workload&>(), argument<const Cluster&>()));
function<Prediction (const Trace&, const Cluster&, const EstimateOptions&)>(&estimate_trace);
CALLABLE(estimate_trace(argument<const Trace&>(), argument<const Cluster&>()));
function<std::vector<Picoseconds> (const Trace&, const Cluster&)>(&kernel_time_by_rank);
}}

#include <twinrank/simulate/calibration.h>
namespace twinrank::simulate { void check_41() {
{ AGGREGATE(RunPrediction, seconds, method, extrapolations);
  FIELD(seconds, double); DEFAULT(seconds, 0);
  FIELD(method, std::string);
  FIELD(extrapolations, std::vector<std::string>);
}
function<RunPrediction (const Run&, const Cluster&)>(&predict);
function<std::vector<RunPrediction> (CollectiveRun, std::span<const std::int64_t>, const Cluster&)>(&predict_sizes);
{ AGGREGATE(Measured, cluster, timings);
  FIELD(cluster, Cluster);
  FIELD(timings, std::vector<Timing>);
}
function<std::vector<Cluster> (std::span<const Measured>)>(&calibrate);
function<Cluster (Cluster)>(&without_calibration);
}}

#include <twinrank/simulate/planning.h>
namespace twinrank::simulate { void check_42() {
{ AGGREGATE(Offer, cluster, price_per_gpu_hour);
  FIELD(cluster, Cluster);
  FIELD(price_per_gpu_hour, std::optional<double>);
}
{ AGGREGATE(PlanOptions, offers, budget_seconds, reserved_bytes, threads, progress);
  FIELD(offers, std::vector<Offer>);
  FIELD(budget_seconds, std::optional<double>);
  FIELD(reserved_bytes, double); DEFAULT(reserved_bytes, 4.0 * (1 << 30));
  FIELD(threads, int); DEFAULT(threads, 0);
  FIELD(progress, std::function<void (double)>);
}
{ AGGREGATE(TrainingJob, model, sequence_tokens, tokens_per_step, layout, most_gpus, layouts_per_count, prunes);
  FIELD(model, Model);
  FIELD(sequence_tokens, std::int64_t); DEFAULT(sequence_tokens, 0);
  FIELD(tokens_per_step, std::int64_t); DEFAULT(tokens_per_step, 0);
  FIELD(layout, std::string);
  FIELD(most_gpus, int); DEFAULT(most_gpus, 16'384);
  FIELD(layouts_per_count, int); DEFAULT(layouts_per_count, 4);
  FIELD(prunes, bool); DEFAULT(prunes, true);
}
{ AGGREGATE(Part, name, amount);
  FIELD(name, std::string);
  FIELD(amount, double); DEFAULT(amount, 0);
}
{ AGGREGATE(Candidate, offer, problem, gpus, layout, seconds, peak_memory_bytes, fits_in_memory, meets_budget, cost_per_step, flops_per_second, time_parts, memory_parts, links, extrapolations);
  FIELD(offer, std::size_t); DEFAULT(offer, 0);
  FIELD(problem, std::size_t); DEFAULT(problem, 0);
  FIELD(gpus, int); DEFAULT(gpus, 0);
  FIELD(layout, Parameters);
  FIELD(seconds, double); DEFAULT(seconds, 0);
  FIELD(peak_memory_bytes, double); DEFAULT(peak_memory_bytes, 0);
  FIELD(fits_in_memory, bool); DEFAULT(fits_in_memory, false);
  FIELD(meets_budget, bool); DEFAULT(meets_budget, false);
  FIELD(cost_per_step, std::optional<double>);
  FIELD(flops_per_second, std::optional<double>);
  FIELD(time_parts, std::vector<Part>);
  FIELD(memory_parts, std::vector<Part>);
  FIELD(links, std::vector<LinkLoad>);
  FIELD(extrapolations, std::vector<std::string>);
}
method<Candidate, bool () const>(&Candidate::is_feasible);
{ AGGREGATE(Timeline, rows, spans, note);
  FIELD(rows, std::vector<std::string>);
  FIELD(spans, std::vector<Timeline::Span>);
  FIELD(note, std::string);
}
{ AGGREGATE(Timeline::Span, row, activity, start_seconds, end_seconds);
  FIELD(row, std::size_t); DEFAULT(row, 0);
  FIELD(activity, std::string);
  FIELD(start_seconds, double); DEFAULT(start_seconds, 0);
  FIELD(end_seconds, double); DEFAULT(end_seconds, 0);
}
SAME_TYPE(decltype(kWeakerBandwidthShare), const double);
static_assert(kWeakerBandwidthShare == (0.8));
{ AGGREGATE(Answer, problem, best, smaller, seconds_on_weaker_links, survivor, timeline);
  FIELD(problem, Parameters);
  FIELD(best, std::size_t); DEFAULT(best, 0);
  FIELD(smaller, std::optional<std::size_t>);
  FIELD(seconds_on_weaker_links, double); DEFAULT(seconds_on_weaker_links, 0);
  FIELD(survivor, std::optional<std::size_t>);
  FIELD(timeline, Timeline);
}
{ AGGREGATE(Plan, candidates, answers, considered, timed, assumptions, warnings, accuracy);
  FIELD(candidates, std::vector<Candidate>);
  FIELD(answers, std::vector<Answer>);
  FIELD(considered, std::int64_t); DEFAULT(considered, 0);
  FIELD(timed, std::int64_t); DEFAULT(timed, 0);
  FIELD(assumptions, std::vector<std::string>);
  FIELD(warnings, std::vector<std::string>);
  FIELD(accuracy, std::vector<std::string>);
}
function<Plan (const TrainingJob&, const PlanOptions&)>(&plan_training);
function<Plan (const Algorithm&, std::span<const int>, std::span<const Parameters>, const PlanOptions&)>(&plan_sweep);
function<std::span<const Option> ()>(&layout_options);
function<std::string (const Parameters&)>(&layout_text);
function<std::int64_t (const Model&)>(&parameter_count);
}}

#include <twinrank/simulate/training.h>
namespace twinrank::simulate { void check_43() {
static_assert(std::is_copy_constructible_v<TrainingOptions>);
CALLABLE(TrainingOptions());
method<TrainingOptions, TrainingOptions&(std::string_view)>(&TrainingOptions::precision);
method<TrainingOptions, TrainingOptions&(std::string_view)>(&TrainingOptions::framework);
method<TrainingOptions, TrainingOptions&(const std::string&, std::string_view)>(&TrainingOptions::framework_file);
method<TrainingOptions, TrainingOptions&(std::string_view)>(&TrainingOptions::optimizer_state);
method<TrainingOptions, TrainingOptions&(std::int64_t)>(&TrainingOptions::lora_rank);
method<TrainingOptions, TrainingOptions&(double)>(&TrainingOptions::routing_skew);
method<TrainingOptions, TrainingOptions&(const Array&)>(&TrainingOptions::routing_counts);
method<TrainingOptions, TrainingOptions&(double)>(&TrainingOptions::total_tokens);
method<TrainingOptions, TrainingOptions&(double)>(&TrainingOptions::deadline_seconds);
method<TrainingOptions, TrainingOptions&(double)>(&TrainingOptions::mtbf_seconds);
method<TrainingOptions, TrainingOptions&(double)>(&TrainingOptions::checkpoint_seconds);
method<TrainingOptions, TrainingOptions&(double)>(&TrainingOptions::restart_seconds);
method<TrainingOptions, TrainingOptions&(std::function<bool ()>)>(&TrainingOptions::stop_when);
method<TrainingOptions, const TrainingSettings&() const>(&TrainingOptions::settings);
function<Plan (const TrainingJob&, const PlanOptions&, const TrainingOptions&)>(&plan_training_run);
function<std::string (const TrainingJob&, const TrainingOptions&, const Candidate&, std::string_view)>(&launch_arguments);
}}

#include <twinrank/simulate/report.h>
namespace twinrank::simulate { void check_44() {
function<std::string (const Prediction&, const Cluster&)>(&prediction_text);
function<std::string (const Prediction&, const Cluster&)>(&prediction_json);
static_assert(std::is_copy_constructible_v<EstimateReport>);
CALLABLE(EstimateReport(argument<const Trace&>(), argument<const Cluster&>(), argument<const EstimateOptions&>()));
CALLABLE(EstimateReport(argument<const Trace&>(), argument<const Cluster&>()));
method<EstimateReport, const Prediction&() const>(&EstimateReport::prediction);
method<EstimateReport, std::string () const>(&EstimateReport::text);
method<EstimateReport, std::string () const>(&EstimateReport::json);
method<EstimateReport, std::string () const>(&EstimateReport::html);
method<EstimateReport, std::string () const>(&EstimateReport::timeline);
function<std::string (const Prediction&)>(&perfetto_timeline);
}}

#include <twinrank/simulate/report.h>
namespace twinrank::simulate { void check_45() {
static_assert(std::is_copy_constructible_v<PlanReport>);
CALLABLE(PlanReport(argument<const TrainingJob&>(), argument<PlanOptions>(), argument<Plan>(), argument<std::string>()));
CALLABLE(PlanReport(argument<const TrainingJob&>(), argument<PlanOptions>(), argument<Plan>()));
CALLABLE(PlanReport(argument<const TrainingJob&>(), argument<PlanOptions>(), argument<const TrainingOptions&>(), argument<Plan>(), argument<std::string>()));
CALLABLE(PlanReport(argument<const TrainingJob&>(), argument<PlanOptions>(), argument<const TrainingOptions&>(), argument<Plan>()));
CALLABLE(PlanReport(argument<const Algorithm&>(), argument<std::span<const int>>(), argument<PlanOptions>(), argument<Plan>(), argument<std::string>()));
CALLABLE(PlanReport(argument<const Algorithm&>(), argument<std::span<const int>>(), argument<PlanOptions>(), argument<Plan>()));
method<PlanReport, std::string () const>(&PlanReport::text);
method<PlanReport, std::string () const>(&PlanReport::json);
method<PlanReport, std::string () const>(&PlanReport::csv);
method<PlanReport, std::string () const>(&PlanReport::html);
}}

#include <twinrank/validate/rounding.h>
namespace twinrank::validate { void check_46() {
static_assert(std::is_copy_constructible_v<Rounding>);
static_assert(Rounding::Place::chains == Rounding::Place{0});
static_assert(Rounding::Place::hops == Rounding::Place{1});
static_assert(Rounding::Place::layers == Rounding::Place{2});
static_assert(Rounding::Place::router == Rounding::Place{3});
static_assert(Rounding::Place::probabilities == Rounding::Place{4});
static_assert(Rounding::Place::blocks == Rounding::Place{5});
static_assert(Rounding::Place::tiles == Rounding::Place{6});
static_assert(Rounding::Place::scores == Rounding::Place{7});
static_assert(Rounding::Place::merges == Rounding::Place{8});
static_assert(Rounding::Place::accumulators == Rounding::Place{9});
static_assert(Rounding::Place::tf32 == Rounding::Place{10});
static_assert(Rounding::Place::float16 == Rounding::Place{11});
static_assert(Rounding::Place::bfloat16 == Rounding::Place{12});
CALLABLE(Rounding());
function<Rounding ()>(&Rounding::production);
function<Rounding (std::string_view)>(&Rounding::parse);
method<Rounding, bool (Rounding::Place) const>(&Rounding::has);
method<Rounding, Rounding (Rounding::Place) const>(&Rounding::with);
method<Rounding, std::vector<std::string> () const>(&Rounding::names);
method<Rounding, bool (const Rounding&) const>(&Rounding::operator==);
{ AGGREGATE(RoundingPlace, place, name, meaning, in_production);
  FIELD(place, Rounding::Place);
  FIELD(name, const char*);
  FIELD(meaning, const char*);
  FIELD(in_production, bool);
}
function<std::span<const RoundingPlace> ()>(&rounding_places);
}}

#include <twinrank/validate/assess.h>
namespace twinrank::validate { void check_47() {
static_assert(Verdict::identical == Verdict{0});
static_assert(Verdict::within_rounding == Verdict{1});
static_assert(Verdict::wrong == Verdict{2});
{ AGGREGATE(Location, rank, index);
  FIELD(rank, int); DEFAULT(rank, 0);
  FIELD(index, std::vector<std::int64_t>);
}
method<Location, bool (const Location&) const>(&Location::operator==);
{ AGGREGATE(Mismatch, location, value, expected, ulps);
  FIELD(location, Location);
  FIELD(value, std::string);
  FIELD(expected, std::string);
  FIELD(ulps, std::optional<std::uint64_t>);
}
{ AGGREGATE(Finding, kind, text, location, belongs_at, factor, groups, rounding);
  FIELD(kind, Finding::Kind);
  FIELD(text, std::string);
  FIELD(location, std::optional<Location>);
  FIELD(belongs_at, std::optional<Location>);
  FIELD(factor, std::optional<double>);
  FIELD(groups, std::vector<std::string>);
  FIELD(rounding, std::vector<std::string>);
}
static_assert(Finding::Kind::non_finite == Finding::Kind{0});
static_assert(Finding::Kind::missing == Finding::Kind{1});
static_assert(Finding::Kind::scaled == Finding::Kind{2});
static_assert(Finding::Kind::misplaced == Finding::Kind{3});
static_assert(Finding::Kind::repeated == Finding::Kind{4});
static_assert(Finding::Kind::shard_boundaries == Finding::Kind{5});
static_assert(Finding::Kind::low_precision == Finding::Kind{6});
{ AGGREGATE(ErrorMap, axis, rank_edges, position_edges, cells);
  FIELD(axis, std::optional<int>);
  FIELD(rank_edges, std::vector<std::int64_t>);
  FIELD(position_edges, std::vector<std::int64_t>);
  FIELD(cells, std::vector<std::vector<ErrorMap::Cell>>);
}
{ AGGREGATE(ErrorMap::Cell, elements, wrong_elements, error_ratio);
  FIELD(elements, std::int64_t); DEFAULT(elements, 0);
  FIELD(wrong_elements, std::int64_t); DEFAULT(wrong_elements, 0);
  FIELD(error_ratio, double); DEFAULT(error_ratio, 0);
}
{ AGGREGATE(OutputAssessment, name, verdict, may_round, elements, error_ratio, relative_error, excused_nans, map, wrong_ranks, wrong_elements, first, worst, findings);
  FIELD(name, std::string);
  FIELD(verdict, Verdict); DEFAULT(verdict, Verdict::identical);
  FIELD(may_round, bool); DEFAULT(may_round, false);
  FIELD(elements, std::int64_t); DEFAULT(elements, 0);
  FIELD(error_ratio, double); DEFAULT(error_ratio, 0);
  FIELD(relative_error, double); DEFAULT(relative_error, 0);
  FIELD(excused_nans, std::int64_t); DEFAULT(excused_nans, 0);
  FIELD(map, ErrorMap);
  FIELD(wrong_ranks, std::vector<int>);
  FIELD(wrong_elements, std::int64_t); DEFAULT(wrong_elements, 0);
  FIELD(first, std::optional<Mismatch>);
  FIELD(worst, std::optional<Mismatch>);
  FIELD(findings, std::vector<Finding>);
}
{ AGGREGATE(NearTie, rank, token, experts, went_another_way);
  FIELD(rank, int); DEFAULT(rank, 0);
  FIELD(token, std::int64_t); DEFAULT(token, 0);
  FIELD(experts, std::vector<std::int64_t>);
  FIELD(went_another_way, bool); DEFAULT(went_another_way, false);
}
{ AGGREGATE(Assessment, verdict, rounding, arithmetic, outputs, skipped, near_ties, hints);
  FIELD(verdict, Verdict); DEFAULT(verdict, Verdict::identical);
  FIELD(rounding, std::optional<Rounding>);
  FIELD(arithmetic, Arithmetic); DEFAULT(arithmetic, Arithmetic::portable);
  FIELD(outputs, std::vector<OutputAssessment>);
  FIELD(skipped, std::vector<std::string>);
  FIELD(near_ties, std::vector<NearTie>);
  FIELD(hints, std::vector<std::string>);
}
{ AGGREGATE(AssessOptions, bitwise, rounding, arithmetic);
  FIELD(bitwise, bool); DEFAULT(bitwise, false);
  FIELD(rounding, std::optional<Rounding>);
  FIELD(arithmetic, std::optional<Arithmetic>);
}
function<Assessment (const data::Fixture&, const Backend&, const AssessOptions&)>(&assess);
CALLABLE(assess(argument<const data::Fixture&>(), argument<const Backend&>()));
static_assert(std::is_copy_constructible_v<AssessScope>);
method<AssessScope, AssessScope (bool) const>(&AssessScope::with_mean_loss);
CALLABLE(argument<AssessScope&>().with_mean_loss());
method<AssessScope, AssessScope (bool) const>(&AssessScope::with_every_row);
CALLABLE(argument<AssessScope&>().with_every_row());
method<AssessScope, bool () const>(&AssessScope::has_mean_loss);
method<AssessScope, bool () const>(&AssessScope::has_every_row);
function<Assessment (const data::Fixture&, const Backend&, const AssessOptions&, const AssessScope&)>(&assess);
function<void (const data::Fixture&, const Backend&)>(&check_outputs);
function<std::string_view (Verdict)>(&to_string);
function<std::string_view (Finding::Kind)>(&to_string);
function<std::string (const Location&)>(&to_string);
}}

#include <twinrank/validate/compare.h>
namespace twinrank::validate { void check_48() {
{ AGGREGATE(Difference, rank, name, left_type, right_type, differing_elements, first_index, left_value, right_value);
  FIELD(rank, int); DEFAULT(rank, 0);
  FIELD(name, std::string);
  FIELD(left_type, std::optional<TensorType>);
  FIELD(right_type, std::optional<TensorType>);
  FIELD(differing_elements, std::int64_t); DEFAULT(differing_elements, 0);
  FIELD(first_index, std::vector<std::int64_t>);
  FIELD(left_value, std::string);
  FIELD(right_value, std::string);
}
function<std::vector<Difference> (std::span<const Arrays>, std::span<const Arrays>)>(&compare);
function<std::set<std::string> (std::span<const Arrays>)>(&tensor_names);
function<std::string (const Difference&, std::string_view, std::string_view)>(&describe);
function<std::string (std::span<const Arrays>)>(&digest);
}}

#include <twinrank/validate/compare_files.h>
namespace twinrank::validate { void check_49() {
{ AGGREGATE(SettingDifference, name, left_value, right_value);
  FIELD(name, std::string);
  FIELD(left_value, std::string);
  FIELD(right_value, std::string);
}
{ AGGREGATE(OperationDifference, rank, number, left_label, right_label);
  FIELD(rank, int); DEFAULT(rank, 0);
  FIELD(number, std::int64_t); DEFAULT(number, 0);
  FIELD(left_label, std::string);
  FIELD(right_label, std::string);
}
{ AGGREGATE(FileComparison, settings, inputs, outputs, first_operation, world_size, input_count, output_count, operation_count);
  FIELD(settings, std::vector<SettingDifference>);
  FIELD(inputs, std::vector<Difference>);
  FIELD(outputs, std::vector<Difference>);
  FIELD(first_operation, std::optional<OperationDifference>);
  FIELD(world_size, int); DEFAULT(world_size, 0);
  FIELD(input_count, std::int64_t); DEFAULT(input_count, 0);
  FIELD(output_count, std::int64_t); DEFAULT(output_count, 0);
  FIELD(operation_count, std::int64_t); DEFAULT(operation_count, 0);
}
method<FileComparison, bool () const>(&FileComparison::identical);
function<FileComparison (const std::filesystem::path&, const std::filesystem::path&)>(&compare_files);
}}

#include <twinrank/validate/reference.h>
namespace twinrank::validate { void check_50() {
{ AGGREGATE(Expected, type, values, may_round, variances, elements_sharing_error, may_be_nan);
  FIELD(type, TensorType);
  FIELD(values, std::vector<double>);
  FIELD(may_round, bool); DEFAULT(may_round, true);
  FIELD(variances, std::vector<double>);
  FIELD(elements_sharing_error, std::int64_t); DEFAULT(elements_sharing_error, 1);
  FIELD(may_be_nan, std::vector<bool>);
}
SAME_TYPE(Answer, std::vector<Named<Expected>>);
SAME_TYPE(Reference, std::function<Answer (const Problem&)>);
}}

#include <twinrank/validate/judge.h>
namespace twinrank::validate { void check_51() {
static_assert(std::is_copy_constructible_v<OutputLayout>);
method<OutputLayout, OutputLayout (int) const>(&OutputLayout::with_data_parallel_size);
method<OutputLayout, OutputLayout (int) const>(&OutputLayout::with_token_axis);
method<OutputLayout, OutputLayout (int, int) const>(&OutputLayout::with_sequence_axis);
CALLABLE(argument<OutputLayout&>().with_sequence_axis(argument<int>()));
method<OutputLayout, OutputLayout () const>(&OutputLayout::with_jagged_length);
static_assert(std::is_copy_constructible_v<JudgeOptions>);
method<JudgeOptions, JudgeOptions (DType) const>(&JudgeOptions::with_intermediate_type);
method<JudgeOptions, JudgeOptions (double) const>(&JudgeOptions::with_least_magnitude);
method<JudgeOptions, JudgeOptions (std::vector<Array>) const>(&JudgeOptions::with_trusted_results);
function<OutputAssessment (std::span<const Array>, std::span<const Expected>, const OutputLayout&, const JudgeOptions&)>(&judge);
CALLABLE(judge(argument<std::span<const Array>>(), argument<std::span<const Expected>>()));
}}

#include <twinrank/validate/report.h>
namespace twinrank::validate { void check_52() {
static_assert(std::is_copy_constructible_v<ValidationReport>);
CALLABLE(ValidationReport());
CALLABLE(ValidationReport(argument<std::string>(), argument<const data::Fixture&>(), argument<Assessment>()));
method<ValidationReport, void (std::string, const data::Fixture&, Assessment)>(&ValidationReport::add);
method<ValidationReport, void (std::string, std::string, int, std::vector<OutputAssessment>, std::vector<std::string>)>(&ValidationReport::add_measured);
method<ValidationReport, Verdict () const>(&ValidationReport::verdict);
method<ValidationReport, std::string () const>(&ValidationReport::text);
method<ValidationReport, std::string () const>(&ValidationReport::json);
method<ValidationReport, std::string () const>(&ValidationReport::html);
method<ValidationReport, std::string () const>(&ValidationReport::junit);
function<std::string (const FileComparison&, const std::string&, const std::string&)>(&comparison_text);
function<std::string (const FileComparison&, const std::string&, const std::string&)>(&comparison_json);
}}

#include <twinrank/validate/sweep.h>
namespace twinrank::validate { void check_53() {
static_assert(std::is_copy_constructible_v<Choices>);
CALLABLE(Choices(argument<int>(), argument<std::uint64_t>(), argument<Named<std::int64_t>>()));
CALLABLE(Choices(argument<int>(), argument<std::uint64_t>()));
method<Choices, int () const>(&Choices::world_size);
method<Choices, std::int64_t (std::string_view, std::int64_t)>(&Choices::below);
method<Choices, bool (std::string_view)>(&Choices::flag);
method<Choices, int (std::string_view, std::initializer_list<int>)>(&Choices::pick<int>);
method<Choices, std::int64_t (std::string_view, std::initializer_list<std::int64_t>)>(&Choices::size);
method<Choices, DType ()>(&Choices::float_type);
method<Choices, Array (std::string_view, int, const TensorType&, double) const>(&Choices::values);
CALLABLE(argument<Choices&>().values(argument<std::string_view>(), argument<int>(), argument<const TensorType&>()));
method<Choices, const Named<std::int64_t>&() const>(&Choices::made);
{ AGGREGATE(Subject, algorithm, draw, reference, least_magnitude);
  FIELD(algorithm, Algorithm);
  FIELD(draw, std::function<Problem (Choices&)>);
  FIELD(reference, Reference);
  FIELD(least_magnitude, double); DEFAULT(least_magnitude, 1);
}
SAME_TYPE(OutputLayouts, std::function<OutputLayout (const Problem&, std::string_view)>);
function<Subject (std::string_view)>(&catalogue_subject);
function<OutputLayouts (std::string_view)>(&catalogue_layouts);
{ AGGREGATE(SweepOptions, seed, cases_per_world, world_sizes, arithmetic);
  FIELD(seed, std::uint64_t); DEFAULT(seed, 0);
  FIELD(cases_per_world, int); DEFAULT(cases_per_world, 30);
  FIELD(world_sizes, std::vector<int>); DEFAULT(world_sizes, 1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 64);
  FIELD(arithmetic, Arithmetic); DEFAULT(arithmetic, Arithmetic::portable);
}
{ AGGREGATE(SweepFailure, reason, fixture);
  FIELD(reason, std::string);
  FIELD(fixture, data::Fixture);
}
{ AGGREGATE(SweepResult, passed, refused, refused_with_an_answer, wrong, failure);
  FIELD(passed, int); DEFAULT(passed, 0);
  FIELD(refused, int); DEFAULT(refused, 0);
  FIELD(refused_with_an_answer, int); DEFAULT(refused_with_an_answer, 0);
  FIELD(wrong, int); DEFAULT(wrong, 0);
  FIELD(failure, std::optional<SweepFailure>);
}
method<SweepResult, bool () const>(&SweepResult::ok);
function<SweepResult (const Subject&, const Backend&, const SweepOptions&)>(&sweep);
CALLABLE(sweep(argument<const Subject&>(), argument<const Backend&>()));
function<SweepResult (const Subject&, const OutputLayouts&, const Backend&, const SweepOptions&)>(&sweep_with_layouts);
CALLABLE(sweep_with_layouts(argument<const Subject&>(), argument<const OutputLayouts&>(), argument<const Backend&>()));
}}

int main() {
  twinrank::check_0();
  twinrank::check_1();
  twinrank::check_2();
  twinrank::check_3();
  twinrank::check_4();
  twinrank::check_5();
  twinrank::check_6();
  twinrank::check_7();
  twinrank::check_8();
  twinrank::check_9();
  twinrank::check_10();
  twinrank::check_11();
  twinrank::check_12();
  twinrank::check_13();
  twinrank::check_14();
  twinrank::check_15();
  twinrank::check_16();
  twinrank::check_17();
  twinrank::check_18();
  twinrank::check_19();
  twinrank::check_20();
  twinrank::check_21();
  twinrank::check_22();
  twinrank::check_23();
  twinrank::check_24();
  twinrank::check_25();
  twinrank::check_26();
  twinrank::check_27();
  twinrank::check_28();
  twinrank::check_29();
  twinrank::check_30();
  twinrank::check_31();
  twinrank::cuda::check_32();
  twinrank::data::check_33();
  twinrank::data::check_34();
  twinrank::data::check_35();
  twinrank::data::check_36();
  twinrank::data::check_37();
  twinrank::data::check_38();
  twinrank::simulate::check_39();
  twinrank::simulate::check_40();
  twinrank::simulate::check_41();
  twinrank::simulate::check_42();
  twinrank::simulate::check_43();
  twinrank::simulate::check_44();
  twinrank::simulate::check_45();
  twinrank::validate::check_46();
  twinrank::validate::check_47();
  twinrank::validate::check_48();
  twinrank::validate::check_49();
  twinrank::validate::check_50();
  twinrank::validate::check_51();
  twinrank::validate::check_52();
  twinrank::validate::check_53();
  return release::failures != 0;
}
