# Enough of CUDA to compile the backend. .ci/run installs it into build/cuda-toolkit on a machine without nvcc.
channels:
  - conda-forge
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - cuda-cudart-static
  - libcublas-dev
