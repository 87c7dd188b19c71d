//! The messages of `server/stored/{ledger,journal,waiters}.proto`. Most are used through the module that
//! has their methods: `record`, `journal` or `derived`.
#![allow(unreachable_pub, clippy::large_enum_variant)]

include!(concat!(env!("OUT_DIR"), "/gpuinv.state.rs"));
