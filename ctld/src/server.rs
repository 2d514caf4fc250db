//! The gRPC service: who is calling, and which request goes where.

mod confirm;
mod link;
mod pulse;
mod queries;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::pin::Pin;
use std::sync::atomic::AtomicU32;

use anyhow::Context;
use crane_model::{
    JobSubmission, LARGEST_SCRIPT, Payload, Printable, Refusal, StepSubmission, SubmissionKey, User,
};
use crane_protos::pb::controller_server::{Controller, ControllerServer};
use crane_protos::{LARGEST_MESSAGE, Message, pb, socket, to_status};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::wrappers::UnixListenerStream;
use tokio_stream::{Stream, StreamExt};
use tonic::transport::server::UdsConnectInfo;
use tonic::{Request, Response, Status, Streaming};

use crate::cluster::Caller;
use crate::owner::{self, Handle, Work};
use crate::store::Digested;

const LARGEST_ENVIRONMENT: usize = 4 << 20;
/// What Linux allows a command line, about.
const LARGEST_SPEC: usize = 2 << 20;

pub(crate) async fn serve(path: &Path, owner: Handle, operator: u32) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener =
        socket::listen(path).with_context(|| format!("cannot listen at {}", Printable(path)))?;
    // Each call is checked against its caller, so anyone who can reach the socket may connect.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    listener.set_nonblocking(true)?;
    let connections = UnixListenerStream::new(UnixListener::from_std(listener)?);

    let service = Service { owner, operator, connections: AtomicU32::new(0) };
    let service = ControllerServer::new(service).max_decoding_message_size(LARGEST_MESSAGE);
    tokio::select! {
        result = tonic::transport::Server::builder().serve_with_incoming(service, connections) => Ok(result?),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

struct Service {
    owner: Handle,
    operator: u32,
    connections: AtomicU32,
}

type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

#[tonic::async_trait]
impl Controller for Service {
    type QueryJobsStream = Replies<pb::JobReport>;
    type WatchJobStream = Replies<pb::JobReport>;
    type LinkStream = Replies<pb::ToNodeFrame>;

    async fn submit_job(
        &self,
        request: Request<pb::JobSubmission>,
    ) -> Result<Response<pb::Accepted>, Status> {
        let (caller, JobSubmission { key, spec, payload }) = self.read(request)?;
        self.submit(caller, key, spec.to_bytes().len(), Work::Job(Box::new(spec)), payload).await
    }

    async fn submit_step(
        &self,
        request: Request<pb::StepSubmission>,
    ) -> Result<Response<pb::Accepted>, Status> {
        let (caller, StepSubmission { key, job, run, spec, payload }) = self.read(request)?;
        self.submit(
            caller,
            key,
            spec.to_bytes().len(),
            Work::Step { job, run, spec: Box::new(spec) },
            payload,
        )
        .await
    }

    async fn select_jobs(
        &self,
        request: Request<pb::JobRef>,
    ) -> Result<Response<pb::Selection>, Status> {
        let (caller, jobs) = self.read(request)?;
        answer(self.owner.ask(|reply| owner::Request::Select { caller, jobs, reply }).await)
    }

    async fn reserve(
        &self,
        request: Request<pb::ReservationRequest>,
    ) -> Result<Response<pb::Reservation>, Status> {
        let (caller, request) = self.read(request)?;
        answer(
            self.owner
                .ask(|reply| owner::Request::Reserve { caller, request: Box::new(request), reply })
                .await,
        )
    }

    async fn update_nodes(
        &self,
        request: Request<pb::NodeUpdate>,
    ) -> Result<Response<pb::NodesUpdated>, Status> {
        let (caller, update) = self.read(request)?;
        answer(self.owner.ask(|reply| owner::Request::UpdateNodes { caller, update, reply }).await)
    }

    async fn change_job(
        &self,
        request: Request<pb::ChangeRequest>,
    ) -> Result<Response<pb::Changed>, Status> {
        let (caller, request) = self.read(request)?;
        answer(confirm::change(&self.owner, caller, request).await)
    }

    async fn query_jobs(
        &self,
        request: Request<pb::JobQuery>,
    ) -> Result<Response<Self::QueryJobsStream>, Status> {
        Ok(stream(queries::list(self.owner.clone(), self.read(request)?.1)))
    }

    async fn watch_job(
        &self,
        request: Request<pb::JobQuery>,
    ) -> Result<Response<Self::WatchJobStream>, Status> {
        Ok(stream(queries::watch(self.owner.clone(), self.read(request)?.1)))
    }

    async fn query_cluster(
        &self,
        request: Request<pb::Nothing>,
    ) -> Result<Response<pb::ClusterReport>, Status> {
        self.caller(&request)?;
        answer(self.owner.look(|cluster| cluster.report(jiff::Timestamp::now())).await)
    }

    async fn link(
        &self,
        request: Request<Streaming<pb::FromNodeFrame>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        if self.caller(&request)?.uid != self.operator {
            return Err(Status::permission_denied(
                "craned must run as the same user as the controller",
            ));
        }
        Ok(stream(link::open(self.owner.clone(), &self.connections, request.into_inner())))
    }
}

impl Service {
    /// A controller that is not root can run jobs only as its own user, so it serves nobody else.
    fn caller<T>(&self, request: &Request<T>) -> Result<User, Status> {
        let peer = request
            .extensions()
            .get::<UdsConnectInfo>()
            .and_then(|connection| connection.peer_cred);
        let caller = peer.map(|peer| User { uid: peer.uid(), gid: peer.gid() });
        caller.filter(|caller| self.operator == 0 || caller.uid == self.operator).ok_or_else(|| {
            Status::permission_denied(format!(
                "this cluster serves only the user with uid {}",
                self.operator
            ))
        })
    }

    fn read<T: Message>(&self, request: Request<T::Form>) -> Result<(Caller, T), Status> {
        let caller = self.caller(&request)?.into();
        Ok((
            caller,
            T::from_form(request.into_inner())
                .map_err(|error| Status::invalid_argument(error.to_string()))?,
        ))
    }

    async fn submit(
        &self,
        caller: Caller,
        key: SubmissionKey,
        spec_size: usize,
        work: Work,
        payload: Payload,
    ) -> Result<Response<pb::Accepted>, Status> {
        for (what, size, most) in [
            ("script", payload.script.len(), LARGEST_SCRIPT),
            ("environment", payload.environment.len(), LARGEST_ENVIRONMENT),
            ("command line", spec_size, LARGEST_SPEC),
        ] {
            if size > most {
                return Err(Status::invalid_argument(format!(
                    "the {what} has {size} bytes, and the most is {} MiB",
                    most >> 20
                )));
            }
        }
        let payload = Digested::new(payload);
        answer(
            self.owner
                .ask(|reply| owner::Request::Submit { caller, key, work, payload, reply })
                .await,
        )
    }
}

fn answer<T: Message>(result: Result<T, Refusal>) -> Result<Response<T::Form>, Status> {
    result.map(|answer| Response::new(answer.to_form())).map_err(to_status)
}

fn stream<T: Message>(
    replies: impl Stream<Item = Result<T, Refusal>> + Send + 'static,
) -> Response<Replies<T::Form>> {
    Response::new(Box::pin(
        replies.map(|reply| reply.map(|reply| reply.to_form()).map_err(to_status)),
    ))
}
