//! The supervisor's loop, and what it does when each thing happens.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::process::ExitStatus;
use std::time::Duration;

use crane_model::{
    Action, Alarm, Cause, Consumption, Exit, FromCrun, Liftoff, Mishap, Nobody, Progress, Relay,
    Role, SignalNumber, SignalSpec, StepStatus, Terms, Timers, Timing, Verdict, Warning, earliest,
};
use crane_process::{Process, monotonic, reap_one};
use crane_protos::{Message, replace_file};
use nix::errno::Errno;
use nix::unistd::Pid;

use crate::control::craned::Control;
use crate::control::wakeups::Wakeups;
use crate::io::notices::{self, Notice};
use crate::io::user_channel::Console;
use crate::launch::cgroup;
use crate::launch::exec::Assignment;
use crate::log::remark;
use crate::signals::recipients::{Scene, handles, is_crun};
use crate::signals::status_file;
use crate::tasks::{Tasks, deliver, send};

/// How often to look again for a handler, or for processes that SIGKILL missed. The kernel has no
/// event for either.
const HANDLER_POLL: Duration = Duration::from_millis(5);
const KILL_POLL: Duration = Duration::from_millis(100);
/// How soon to try again to remove a group that the last of its processes is still leaving.
const GROUP_POLL: Duration = Duration::from_millis(5);

pub(crate) struct Supervisor {
    assignment: Assignment,
    control: Control,
    console: Console,
    tasks: Tasks,
    timers: Timers,
    launched_at: Duration,
    /// The last signal of the end that has been sent.
    ended_with: Option<SignalNumber>,
    /// Why some task did not start.
    failure: Option<String>,
    /// The result that crun or calloc gave the step, in place of its tasks' own.
    concluded: Option<Exit>,
    /// Measured when the last child has gone.
    used: Option<Consumption>,
}

impl Supervisor {
    pub(crate) fn run(
        assignment: Assignment,
        control: Control,
        mut wakeups: Wakeups,
    ) -> anyhow::Result<()> {
        let mut supervisor = Self::launch(assignment, control);
        loop {
            let children_left = supervisor.reap();
            let mut look_again = supervisor.keep_time();
            if supervisor.ended_with.is_some() && supervisor.tasks.leaders().is_empty() {
                supervisor.console.dismiss_pmi();
            }
            if !children_left && supervisor.ended_with.is_some() {
                let is_empty = supervisor.close_group();
                supervisor.console.pump(&supervisor.assignment.account);
                if !is_empty {
                    look_again = Some(GROUP_POLL);
                } else if supervisor.console.helper().is_none() {
                    return supervisor.finish(&mut wakeups);
                }
            }
            if supervisor.listen() {
                continue;
            }
            supervisor.console.pump(&supervisor.assignment.account);
            let until =
                earliest(supervisor.timers.next_due(), look_again.map(|pause| monotonic() + pause));
            if supervisor.wait(&mut wakeups, until)? {
                supervisor.timers.end(Cause::Cancelled, monotonic());
            }
        }
    }

    fn launch(mut assignment: Assignment, control: Control) -> Self {
        let received = assignment.received;
        let mut console = Console::open(&assignment, control.opening());
        let mut tasks = Tasks::default();
        // The tasks must find a status file, but the clock should not run while they are set up.
        let provisional = Timers::launch(&assignment.step, received, monotonic());
        let started = status_file::write(&assignment, &provisional)
            .map_err(|error| anyhow::Error::new(error).context("cannot write to the spool"))
            .and_then(|()| cgroup::fence_in(&assignment))
            .and_then(|group| {
                assignment.group = group;
                assignment.start(&mut console, &mut tasks)
            });
        tasks.await_exec();
        let launched_at = monotonic();
        let timers = Timers::launch(&assignment.step, received, launched_at);
        assignment.step.payload = Default::default();

        let mut supervisor = Self {
            assignment,
            control,
            console,
            tasks,
            timers,
            launched_at,
            ended_with: None,
            failure: None,
            concluded: None,
            used: None,
        };
        match started {
            Ok(()) => supervisor.launched(),
            Err(_) if matches!(supervisor.console, Console::Gone) => {
                supervisor.timers.end(Cause::Cancelled, monotonic())
            }
            Err(error) => {
                supervisor.failed_to_launch(format!("{error:#}"));
                supervisor.timers.end(Cause::LaunchFailure, monotonic());
            }
        }
        supervisor
    }

