silt_sources(silt_cuda
  cuda_backend.cpp offload.cpp program.cpp
  attention/attention.cu attention/attention_backward.cu attention/indexer.cu attention/sparse_attention.cu
  attention/bidirectional.cu
  chain/chain.cpp chain/kernel.cu chain/shared_memory.cpp chain/tiling.cpp chain/wiring.cpp
  delta_net/delta_net.cu delta_net/delta_net_backward.cu delta_net/delta_net_chunks.cu
  matmul/cublas_matmul.cpp matmul/linear.cpp matmul/split_k.cu matmul/unpack.cu matmul/warpgroup_gemm.cu matmul/warpgroup_plan.cpp
  ops/expert_cache.cu
  ops/experts.cu ops/experts_backward.cu ops/pocket.cu ops/rows.cu ops/sampler.cu ops/streams.cu
  quant/repack.cu
  runtime/batch_data.cpp runtime/blas.cpp runtime/device.cpp runtime/probe_kernel.cu runtime/staging.cpp
)
silt_sources(silt_tests offload_test.cpp chain/chain_test.cpp matmul/matmul_test.cpp)
