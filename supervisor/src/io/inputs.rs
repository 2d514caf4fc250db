//! Writes crun's input to each task that reads it. crun sends more once every task has taken the last.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags};

use super::pipe_threads::{Call, Guarded, readiness};

#[derive(Default)]
pub(super) struct Inputs {
    pipes: Vec<Input>,
    /// Input from crun that some task has not read yet.
    pending: Arc<Vec<u8>>,
    has_ended: bool,
}

struct Input {
    pipe: Guarded<File>,
    /// How much of the pending input has been written to the pipe.
    written: usize,
    writing: Option<WriteInProgress>,
}

/// With the input that is being written, which crun may since have replaced.
type WriteInProgress = (Call<io::Result<usize>>, Arc<Vec<u8>>);

impl Inputs {
    pub(super) fn add(&mut self, pipe: Guarded<File>) {
        self.pipes.push(Input { pipe, written: 0, writing: None });
    }

    /// No data means the end of the input.
    pub(super) fn receive(&mut self, data: Vec<u8>) {
        self.has_ended |= data.is_empty();
        if !data.is_empty() {
            self.pending = Arc::new(data);
            self.pipes.iter_mut().for_each(|input| input.written = 0);
        }
    }

    pub(super) fn close(&mut self) {
        self.pipes.clear();
    }

    /// Returns whether the pending input has just been taken by the last of the tasks.
    pub(super) fn advance(&mut self) -> bool {
        if self.has_ended {
            self.close();
        }
        if self.pending.is_empty() {
            return false;
        }
        self.pipes.retain_mut(|input| input.collect(&self.pending));
        let ready = readiness(self.poll_fds());
        let unfilled = self.pipes.iter_mut().filter(|input| input.lacks(&self.pending));
        for (input, _) in unfilled.zip(ready).filter(|(_, is_ready)| *is_ready) {
            let (data, start) = (self.pending.clone(), input.written);
            let call = input.pipe.call(move |mut pipe| pipe.write(&data[start..]));
            input.writing = Some((call, self.pending.clone()));
        }
        let is_taken = self.pipes.iter().all(|input| input.written == self.pending.len());
        if is_taken {
            self.pending = Arc::default();
        }
        is_taken
    }

    pub(super) fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let unfilled = self.pipes.iter().filter(|input| input.lacks(&self.pending));
        unfilled.map(|input| input.pipe.poll_fd(PollFlags::POLLOUT))
    }
}

impl Input {
    /// Whether it needs another write now.
    fn lacks(&self, pending: &[u8]) -> bool {
        self.writing.is_none() && self.written < pending.len()
    }

    /// Returns whether the pipe stays open.
    fn collect(&mut self, pending: &Arc<Vec<u8>>) -> bool {
        let Some((call, data)) = &self.writing else { return true };
        let Some(result) = call.take_result() else { return true };
        if Arc::ptr_eq(data, pending) {
            self.written += result.as_ref().unwrap_or(&0);
        }
        self.writing = None;
        result.err().is_none_or(|error| error.kind() == ErrorKind::WouldBlock)
    }
}
