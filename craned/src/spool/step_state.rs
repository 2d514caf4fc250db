//! What a step's directory says about the step, when its supervisor cannot be asked.

use std::io;

use crane_model::wire::StepStatus;
use crane_process::{Process, monotonic};
use crane_protos::{Message, StepDir};

use super::damage;

/// What the spool says about a step whose supervisor is no longer listening.
#[allow(clippy::large_enum_variant, reason = "only one exists at a time")]
pub(crate) enum SpoolState {
    Finished(StepStatus),
    NeverStarted,
    Rebooted,
    /// With the supervisor and its tasks, as it recorded them.
    SupervisorDied(Vec<Process>),
    /// As `SupervisorDied`, but there is a result that cannot be read, for this reason.
    ResultDamaged(Vec<Process>, io::Error),
}

/// `this_boot` is the host's boot id.
pub(super) fn state_of(dir: &StepDir, this_boot: &str) -> SpoolState {
    let recorded = processes(dir).inspect_err(damage::log).unwrap_or(Some(Vec::new()));
    let same_boot = match boot(dir).inspect_err(damage::log) {
        Ok(Some(boot)) => boot == this_boot,
        // A crash of the host leaves empty files, and no process.
        _ => recorded.iter().flatten().any(|process| process.is_alive()),
    };
    match (result(dir).inspect_err(damage::log), recorded) {
        (Ok(Some(status)), _) if same_boot => SpoolState::Finished(status),
        (Ok(Some(status)), _) => SpoolState::Finished(StepStatus { taken: monotonic(), ..status }),
        (Ok(None), None) => SpoolState::NeverStarted,
        _ if !same_boot => SpoolState::Rebooted,
        (Ok(None), Some(recorded)) => SpoolState::SupervisorDied(recorded),
        (Err(error), recorded) => SpoolState::ResultDamaged(recorded.unwrap_or_default(), error),
    }
}

/// The supervisor and then its tasks. `None` if the supervisor has not started anything.
pub(super) fn processes(dir: &StepDir) -> io::Result<Option<Vec<Process>>> {
    damage::read(&dir.tasks(), |bytes| {
        // A full disk can cut the last line short.
        let lines = str::from_utf8(bytes).ok()?.split_inclusive('\n');
        let listed: Vec<Process> =
            lines.map_while(|line| line.strip_suffix('\n')?.parse().ok()).collect();
        // The sessions of these processes are killed, and sessions 0 and 1 are the system's.
        let is_plausible = listed.iter().all(|process| process.pid.as_raw() > 1);
        (is_plausible && (bytes.is_empty() || !listed.is_empty())).then_some(listed)
    })
}

/// Logs each of the step's files that is damaged.
pub(super) fn log_damage(dir: &StepDir) {
    let errors = [boot(dir).err(), processes(dir).err(), result(dir).err()];
    errors.iter().flatten().for_each(damage::log);
}

fn boot(dir: &StepDir) -> io::Result<Option<String>> {
    let is_uuid = |text: &String| {
        text.len() == 36 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
    };
    damage::read(&dir.boot(), |bytes| String::from_utf8(bytes.to_vec()).ok().filter(is_uuid))
}

fn result(dir: &StepDir) -> io::Result<Option<StepStatus>> {
    damage::read(&dir.result(), |bytes| {
        StepStatus::from_bytes(bytes).ok().filter(|status| status.progress.exit_info().is_some())
    })
}
