# What a build needs, for systems that are not Debian's. docs/install.md has the commands.
name: halfcheck
channels: [conda-forge, nodefaults]
dependencies:
  - cli11
  - cmake>=3.22
  - cuda-nvcc>=12.8
  - fmt>=9,<11  # As in Debian. Later ones moved functions between headers.
  - gxx
  - libcublas-dev
  - libhwy
  - lz4-c
  - ninja
  - nlohmann_json
  - pugixml
  - tbb-devel
  - zstd
