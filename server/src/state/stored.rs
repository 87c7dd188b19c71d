//! The messages of `server/stored/{ledger,journal,jobs,waiters}.proto`. Most are used through the module that
//! has their methods: `record`, `journal`, `jobs` or `derived`.
#![allow(unreachable_pub, clippy::large_enum_variant)]

include!(concat!(env!("OUT_DIR"), "/gpuinv.state.rs"));
