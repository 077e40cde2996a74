// The emulator's implementation of the CUDA runtime's kernel API. The functions whose names start
// with __cuda are private to NVIDIA's toolkit, and nvcc generates the calls to them.

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <map>
#include <optional>

#include "interpreter/grid.h"
#include "ptx/fat_binary.h"
#include "runtime/machine.h"

using namespace twinrank::emulator;
namespace ptx = twinrank::ptx;

namespace {

/// The argument that nvcc's generated code passes to __cudaRegisterFatBinary.
struct FatBinaryWrapper {
  std::int32_t magic;
  std::int32_t version;
  const char* fat_binary;
};

/// One translation unit's PTX. Parsing waits for the first use, since most programs launch few of
/// their kernels.
class LoadedModule {
 public:
  explicit LoadedModule(const char* fat_binary) : fat_binary_(fat_binary) {}

  /// The PTX for the newest architecture that the emulated GPU can run.
  ptx::Image image() const {
    std::vector<ptx::Image> images = ptx::images_in_fat_binary(fat_binary_);
    std::erase_if(images, [](const ptx::Image& each) {
      // PTX for a target such as sm_90a runs on no later GPU.
      const bool is_specific = each.text.find(fmt::format(".target sm_{}a", each.architecture)) !=
                               std::string_view::npos;
      return is_specific ? each.architecture != settings().compute_capability
                         : each.architecture > settings().compute_capability;
    });
    if (images.empty()) {
      throw Violation(fmt::format("the program has no PTX that runs on compute_{}",
                                  settings().compute_capability));
    }
    return std::ranges::max(images, {}, &ptx::Image::architecture);
  }

  Program decoded(std::string_view name) {
    if (!syntax_) syntax_ = ptx::parse_module(image().text);
    const auto function = std::ranges::find(syntax_->functions, name, &ptx::Function::name);
    if (function == syntax_->functions.end())
      throw Violation(fmt::format("the PTX lacks {}", name));
    return decode(*syntax_, *function);
  }

 private:
  const char* fat_binary_;
  std::optional<ptx::Module> syntax_;
};

/// A __global__ function that the program has registered. It is decoded at its first use.
struct Kernel {
  const Program& program() { return decoded ? *decoded : decoded.emplace(module->decoded(name)); }

  LoadedModule* module = nullptr;
  std::string_view name;
  std::optional<Program> decoded;
  /// The devices that have loaded the kernel, and each device's opt-in limit on shared memory.
  std::set<int> loaded_on;
  std::map<int, std::size_t> max_dynamic_shared_bytes;
};

/// The registered kernels, by the address of their host stubs.
std::map<const void*, Kernel>& kernels() {
  static auto& all = *new std::map<const void*, Kernel>;
  return all;
}

/// Unless CUDA_MODULE_LOADING is EAGER, CUDA loads a kernel at its first use, and may synchronise
/// the device to do so.
Kernel& load_kernel(Machine& emulated, const void* stub) {
  const auto kernel = kernels().find(stub);
  if (kernel == kernels().end())
    throw Violation("the launched function is not a registered kernel");
  const char* loading = std::getenv("CUDA_MODULE_LOADING");
  if (kernel->second.loaded_on.insert(current_device()).second &&
      (loading == nullptr || std::string_view(loading) != "EAGER")) {
    emulated.implicit_sync("the lazy loading of a kernel");
  }
  return kernel->second;
}

/// Returns the error that CUDA gives for an invalid grid or block, or for too much shared memory.
cudaError_t check_limits(Kernel& kernel, const Launch& launch) {
  constexpr std::uint32_t kMaxGridX = std::numeric_limits<std::int32_t>::max();
  constexpr std::uint32_t kMaxGridYZ = 65535;
  if (volume(launch.grid) == 0 || volume(launch.block) == 0 || launch.grid[0] > kMaxGridX ||
      std::max(launch.grid[1], launch.grid[2]) > kMaxGridYZ ||
      volume(launch.block) > launch.program->max_threads) {
    return cudaErrorInvalidConfiguration;
  }
  // Unless cudaFuncSetAttribute has raised the limit, static and dynamic shared memory together get
  // 48 KiB.
  const std::size_t allowed_bytes =
      kernel.max_dynamic_shared_bytes
          .try_emplace(current_device(), kDefaultSharedBytes - launch.program->static_shared_bytes)
          .first->second;
  return launch.dynamic_shared_bytes <= allowed_bytes ? cudaSuccess : cudaErrorInvalidValue;
}

/// The values in <<<...>>>, which nvcc's code pushes before it calls a kernel's host stub.
struct Configuration {
  dim3 grid, block;
  std::size_t shared_bytes;
  cudaStream_t stream;
};

thread_local std::vector<Configuration> pending_configurations;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are NVIDIA's.
extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  return reinterpret_cast<void**>(
      new LoadedModule(static_cast<FatBinaryWrapper*>(wrapper)->fat_binary));
}

