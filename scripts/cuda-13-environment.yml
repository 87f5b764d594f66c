# Enough of CUDA to compile and run the backend, for NVIDIA drivers from 580 on. A build without nvcc installs it.
channels:
  - conda-forge
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - cuda-cudart-static
  - libcublas-dev
