# Enough of CUDA to compile and run the backend, for NVIDIA drivers from 525 on. A build without nvcc installs it.
channels:
  - conda-forge
dependencies:
  - cuda-version=12.9
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - cuda-cudart-static
  - libcublas-dev
