//! Ends the leases and cordons whose time is up, and the leases of tests that will never report.

use crate::{
    ops::{cordons, diag, expiry},
    state::Draft,
};

pub(super) fn run(draft: &mut Draft) {
    expiry::expire(draft);
    diag::abandon_lost(draft);
    cordons::expire(draft);
}
