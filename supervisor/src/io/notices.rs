//! The lines that a supervisor adds to a job's error output.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crane_model::{Cause, ENDING_TOPIC, LocalTime, Mishap, Printable, Role, SignalSpec};
use crane_process::Process;
use jiff::Timestamp;

use crate::launch::exec::Assignment;

pub(crate) struct Notice {
    /// Supervisors on several nodes may each have this to say. crun shows it once.
    pub topic: String,
    pub text: String,
}

impl Notice {
    pub(crate) fn new(text: String) -> Self {
        Self { topic: text.clone(), text }
    }
}

pub(crate) fn mishap(assignment: &Assignment, spec: SignalSpec, mishap: Mishap) -> Option<Notice> {
    let text = format!("the warning {spec} {}", mishap.complaint(spec, &assignment.options.node)?);
    let topic = if mishap.is_death() { format!("killed by {spec}") } else { text.clone() };
    Some(Notice { topic, text })
}

pub(crate) fn leftovers(assignment: &Assignment, processes: &[Process]) -> Notice {
    let names: BTreeSet<Vec<u8>> = processes.iter().filter_map(|process| process.name()).collect();
    let names: Vec<String> =
        names.iter().take(5).map(|name| Printable(OsStr::from_bytes(name)).to_string()).collect();
    let who = if assignment.step.role == Role::Batch { "the script" } else { "the tasks" };
    let text = format!(
        "{who} ended and left {} running ({}); sending SIGTERM now and SIGKILL in {} s. To let them finish, \
         wait for them, and wait again after a trap",
        count(processes.len() as u64),
        names.join(", "),
        assignment.step.patience.kill_wait.as_secs(),
    );
    Notice { topic: "leftovers".to_owned(), text }
}

pub(crate) fn out_of_memory(assignment: &Assignment, kills: u64) -> Notice {
    let (key, node) = (assignment.key, &assignment.options.node);
    let limit = assignment.group.memory_limit();
    let advice = limit.map(|limit| format!("; its limit is {limit} (ask for more with --mem)"));
    let text = format!(
        "out of memory: the kernel killed {} of step {key} on {node}{}",
        count(kills),
        advice.unwrap_or_default()
    );
    Notice { topic: "out of memory".to_owned(), text }
}

fn count(processes: u64) -> String {
    format!("{processes} process{}", if processes == 1 { "" } else { "es" })
}

/// In Slurm's words, which people and tools search logs for.
pub(crate) fn ending(assignment: &Assignment, cause: Cause) -> Option<Notice> {
    let why = match cause {
        Cause::Exited | Cause::LaunchFailure => return None,
        Cause::Cancelled | Cause::Deadline => "",
        Cause::Preempted => " DUE TO PREEMPTION",
        Cause::Requeued => " DUE TO JOB REQUEUE",
        Cause::TimeLimit | Cause::StepTimeLimit => " DUE TO TIME LIMIT",
        Cause::NodeFailure => " DUE TO NODE FAILURE",
        Cause::SupervisorLost => " DUE TO THE DEATH OF A SUPERVISOR",
    };
    let key = assignment.key;
    let what = if assignment.step.role == Role::Batch {
        format!("JOB {}", key.job)
    } else {
        format!("STEP {key}")
    };
    let (node, now) = (&assignment.options.node, LocalTime(Timestamp::now()));
    Some(Notice {
        topic: ENDING_TOPIC.to_owned(),
        text: format!("*** {what} ON {node} CANCELLED AT {now}{why} ***"),
    })
}
