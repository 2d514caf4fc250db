//! Suggestions for a mistyped word.

/// The candidates that `word` is most likely a typo of, ignoring case.
pub(crate) fn closest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Vec<&'a str> {
    let word = word.to_lowercase();
    let near: Vec<(usize, &str)> = candidates
        .into_iter()
        .filter(|name| word.len() <= 4 * name.len() + 4)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_what_is_near() {
        assert_eq!(closest("usr3", ["USR1", "USR2", "URG"]), ["USR1", "USR2"]);
        assert!(closest("banana", ["USR1"]).is_empty());
    }
}
