# The compiler and libraries that build silt. ./silt installs them into build/toolchain.
channels:
  - conda-forge
dependencies:
  - gxx=14 # [linux]
  - sysroot_linux-64=2.28 # [linux]
  - cmake
  - ninja
  - pkg-config
  - libhwy=1.4
  - nlohmann_json
  - pcre2
  - libutf8proc
  - libcurl
  - openssl
  - cli11
  - libedit
  - eigen
  - cmark-gfm
  - pygments
  - libxml2-devel
  - libzip
  - xxhash
  - libboost-headers
  - gtest
