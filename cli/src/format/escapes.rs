//! Keeps a user's text from passing for another field. `Printable` has already kept it to one line.

/// The fields that hold whatever a user typed.
const FREE_TEXT: &[&str] = &[
    "Account",
    "Command",
    "Comment",
    "Constraints",
    "Detail",
    "Features",
    "JobName",
    "MailUser",
    "QOS",
    "Reason",
    "StdErr",
    "StdIn",
    "StdOut",
    "SubmitLine",
    "WCKey",
    "WorkDir",
];

/// The character without which a `--delimiter` cannot appear.
pub(crate) fn mark_of(delimiter: &str) -> Option<char> {
    delimiter.trim().chars().chain(delimiter.chars()).next()
}

/// Other fields keep all but a bar, since a time has colons and a list of nodes has commas.
pub(crate) fn in_row(field: &str, text: String, separator: Option<char>) -> String {
    let is_foreign = |mark: &char| *mark == '|' || FREE_TEXT.contains(&field);
    match separator.filter(|mark| text.contains(*mark) && is_foreign(mark)) {
        Some(mark) if mark.is_ascii() => text.replace(mark, &format!(r"\x{:02x}", mark as u8)),
        Some(mark) => text.replace(mark, &mark.escape_unicode().to_string()),
        None => text,
    }
}

/// Escapes an `=` that follows one of `keys`. Paths and arguments have others, and are left whole.
pub(crate) fn in_record<'a>(text: &str, keys: impl Iterator<Item = &'a str> + Clone) -> String {
    let escaped = text.split_inclusive('=').map(|part| match part.strip_suffix('=') {
        Some(word) if keys.clone().any(|key| word.ends_with(key)) => format!(r"{word}\x3d"),
        _ => part.to_owned(),
    });
    escaped.collect()
}
