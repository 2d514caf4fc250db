//! Writes lines to standard output and standard error.

use std::fmt::Display;
use std::io::{self, Write};

use crane_model::text::Printable;
use rustix::termios::{OutputModes, tcgetattr};

/// Writes `name: text` to standard error. Control characters are escaped, so it stays one line.
pub(crate) fn print_diagnostic(name: &str, text: impl Display) {
    // `crun --pty` puts the terminal in raw mode, where a newline needs its own carriage return.
    let is_raw =
        tcgetattr(io::stderr()).is_ok_and(|modes| !modes.output_modes.contains(OutputModes::OPOST));
    let end = if is_raw { "\r\n" } else { "\n" };
    let text = Printable(crane_model::text::truncate_middle(text.to_string()));
    io::stderr().write_all(format!("{name}: {text}{end}").as_bytes()).ok();
}

/// `println!` that returns an error, instead of panicking, when the pipe is closed.
macro_rules! outln {
    ($($line:tt)*) => { std::io::Write::write_all(&mut std::io::stdout(), (format!($($line)*) + "\n").as_bytes()) };
}
pub(crate) use outln;
