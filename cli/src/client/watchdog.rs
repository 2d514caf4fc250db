//! Tells a controller that is hung from one that is working on a slow request.
//!
//! While a call is open for long, the watchdog pings the controller on a second connection. A ping is
//! answered in two parts: at once, which shows that the process runs, and again when its event loop
//! and its store have caught up. A relay passes both on and makes up neither.

use std::cell::Cell;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use crane_model::api::Acknowledgement;
use crane_protos::{ApiClient, ReplyStream, RpcError};
use tokio::time::{sleep, timeout};

use crate::base::output::print_diagnostic;

pub(super) const ANNOUNCE_AFTER: Duration = Duration::from_secs(2);
/// Most calls have ended before the first ping.
const PING_INTERVAL: Duration = Duration::from_millis(500);
/// However short the retry time is, a busy controller has this long to answer a ping.
const MIN_SILENCE: Duration = Duration::from_millis(2500);
/// The same for the second part, since one commit may be slow on a healthy controller.
const MIN_STALL: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(250);

pub(super) struct Watchdog {
    socket: PathBuf,
    /// `None` waits for ever.
    limit: Option<Duration>,
    /// The time since the first part of a ping's answer, and since the second.
    silence: Cell<Duration>,
    stall: Cell<Duration>,
    /// Why the last ping failed, if it did.
    failure: Cell<Option<String>>,
    has_announced: Cell<bool>,
}

impl Watchdog {
    pub(super) fn new(socket: PathBuf, limit: Option<Duration>) -> Self {
        let (silence, stall, failure, has_announced) = Default::default();
        Self { socket, limit, silence, stall, failure, has_announced }
    }

    /// Returns why the command should give up.
    pub(super) async fn until_hung(&self) -> String {
        tokio::select! {
            why = self.count_ticks() => why,
            never = self.ping_for_ever() => match never {},
        }
    }

    /// Says once that the command is waiting, unless it is about to give up.
    pub(super) fn announce(&self) {
        match self.limit {
            Some(limit) if limit <= MIN_SILENCE => {}
            Some(limit) => {
                self.say(&format!("waiting up to {} s for the controller", limit.as_secs()))
            }
            None => self.say("waiting for the controller"),
        }
    }

    fn say(&self, text: &str) {
        if !self.has_announced.replace(true) {
            print_diagnostic("crane", text);
        }
    }

    /// Ticks are counted instead of time, so a command that was itself suspended blames nobody.
    async fn count_ticks(&self) -> String {
        let limit = self.limit.unwrap_or(Duration::MAX);
        loop {
            sleep(TICK).await;
            let [silence, stall] = [&self.silence, &self.stall].map(|time| time.get() + TICK);
            self.silence.set(silence);
            self.stall.set(stall);
            if silence >= limit.max(MIN_SILENCE) {
                let silent = || format!("it has been silent for {} s", silence.as_secs());
                return self.failure.take().unwrap_or_else(silent);
            } else if stall >= limit.max(MIN_STALL) {
                return format!("it has finished no work for {} s", stall.as_secs());
            } else if silence >= ANNOUNCE_AFTER {
                self.announce();
            } else if stall >= MIN_SILENCE {
                self.say("the controller is running, but is slow to answer");
            }
        }
    }

    /// Pings go on while the second part of the oldest is awaited.
    async fn ping_for_ever(&self) -> std::convert::Infallible {
        let (mut client, mut oldest) = (None, None);
        loop {
            sleep(crane_process::jitter(PING_INTERVAL)).await;
            let answer = self.ping(&mut client).await;
            self.failure.set(answer.as_ref().err().map(RpcError::to_string));
            match answer {
                Ok(newest) => {
                    self.silence.take();
                    let replies = oldest.get_or_insert(newest);
                    if let Ok(reply) = timeout(TICK, replies.next()).await {
                        reply.is_ok().then(|| self.stall.take());
                        oldest = None;
                    }
                }
                // A controller that is too old for pings has still answered.
                Err(RpcError::Refused(_)) => drop((self.silence.take(), self.stall.take())),
                Err(_) => (client, oldest) = (None, None),
            }
        }
    }

    async fn ping(
        &self,
        client: &mut Option<ApiClient>,
    ) -> Result<ReplyStream<Acknowledgement>, RpcError> {
        match client {
            Some(client) => client.ping().await,
            none => none.insert(ApiClient::connect(&self.socket).await?).ping().await,
        }
    }
}

/// For work that reaches the controller without this host's socket, and has a timeout of its own.
pub(crate) async fn announce_if_slow<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    if let Ok(done) = timeout(ANNOUNCE_AFTER, &mut work).await {
        return done;
    }
    print_diagnostic("crane", "waiting for the controller");
    work.await
}
