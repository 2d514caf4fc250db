//! Runs code that may block, away from craned's event loop.

use std::io;

use tokio::sync::oneshot;

/// It fails if no thread can be started, where tokio's `spawn_blocking` would panic.
pub(crate) async fn in_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (result, receiver) = oneshot::channel();
    std::thread::Builder::new().spawn(move || drop(result.send(work())))?;
    receiver.await.map_err(io::Error::other)
}
