//! Notices a script whose shell is waiting for a program in the foreground when it is warned. A shell
//! runs a trap only between commands, so such a script saves nothing.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use crane_model::warnings::{ForegroundProgram, SignalSpec};
use crane_process::{Process, monotonic};

use super::recipients::{catches, has_handler, is_crun};

const SHELLS: [&[u8]; 7] = [b"sh", b"bash", b"dash", b"ash", b"ksh", b"mksh", b"zsh"];

/// A script that runs short commands in a loop is sound. So a trap counts as blocked only if the same
/// program is still running after half of the lead, within these bounds.
const MIN_WAIT: Duration = Duration::from_millis(500);
const MAX_WAIT: Duration = Duration::from_secs(5);

/// A shell and the pipeline that it runs in the foreground.
pub(super) struct ForegroundPipeline {
    shell: Process,
    children: Vec<Process>,
}

impl ForegroundPipeline {
    /// Call it before the warning is sent, since a trap may start other programs.
    pub(super) fn find(script: Process) -> Option<Self> {
        let children = is_shell(script).then(|| script.foreground_children())?;
        (!children.is_empty()).then_some(Self { shell: script, children })
    }

    /// Each command, followed by what it has started.
    fn processes(&self) -> Vec<Process> {
        let family = |child: &Process| [vec![*child], Process::descendants(child.pid)].concat();
        self.children.iter().flat_map(family).collect()
    }

    fn goes_on(&self) -> bool {
        self.shell.foreground_children().iter().any(|child| self.children.contains(child))
    }
}

/// It goes by the executable, since a process that a script's first line has started is named after the
/// script.
fn is_shell(process: Process) -> bool {
    process.program_name().is_some_and(|name| SHELLS.contains(&&name[..]))
}

struct TrapCheck {
    spec: SignalSpec,
    waiting: ForegroundPipeline,
    program: ForegroundProgram,
    /// `None` if the shell has no trap, or once the check has been made.
    check_at: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct ForegroundWatch(Vec<TrapCheck>);

impl ForegroundWatch {
    /// Does nothing if the program, or a process of it, was among the `recipients` itself.
    pub(super) fn warned(
        &mut self,
        spec: SignalSpec,
        waiting: ForegroundPipeline,
        recipients: &[Process],
    ) {
        self.0.retain(|earlier| earlier.spec != spec);
        let processes = waiting.processes();
        if processes.iter().any(|process| recipients.contains(process)) {
            return;
        }
        let find =
            |wanted: &dyn Fn(Process) -> bool| processes.iter().copied().find(|it| wanted(*it));
        let handler = find(&|process| has_handler(process, spec.signal));
        let shown = handler.or_else(|| find(&|process| !is_shell(process))).unwrap_or(processes[0]);
        let Some(name) = shown.name() else { return };
        let program = ForegroundProgram {
            name: OsString::from_vec(name),
            has_handler: handler.is_some(),
            is_crun: is_crun(shown),
            can_exec: waiting.children == [shown] && !shown.has_own_output_pipe(waiting.shell),
        };
        let wait = (spec.lead.duration() / 2).clamp(MIN_WAIT, MAX_WAIT);
        let check_at = catches(waiting.shell, spec.signal).then(|| monotonic() + wait);
        self.0.push(TrapCheck { spec, waiting, program, check_at });
    }

    /// The program that the shell was waiting for when it got this warning.
    pub(super) fn program(&self, spec: SignalSpec) -> Option<ForegroundProgram> {
        self.0.iter().find(|it| it.spec == spec).map(|it| it.program.clone())
    }

    pub(crate) fn next_check(&self) -> Option<Duration> {
        self.0.iter().filter_map(|it| it.check_at).min()
    }

    /// A warning whose trap has now been blocked for too long.
    pub(super) fn take_blocked(&mut self) -> Option<SignalSpec> {
        self.0.iter_mut().find_map(|it| {
            it.check_at.take_if(|at| *at <= monotonic())?;
            it.waiting.goes_on().then_some(it.spec)
        })
    }
}
