//! Looks up users by name and by number.

use std::cell::RefCell;
use std::collections::HashMap;

use nix::unistd::{Uid, User};

/// The user's name, or the uid as text if the user is unknown on this host.
pub(crate) fn user_name(uid: u32) -> String {
    thread_local!(static NAMES: RefCell<HashMap<u32, String>> = RefCell::default());
    let look_up = || {
        User::from_uid(Uid::from_raw(uid))
            .ok()
            .flatten()
            .map_or_else(|| uid.to_string(), |user| user.name)
    };
    NAMES.with_borrow_mut(|names| names.entry(uid).or_insert_with(look_up).clone())
}

/// The uid of a user who is given by name or by number.
pub(crate) fn uid(name: &str) -> Option<u32> {
    User::from_name(name).ok().flatten().map(|user| user.uid.as_raw()).or(name.parse().ok())
}
