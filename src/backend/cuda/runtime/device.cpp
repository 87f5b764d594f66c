#include "backend/cuda/runtime/device.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/system.h"

namespace silt::cuda {
namespace {

constexpr int min_major = 8;
constexpr int hopper = 90;
constexpr size_t max_spare_host_bytes = size_t{2} << 30U;

// CUDA does not report what a context takes: the driver's own data, and a stack for each thread that can be resident.
constexpr size_t context_base_bytes = size_t{384} << 20U;
constexpr size_t thread_stack_bytes = 1024;

std::atomic<int> live_devices;

cudaDeviceProp find_gpu() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "ask for the driver's version");
  if (driver == 0) fail("CUDA needs an NVIDIA driver, and none is installed");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    fail("the NVIDIA driver supports CUDA {}.{}, and this build needs {}: update the driver", driver / 1000,
         driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (status == cudaErrorNoDevice) fail("CUDA finds no GPU");
  check(status, "list the GPUs");
  cudaDeviceProp gpu{};
  check(cudaGetDeviceProperties(&gpu, 0), "describe the GPU");
  if (gpu.major < min_major) {
    fail("the {} is too old: it has compute capability {}.{}, and {}.0 is needed", std::string_view(gpu.name),
         gpu.major, gpu.minor, min_major);
  }
  return gpu;
}

cudaFuncAttributes probe_code(const cudaDeviceProp& gpu) {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, probe_kernel());
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    fail("this build has no code for the {}: configure it with -DCMAKE_CUDA_ARCHITECTURES={}{}",
         std::string_view(gpu.name), gpu.major, gpu.minor);
  }
  check(status, "load the kernels");
  return attributes;
}

}  // namespace

void check(cudaError_t status, std::string_view action) {
  if (status != cudaSuccess) fail("CUDA could not {}: {}", action, cudaGetErrorString(status));
}

Owned<cudaEvent_t, cudaEventDestroy> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  return Owned<cudaEvent_t, cudaEventDestroy>(event);
}

void FreeOnStream::operator()(std::byte* memory) const {
  if (host_bytes > 0) return device->release_on_host(memory, host_bytes);
  cudaFreeAsync(memory, device->stream());
}

Device::Device(size_t memory) {
  const cudaDeviceProp gpu = find_gpu();
  const cudaFuncAttributes code = probe_code(gpu);
  const int architecture = code.ptxVersion;  // 10 * major + minor
  has_wgmma_ = code.maxThreadsPerBlock == warpgroup_threads;
  sm_count_ = gpu.multiProcessorCount;
  is_integrated_ = gpu.integrated != 0;
  context_bytes_ = context_base_bytes + thread_stack_bytes * gpu.maxThreadsPerMultiProcessor * sm_count_;
  description_ = text("{}, kernels for sm_{}", std::string_view(gpu.name), architecture);
  runs_sm_90_code_ = architecture >= hopper;
  shared_bytes_ = static_cast<int>(gpu.sharedMemPerBlockOptin);
  if (!runs_sm_90_code_) shared_bytes_ = std::min(shared_bytes_, portable_shared_bytes);

  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  check(cudaMemPoolCreate(&pool_, &properties), "make a memory pool");
  uint64_t keep = free_bytes();  // beyond this, the pool gives freed memory back to the driver
  if (memory > 0) keep = std::min<uint64_t>(keep, memory - std::min(memory, context_bytes_));
  keep -= std::min<uint64_t>(keep, reserve_bytes / 2);
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep), "set up the memory pool");
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "make a stream");
  int multi_process = 0;
  check(cudaDeviceGetAttribute(&multi_process, cudaDevAttrMpsEnabled, 0), "describe the GPU");
  is_shared_ = live_devices++ > 0 || multi_process != 0;
}

Device::~Device() {
  cudaStreamSynchronize(stream_);
  cudaStreamDestroy(stream_);
  cudaMemPoolDestroy(pool_);
  --live_devices;
}

