//! Ends the leases and cordons whose time is up.

use crate::{
    ops::{cordons, expiry},
    state::Draft,
};

pub(super) fn run(draft: &mut Draft) {
    expiry::expire(draft);
    cordons::expire(draft);
}
