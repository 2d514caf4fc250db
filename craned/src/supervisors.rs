//! Starts supervisors, and keeps a connection to each until it has gone.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use crane_model::{Cause, Frame, NodeName, Paths, Progress, Relay, StepKey, StepStatus, Verdict};
use crane_process::monotonic;
use crane_protos::{Codec, StepDir, socket};
use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::codec::Framed;
use tracing::warn;

use crate::cgroups::{self, Cgroups};
use crate::ledger::Event;
use crate::spool::{Remains, Spool};
use crate::sweep::Children;

/// Where to put orders for one supervisor. Dropping it closes the connection.
pub(crate) type Orders = UnboundedSender<Frame<Relay>>;

pub(crate) struct Supervisors {
    pub node: NodeName,
    pub paths: Paths,
    pub spool: Spool,
    pub cgroups: Cgroups,
    pub children: Children,
    pub events: UnboundedSender<Event>,
}

impl Supervisors {
    pub(crate) fn spawn(self: &Arc<Self>, launch: Frame<Relay>) -> Orders {
        let step = launch.body.order.step;
        let (orders, inbox) = unbounded_channel();
        orders.send(launch).ok();
        let this = Arc::clone(self);
        tokio::spawn(async move {
            match this.start(step).await {
                Ok(socket) => this.follow(step, Some(socket), inbox).await,
                Err(error) => this
                    .tell(Event::NeverStarted(step, format!("cannot start a supervisor: {error}"))),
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

    /// The connection is made first, so a supervisor always learns if craned dies before the launch.
    async fn start(&self, step: StepKey) -> io::Result<UnixStream> {
        let listener = self.spool.admit(step)?;
        self.cgroups.record(step, &self.spool.dir(step))?;
        let socket = socket::connect(&self.spool.dir(step).socket()).await?;
        // This path works even after an upgrade has replaced the executable.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("csupervisor").arg("--node").arg(self.node.as_str());
        command.arg("--step").arg(StepDir::name(step));
        command.arg("--spool").arg(self.spool.path());
        command.arg("--credentials").arg(self.paths.credentials());
        command
            .arg("--config")
            .arg(self.paths.config())
            .arg("--commands")
            .arg(self.paths.commands());
        self.children.spawn(command.stdin(OwnedFd::from(listener)))?;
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
                    format!("the supervisor did not start; see the log of craned on {node}"),
                );
            }
            Remains::Rebooted => (Cause::NodeFailure, format!("{node} rebooted")),
            Remains::Orphans(recorded) => {
                warn!(%step, "its supervisor died; killing what is left");
                self.children.sweep(&recorded).await;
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
