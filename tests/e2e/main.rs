//! Tests through the real executable. Each file is named for what the user does.
#![allow(clippy::unwrap_used, unreachable_pub)]

#[path = "../harness/mod.rs"]
mod harness;

mod changing_limits;
mod following_recipes;
mod installing;
