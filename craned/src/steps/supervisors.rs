//! Starts supervisors, and keeps a connection to each until it has gone.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use crane_model::{
    Action, Cause, Frame, FromNode, NodeName, Progress, Relay, StepKey, StepStatus, Verdict,
};
use crane_process::monotonic;
use crane_protos::{Codec, socket};
use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Mutex, Notify};
use tokio_util::codec::Framed;
use tracing::warn;

use crate::children::Children;
use crate::reconciler::Event;
use crate::spool::{self, Remains, Spool};
use crate::steps::cgroups::{self, Cgroups};
use crate::steps::fork_server::Nursery;

/// Where to put orders for one supervisor. Dropping it closes the connection.
pub(crate) type Orders = UnboundedSender<Frame<Relay>>;

pub(crate) struct Supervisors {
    pub node: NodeName,
    pub spool: Spool,
    pub cgroups: Cgroups,
    pub children: Children,
    pub nursery: Mutex<Nursery>,
    pub events: UnboundedSender<Event>,
    /// Tells the health check that the spool has refused a step.
    pub spool_failed: Notify,
}

impl Supervisors {
    pub(crate) fn spawn(self: &Arc<Self>, launch: Frame<Relay>) -> Orders {
        let step = launch.body.order.step;
        let is_primary =
            matches!(&launch.body.order.action, Action::Launch(launch) if launch.role.is_primary());
        let (orders, inbox) = unbounded_channel();
        orders.send(launch).ok();
        let this = Arc::clone(self);
        tokio::spawn(async move {
            let listener = match this.record(step) {
                Ok(listener) => listener,
                Err(error) => return this.turn_away(step, is_primary, error),
            };
            match this.start(step, listener).await {
                Ok(socket) => this.follow(step, Some(socket), inbox).await,
                Err(error) => {
                    let why = format!("cannot start a supervisor: {error}");
                    this.tell(Event::NeverStarted(step, Cause::LaunchFailure, why));
                }
            }
        });
        orders
    }

    /// Takes up a step that an earlier craned recorded.
    pub(crate) fn adopt(self: &Arc<Self>, step: StepKey) -> Orders {
        let (orders, inbox) = unbounded_channel();
        let this = Arc::clone(self);
        tokio::spawn(async move { this.follow(step, None, inbox).await });
        orders
    }

    fn record(&self, step: StepKey) -> io::Result<UnixListener> {
        let listener = self.spool.admit(step)?;
        self.cgroups.record(step, &self.spool).map(|()| listener)
    }

    /// The node is drained first, or it would fail the whole queue one job after another. A job that
    /// had yet to start is then requeued, and one that is running loses only the step.
    fn turn_away(&self, step: StepKey, is_primary: bool, error: io::Error) {
        let complaint = spool::complaint(error);
        let why = format!("{} {complaint}", self.node);
        self.tell(Event::ForController(FromNode::HealthChecked { failure: Some(complaint) }));
        self.spool_failed.notify_one();
        let cause = if is_primary { Cause::NodeFailure } else { Cause::LaunchFailure };
        self.tell(Event::NeverStarted(step, cause, why));
    }

    /// The connection is made first, so a supervisor always learns if craned dies before the launch.
    async fn start(&self, step: StepKey, listener: UnixListener) -> io::Result<UnixStream> {
        let socket = socket::connect(&self.spool.dir(step).socket()).await?;
        self.nursery.lock().await.ask(step, listener, &self.children).await?;
        Ok(socket)
    }

    async fn follow(
        &self,
        step: StepKey,
        mut socket: Option<UnixStream>,
        mut inbox: UnboundedReceiver<Frame<Relay>>,
    ) {
        let path = self.spool.dir(step).socket();
        loop {
            let connection = match socket.take() {
                Some(socket) => Ok(socket),
                None => socket::connect(&path).await,
            };
            match connection {
                Ok(socket) => match self.converse(step, socket, &mut inbox).await {
                    Parting::Forgotten => return,
                    Parting::Closed => {}
                },
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::ConnectionRefused | ErrorKind::NotFound
                    ) =>
                {
                    break;
                }
                Err(error) => warn!(%step, "cannot reach its supervisor: {error}"),
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        // A step that was forgotten has no folder, which must not be taken for a failed start.
        if !inbox.is_closed() {
            self.tell(self.inquest(step).await);
        }
    }

    async fn converse(
        &self,
        step: StepKey,
        socket: UnixStream,
        inbox: &mut UnboundedReceiver<Frame<Relay>>,
    ) -> Parting {
        let mut frames = Framed::new(socket, Codec::<Frame<StepStatus>>::default());
        loop {
            tokio::select! {
                order = inbox.recv() => match order {
                    // A failure shows below, after any status that is still to be read.
                    Some(order) => drop(frames.send(order).await),
                    None => return Parting::Forgotten,
                },
                frame = frames.next() => match frame {
                    Some(Ok(frame)) => self.tell(Event::Status(step, frame.body)),
                    _ => return Parting::Closed,
                },
            }
        }
    }

    async fn inquest(&self, step: StepKey) -> Event {
        let node = &self.node;
        let remains = self.spool.remains(step);
        let used = match remains {
            Remains::Result(_) | Remains::Rebooted => None,
            _ => cgroups::clear(step, &self.spool.dir(step)).await,
        };
        let (cause, detail) = match remains {
            Remains::Result(status) => return Event::Status(step, status),
            Remains::NeverStarted => {
                return Event::NeverStarted(
                    step,
                    Cause::LaunchFailure,
                    format!("the supervisor did not start; see the log of craned on {node}"),
                );
            }
            Remains::Rebooted => (Cause::NodeFailure, format!("{node} rebooted")),
            Remains::Orphans(recorded) => {
                warn!(%step, "its supervisor died; killing what is left");
                self.children.sweep(&recorded, || self.spool.supervisors()).await;
                (Cause::SupervisorLost, format!("the supervisor on {node} died"))
            }
        };
        let progress = Progress::Finished(Verdict { used, ..Verdict::without_exit(cause, detail) });
        Event::Status(step, StepStatus { progress, timing: None, taken: monotonic() })
    }

    fn tell(&self, event: Event) {
        self.events.send(event).ok();
    }
}

enum Parting {
    Forgotten,
    Closed,
}