    fn launched(&mut self) {
        self.report();
        self.publish();
        let span = self.timers.step_span();
        let own = self.assignment.step.own_signals.iter();
        for notice in own.filter_map(|spec| Warning::new(*spec, true).notice(span)) {
            self.console.tell(Notice::new(notice));
        }
        if self.timers.terms().suspended {
            self.freeze();
        }
    }

    fn failed_to_launch(&mut self, why: String) {
        self.console.tell(Notice::new(why.clone()));
        self.failure.get_or_insert(why);
    }

    /// Collects the children that have exited. Returns whether any are left.
    fn reap(&mut self) -> bool {
        loop {
            match reap_one() {
                Ok(Some((pid, status))) => self.child_exited(pid, status),
                result => return result != Err(Errno::ECHILD),
            }
        }
    }

    fn child_exited(&mut self, pid: Pid, status: ExitStatus) {
        self.console.reaped(pid);
        let Some(task) = self.tasks.exited(pid, status) else { return };
        let (rank, exit, complaint) = (task.rank, task.exit.unwrap_or_default(), task.complaint());
        let fatal_warning =
            task.unhandled.iter().find(|spec| spec.signal.get() == i32::from(exit.signal)).copied();
        if let Some(why) = complaint {
            self.failed_to_launch(why);
        }
        self.console.task_exited(rank, exit);
        if let Some(spec) = fatal_warning {
            let is_script = self.assignment.step.role == Role::Batch;
            let death = if is_script { Mishap::KilledScript } else { Mishap::KilledTask(rank) };
            self.complain(spec, death);
            if self.timers.killed(spec, death) {
                self.report();
            }
        }
        if self.tasks.leaders().is_empty() {
            let cause = if self.failure.is_some() { Cause::LaunchFailure } else { Cause::Exited };
            self.timers.tasks_gone(cause, monotonic());
            if self.ended_with.is_some() {
                // Whatever was forked while SIGTERM was going round, or since.
                self.tasks.terminate(self.everyone());
            }
        }
    }

    /// Does all that is due. Returns how soon to come back, if something must be polled.
    fn keep_time(&mut self) -> Option<Duration> {
        let (assignment, tasks, console) = (&self.assignment, &self.tasks, &self.console);
        let holding = self.timers.release(|warning| {
            with_scene(assignment, tasks, console, |scene| scene.is_ready_for(warning))
        });
        while let Some(alarm) = self.timers.take_due(monotonic()) {
            match alarm {
                Alarm::Warn { index, warning, due } => {
                    self.warn(index, &warning, due);
                    self.report();
                }
                Alarm::EndBegins(cause) => self.begin_end(cause),
                Alarm::Terminate => self.terminate(),
                Alarm::Kill => self.ended_with = Some(SignalNumber::KILL),
            }
        }
        if self.ended_with == Some(SignalNumber::KILL) {
            self.assignment.group.kill();
            send(&self.everyone(), SignalNumber::KILL);
            return Some(KILL_POLL);
        }
        (holding && !self.timers.terms().suspended).then_some(HANDLER_POLL)
    }

    fn warn(&mut self, index: usize, warning: &Warning, due: Duration) {
        let spec = warning.spec;
        match with_scene(&self.assignment, &self.tasks, &self.console, |scene| {
            scene.recipients(warning)
        }) {
            Ok(recipients) => {
                for task in
                    self.tasks.running_mut().filter(|task| recipients.contains(&task.process))
                {
                    if !handles(task.process, spec.signal) {
                        task.unhandled.push(spec);
                    }
                }
                deliver(recipients, self.timers.sent(index, due));
            }
            Err(why) => {
                let terms = self.timers.terms();
                let was_due_at_launch = due.is_zero()
                    && terms.limit == self.assignment.step.terms.limit
                    && terms.cut.is_none();
                let why = if why == Nobody::StepsAreRunning && was_due_at_launch {
                    Nobody::StepsStartedLater
                } else {
                    why
                };
                self.timers.sent(index, due).mishap = Some(Mishap::ReachedNobody(why));
                self.complain(spec, Mishap::ReachedNobody(why));
            }
        }
    }

