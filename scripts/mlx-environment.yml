# MLX's C++ library, which Apple publishes as wheels. cmake/mlx.cmake installs it into build/mlx.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - mlx-cpu==0.32.4 # [linux]
      - mlx-metal==0.32.4 # [macos]
