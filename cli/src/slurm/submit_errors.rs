//! Slurm's phrases for a refused submission, which Slurm's tools search for.

const NO_NODES: &str = "Requested node configuration is not available";
const TIME: &str = "Requested time limit is invalid (missing or exceeds some limit)";

/// How a refusal starts, how it ends, and Slurm's words for it. The first that fits counts. Names
/// that users chose stand only in the middle, so they cannot mislead. An end-to-end test provokes each.
#[rustfmt::skip]
const PHRASES: &[(&str, &str, &str)] = &[
    ("--partition: there is no partition", "", "Invalid partition name specified"),
    ("--reservation: there is no reservation", "", "Requested reservation is invalid"),
    ("reservation ", "is for other users or accounts", "Access denied to requested reservation"),
    ("--exclude names", "", "Invalid node name specified"),
    ("there is no node", "(see --nodelist)", "Invalid node name specified"),
    ("--licenses:", "", "Invalid license specification"),
    ("", "(see --licenses)", "Invalid license specification"),
    ("--dependency", "", "Job dependency problem"),
    ("", "(see --deadline)", TIME),
    ("", "(see --time)", TIME),
    ("the job can never run: no node meets", "", "Invalid feature specification"),
    ("the step can never run: it asks for more memory", "", "Memory specification can not be satisfied"),
    ("the step can never run", "", "More processors requested than permitted"),
    ("the job can never run", "", NO_NODES),
    ("there is no job", "", "Invalid job id specified"),
    ("only an admin", "", "Access/permission denied"),
];

pub(crate) fn phrase(refusal: &str) -> Option<&'static str> {
    if refusal.contains(" would pass MaxSubmitJobsPerUser") {
        return Some(
            "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)",
        );
    }
    let fits = |(start, end, _): &&(&str, &str, &str)| {
        refusal.starts_with(start) && refusal.ends_with(end)
    };
    PHRASES.iter().find(fits).map(|(.., phrase)| *phrase)
}
