//! The messages of `server/stored/series.proto`. Their methods are in the other files of `series`.
#![allow(unreachable_pub)]

include!(concat!(env!("OUT_DIR"), "/gpuinv.series.rs"));
