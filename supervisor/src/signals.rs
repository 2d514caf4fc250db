//! Signals to the step's processes: who gets a warning, how signals are sent, and the file from which
//! a handler learns why it was called.

mod command_line;
pub(crate) mod foreground;
pub(crate) mod recipients;
pub(crate) mod send;
pub(crate) mod status_file;
pub(crate) mod warnings;
