//! A trial launch, by which craned finds out whether the node can launch any step at all.
//!
//! It does to the node what a launch does, with no job. It takes more processes and descriptors than a
//! small step, so that a node does not return to service only to fail its next launch.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, ensure};
use crane_cgroup::{NodeCgroups, StepCgroup};
use crane_protos::TRIAL_PASSED;
use nix::sys::wait::{WaitStatus, waitpid};

use crate::control::wakeups::Wakeups;
use crate::process::spawn::fork_into;

const PROCESSES: usize = 3;
const DESCRIPTORS: usize = 16;

/// craned sends where its cgroups are, and reads the answer from the same socket.
pub(crate) fn run(mut craned: &UnixStream) {
    let answer = launch(craned).map_or_else(|error| format!("{error:#}"), |()| TRIAL_PASSED.into());
    craned.write_all(answer.as_bytes()).ok();
}

fn launch(craned: &UnixStream) -> anyhow::Result<()> {
    let cgroups = NodeCgroups::read_from(craned)?;
    let _wakeups = Wakeups::new().context("cannot start a supervisor")?;
    let _descriptors = ((0..DESCRIPTORS).map(|_| craned.try_clone()))
        .collect::<io::Result<Vec<_>>>()
        .context("a supervisor cannot open files")?;
    cgroups.move_to_jobs_cgroup()?;
    let cgroup = cgroups.create_trial_cgroup()?;
    let outcome = start_processes(&cgroup);
    cgroup.remove();
    outcome
}

/// A child counts towards the limits on processes until it is reaped, so all are forked first.
fn start_processes(cgroup: &StepCgroup) -> anyhow::Result<()> {
    let fork = |_| fork_into(cgroup, |setup| setup.is_err().into());
    let children: Vec<_> = (0..PROCESSES).map(fork).collect();
    let exits: Vec<_> =
        children.into_iter().map(|pid| io::Result::Ok(waitpid(pid?, None)?)).collect();
    for exit in exits {
        let exit = exit.context("cannot start a process")?;
        ensure!(matches!(exit, WaitStatus::Exited(_, 0)), "a process cannot join its cgroup");
    }
    Ok(())
}
