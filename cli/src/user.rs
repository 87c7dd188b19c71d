//! Who is asking, for the history and for leases.

use std::env;

/// The person at the keyboard, also under sudo.
pub(crate) fn user() -> String {
    let named = ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| env::var(name).ok().filter(|user| !user.is_empty()));
    let listed = || Some(uzers::get_current_username()?.to_string_lossy().into_owned());
    named.or_else(listed).unwrap_or_else(|| format!("uid {}", uzers::get_current_uid()))
}
