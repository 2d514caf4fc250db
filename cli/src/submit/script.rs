//! Reads a job script, and mends what an editor did to it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};

use anyhow::{Context, bail, ensure};
use crane_model::{LARGEST_SCRIPT, Printable};

pub(crate) struct Script {
    /// What errors call it.
    pub label: String,
    pub text: Vec<u8>,
    /// How many blank lines were dropped from the top, which line numbers must still count.
    pub skipped_lines: usize,
}

impl Script {
    /// Reads a file, or else standard input.
    pub(crate) fn read(path: Option<&OsString>, notices: &mut Vec<String>) -> anyhow::Result<Self> {
        let label = path.map_or("stdin".to_owned(), |path| Printable(path).to_string());
        let mut text = Vec::new();
        let source: io::Result<Box<dyn Read>> = match path {
            Some(path) => File::open(path).map(|file| Box::new(file) as _),
            None => Ok(Box::new(io::stdin())),
        };
        let read =
            source.and_then(|source| source.take(LARGEST_SCRIPT as u64 + 1).read_to_end(&mut text));
        read.with_context(|| format!("cannot read {label}"))?;
        ensure!(
            text.len() <= LARGEST_SCRIPT,
            "{label} is larger than {} MiB, the most for a script",
            LARGEST_SCRIPT >> 20
        );
        Self::mend(label, &text, notices)
    }

    fn mend(label: String, text: &[u8], notices: &mut Vec<String>) -> anyhow::Result<Self> {
        if text.contains(&0) {
            bail!(
                "{label} has NUL bytes, so it is not a script (save it as UTF-8, or run a program with --wrap)"
            );
        }
        let unmarked = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        if unmarked.len() < text.len() {
            notices.push(format!("{label}: its byte-order mark was dropped"));
        }
        // A lone CR is a line end only in a file that has no other kind.
        let line_end = if unmarked.contains(&b'\n') { b'\n' } else { b'\r' };
        let lines: Vec<&[u8]> = unmarked
            .split(|byte| *byte == line_end)
            .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
            .collect();
        let mut text = lines.join(&b'\n');
        if text != unmarked {
            notices.push(format!("{label}: its CR line ends were converted"));
        }
        ensure!(!text.trim_ascii().is_empty(), "{label} is empty");

        let mut skipped_lines = 0;
        if text.trim_ascii_start().starts_with(b"#!") {
            let blank = text.len() - text.trim_ascii_start().len();
            skipped_lines = text.drain(..blank).filter(|byte| *byte == b'\n').count();
        }
        Ok(Self { label, text, skipped_lines })
    }
}
