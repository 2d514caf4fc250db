//! Starts supervisors, and keeps a connection to each until it has exited. Every step ends with a
//! result, whether its supervisor finishes, dies or never starts.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use crane_model::job::EndReason;
use crane_model::step::StepKey;
use crane_model::wire::{Frame, FromNode, StepAction, StepStatus, StepSummary, SupervisorCommand};
use crane_protos::{Codec, socket};
use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::codec::Framed;

use super::cgroups::Cgroups;
use super::fork_server::ForkServer;
use super::reconnect::reconnect;
use super::recovery::recover_result;
use super::summaries;
use crate::node::Node;
use crate::reconciler::Event;
use crate::spool;

/// Takes the commands for one supervisor. Dropping it closes the connection.
pub(crate) type CommandSender = UnboundedSender<Frame<SupervisorCommand>>;

pub(crate) struct Supervisors {
    node: Arc<Node>,
    cgroups: Cgroups,
    fork_server: Mutex<ForkServer>,
}

impl Supervisors {
    pub(crate) fn new(node: Arc<Node>, cgroups: Cgroups, fork_server: ForkServer) -> Self {
        Self { node, cgroups, fork_server: fork_server.into() }
    }

    pub(crate) fn spawn(self: &Arc<Self>, launch: Frame<SupervisorCommand>) -> CommandSender {
        let (step, action) = (launch.body.order.step, &launch.body.order.action);
        let is_primary = matches!(action, StepAction::Launch(launch) if launch.role.is_primary());
        let summary = match action {
            StepAction::Launch(launch) => StepSummary::new(step, launch, &self.node.name),
            _ => None,
        };
        let (commands, inbox) = unbounded_channel();
        commands.send(launch).ok();
        let this = Arc::clone(self);
        tokio::spawn(async move {
            let listener = match this.record(step, summary) {
                Ok(listener) => listener,
                Err(error) => return this.spool_failed(step, is_primary, error),
            };
            match this.start(step, listener).await {
                Ok(socket) => this.follow(step, Some(socket), inbox).await,
                Err(error) => {
                    let why = format!("cannot start a supervisor: {error}");
                    this.node.send_event(Event::NeverStarted(step, EndReason::LaunchFailure, why));
                }
            }
        });
        commands
    }

    /// Reconnects to a step that an earlier craned recorded.
    pub(crate) fn adopt(self: &Arc<Self>, step: StepKey) -> CommandSender {
        let (commands, inbox) = unbounded_channel();
        let this = Arc::clone(self);
        tokio::spawn(async move { this.follow(step, None, inbox).await });
        commands
    }

    fn record(&self, step: StepKey, summary: Option<StepSummary>) -> io::Result<UnixListener> {
        let listener = self.node.spool.add_step(step)?;
        summary.map(|summary| summaries::write(&self.node.spool, &summary)).transpose()?;
        self.cgroups.record(step, &self.node.spool).map(|()| listener)
    }

    /// The node is drained first, or it would fail the whole queue one job after another. A job that
    /// has not started is then requeued, and a running job loses only this step.
    fn spool_failed(&self, step: StepKey, is_primary: bool, error: io::Error) {
        let failure = spool::describe_failure(error);
        let why = format!("{} {failure}", self.node.name);
        self.node.tell_controller(FromNode::HealthChecked { failure: Some(failure) });
        self.node.spool_failed.notify_one();
        let cause = if is_primary { EndReason::NodeFailure } else { EndReason::LaunchFailure };
        self.node.send_event(Event::NeverStarted(step, cause, why));
    }

    /// The connection is made first, so a supervisor always learns if craned dies before the launch.
    async fn start(&self, step: StepKey, listener: UnixListener) -> io::Result<UnixStream> {
        let socket = socket::connect(&self.node.spool.dir(step).socket()).await?;
        self.fork_server.lock().await.start_supervisor(step, listener, &self.node.children).await?;
        Ok(socket)
    }

    /// Stays connected for as long as the supervisor listens, and then recovers the step's result.
    async fn follow(
        &self,
        step: StepKey,
        mut socket: Option<UnixStream>,
        mut inbox: UnboundedReceiver<Frame<SupervisorCommand>>,
    ) {
        loop {
            let connection = match socket.take() {
                Some(socket) => Some(socket),
                None => reconnect(&self.node.spool, step).await,
            };
            let Some(socket) = connection else { break };
            match self.exchange_frames(step, socket, &mut inbox).await {
                ClosedBy::Craned => return,
                ClosedBy::Supervisor => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
        // A step that was removed has no directory, which would look like a failed start.
        if !inbox.is_closed() {
            self.node.send_event(recover_result(&self.node, step).await);
        }
    }

    async fn exchange_frames(
        &self,
        step: StepKey,
        socket: UnixStream,
        inbox: &mut UnboundedReceiver<Frame<SupervisorCommand>>,
    ) -> ClosedBy {
        let mut frames = Framed::new(socket, Codec::<Frame<StepStatus>>::default());
        loop {
            tokio::select! {
                command = inbox.recv() => match command {
                    // If this fails, so does reading, after any status that is still unread.
                    Some(command) => drop(frames.send(command).await),
                    None => return ClosedBy::Craned,
                },
                frame = frames.next() => match frame {
                    Some(Ok(frame)) => self.node.send_event(Event::Status(step, frame.body)),
                    _ => return ClosedBy::Supervisor,
                },
            }
        }
    }
}

enum ClosedBy {
    /// The step has been removed from the spool.
    Craned,
    Supervisor,
}
