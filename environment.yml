# Builds Troupe without root: see docs/install.md.
name: troupe
channels: [conda-forge, nodefaults]
dependencies:
  - c-compiler
  - cmake >=3.18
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
  - libcsv
  - protobuf-c
  - mpich
