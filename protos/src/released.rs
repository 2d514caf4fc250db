//! Keeps replies within what the commands of the first release can decode.
//!
//! Those commands fail a whole reply that holds one enum value or `oneof` case that they do not know.
//! So a later value is replaced with a stand-in: the closest value of the first release. Adding a
//! value to any enum in those replies does not compile until [`enums`] or [`replies`] says what
//! stands in for it. New fields need nothing, since protobuf skips them.

pub(crate) mod enums;
pub(crate) mod replies;
