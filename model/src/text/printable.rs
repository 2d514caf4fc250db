//! Shows users' text safely in listings, logs and JSON.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;

/// Displays bytes on one line. Control characters and invalid UTF-8 are escaped, so that the text
/// cannot forge a row or control a terminal.
pub struct Printable<T>(pub T);

impl<T: AsRef<OsStr>> fmt::Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.as_ref().as_bytes().utf8_chunks() {
            let (text, mut shown) = (chunk.valid(), 0);
            for (at, found) in text.match_indices(needs_escape) {
                write!(f, "{}{}", &text[shown..at], found.escape_default())?;
                shown = at + found.len();
            }
            f.write_str(&text[shown..])?;
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

/// Displays JSON, and escapes the remaining characters that [`Printable`] escapes. JSON itself
/// requires escapes only below U+0020.
pub struct PrintableJson<T>(pub T);

impl<T: fmt::Display> fmt::Display for PrintableJson<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = if f.alternate() { format!("{:#}", self.0) } else { self.0.to_string() };
        let mut shown = 0;
        for (at, found) in
            json.match_indices(|character| character > '~' && needs_escape(character))
        {
            f.write_str(&json[shown..at])?;
            found.encode_utf16().try_for_each(|unit| write!(f, "\\u{unit:04x}"))?;
            shown = at + found.len();
        }
        f.write_str(&json[shown..])
    }
}

/// Control characters, Unicode's line separators (which end a line for Python and JavaScript), and
/// its direction overrides (which reorder the rest of a row).
fn needs_escape(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Shortens a very long message by removing its middle. The start says what is wrong and the end
/// says what to do, so both are kept.
pub fn truncate_middle(mut message: String) -> String {
    const KEPT: usize = 1500;
    let head = (KEPT..message.len()).find(|at| message.is_char_boundary(*at));
    let tail = (0..message.len().saturating_sub(KEPT)).rfind(|at| message.is_char_boundary(*at));
    if let Some((head, tail)) = head.zip(tail).filter(|(head, tail)| head < tail) {
        message.replace_range(head..tail, "…");
    }
    message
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
    fn unicodes_line_ends_are_escaped_in_text_and_in_json() {
        assert_eq!(Printable("a\u{2028}b\u{85}").to_string(), r"a\u{2028}b\u{85}");
        assert_eq!(PrintableJson("[\n\"é\u{2028}\u{9b}\"]").to_string(), "[\n\"é\\u2028\\u009b\"]");
    }
}
