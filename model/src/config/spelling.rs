//! Which spellings of a key are accepted.

/// Ignores case, dashes and underscores. Also accepts `Licence` for `License`, and Slurm's `Slurmd`
/// and `Srun` for `Node` and `Crun`.
pub(super) fn is_spelling_of(text: &str, key: &str) -> bool {
    let bare = text.replace(['_', '-'], "").to_ascii_lowercase();
    key.eq_ignore_ascii_case(
        &bare.replace("licence", "license").replace("slurmd", "node").replace("srun", "crun"),
    )
}