void __cudaRegisterFunction(void** module, const char* stub, char* /*unused*/, const char* name,
                            ...) {
  api_call([&](Machine&) {
    return kernels().emplace(stub, Kernel{reinterpret_cast<LoadedModule*>(module), name}).second;
  });
}

// These four functions have nothing to do: modules are never unloaded, and the decoder rejects any
// kernel that uses a __device__ variable.
void __cudaRegisterFatBinaryEnd(void** /*module*/) {}
void __cudaUnregisterFatBinary(void** /*module*/) {}
void __cudaRegisterVar(void** /*module*/, ...) {}
char __cudaInitModule(void** /*module*/) { return 1; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                                     cudaStream_t stream) {
  pending_configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                       cudaStream_t* stream) {
  const Configuration& last = pending_configurations.back();
  *grid = last.grid;
  *block = last.block;
  *shared_bytes = last.shared_bytes;
  *stream = last.stream;
  pending_configurations.pop_back();
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               std::size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

/// This function is not CUDA's. A test finds it with dlsym, to compare the work that kernels do.
extern "C" std::uint64_t twinrank_emulator_warp_instructions() {
  return api_call([](Machine& emulated) { return emulated.warp_instructions; });
}

cudaError_t cudaLaunchKernel(const void* func, dim3 grid, dim3 block, void** args,
                             std::size_t shared_bytes, cudaStream_t stream) {
  return runtime_call([&](Machine& emulated) {
    Kernel& kernel = load_kernel(emulated, func);
    const Program& program = kernel.program();
    Launch launch{.program = &program,
                  .grid = {grid.x, grid.y, grid.z},
                  .block = {block.x, block.y, block.z},
                  .dynamic_shared_bytes = shared_bytes,
                  .parameters = std::vector<std::byte>(program.parameter_bytes)};
    if (const cudaError_t status = check_limits(kernel, launch); status != cudaSuccess)
      return status;
    // The arguments are copied now, because the kernel runs only after this call has returned.
    for (std::size_t i = 0; i < program.parameters.size(); ++i) {
      const auto [offset_bytes, size_bytes] = program.parameters[i];
      std::memcpy(&launch.parameters[offset_bytes], args[i], size_bytes);
    }
    emulated.enqueue(emulated.stream_of_current_device(stream), program.name,
                     [launch = std::move(launch)](const StreamOp& stream_op) mutable {
                       machine().warp_instructions += run_grid(launch, machine().memory, stream_op);
                     });
    return cudaSuccess;
  });
}

cudaError_t cudaFuncSetAttribute(const void* func, cudaFuncAttribute attr, int value) {
  return runtime_call([&](Machine& emulated) {
    if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize) {
      throw Violation("this cudaFuncAttribute is not emulated");
    }
    Kernel& kernel = load_kernel(emulated, func);
    if (kernel.program().static_shared_bytes + value > max_shared_bytes())
      return cudaErrorInvalidValue;
    kernel.max_dynamic_shared_bytes[current_device()] = value;
    return cudaSuccess;
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* func) {
  return runtime_call([&](Machine& emulated) {
    Kernel& kernel = load_kernel(emulated, func);
    *attr = {};
    attr->ptxVersion = kernel.module->image().architecture;
    attr->binaryVersion = settings().compute_capability;
    attr->sharedSizeBytes = kernel.program().static_shared_bytes;
    attr->maxThreadsPerBlock = static_cast<int>(kernel.program().max_threads);
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* func,
                                                                   int /*threads*/,
                                                                   std::size_t /*shared_bytes*/,
                                                                   unsigned /*flags*/) {
  return runtime_call([&](Machine& emulated) {
    load_kernel(emulated, func);
    // The interpreter runs one block at a time.
    *blocks = 1;
  });
}
