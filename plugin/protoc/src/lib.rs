//! Stands in for the `protobuf-src` crate, through `[patch]`.
//!
//! The `pulsar` crate needs protoc to build. It takes one from `protobuf-src`, which compiles it from C++; this gives it
//! a prebuilt one instead, so that building needs neither protoc nor CMake.

pub fn protoc() -> std::path::PathBuf {
    protoc_bin_vendored::protoc_bin_path().expect("protoc-bin-vendored has a binary for this platform")
}
