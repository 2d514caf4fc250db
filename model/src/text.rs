//! Users' text: errors about it, suggestions for it, and a safe way to show it.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;

/// Why a value was not understood. The caller adds where the value came from.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

macro_rules! invalid {
    ($($message:tt)*) => { $crate::Invalid(format!($($message)*)) };
}
pub(crate) use invalid;

/// Shows bytes on one line, escaping control characters and whatever is not UTF-8, so that they
/// cannot forge a row or drive a terminal.
pub struct Printable<T>(pub T);

impl<T: AsRef<OsStr>> fmt::Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.as_ref().as_bytes().utf8_chunks() {
            for character in chunk.valid().chars() {
                if character.is_control() {
                    write!(f, "{}", character.escape_default())?;
                } else {
                    f.write_char(character)?;
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

/// The candidates that `word` is most likely a slip for, whatever its letter case.
pub(crate) fn closest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Vec<&'a str> {
    let word = word.to_lowercase();
    let near: Vec<(usize, &str)> = candidates
        .into_iter()
        .map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= (word.len() / 3).max(1))
        .collect();
    let best = near.iter().map(|(distance, _)| *distance).min();
    near.into_iter().filter(|(distance, _)| Some(*distance) == best).map(|(_, name)| name).collect()
}

/// What to suggest for an unknown `word`: the closest candidates or, if none is close, all of them.
pub fn suggestions<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let all: Vec<&str> = candidates.into_iter().collect();
    Some(closest(word, all.iter().copied())).filter(|near| !near.is_empty()).unwrap_or(all)
}

/// A number made of digits alone: no sign, and no space.
pub(crate) fn digits<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

/// Splits `90s` or `4 GB` into its leading digits and its unit.
pub(crate) fn split_unit(text: &str) -> (&str, &str) {
    let (number, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    (number, unit.trim_start())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printable_text_stays_on_one_line() {
        let name = OsStr::from_bytes(b"caf\xc3\xa9\n\x1b[2J\xff");
        assert_eq!(Printable(name).to_string(), r"café\n\u{1b}[2J\xff");
    }

    #[test]
    fn suggests_only_what_is_near() {
        assert_eq!(closest("usr3", ["USR1", "USR2", "URG"]), ["USR1", "USR2"]);
        assert!(closest("banana", ["USR1"]).is_empty());
    }
}
