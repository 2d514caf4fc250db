//! Reports a failed submission, with the directive or variable that caused it.

use std::fmt;

use crane_protos::RpcError;

use super::Request;
use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::slurm::submit_errors::phrase;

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
            (error.to_string(), matches!(error.downcast_ref(), Some(RpcError::Refused(_))));
        let mut words =
            text.split(|character: char| !character.is_ascii_lowercase() && character != '-');
        let error = match words.find_map(|word| self.origins.get(word.strip_prefix("--")?)) {
            Some(place) => error.context(place.clone()),
            None => error,
        };
        let phrase = match phrase(&text).filter(|_| is_refusal) {
            _ if invocation.dialect == Dialect::Crane => return error,
            Some(phrase) => phrase,
            None if is_refusal || !error.is::<RpcError>() => {
                return error.context(headline.to_string());
            }
            None => "Unable to contact slurm controller (connect failure)",
        };
        invocation.report_error(&error);
        anyhow::anyhow!("{headline}: {phrase}")
    }
}
