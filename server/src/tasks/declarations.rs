//! Gives a node that has joined what was declared for it under another spelling of its name.

use crate::{ops::rename, state::Draft};

pub(super) fn run(draft: &mut Draft) {
    rename::adopt_declarations(draft);
}
