//! Starts supervisors, and keeps a connection to each until it has exited. Every step ends with a
//! result, whether its supervisor finishes, dies or never starts.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use crane_model::job::{EndReason, ExitInfo};
use crane_model::step::{StepKey, StepProgress};
use crane_model::wire::{Frame, StepAction, StepStatus, StepSummary, SupervisorCommand};
use crane_process::Process;
use crane_protos::{Codec, StepDir, socket};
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
use super::{launch_faults, trial};
use crate::node::Node;
use crate::reconciler::Event;
use crate::spool::{StepPayload, is_too_large};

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

    pub(crate) fn spawn(
        self: &Arc<Self>,
        launch: Frame<SupervisorCommand>,
        payload: StepPayload,
    ) -> CommandSender {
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
            let mut recorded = this.record(step, summary);
            if recorded.is_ok()
                && let Err((what, error)) = payload.link_into(&this.node.spool.dir(step))
            {
                if is_too_large(&error) {
                    let why = format!("cannot write the {what} to the spool: {error}");
                    let failure = ExitInfo::without_exit(EndReason::LaunchFailure, why);
                    return this.node.send_event(Event::NeverStarted(step, failure));
                }
                recorded = Err(error);
            }
            let mut failure = match recorded {
                Err(error) => launch_faults::spool_failed(&this.node, step, error),
                Ok(listener) => match this.start(step, listener).await {
                    Ok(started) => return this.follow(step, Some(started), inbox).await,
                    Err(error) => {
                        let why = format!("cannot start a supervisor: {error}");
                        launch_faults::node_failed(&this.node, why)
                    }
                },
            };
            // A controller of the first release goes by the cause alone.
            if is_primary {
                failure.cause = EndReason::NodeFailure;
            }
            this.node.send_event(Event::NeverStarted(step, failure));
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

    /// Makes a trial launch with a new fork server, since the last may have been the fault. The error is
    /// the reason for a failed health check.
    pub(crate) async fn check_recovery(&self) -> Result<(), String> {
        self.fork_server.lock().await.retire();
        self.trial().await
    }

    async fn trial(&self) -> Result<(), String> {
        trial::run(&self.node, self.cgroups.own(), &self.fork_server).await
    }

    /// The connection is made first, so a supervisor always learns if craned dies before the launch.
    async fn start(
        &self,
        step: StepKey,
        listener: UnixListener,
    ) -> io::Result<(UnixStream, Process)> {
        let socket = socket::connect(&self.node.spool.dir(step).socket()).await?;
        let (name, mut fork_server) = (StepDir::name(step), self.fork_server.lock().await);
        Ok((socket, fork_server.request(&name, listener.as_fd(), &self.node.children).await?))
    }

    /// Stays connected for as long as the supervisor listens, and then recovers the step's result.
    /// `started` has the first connection and the fork server, if this craned launched the step.
    async fn follow(
        &self,
        step: StepKey,
        started: Option<(UnixStream, Process)>,
        mut inbox: UnboundedReceiver<Frame<SupervisorCommand>>,
    ) {
        let ((mut socket, fork_server), mut has_result) = (started.unzip(), false);
        loop {
            let connection = match socket.take() {
                Some(socket) => Some(socket),
                None => reconnect(&self.node.spool, step).await,
            };
            let Some(socket) = connection else { break };
            match self.exchange_frames(step, socket, &mut inbox, &mut has_result).await {
                ClosedBy::Craned => return,
                ClosedBy::Supervisor => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
        // A step that was removed has no directory, which would look like a failed start.
        if has_result || inbox.is_closed() {
            return;
        }
        let mut event = recover_result(&self.node, step).await;
        match (&mut event, fork_server) {
            (Event::NeverStarted(_, failure), Some(fork_server)) if !fork_server.is_alive() => {
                *failure = launch_faults::node_failed(&self.node, "the fork server died".into());
            }
            (Event::NeverStarted(_, info), Some(_))
            | (Event::Status(_, StepStatus { progress: StepProgress::Finished(info), .. }), _) => {
                launch_faults::confirm(&self.node, info, self.trial()).await;
            }
            _ => {}
        }
        self.node.send_event(event);
    }

    async fn exchange_frames(
        &self,
        step: StepKey,
        socket: UnixStream,
        inbox: &mut UnboundedReceiver<Frame<SupervisorCommand>>,
        has_result: &mut bool,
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
                    Some(Ok(Frame { body: mut status, .. })) => {
                        if let StepProgress::Finished(info) = &mut status.progress
                            && !std::mem::replace(has_result, true)
                        {
                            launch_faults::confirm(&self.node, info, self.trial()).await;
                        }
                        self.node.send_event(Event::Status(step, status));
                    }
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
