//! What the tests share.

mod hardware;
mod running;
mod scan;
mod server;

pub(crate) use hardware::*;
pub(crate) use running::*;
pub(crate) use scan::*;
pub(crate) use server::*;
