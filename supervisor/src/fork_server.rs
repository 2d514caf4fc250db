//! The fork server, `cnursery`: a small process that forks a supervisor for each step that craned names.
//!
//! A fork costs a fraction of an `exec`, and the supervisors share the pages that the dynamic loader
//! wrote to. craned cannot fork them itself, because it has threads and holds other users' jobs in memory.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::Context;
use crane_model::job::{ExitInfo, LaunchFault};
use crane_model::step::{StepKey, StepProgress};
use crane_model::wire::StepStatus;
use crane_process::monotonic;
use crane_protos::{Message, StepDir, TRIAL_REQUEST, replace_file};
use nix::libc;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{ForkResult, dup2_stdin, fork};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::context::Options;
use crate::log::log;
use crate::trial;

enum Request {
    /// With the step's listening socket.
    Step(StepKey, OwnedFd),
    Trial(UnixStream),
}

/// Returns the step in each new supervisor, whose standard input is then its listening socket. In the
/// fork server itself, it returns `None` once craned has exited, and so it does after a trial launch.
pub(crate) fn serve(Options { node, spool, .. }: &Options) -> anyhow::Result<Option<StepKey>> {
    nix::sys::prctl::set_name(c"cnursery")?;
    on_child_exit(SigHandler::SigIgn)?;
    load_name_services();
    let command_line = command_line().context("cannot read /proc")?;

    while let Some(request) = next_request()? {
        // SAFETY: this process has one thread.
        match (unsafe { fork() }, request) {
            (Ok(ForkResult::Parent { .. }), _) => {}
            (Ok(ForkResult::Child), Request::Trial(craned)) => {
                on_child_exit(SigHandler::SigDfl)?;
                trial::run(&craned);
                return Ok(None);
            }
            (Ok(ForkResult::Child), Request::Step(step, listener)) => {
                on_child_exit(SigHandler::SigDfl)?;
                dup2_stdin(listener)?;
                let title = format!("csupervisor\0--node\0{node}\0--step\0{}", StepDir::name(step));
                set_title(command_line, title).ok();
                return Ok(Some(step));
            }
            (Err(error), request) => refuse(request, spool, error.into()),
        }
    }
    Ok(None)
}

/// craned reads the step's result once the listener is closed.
fn refuse(request: Request, spool: &Path, error: io::Error) {
    let why = format!("cannot start a supervisor: {error}");
    match request {
        Request::Trial(mut craned) => drop(craned.write_all(why.as_bytes())),
        Request::Step(step, _listener) => {
            log(step, &why);
            let progress = StepProgress::Finished(ExitInfo::failed_launch(LaunchFault::Node, why));
            let status = StepStatus { progress, timing: None, taken: monotonic() };
            replace_file(&StepDir::new(spool, step).result(), &status.to_bytes()).ok();
        }
    }
}

/// Loads the libraries of the user and group databases, which each task would otherwise load for itself.
/// A lookup would load them too, but if it hung, no step could start on the node.
fn load_name_services() {
    let config = fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    for library in
        user_databases(&config).flat_map(|name| CString::new(format!("libnss_{name}.so.2")))
    {
        // SAFETY: the name is a C string, and the C library would load the same file for a lookup.
        unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY) };
    }
}

/// The services that `nsswitch.conf` names for users and groups, but for `files`, which is built in.
fn user_databases(config: &str) -> impl Iterator<Item = &str> {
    let lines = config.lines().filter_map(|line| line.split('#').next()?.split_once(':'));
    let wanted =
        lines.filter(|(database, _)| ["passwd", "group", "initgroups"].contains(&database.trim()));
    let is_service = |word: &&str| *word != "files" && !word.contains(['[', '=', ']']);
    wanted.flat_map(|(_, services)| services.split_whitespace()).filter(is_service)
}

/// With SIGCHLD ignored, children leave no zombies.
fn on_child_exit(disposition: SigHandler) -> nix::Result<()> {
    // SAFETY: it is given only SIG_IGN and SIG_DFL, and neither runs any code.
    unsafe { signal(Signal::SIGCHLD, disposition) }.map(drop)
}

/// Each packet holds a step's name or [`TRIAL_REQUEST`], with a socket attached.
fn next_request() -> anyhow::Result<Option<Request>> {
    let (mut name, mut space) =
        ([0; 64], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let parts = &mut [IoSliceMut::new(&mut name)];
    let length = recvmsg(io::stdin(), parts, &mut attached, RecvFlags::CMSG_CLOEXEC)?.bytes;
    let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = attached.drain().next() else {
        return Ok(None);
    };
    let socket = descriptors.next().context("craned sent no socket")?;
    Ok(Some(match str::from_utf8(&name[..length])? {
        TRIAL_REQUEST => Request::Trial(socket.into()),
        name => Request::Step(StepDir::step_of(name).context("craned named no step")?, socket),
    }))
}

/// The addresses of this process's arguments, which `ps` shows.
fn command_line() -> Option<Range<u64>> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    let mut fields = stat.split(' ').skip(47).map(|field| field.parse().ok());
    Some(fields.next()??..fields.next()??)
}

fn set_title(command_line: Range<u64>, title: String) -> io::Result<()> {
    let mut words = title.into_bytes();
    words.resize((command_line.end - command_line.start - 1) as usize, 0);
    File::options().write(true).open("/proc/self/mem")?.write_all_at(&words, command_line.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_services_for_users_and_groups_are_loaded() {
        let config = "# passwd: nis\npasswd: files sss # ldap\ngroup: files [SUCCESS=merge] systemd\nhosts: dns\n";
        assert_eq!(Vec::from_iter(user_databases(config)), ["sss", "systemd"]);
    }
}
