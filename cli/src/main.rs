//! The one executable. It acts by the name it is called with, and `crane NAME …` does the same.
//!
//! [`tool::Tool`] lists the commands. Each has two dialects, Crane's and Slurm's, over one
//! implementation.

mod associations;
mod background;
mod batch;
mod calloc;
mod cancel;
mod control;
mod controller;
mod crun;
mod daemons;
mod discovery;
mod hardware;
mod hosts;
mod listing;
mod moment;
mod personal;
mod reference;
mod simulate;
mod store;
mod subcommands;
mod submit;
mod tool;
mod trace;
mod why;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use crate::tool::Tool;

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    for (index, word) in arguments.iter().enumerate().take(2) {
        let name = if index == 0 { Path::new(word).file_name().unwrap_or(word) } else { word };
        let (name, rest) = (name.to_str().unwrap_or_default(), &arguments[index..]);
        if let Some((tool, dialect)) = Tool::named(name) {
            return tool.main(dialect, rest);
        }
        if associations::NAMES.contains(&name) {
            return associations::main(name, rest);
        }
        if daemons::NAMES.contains(&name) || name == crane_model::PMI_SERVER_NAME {
            return daemons::main(name, rest);
        }
    }
    subcommands::main(&arguments)
}
