//! The words of Slurm's listings for what is unset or unlimited, where Crane's differ.

use super::layout::Style;

pub(crate) fn respell(field: &str, text: String, style: Style) -> String {
    let word = match (style == Style::Queue, field, text.as_str()) {
        (
            true,
            "Account" | "ActiveFeatures" | "AvailableFeatures" | "Command" | "Comment"
            | "Dependency" | "Features" | "Licenses" | "QOS" | "Reservation" | "WCKey",
            "",
        ) => "(null)",
        (true, "ArrayTaskId", "") | (true, "Start" | "End" | "Eligible", "Unknown") => "N/A",
        (true, "MaxTime" | "DefaultTime", "UNLIMITED") => "infinite",
        (false, "NodeList", "") => "None assigned",
        _ => return text,
    };
    word.to_owned()
}
