# Clang with libFuzzer and the sanitizers. scripts/fuzz installs it into build/fuzz-tools.
channels:
  - conda-forge
dependencies:
  - clangxx=22
  - compiler-rt=22
  - llvm-tools=22
  - gxx=14
  - sysroot_linux-64=2.28
