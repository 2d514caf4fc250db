//! Forks a supervisor for each step that craned names.
//!
//! A fork costs a fraction of an `exec`, and supervisors then share the pages that loading wrote to.
//! craned cannot fork them itself, having threads and every other user's job in its memory.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use anyhow::Context;
use crane_model::{NodeName, StepKey};
use crane_protos::StepDir;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{ForkResult, Gid, dup2_stdin, fork, geteuid, getgrouplist};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::log::remark;

/// Returns in each new supervisor, with its step, and its listening socket as standard input.
/// The nursery itself returns `None` once craned has gone.
pub(crate) fn serve(node: &NodeName) -> anyhow::Result<Option<StepKey>> {
    nix::sys::prctl::set_name(c"cnursery")?;
    // What is meant for craned's terminal must not lose the steps that are on their way here.
    SigSet::all().thread_block()?;
    on_child_exit(SigHandler::SigIgn)?;
    if geteuid().is_root() {
        // This loads the name services' libraries, which each task would otherwise do afresh.
        getgrouplist(c"root", Gid::from_raw(0)).ok();
    }
    let command_line = command_line().context("cannot read /proc")?;

    while let Some((step, listener)) = next_request()? {
        // SAFETY: this process has one thread.
        match unsafe { fork() } {
            Ok(ForkResult::Parent { .. }) => {}
            Ok(ForkResult::Child) => {
                on_child_exit(SigHandler::SigDfl)?;
                dup2_stdin(listener)?;
                let title = format!("csupervisor\0--node\0{node}\0--step\0{}", StepDir::name(step));
                retitle(command_line, title).ok();
                return Ok(Some(step));
            }
            Err(error) => remark(step, format_args!("cannot start a supervisor: {error}")),
        }
    }
    Ok(None)
}

/// Children that are ignored leave no zombies.
fn on_child_exit(disposition: SigHandler) -> nix::Result<()> {
    // SAFETY: neither of the two dispositions that it is given runs any code.
    unsafe { signal(Signal::SIGCHLD, disposition) }.map(drop)
}

/// Each packet has a step's name, and its listener attached.
fn next_request() -> anyhow::Result<Option<(StepKey, OwnedFd)>> {
    let (mut name, mut space) =
        ([0; 64], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let parts = &mut [IoSliceMut::new(&mut name)];
    let length = recvmsg(io::stdin(), parts, &mut attached, RecvFlags::CMSG_CLOEXEC)?.bytes;
    let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = attached.drain().next() else {
        return Ok(None);
    };
    let step = StepDir::step_of(str::from_utf8(&name[..length])?);
    step.zip(descriptors.next()).context("craned named no step").map(Some)
}

/// Where in memory this process has the words that `ps` shows.
fn command_line() -> Option<Range<u64>> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    let mut fields = stat.split(' ').skip(47).map(|field| field.parse().ok());
    Some(fields.next()??..fields.next()??)
}

fn retitle(command_line: Range<u64>, title: String) -> io::Result<()> {
    let mut words = title.into_bytes();
    words.resize((command_line.end - command_line.start - 1) as usize, 0);
    File::options().write(true).open("/proc/self/mem")?.write_all_at(&words, command_line.start)
}
