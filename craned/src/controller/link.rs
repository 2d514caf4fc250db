//! The node's link to the controller, which reconnects with backoff and jitter whenever it breaks.

use std::time::Duration;

use crane_model::api::ErrorClass;
use crane_model::wire::{Frame, FromNode, ToNode};
use crane_process::jitter;
use crane_protos::{ReplyStream, RpcError};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tracing::info;

use super::log_dedup::LogDedup;
use super::route::Route;
use super::standbys;
use crate::reconciler::Event;

const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(500);

struct Connection {
    frames: UnboundedSender<Frame<FromNode>>,
    replies: ReplyStream<Frame<ToNode>>,
    /// On a joined host, this has one task, which ends when the controller goes silent.
    leader_watch: JoinSet<Result<(), RpcError>>,
}

impl Connection {
    async fn next(&mut self) -> Result<Option<Frame<ToNode>>, RpcError> {
        tokio::select! {
            biased;
            frame = self.replies.next() => frame,
            Some(Ok(Err(lost @ RpcError::Lost(_)))) = self.leader_watch.join_next() => Err(lost),
        }
    }
}

type Dialling = std::pin::Pin<Box<dyn Future<Output = Result<Connection, RpcError>>>>;

pub(crate) struct ControllerLink {
    route: Route,
    state: State,
    pause: Duration,
    errors: LogDedup,
    /// [`Event::RemovedFromCluster`] has been returned since the last welcome.
    was_removed: bool,
}

enum State {
    Dialling(Dialling),
    Up { connection: Box<Connection>, since: Instant },
}

impl ControllerLink {
    pub(crate) fn new(route: Route) -> Self {
        let state = State::Dialling(Box::pin(dial(route.clone(), Duration::ZERO)));
        Self { route, state, pause: MIN_PAUSE, errors: LogDedup::default(), was_removed: false }
    }

    /// Dropping the future loses no event.
    pub(crate) async fn next(&mut self) -> Event {
        let error = match &mut self.state {
            State::Dialling(dialling) => match dialling.await {
                Ok(connection) => {
                    self.state =
                        State::Up { connection: Box::new(connection), since: Instant::now() };
                    return Event::Connected;
                }
                Err(error) => Some(error),
            },
            State::Up { connection, .. } => match connection.next().await {
                Ok(Some(frame)) => {
                    if matches!(frame.body, ToNode::Welcome { .. }) {
                        info!(epoch = frame.envelope.epoch, "connected to the controller");
                        self.was_removed = false;
                    }
                    return Event::Received(frame);
                }
                ending => ending.err(),
            },
        };
        self.disconnect(match &error {
            None => "the controller closed the connection".to_owned(),
            Some(RpcError::Unreachable(why)) => format!("cannot reach the controller: {why}"),
            Some(error) => error.to_string(),
        });
        if error.is_some_and(|error| self.means_removal(&error)) && !self.was_removed {
            self.was_removed = true;
            return Event::RemovedFromCluster;
        }
        Event::Disconnected
    }

    /// Whether the error says that the node has left the configuration, or that the host was removed.
    fn means_removal(&self, error: &RpcError) -> bool {
        let RpcError::Refused(error) = error else { return false };
        matches!(
            (error.code.class(), &self.route),
            (ErrorClass::NotFound, _) | (ErrorClass::Forbidden, Route::Remote(_))
        )
    }

    /// A frame may be lost with its connection, since the next inventory repeats what matters.
    pub(crate) fn send(&self, frame: Frame<FromNode>) {
        if let State::Up { connection, .. } = &self.state {
            connection.frames.send(frame).ok();
        }
    }

    pub(crate) fn disconnect(&mut self, why: String) {
        if matches!(self.state, State::Up { since, .. } if since.elapsed() > MAX_PAUSE) {
            self.pause = MIN_PAUSE;
            self.errors.clear();
        }
        self.errors.warn(why);
        self.state = State::Dialling(Box::pin(dial(self.route.clone(), jitter(self.pause))));
        self.pause = MAX_PAUSE.min(self.pause * 2);
    }
}

async fn dial(route: Route, after: Duration) -> Result<Connection, RpcError> {
    tokio::time::sleep(after).await;
    let (frames, outgoing) = unbounded_channel();
    let mut client = route.connect().await?;
    let replies = client.link(UnboundedReceiverStream::new(outgoing)).await?;
    let mut leader_watch = JoinSet::new();
    if let Route::Remote(remote) = route {
        leader_watch.spawn(async move { standbys::watch(client, &remote).await });
    }
    Ok(Connection { frames, replies, leader_watch })
}
