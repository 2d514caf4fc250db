//! Which processes get a warning, and what they can find out about it.

pub(crate) mod recipients;
pub(crate) mod status_file;
