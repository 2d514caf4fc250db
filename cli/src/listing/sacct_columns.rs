//! How wide sacct's columns are. Scripts cut its lines by position.

/// The width of a field that `--format` gives none. It is negative for one that sits on the left.
pub(super) fn width(name: &str) -> i16 {
    match name {
        "JobID" | "JobIDRaw" => -12,
        "UID" => 6,
        "ExitCode" | "NNodes" | "NTasks" => 8,
        "User" => 9,
        "Comment" => 14,
        "NodeList" => 15,
        "Submit" | "Eligible" | "Start" | "End" | "Features" => 19,
        "WorkDir" | "Reservation" => 20,
        "Reason" => 22,
        _ => 10,
    }
}

/// A value that is too long ends in `+`.
pub(super) fn cut(text: &mut String, width: usize) {
    if text.chars().count() > width {
        *text = text.chars().take(width.saturating_sub(1)).chain(['+']).collect();
    }
}
