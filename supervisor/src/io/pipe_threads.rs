//! Makes the system calls on the tasks' pipes and terminal, which the main loop only polls.
//!
//! Even a non-blocking read, write or close waits for the pipe's lock, and a task holds that lock while
//! it waits in `splice` or `sendfile`, or for a page of its buffer. A terminal has such locks too.
//!
//! The first call starts a thread, so make none until every task has been forked. More threads start
//! only if calls are held up, so that one locked pipe does not stop the others.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use crane_process::monotonic;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::control::wakeups::wake_main_loop;

/// A call that takes longer than this is taken to be waiting for a task.
pub(super) const HELD_UP_AFTER: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct PipeThreads {
    queue: Arc<Queue>,
    count: usize,
    last_started: Duration,
}

/// Each call that no thread has taken yet, with the time at which it was made.
type Calls = VecDeque<(Duration, Box<dyn FnOnce() + Send>)>;

#[derive(Default)]
struct Queue {
    calls: Mutex<Calls>,
    has_calls: Condvar,
}

/// A descriptor that only the threads use. Dropping it has one of them close it.
pub(super) struct Guarded<T: Send + Sync + 'static> {
    /// `None` only while it is being dropped.
    file: Option<Arc<T>>,
    queue: Arc<Queue>,
}

/// Where a call's result will be. The main loop is woken when it is there.
pub(super) struct Call<R>(Arc<Mutex<Option<R>>>);

impl PipeThreads {
    pub(super) fn guard<T: Send + Sync>(&self, file: T) -> Guarded<T> {
        Guarded { file: Some(Arc::new(file)), queue: self.queue.clone() }
    }

    /// Call it after making calls, and at [`Self::wake_at`]. A thread that cannot start is tried again.
    pub(super) fn start_as_needed(&mut self) {
        if self.wake_at().is_none_or(|due| monotonic() < due) {
            return;
        }
        self.last_started = monotonic();
        // Doubling soon gets past any number of locked pipes.
        let waiting = lock(&self.queue.calls).len();
        for _ in 0..self.count.max(1).min(waiting) {
            let queue = self.queue.clone();
            self.count += usize::from(thread::Builder::new().spawn(move || queue.serve()).is_ok());
        }
    }

    pub(super) fn wake_at(&self) -> Option<Duration> {
        let oldest = lock(&self.queue.calls).front()?.0;
        let since = if self.count == 0 { self.last_started } else { oldest.max(self.last_started) };
        Some(since + HELD_UP_AFTER)
    }
}

impl Queue {
    fn add(&self, call: impl FnOnce() + Send + 'static) {
        lock(&self.calls).push_back((monotonic(), Box::new(call)));
        self.has_calls.notify_one();
    }

    fn serve(&self) {
        loop {
            let calls = self.has_calls.wait_while(lock(&self.calls), |calls| calls.is_empty());
            let next = calls.unwrap_or_else(PoisonError::into_inner).pop_front();
            if let Some((_, call)) = next {
                call();
            }
        }
    }
}

impl<T: Send + Sync> Guarded<T> {
    pub(super) fn call<R: Send + 'static>(
        &self,
        call: impl FnOnce(&T) -> R + Send + 'static,
    ) -> Call<R> {
        let (file, result) = (self.file().clone(), Arc::new(Mutex::new(None)));
        let pending = Call(result.clone());
        self.queue.add(move || {
            let value = call(&file);
            *lock(&result) = Some(value);
            wake_main_loop();
        });
        pending
    }

    fn file(&self) -> &Arc<T> {
        self.file.as_ref().expect("only `drop` takes the file")
    }
}

impl<T: AsFd + Send + Sync> Guarded<T> {
    /// `poll` takes none of the locks.
    pub(super) fn poll_fd(&self, events: PollFlags) -> PollFd<'_> {
        PollFd::new(self.file().as_fd(), events)
    }
}

impl<T: Send + Sync> Drop for Guarded<T> {
    fn drop(&mut self) {
        let file = self.file.take();
        self.queue.add(move || drop(file));
    }
}

impl<R> Call<R> {
    pub(super) fn has_returned(&self) -> bool {
        lock(&self.0).is_some()
    }

    pub(super) fn take_result(&self) -> Option<R> {
        lock(&self.0).take()
    }
}

/// Whether each descriptor is ready now. If `poll` fails, all count as ready, since none blocks.
pub(super) fn readiness<'a>(
    poll_fds: impl Iterator<Item = PollFd<'a>>,
) -> std::vec::IntoIter<bool> {
    let mut poll_fds: Vec<_> = poll_fds.collect();
    let has_failed = !poll_fds.is_empty() && poll(&mut poll_fds, PollTimeout::ZERO).is_err();
    Vec::from_iter(poll_fds.iter().map(|it| has_failed || it.any() != Some(false))).into_iter()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