size_t Device::pool_bytes(cudaMemPoolAttr attribute) const {
  uint64_t bytes = 0;
  check(cudaMemPoolGetAttribute(pool_, attribute, &bytes), "measure the memory pool");
  return bytes;
}

size_t Device::free_bytes() const {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measure the free memory");
  if (is_integrated_) free = available_memory();  // CUDA counts the page cache as used, but it is given up on demand
  return free + pool_bytes(cudaMemPoolAttrReservedMemCurrent) - pool_bytes(cudaMemPoolAttrUsedMemCurrent);
}

size_t Device::peak_bytes() const { return pool_bytes(cudaMemPoolAttrReservedMemHigh); }

Buffer Device::allocate(size_t bytes, std::string_view purpose) {
  if (bytes == 0) return {};
  void* memory = nullptr;
  const cudaError_t status = cudaMallocFromPoolAsync(&memory, bytes, pool_, stream_);
  if (status == cudaErrorMemoryAllocation) {
    fail("the GPU is out of memory: {} more are wanted for {}, and {} are free",
         human_bytes(static_cast<double>(bytes)), purpose, human_bytes(static_cast<double>(free_bytes())));
  }
  check(status, "allocate memory");
  return {static_cast<std::byte*>(memory), FreeOnStream{this}};
}

Buffer Device::allocate_on_host(size_t bytes, std::string_view purpose) {
  if (bytes == 0) return {};
  void* memory = nullptr;
  if (auto spare = spare_on_host_.extract(bytes)) {
    spare_host_bytes_ -= bytes;
    memory = spare.mapped().release();
  } else if (const cudaError_t status = cudaMallocHost(&memory, bytes); status != cudaSuccess) {
    fail("CUDA could not pin {} of host memory for {}: {}", human_bytes(static_cast<double>(bytes)), purpose,
         cudaGetErrorString(status));
  }
  return {static_cast<std::byte*>(memory), FreeOnStream{this, bytes}};
}

// Only work on the stream touches such memory, so a spare buffer can be reused at once.
void Device::release_on_host(std::byte* memory, size_t bytes) {
  Pinned<std::byte> pinned(memory);
  if (spare_host_bytes_ + bytes > max_spare_host_bytes) {
    cudaStreamSynchronize(stream_);
    return;
  }
  spare_host_bytes_ += bytes;
  spare_on_host_.emplace(bytes, std::move(pinned));
}

void Device::upload(void* to, const void* from, size_t bytes) {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream_), "copy to the GPU");
}

void Device::download(void* to, const void* from, size_t bytes) {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_), "copy from the GPU");
  wait();
}

void Device::wait() { check(cudaStreamSynchronize(stream_), "finish its work"); }

cudaLaunchConfig_t Device::configure(const void* kernel, const LaunchShape& shape, bool max_carveout) {
  if (configured_.insert(kernel).second) {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
    const int max_dynamic = shared_bytes_ - static_cast<int>(attributes.sharedSizeBytes);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, max_dynamic),
          "size a kernel's memory");
  }
  unsigned count = 0;
  if (runs_sm_90_code_) {
    attributes_[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes_[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (runs_sm_90_code_ && max_carveout) {
    attributes_[count].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
    attributes_[count++].val.sharedMemCarveout = cudaSharedmemCarveoutMaxShared;
  }
  if (shape.clustered) {
    attributes_[count].id = cudaLaunchAttributeClusterDimension;
    attributes_[count++].val.clusterDim = {1, 1, shape.blocks.z};
  }
  if (shape.co_resident && is_shared_) {  // two such kernels could deadlock, each on half of the SMs
    attributes_[count].id = cudaLaunchAttributeCooperative;
    attributes_[count++].val.cooperative = 1;
  }
  return {.gridDim = shape.blocks,
          .blockDim = dim3(shape.threads),
          .dynamicSmemBytes = shape.shared_bytes,
          .stream = stream_,
          .attrs = attributes_.data(),
          .numAttrs = count};
}

}  // namespace silt::cuda
