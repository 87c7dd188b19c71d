//! The gRPC API of gpuinv, and connecting to a server.

mod access;
mod cause;
mod codec;
mod gaps;
mod names;
mod tls;
mod token;
mod url;

// These serve gpuinv's own programs, and are not an interface for others.
#[doc(hidden)]
pub use {
    access::{Access, Bearer, ConnectError, Connection},
    cause::status_cause,
    tls::{PINNED_NAME, SERVER_NAME},
    token::{ADMIN_TOKEN_FILE, Sha256, Token, sha256},
    url::{DEFAULT_PORT, ServerUrl},
};

/// The messages and services of package `gpuinv.v1`.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("gpuinv.v1");
}

/// What this version's server says in `Welcome.protocol`, and its agent needs.
#[doc(hidden)]
pub const AGENT_PROTOCOL: u32 = 1;

/// The encoded `FileDescriptorSet` of the API, for reflection.
pub const DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptor.binpb"));
