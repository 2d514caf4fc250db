//! The connection to the controller, made again whenever it breaks.

use std::time::Duration;

use crane_model::{Frame, FromNode, Refusal, ToNode};
use crane_protos::{CallError, Replies};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tracing::info;

use crate::controller::log_dedup::Troubles;
use crate::controller::route::Route;
use crate::controller::standbys;
use crate::reconciler::Event;

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

struct Connection {
    frames: UnboundedSender<Frame<FromNode>>,
    replies: Replies<Frame<ToNode>>,
    /// On a joined host, its one task ends when the controller falls silent.
    follower: JoinSet<Result<(), CallError>>,
}

impl Connection {
    async fn next(&mut self) -> Result<Option<Frame<ToNode>>, CallError> {
        tokio::select! {
            biased;
            frame = self.replies.next() => frame,
            Some(Ok(Err(lost @ CallError::Lost(_)))) = self.follower.join_next() => Err(lost),
        }
    }
}

type Dialling = std::pin::Pin<Box<dyn Future<Output = Result<Connection, CallError>>>>;

pub(crate) struct Uplink {
    route: Route,
    state: State,
    pause: Duration,
    troubles: Troubles,
    /// [`Event::RemovedFromCluster`] has been given since the last welcome.
    is_disowned: bool,
}

enum State {
    Dialling(Dialling),
    Up { connection: Box<Connection>, since: Instant },
}

impl Uplink {
    pub(crate) fn new(route: Route) -> Self {
        let state = State::Dialling(Box::pin(dial(route.clone(), Duration::ZERO)));
        Self {
            route,
            state,
            pause: SHORTEST_PAUSE,
            troubles: Troubles::default(),
            is_disowned: false,
        }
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
                        self.is_disowned = false;
                    }
                    return Event::Received(frame);
                }
                ending => ending.err(),
            },
        };
        self.hang_up(match &error {
            None => "the controller closed the connection".to_owned(),
            Some(CallError::Unreachable(why)) => format!("cannot reach the controller: {why}"),
            Some(error) => error.to_string(),
        });
        if error.is_some_and(|error| self.disowns(&error)) && !self.is_disowned {
            self.is_disowned = true;
            return Event::RemovedFromCluster;
        }
        Event::Disconnected
    }

    /// Whether it says that the node has left the configuration, or that the host was removed.
    fn disowns(&self, error: &CallError) -> bool {
        matches!(
            (error, &self.route),
            (CallError::Refused(Refusal::NotFound(_)), _)
                | (CallError::Refused(Refusal::Forbidden(_)), Route::Remote(_))
        )
    }

    /// A frame that is lost with its connection is made good by the next inventory.
    pub(crate) fn send(&self, frame: Frame<FromNode>) {
        if let State::Up { connection, .. } = &self.state {
            connection.frames.send(frame).ok();
        }
    }

    pub(crate) fn hang_up(&mut self, why: String) {
        if matches!(self.state, State::Up { since, .. } if since.elapsed() > LONGEST_PAUSE) {
            self.pause = SHORTEST_PAUSE;
            self.troubles.clear();
        }
        self.troubles.note(why);
        self.state = State::Dialling(Box::pin(dial(self.route.clone(), self.pause)));
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
    }
}

async fn dial(route: Route, after: Duration) -> Result<Connection, CallError> {
    tokio::time::sleep(after).await;
    let (frames, outgoing) = unbounded_channel();
    let mut client = route.connect().await?;
    let replies = client.link(UnboundedReceiverStream::new(outgoing)).await?;
    let mut follower = JoinSet::new();
    if let Route::Remote(remote) = route {
        follower.spawn(async move { standbys::follow(client, &remote.paths.controllers()).await });
    }
    Ok(Connection { frames, replies, follower })
}
