//! Infers the code and options of an error from a controller of release 0.1.0, which sent only a status
//! code and a message. This is the only place where a controller's message is parsed.
//!
//! The table describes that release's messages, so a new error needs no entry.

use crane_model::api::ErrorCode::*;
use crane_model::api::{ApiError, ErrorClass, ErrorCode};

/// How a message starts, how it ends, and its code. The first match counts. Names that users chose
/// appear only in the middle of a message, so they cannot cause a false match.
const PATTERNS: &[(&str, &str, ErrorCode)] = &[
    ("--partition: there is no partition", "", InvalidPartition),
    ("--reservation: there is no reservation", "", InvalidReservation),
    ("reservation ", "is for other users or accounts", ReservationAccessDenied),
    ("--exclude names", "", InvalidNodeName),
    ("there is no node", "(see --nodelist)", InvalidNodeName),
    ("--licenses:", "", InvalidLicense),
    ("", "(see --licenses)", InvalidLicense),
    ("--dependency", "", InvalidDependency),
    ("", "(see --deadline)", InvalidTimeLimit),
    ("", "(see --time)", InvalidTimeLimit),
    ("the job can never run: no node meets", "", InvalidFeature),
    ("the step can never run: it asks for more memory", "", StepMemoryUnavailable),
    ("the step can never run", "", StepResourcesUnavailable),
    ("the job can never run", "", NodeConfigUnavailable),
    ("there is no job", "", NoSuchJob),
    ("only an admin", "", AdminRequired),
    ("job ", "is already pending", AlreadyPending),
    ("the controller's store failed", "", StoreFailure),
];

pub(super) fn infer(class: ErrorClass, message: &str) -> ApiError {
    let matches = PATTERNS
        .iter()
        .filter(|(start, end, _)| message.starts_with(start) && message.ends_with(end))
        .map(|(.., code)| *code);
    let over_limit = message.contains(" would pass MaxSubmitJobsPerUser");
    let mut codes = matches.chain(over_limit.then_some(SubmitLimitReached));
    let code = codes.find(|code| code.class() == class).unwrap_or(class.general_code());

    let words = message.split(|letter: char| !letter.is_ascii_lowercase() && letter != '-');
    let options = words.filter_map(|word| word.strip_prefix("--")).filter(|name| !name.is_empty());
    ApiError::new(code, message).with_options(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As release 0.1.0 wrote them.
    #[rustfmt::skip]
    const MESSAGES: &[(ErrorCode, &str, &str)] = &[
        (InvalidPartition, "partition", "--partition: there is no partition \"nope\" (try main)"),
        (InvalidReservation, "reservation", "--reservation: there is no reservation \"nope\""),
        (ReservationAccessDenied, "", "reservation r is for other users or accounts"),
        (InvalidNodeName, "exclude", "--exclude names n9, and there is no such node"),
        (InvalidNodeName, "nodelist", "there is no node n9 in partition licenses (see --nodelist)"),
        (InvalidLicense, "licenses", "--licenses: there is no licence \"nope\""),
        (InvalidLicense, "licenses", "the job can never run: it needs solver:2, and there are 1 (see --licenses)"),
        (InvalidDependency, "dependency", "--dependency names job 99, and there is no such job"),
        (InvalidTimeLimit, "begin deadline", "the job can never run: with its time limit of 00:20:00 and its --begin, it could not end by its deadline, 2030-01-01T00:00:00 (see --deadline)"),
        (InvalidTimeLimit, "time", "a time limit of 00:31:00 is over partition main's MaxTime of 00:30:00 (see --time)"),
        (InvalidFeature, "constraint", "the job can never run: no node meets --constraint=nope"),
        (NodeConfigUnavailable, "constraint cpus-per-task", "the job can never run: it needs 3 CPUs on one node, and the most in partition licenses, with --constraint=licensed is 2 (see --cpus-per-task)"),
        (NodeConfigUnavailable, "gres gpus-per-node", "the job can never run: it needs gpu, and partition main has no devices (see --gres or --gpus-per-node)"),
        (StepMemoryUnavailable, "", "the step can never run: it asks for more memory than job 1 has (100M on n1)"),
        (StepResourcesUnavailable, "ntasks cpus-per-task", "the step can never run: --ntasks=2 with --cpus-per-task=1 does not fit job 1's CPUs (1 on n1)"),
        (InvalidRequest, "nodelist exclude", "n1 is in both --nodelist and --exclude"),
        (InvalidRequest, "", "there is no node n9"),
        (NoSuchJob, "", "there is no job 9_[1-3]"),
        (NotFound, "", "step 1.0 is not running"),
        (AdminRequired, "nice", "only an admin may give a negative --nice"),
        (PermissionDenied, "", "job 1 belongs to another user"),
        (AlreadyPending, "", "job 1 is already pending"),
        (WrongState, "", "job 1 is RUNNING, not PENDING"),
        (SubmitLimitReached, "", "3 more on top of your 0 unfinished would pass MaxSubmitJobsPerUser, which is 2"),
        (TooLate, "", "too late: job 1 has ended"),
        (StoreFailure, "", "the controller's store failed: database or disk is full"),
    ];

    #[test]
    fn each_message_gives_its_code_and_options() {
        for &(code, options, message) in MESSAGES {
            let expected = ApiError::new(code, message).with_options(options.split_whitespace());
            assert_eq!(infer(code.class(), message), expected);
        }
    }

    #[test]
    fn the_status_code_overrules_the_message() {
        for &(.., message) in MESSAGES {
            assert_eq!(infer(ErrorClass::TooLate, message).code, TooLate);
        }
    }
}
