//! The fork server, `cnursery`: a small process that forks a supervisor for each step that craned names.
//!
//! A fork costs a fraction of an `exec`, and the supervisors share the pages that the dynamic loader
//! wrote to. craned cannot fork them itself, because it has threads and holds other users' jobs in memory.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use anyhow::Context;
use crane_model::node::NodeName;
use crane_model::step::StepKey;
use crane_protos::StepDir;
use nix::libc;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{ForkResult, dup2_stdin, fork};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::log::log;

/// Returns the step in each new supervisor, whose standard input is then its listening socket. In the
/// fork server itself, it returns `None` once craned has exited.
pub(crate) fn serve(node: &NodeName) -> anyhow::Result<Option<StepKey>> {
    nix::sys::prctl::set_name(c"cnursery")?;
    on_child_exit(SigHandler::SigIgn)?;
    load_name_services();
    let command_line = command_line().context("cannot read /proc")?;

    while let Some((step, listener)) = next_request()? {
        // SAFETY: this process has one thread.
        match unsafe { fork() } {
            Ok(ForkResult::Parent { .. }) => {}
            Ok(ForkResult::Child) => {
                on_child_exit(SigHandler::SigDfl)?;
                dup2_stdin(listener)?;
                let title = format!("csupervisor\0--node\0{node}\0--step\0{}", StepDir::name(step));
                set_title(command_line, title).ok();
                return Ok(Some(step));
            }
            Err(error) => log(step, format_args!("cannot start a supervisor: {error}")),
        }
    }
    Ok(None)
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

/// Each packet holds a step's name, with the step's listening socket attached.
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