    fn complain(&mut self, spec: SignalSpec, mishap: Mishap) {
        if let Some(notice) = notices::mishap(&self.assignment, spec, mishap) {
            self.console.tell(notice);
        }
    }

    fn begin_end(&mut self, cause: Cause) {
        if self.tasks.leaders().is_empty() {
            return;
        }
        self.report();
        let as_planned =
            self.timers.step_span().end.is_some_and(|end| end <= self.timers.elapsed(monotonic()));
        if !as_planned {
            self.publish();
        }
        notices::ending(&self.assignment, cause)
            .into_iter()
            .for_each(|notice| self.console.tell(notice));
    }

    fn terminate(&mut self) {
        self.ended_with = Some(SignalNumber::TERM);
        if !crane_process::has_children() {
            return;
        }
        let everyone = self.everyone();
        if self.tasks.leaders().is_empty() && !everyone.is_empty() {
            self.report();
            self.console.tell(notices::leftovers(&self.assignment, &everyone));
        }
        self.tasks.terminate(everyone);
        self.assignment.group.thaw();
    }

    /// Takes one request from craned or crun. Returns whether there was one.
    fn listen(&mut self) -> bool {
        if let Some(Relay { order, .. }) = self.control.receive() {
            match order.action {
                _ if order.step != self.assignment.key => {}
                Action::Revise { terms, anchor } => self.revise(terms, anchor),
                Action::Signal { signal, tasks_only } => self.signal(signal, tasks_only),
                Action::End(cause) => self.timers.end(cause, monotonic()),
                Action::Launch(_) | Action::Forget => {}
            }
        } else if let Some(request) = self.console.receive() {
            match request {
                FromCrun::Signal(signal) => drop(send(&self.everyone(), signal)),
                FromCrun::End => self.timers.end_for_crun(Cause::Cancelled, monotonic()),
                // Only a supervisor's own timers may end the whole job.
                FromCrun::OutOfTime => self.timers.end_for_crun(Cause::StepTimeLimit, monotonic()),
                FromCrun::Conclude(exit) => self.conclude(exit),
                FromCrun::Input(_)
                | FromCrun::Fenced(_)
                | FromCrun::Resize(_)
                | FromCrun::Detach => {}
            }
        } else if self.control.accept() {
            self.report();
        } else {
            return false;
        }
        true
    }

    fn conclude(&mut self, exit: Exit) {
        if self.timers.ending().is_none() {
            self.concluded = Some(exit);
            self.timers.end(Cause::Exited, monotonic());
        }
    }

    fn revise(&mut self, terms: Terms, anchor: Option<Duration>) {
        let was_suspended = self.timers.terms().suspended;
        if self.timers.revise(terms, anchor, monotonic()) {
            self.publish();
            match (was_suspended, terms.suspended) {
                (false, true) => self.freeze(),
                (true, false) => self.resume(),
                _ => {}
            }
        }
        self.report();
    }

    /// A signal to all of a batch step skips any crun, whose tasks are sent it directly.
    fn signal(&self, signal: SignalNumber, tasks_only: bool) {
        let mut recipients = if tasks_only { self.tasks.leaders() } else { self.everyone() };
        recipients.retain(|process| {
            tasks_only || self.assignment.step.role != Role::Batch || !is_crun(*process)
        });
        send(&recipients, signal);
        // On cgroups v1, not even SIGKILL reaches a frozen process.
        if signal == SignalNumber::KILL {
            self.assignment.group.thaw();
        }
    }

    /// Without a freezer, it goes round until it finds no process that was forked in the meantime.
    fn freeze(&self) {
        if self.assignment.group.freeze() {
            return;
        }
        let mut stopped = HashSet::new();
        loop {
            let mut fresh = self.everyone();
            fresh.retain(|process| stopped.insert(*process));
            if send(&fresh, SignalNumber::STOP) == 0 {
                return;
            }
        }
    }

