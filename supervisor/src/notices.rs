//! The lines that a supervisor adds to a job's error output.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crane_model::{Audience, Cause, ENDING_TOPIC, LocalTime, Printable, Role, SignalSpec};
use crane_process::Process;
use jiff::Timestamp;

use crate::audience::Nobody;
use crate::launch::Assignment;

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

pub(crate) fn reached_nobody(spec: SignalSpec, why: Nobody) -> Option<Notice> {
    let signal = spec.signal;
    let [batch, all] =
        [Audience::Batch, Audience::All].map(|audience| SignalSpec { audience, ..spec });
    let advice = match why {
        Nobody::StepsAreRunning => return None,
        Nobody::StepsStartedLater => format!(
            "it was due before any step had started; use a shorter lead, or --signal={batch}"
        ),
        Nobody::ProgramHasHandler => {
            format!(
                "a program that the script runs handles it, so use --signal={all}, or start the program with crun"
            )
        }
        Nobody::CatchAllShell => {
            format!(
                "an EXIT trap hides whether the script traps {signal}; if it does, use --signal={batch}"
            )
        }
        Nobody::SignalHasOtherUses => {
            format!("to send {signal} to the script, use --signal={batch}")
        }
        Nobody::NoHandler => format!(
            "no step is running and nothing handles {signal}; trap it in the script and use --signal={batch}, \
             or start the program with crun"
        ),
    };
    Some(Notice::new(format!("the warning {spec} reached nobody: {advice}")))
}

pub(crate) fn killed_by_warning(assignment: &Assignment, rank: u32, spec: SignalSpec) -> Notice {
    let signal = spec.signal;
    let text = if assignment.step.role == Role::Batch {
        format!(
            "the warning {spec} killed the script, which had no handler for it; add trap '…' {signal}"
        )
    } else {
        format!(
            "the warning {spec} killed task {rank} on {}, which had no handler for it; handle {signal} in the \
             program, or use B: and let the script pass it on",
            assignment.options.node
        )
    };
    Notice { topic: format!("killed by {spec}"), text }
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
        Cause::SupervisorLost | Cause::NodeFailure => " DUE TO NODE FAILURE",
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
