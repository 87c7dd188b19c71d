//! The gRPC API of gpuinv, and connecting to a server.

mod connect;
mod names;

pub use connect::{ConnectError, DEFAULT_PORT, ServerUrl, status_cause};

/// The messages and services of package `gpuinv.v1`.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("gpuinv.v1");
}

/// The encoded `FileDescriptorSet` of the API, for reflection.
pub const DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptor.binpb"));
