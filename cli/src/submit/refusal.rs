//! A refused submission, in the words that Slurm's tools search for.

use std::fmt;

use crane_protos::CallError;

use super::Request;
use crate::tool::{Dialect, Invocation};

/// What a refusal mentions, and Slurm's words for that. The first that fits counts.
const PHRASES: [(&str, &str); 16] = [
    ("there is no partition", "Invalid partition name specified"),
    ("there is no reservation", "Requested reservation is invalid"),
    ("is for other users or accounts", "Access denied to requested reservation"),
    (
        "MaxSubmitJobsPerUser",
        "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)",
    ),
    ("no such node", "Invalid node name specified"),
    ("there is no node", "Invalid node name specified"),
    ("licen", "Invalid license specification"),
    ("--dependency", "Job dependency problem"),
    ("--array", "Invalid job array specification"),
    ("--deadline", "Requested time limit is invalid (missing or exceeds some limit)"),
    ("--time", "Requested time limit is invalid (missing or exceeds some limit)"),
    ("--constraint", "Invalid feature specification"),
    ("more memory than job", "Memory specification can not be satisfied"),
    ("the step can never run", "More processors requested than permitted"),
    ("can never run", "Requested node configuration is not available"),
    ("only an admin", "Access/permission denied"),
];

impl Request {
    /// Puts the place of the directive or variable before a refusal that names its option. Under
    /// the `s` names, a line follows that starts with `headline`.
    pub(crate) fn explain(
        &self,
        invocation: &Invocation,
        headline: impl fmt::Display,
        error: anyhow::Error,
    ) -> anyhow::Error {
        let (text, is_refusal) =
            (error.to_string(), matches!(error.downcast_ref(), Some(CallError::Refused(_))));
        let mut words =
            text.split(|character: char| !character.is_ascii_lowercase() && character != '-');
        let error = match words.find_map(|word| self.places.get(word.strip_prefix("--")?)) {
            Some(place) => error.context(place.clone()),
            None => error,
        };
        let phrase = match PHRASES.iter().find(|(mention, _)| text.contains(mention)) {
            _ if invocation.dialect == Dialect::Crane => return error,
            _ if !is_refusal => "Unable to contact slurm controller (connect failure)",
            Some((_, phrase)) => phrase,
            None => return error.context(headline.to_string()),
        };
        invocation.fail(&error);
        anyhow::anyhow!("{headline}: {phrase}")
    }
}
