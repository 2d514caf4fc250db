//! Parsing of whole numbers.

/// A number made of digits alone: no sign, and no space.
pub(crate) fn digits<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

/// Splits `90s` or `4 GB` into its leading digits and its unit.
pub(crate) fn split_unit(text: &str) -> (&str, &str) {
    let (number, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    (number, unit.trim_start())
}
