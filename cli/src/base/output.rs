//! Writes lines to standard output and standard error.

use std::fmt::Display;
use std::io::{self, Write};

use crane_model::Printable;
use rustix::termios::{OutputModes, tcgetattr};

/// Writes one line to the error output, whatever users' text it holds.
pub(crate) fn print_diagnostic(name: &str, text: impl Display) {
    // Under `crun --pty`, the terminal no longer goes back to the margin by itself.
    let is_raw =
        tcgetattr(io::stderr()).is_ok_and(|modes| !modes.output_modes.contains(OutputModes::OPOST));
    let end = if is_raw { "\r\n" } else { "\n" };
    let text = Printable(crane_model::abridged(text.to_string()));
    io::stderr().write_all(format!("{name}: {text}{end}").as_bytes()).ok();
}

/// `println!` that returns an error, instead of panicking, when the reader has gone.
macro_rules! outln {
    ($($line:tt)*) => { std::io::Write::write_all(&mut std::io::stdout(), (format!($($line)*) + "\n").as_bytes()) };
}
pub(crate) use outln;
