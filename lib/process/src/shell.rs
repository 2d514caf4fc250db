//! Tells a shell's children in the foreground from those that it has started with `&`.
//!
//! The shell waits for both in the same way. But POSIX has it start the latter with SIGINT ignored, and
//! with `/dev/null` as their input. Where neither mark can be trusted, a child counts as in the
//! background.

use std::fs;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

use crate::Process;
use crate::kernel::ChildLists;

const SIGINT_BIT: u64 = 0b10;

impl Process {
    /// For a sleeping shell, the commands of the pipeline that it is waiting for, in order. If the shell's
    /// own input is `/dev/null`, it should be open for writing too.
    pub fn foreground_children(self) -> Vec<Self> {
        let Some(own) = self.stat().filter(|own| own.is_asleep) else { return Vec::new() };
        let is_foreground = |child: &Self| {
            // With `set -m` every command has a group of its own, and neither mark. `timeout` makes one too.
            let has_marks =
                child.stat().is_some_and(|it| it.group == own.group || it.name == b"timeout");
            let is_marked = match child.ignores_sigint() {
                true => !self.ignores_sigint() || child.reads_null(),
                false => child.caught_signals() & SIGINT_BIT != 0 && child.reads_null(),
            };
            // As in `exec > >(tee log)`.
            let takes_output = [1, 2].into_iter().any(|fd| child.is_piped_from(self, fd));
            has_marks && !is_marked && !takes_output
        };
        let children = ChildLists::read().of(self.pid).into_iter().filter_map(Self::find);
        let mut children = Vec::from_iter(children.filter(is_foreground));
        children.sort_by_cached_key(|child| (child.stat().map(|it| it.start_time), child.pid));
        children
    }

    /// Whether its output is a pipe that `other` does not share, as in a pipeline or `$(…)`.
    pub fn has_own_output_pipe(self, other: Self) -> bool {
        self.pipe(1).is_some_and(|pipe| Some(pipe) != other.pipe(1))
    }

    fn ignores_sigint(self) -> bool {
        self.sum_fields("status", &["SigIgn:"], 16).is_some_and(|mask| mask & SIGINT_BIT != 0)
    }

    /// Whether its input is `/dev/null`, opened as a shell opens it.
    fn reads_null(self) -> bool {
        let flags = self.sum_fields("fdinfo/0", &["flags:"], 8);
        self.open_file(0).is_some_and(|path| path == Path::new("/dev/null"))
            && flags.is_some_and(|flags| flags & OFlag::O_ACCMODE.bits() as u64 == 0)
    }

    fn is_piped_from(self, writer: Self, fd: u8) -> bool {
        self.pipe(0).is_some_and(|pipe| Some(pipe) == writer.pipe(fd))
    }

    fn pipe(self, fd: u8) -> Option<PathBuf> {
        self.open_file(fd).filter(|name| name.as_os_str().as_encoded_bytes().starts_with(b"pipe:"))
    }

    fn open_file(self, fd: u8) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/fd/{fd}", self.pid)).ok()
    }
}
