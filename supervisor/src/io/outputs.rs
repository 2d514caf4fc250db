//! Reads the tasks' output, and keeps each task's exit behind what that task wrote.
//!
//! The pipes are read in rounds, and a round's output is passed on in the pipes' order. A round goes on
//! without a pipe that its task has locked.

use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use crane_model::wire::ToCrun;
use crane_process::monotonic;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags};

use super::pipe_threads::{Call, Guarded, HELD_UP_AFTER, readiness};

/// The default capacity of a pipe.
const CHUNK: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Outputs {
    pipes: Vec<Output>,
    /// While a round is going on: when it stops waiting for its reads.
    round_ends: Option<Duration>,
    /// Messages that wait for output, or for an earlier message that does.
    waiting: Vec<ToCrun>,
}

struct Output {
    task: u32,
    is_error: bool,
    pipe: Guarded<File>,
    /// Why the next round must read the pipe, even if crun is behind.
    due: Option<Due>,
    reading: Option<Reading>,
}

#[derive(Clone, Copy, PartialEq)]
enum Due {
    TaskExited,
    Closing,
}

struct Reading {
    /// Returns the data, and whether the pipe is to stay open.
    call: Call<(Vec<Vec<u8>>, bool)>,
    was_due: bool,
    /// Its round has ended without it.
    is_held_up: bool,
}

impl Outputs {
    pub(super) fn add(&mut self, task: u32, is_error: bool, pipe: Guarded<File>) {
        self.pipes.push(Output { task, is_error, pipe, due: None, reading: None });
    }

    /// Returns the message if it may be sent now. Otherwise [`Self::advance`] returns it later.
    pub(super) fn order(&mut self, message: ToCrun) -> Option<ToCrun> {
        match message {
            ToCrun::TaskExited { task, .. } => {
                for output in self.pipes.iter_mut().filter(|output| output.task == task) {
                    output.due.get_or_insert(Due::TaskExited);
                }
            }
            ToCrun::Finished(_) => self.close(),
            ToCrun::Notice { .. } if !self.waiting.is_empty() => {}
            _ => return Some(message),
        }
        self.waiting.push(message);
        None
    }

    /// Reads what the pipes hold, and closes them.
    pub(super) fn close(&mut self) {
        self.pipes.iter_mut().for_each(|output| output.due = Some(Due::Closing));
    }

    /// Passes on the output that has been read, begins the next round, and then passes on the messages
    /// that no longer have to wait. `send` returns whether crun keeps up, as `keeps_up` says at first.
    pub(super) fn advance(&mut self, mut keeps_up: bool, mut send: impl FnMut(ToCrun) -> bool) {
        let is_awaited = |reading: &Reading| !reading.is_held_up && !reading.call.has_returned();
        let mut readings = self.pipes.iter().filter_map(|output| output.reading.as_ref());
        if self.round_ends.is_some_and(|end| monotonic() < end) && readings.any(is_awaited) {
            return;
        }
        self.pipes.retain_mut(|output| output.collect(|message| keeps_up = send(message)));
        self.begin_round(keeps_up);
        for message in self.release() {
            send(message);
        }
    }

    fn begin_round(&mut self, keeps_up: bool) {
        let is_wanted = |it: &Output| it.reading.is_none() && (keeps_up || it.due.is_some());
        let mut ready =
            readiness(self.pipes.iter().filter(|it| is_wanted(it)).map(Output::poll_fd));
        self.round_ends = None;
        self.pipes.retain_mut(|output| {
            if !is_wanted(output) {
                return true;
            }
            let due = output.due.take();
            let is_last = due == Some(Due::Closing);
            if ready.next() != Some(true) {
                return !is_last;
            }
            let call = output.pipe.call(move |pipe| read(pipe, is_last));
            output.reading = Some(Reading { call, was_due: due.is_some(), is_held_up: false });
            self.round_ends = Some(monotonic() + HELD_UP_AFTER);
            true
        });
    }

    /// Messages keep their order, except that they pass the exit of a task whose pipe is locked.
    fn release(&mut self) -> Vec<ToCrun> {
        let mut is_blocked = false;
        let may_go = |message: &mut ToCrun| match message {
            _ if is_blocked => false,
            ToCrun::TaskExited { task, .. } => {
                let owing = || self.pipes.iter().filter(|it| it.task == *task && it.owes_output());
                is_blocked = owing().any(|output| !output.is_held_up());
                owing().next().is_none()
            }
            ToCrun::Finished(_) => self.pipes.is_empty(),
            _ => true,
        };
        self.waiting.extract_if(.., may_go).collect()
    }

    pub(super) fn has_waiting_messages(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn wake_at(&self) -> Option<Duration> {
        self.round_ends
    }

    pub(super) fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let is_idle = |output: &&Output| self.round_ends.is_none() && output.reading.is_none();
        self.pipes.iter().filter(is_idle).map(Output::poll_fd)
    }
}

impl Output {
    /// Call it at the end of a round. Returns whether the pipe stays open.
    fn collect(&mut self, mut send: impl FnMut(ToCrun)) -> bool {
        let Some(reading) = &mut self.reading else { return true };
        let Some((chunks, stays_open)) = reading.call.take_result() else {
            reading.is_held_up = true;
            return true;
        };
        self.reading = None;
        for data in chunks.into_iter().map(OsString::from_vec) {
            send(ToCrun::Output { task: self.task, is_error: self.is_error, data });
        }
        stays_open
    }

    fn owes_output(&self) -> bool {
        self.due.is_some() || self.reading.as_ref().is_some_and(|reading| reading.was_due)
    }

    fn is_held_up(&self) -> bool {
        self.reading.as_ref().is_some_and(|reading| reading.is_held_up)
    }

    fn poll_fd(&self) -> PollFd<'_> {
        self.pipe.poll_fd(PollFlags::POLLIN)
    }
}

/// Reads one chunk, or the last time all that the pipe can hold. That has a bound, since a process
/// outside the step may have the pipe open and never stop writing.
fn read(pipe: &File, is_last: bool) -> (Vec<Vec<u8>>, bool) {
    let capacity = || fcntl(pipe, FcntlArg::F_GETPIPE_SZ).map_or(CHUNK, |size| size as u64);
    let most = if is_last { 1 + capacity().div_ceil(CHUNK) } else { 1 };
    let mut chunks = Vec::new();
    for _ in 0..most {
        let mut data = Vec::new();
        let result = pipe.take(CHUNK).read_to_end(&mut data);
        let is_full = data.len() as u64 == CHUNK;
        chunks.extend(Some(data).filter(|data| !data.is_empty()));
        if !is_full {
            let is_open = result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
            return (chunks, is_open && !is_last);
        }
    }
    (chunks, !is_last)
}