    /// SIGCONT follows a thaw too, so that a program can tell on any node that it was resumed.
    fn resume(&self) {
        send(&self.everyone(), SignalNumber::CONT);
        self.assignment.group.thaw();
    }

    /// Takes the step's measure and removes its group. Returns false while a process is left there,
    /// which can only be one that was put in from outside, or one on its way out.
    fn close_group(&mut self) -> bool {
        let group = &self.assignment.group;
        if self.used.is_none() {
            let used = self.used.insert(cgroup::measure(group));
            if used.oom_kills > 0 {
                self.console.tell(notices::out_of_memory(&self.assignment, used.oom_kills));
            }
        }
        let is_empty = group.remove();
        if !is_empty {
            group.kill();
        }
        is_empty
    }

    /// Leaves the result in the spool, and stays only for as long as someone still needs it to.
    fn finish(mut self, wakeups: &mut Wakeups) -> anyhow::Result<()> {
        let cause = self.timers.ending().unwrap_or(Cause::Exited);
        let exit = match self.concluded.unwrap_or_else(|| self.tasks.worst_exit()) {
            Exit { code: 0, signal: 0 } if cause == Cause::LaunchFailure => Exit::code(1),
            exit => exit,
        };
        let verdict = Verdict {
            cause,
            exit,
            detail: self.failure.take().unwrap_or_default(),
            used: self.used,
        };
        let status = self.status(Progress::Finished(verdict.clone()));
        let mut delivered = self.leave_result(&status);
        self.control.report(status.clone());
        self.console.finish(&verdict);
        loop {
            while self.console.receive().is_some() {}
            self.console.pump(&self.assignment.account);
            while let Some(Relay { order, .. }) = self.control.receive() {
                delivered |= order.action == Action::Forget;
            }
            if self.control.accept() {
                self.control.report(status.clone());
            }
            if (delivered && self.console.may_close()) || self.wait(wakeups, None)? {
                return Ok(());
            }
            delivered = delivered || self.leave_result(&status);
        }
    }

    /// Returns false while only this process can tell craned. Its socket goes with the step's folder,
    /// so once that has been removed, nobody will come to ask.
    fn leave_result(&self, status: &StepStatus) -> bool {
        replace_file(&self.assignment.dir.result(), &status.to_bytes())
            .map_or_else(|error| error.kind() == ErrorKind::NotFound, |()| true)
    }

    fn wait(&self, wakeups: &mut Wakeups, until: Option<Duration>) -> nix::Result<bool> {
        wakeups
            .wait(until, self.control.watched().into_iter().chain(self.console.watched()).collect())
    }

    fn everyone(&self) -> Vec<Process> {
        everyone(&self.console)
    }

    fn status(&self, progress: Progress) -> StepStatus {
        let taken = monotonic();
        let Assignment { frame, received, arrived, .. } = self.assignment;
        let (relay, setup) = (arrived.saturating_sub(received), self.launched_at - arrived);
        let liftoff = Some(Liftoff { frame, relay, setup, since: taken - self.launched_at });
        StepStatus {
            progress,
            timing: Some(Timing { liftoff, ..self.timers.timing(taken) }),
            taken,
        }
    }

    fn report(&mut self) {
        let status = self.status(self.timers.ending().map_or(Progress::Running, Progress::Ending));
        self.control.report(status);
    }

    /// A status file that cannot be replaced is no reason to stop a running job.
    fn publish(&self) {
        if let Err(error) = status_file::write(&self.assignment, &self.timers) {
            remark(self.assignment.key, format_args!("cannot write its status: {error}"));
        }
    }
}

fn everyone(console: &Console) -> Vec<Process> {
    let mut processes = Process::descendants(Pid::this());
    processes.retain(|process| Some(process.pid) != console.helper());
    processes
}

fn with_scene<T>(
    assignment: &Assignment,
    tasks: &Tasks,
    console: &Console,
    look: impl FnOnce(Scene<'_>) -> T,
) -> T {
    let (role, script) = (assignment.step.role, &assignment.dir.script());
    look(Scene { role, script, leaders: tasks.leaders(), everyone: &|| everyone(console) })
}
