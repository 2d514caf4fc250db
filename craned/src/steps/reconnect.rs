//! Connects to the supervisor of a step that is already in the spool.

use std::io::ErrorKind;
use std::time::Duration;

use crane_model::step::StepKey;
use crane_model::text::Printable;
use crane_protos::socket;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::spool::Spool;

const RETRY: Duration = Duration::from_millis(20);

/// A supervisor replaces its socket if that has been removed or overwritten, and it looks every 5 s.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(7);

/// `None` if the supervisor has exited, or can never be reached again.
pub(super) async fn reconnect(spool: &Spool, step: StepKey) -> Option<UnixStream> {
    let (dir, mut damaged_since, mut last_error) = (spool.dir(step), None, None);
    loop {
        let had_socket = dir.has_socket();
        let error = match socket::connect(&dir.socket()).await {
            Ok(socket) => return Some(socket),
            Err(error) => error,
        };
        let is_over = match had_socket {
            true => error.kind() == ErrorKind::ConnectionRefused && damaged_since.is_none(),
            false => !spool.may_have_supervisor(step),
        };
        if is_over || damaged_since.is_some_and(|at: Instant| at.elapsed() > REPLACEMENT_TIMEOUT) {
            return None;
        }
        if !had_socket {
            damaged_since.get_or_insert_with(Instant::now);
        }
        if last_error.replace(error.kind()) != Some(error.kind()) {
            let path = dir.socket();
            warn!(%step, "cannot connect to the step's supervisor at {}: {error}", Printable(&path));
        }
        sleep(RETRY).await;
    }
}
