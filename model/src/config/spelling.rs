//! Which spellings of a key are accepted.

/// Whatever the letter case, the dashes and underscores and the side of the Atlantic, and with
/// Slurm's words too.
pub(super) fn is_spelling_of(text: &str, key: &str) -> bool {
    let bare = text.replace(['_', '-'], "").to_ascii_lowercase();
    key.eq_ignore_ascii_case(
        &bare.replace("licence", "license").replace("slurmd", "node").replace("srun", "crun"),
    )
}
