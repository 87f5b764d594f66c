# A compiler for Arm and an emulator, on x86-64 Linux. scripts/test-arm installs them into build/arm-tools.
channels:
  - conda-forge
dependencies:
  - gxx_impl_linux-aarch64=14
  - sysroot_linux-aarch64=2.28
  - qemu-execve-aarch64
