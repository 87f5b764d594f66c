#include "backend/cuda/runtime/blas.h"

#include <cublasLt.h>
#include <dlfcn.h>

#include "base/error.h"

namespace silt::cuda {
namespace {

constexpr size_t workspace_bytes = size_t{32} << 20U;
constexpr uint32_t alignment_bytes = 16;

// It stays loaded until the process ends.
void* open_library() {
  const std::string name = text("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail("long prompts on the GPU need cuBLAS ({}): install it, or add the folder of {} to LD_LIBRARY_PATH", dlerror(),
         name);
  }
  return library;
}

}  // namespace

// A function of the library that throws on failure.
template <class Function>
class Call {
 public:
  Call(void* library, const char* name) : name_(name), function_(reinterpret_cast<Function*>(dlsym(library, name))) {
    if (function_ == nullptr) fail("cuBLAS lacks {}: install a whole copy of it", name);
  }

  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    const cublasStatus_t status = function_(arguments...);
    if (status != CUBLAS_STATUS_SUCCESS) fail("{} failed with cuBLAS status {}", name_, static_cast<int>(status));
  }

  Function* unchecked() const { return function_; }

 private:
  const char* name_;
  Function* function_;
};

// NOLINTBEGIN(bugprone-macro-parentheses): it declares a member
#define SILT_BLAS_CALL(member, name) \
  Call<decltype(name)> member { library_, #name }
// NOLINTEND(bugprone-macro-parentheses)

class Blas::Library {
 public:
  explicit Library(Device& device) : stream_(device.stream()), workspace_(device.allocate(workspace_bytes, "cuBLAS")) {
    init_preference_(&preference_, sizeof preference_);
    set_preference_(&preference_, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes, sizeof workspace_bytes);
    for (const auto operand :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      set_preference_(&preference_, operand, &alignment_bytes, sizeof alignment_bytes);
    }
    create_(&handle_);
  }

  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library() { destroy_.unchecked()(handle_); }

  // cuBLAS is column-major, so it is asked for transpose(out) = transpose(w) * transpose(x).
  void multiply(const Gemm& gemm) {
    cublasLtMatmulDescOpaque_t descriptor{};
    init_descriptor_(&descriptor, sizeof descriptor, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    const cublasOperation_t transpose = gemm.w_by_columns ? CUBLAS_OP_T : CUBLAS_OP_N;
    set_attribute_(&descriptor, CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof transpose);
    const int8_t sums_fast = gemm.is_fp8 ? 1 : 0;
    set_attribute_(&descriptor, CUBLASLT_MATMUL_DESC_FAST_ACCUM, &sums_fast, sizeof sums_fast);
    const cudaDataType type = gemm.is_fp8 ? CUDA_R_8F_E4M3 : CUDA_R_16F;
    auto w = gemm.w_by_columns ? layout(type, gemm.depth, gemm.columns, gemm.depth)
                               : layout(type, gemm.columns, gemm.depth, gemm.columns);
    auto x = layout(type, gemm.depth, gemm.rows, gemm.x_stride);
    auto out = layout(CUDA_R_32F, gemm.columns, gemm.rows, gemm.out_stride);

    cublasLtMatmulHeuristicResult_t choice{};
    int found = 0;
    heuristic_(handle_, &descriptor, &w, &x, &out, &out, &preference_, 1, &choice, &found);
    if (found == 0) fail("cuBLAS has no product of {} by {} by {}", gemm.rows, gemm.depth, gemm.columns);
    const float beta = gemm.accumulate ? 1 : 0;
    matmul_(handle_, &descriptor, &gemm.factor, gemm.w, &w, gemm.x, &x, &beta, gemm.out, &out, gemm.out, &out,
            &choice.algo, workspace_.get(), workspace_bytes, stream_);
  }

 private:
  cublasLtMatrixLayoutOpaque_t layout(cudaDataType type, int height, int width, int stride) const {
    cublasLtMatrixLayoutOpaque_t layout{};
    init_layout_(&layout, sizeof layout, type, height, width, stride);
    return layout;
  }

  void* library_ = open_library();
  SILT_BLAS_CALL(create_, cublasLtCreate);
  SILT_BLAS_CALL(destroy_, cublasLtDestroy);
  SILT_BLAS_CALL(init_preference_, cublasLtMatmulPreferenceInit_internal);
  SILT_BLAS_CALL(set_preference_, cublasLtMatmulPreferenceSetAttribute);
  SILT_BLAS_CALL(init_descriptor_, cublasLtMatmulDescInit_internal);
  SILT_BLAS_CALL(set_attribute_, cublasLtMatmulDescSetAttribute);
  SILT_BLAS_CALL(init_layout_, cublasLtMatrixLayoutInit_internal);
  SILT_BLAS_CALL(heuristic_, cublasLtMatmulAlgoGetHeuristic);
  SILT_BLAS_CALL(matmul_, cublasLtMatmul);
  cudaStream_t stream_;
  Buffer workspace_;
  cublasLtHandle_t handle_ = nullptr;
  cublasLtMatmulPreferenceOpaque_t preference_{};
};

Blas::Blas(Device& device) : device_(device) {}
Blas::~Blas() = default;

void Blas::multiply(const Gemm& gemm) {
  if (!library_) library_ = std::make_unique<Library>(device_);
  library_->multiply(gemm);
}

}  // namespace silt::cuda
