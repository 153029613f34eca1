# Compiler and libraries for building Troupe without root; see docs/install.md.
name: troupe
channels: [conda-forge, nodefaults]
dependencies:
  - c-compiler
  - cmake>=3.19
  - make
  - pkg-config
  - zeromq
  - msgpack-c
  - libcurl
  - openssl
  - yaml
  - jansson
  - oniguruma
  - libutf8proc
  - xxhash
  - zlib
  - protobuf-c
  - libduckdb>=1.4,<2 # For Parquet.
