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

/// A shell and its child in the foreground.
#[derive(Clone, Copy)]
pub(super) struct Waiting {
    shell: Process,
    child: Process,
}

impl Waiting {
    /// Call it before the warning is sent, since a trap may start other programs.
    pub(super) fn find(script: Process) -> Option<Self> {
        // A process that a script's first line has started is named after the script.
        let is_shell = script.program_name().is_some_and(|name| SHELLS.contains(&&name[..]));
        Some(Self { shell: script, child: is_shell.then(|| script.foreground_child())?? })
    }
}

struct Suspicion {
    spec: SignalSpec,
    waiting: Waiting,
    program: ForegroundProgram,
    /// `None` if the shell has no trap, or once the check has been made.
    check_at: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct ForegroundWatch(Vec<Suspicion>);

impl ForegroundWatch {
    /// Does nothing if the program, or a process of it, was among the `recipients` itself.
    pub(super) fn warned(
        &mut self,
        spec: SignalSpec,
        Waiting { shell, child }: Waiting,
        recipients: &[Process],
    ) {
        self.0.retain(|earlier| earlier.spec != spec);
        let family = [vec![child], Process::descendants(child.pid)].concat();
        if family.iter().any(|process| recipients.contains(process)) {
            return;
        }
        let handler = family.into_iter().find(|process| has_handler(*process, spec.signal));
        let shown = handler.unwrap_or(child);
        let Some(name) = shown.name() else { return };
        let program = ForegroundProgram {
            name: OsString::from_vec(name),
            has_handler: handler.is_some(),
            is_crun: is_crun(shown),
        };
        let wait = (spec.lead.duration() / 2).clamp(MIN_WAIT, MAX_WAIT);
        let check_at = catches(shell, spec.signal).then(|| monotonic() + wait);
        self.0.push(Suspicion { spec, waiting: Waiting { shell, child }, program, check_at });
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
            (it.waiting.shell.foreground_child() == Some(it.waiting.child)).then_some(it.spec)
        })
    }
}
