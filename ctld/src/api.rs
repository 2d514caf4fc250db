//! The gRPC service: which request goes where.

mod certificates;
mod confirm;
mod gate;
mod link;
mod listening;
mod origin;
mod port;
mod pulse;
mod queries;
mod traces;

use std::pin::Pin;
use std::sync::atomic::AtomicU32;

use crane_model::{
    Amendment, CertifyRequest, ChangeRequest, Config, JobRef, JobSubmission, Paths, Payload,
    Refusal, Removal, Selection, StepSubmission, SubmissionKey, TraceRequest,
};
use crane_protos::pb::controller_server::Controller;
use crane_protos::{Message, pb, to_status};
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status, Streaming};

use self::certificates::Registrar;
pub(crate) use self::listening::{authority, serve};
use self::origin::Origin;
use crate::core::Caller;
use crate::runtime::{self, Handle, Work};
use crate::store::Digested;

struct Service {
    owner: Handle,
    operator: u32,
    paths: Paths,
    /// `None` in a cluster of one host.
    registrar: Option<Registrar>,
    connections: AtomicU32,
}

type Answer<T> = Result<Response<T>, Status>;
type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

#[tonic::async_trait]
impl Controller for Service {
    type QueryJobsStream = Replies<pb::JobReport>;
    type WatchJobStream = Replies<pb::JobReport>;
    type WatchControllersStream = Replies<pb::Controllers>;
    type LinkStream = Replies<pb::ToNodeFrame>;

    async fn submit_job(&self, request: Request<pb::JobSubmission>) -> Answer<pb::Accepted> {
        let quota = gate::quota(&request)?;
        let (caller, JobSubmission { key, spec, payload }) = self.read(request).await?;
        // A trial is planned behind the whole queue, and a dependency is looked up in the history.
        let is_long = spec.is_trial || !spec.dependency.conditions.is_empty();
        let _turn = if is_long { Some(quota.long_turn().await) } else { None };
        self.submit(caller, key, Work::Job(Box::new(spec)), payload).await
    }

    async fn submit_step(&self, request: Request<pb::StepSubmission>) -> Answer<pb::Accepted> {
        let (caller, StepSubmission { key, job, run, spec, payload }) = self.read(request).await?;
        self.submit(caller, key, Work::Step { job, run, spec: Box::new(spec) }, payload).await
    }

    async fn select_jobs(&self, request: Request<pb::JobRef>) -> Answer<pb::Selection> {
        let quota = gate::quota(&request)?;
        let (caller, jobs): (_, JobRef) = self.read(request).await?;
        let _turn = if jobs.tasks.is_some() { Some(quota.long_turn().await) } else { None };
        answer(self.owner.act(move |cluster, _| cluster.select(caller, &jobs)).await)
    }

    async fn reserve(&self, request: Request<pb::ReservationRequest>) -> Answer<pb::Reservation> {
        let (caller, request) = self.read(request).await?;
        answer(
            self.owner.act(move |cluster, now| cluster.reserve_nodes(caller, request, now)).await,
        )
    }

    async fn update_nodes(&self, request: Request<pb::NodeUpdate>) -> Answer<pb::NodesUpdated> {
        let (caller, update) = self.read(request).await?;
        answer(self.owner.act(move |cluster, now| cluster.update_nodes(caller, update, now)).await)
    }

    async fn change_job(&self, request: Request<pb::ChangeRequest>) -> Answer<pb::Changed> {
        let (caller, request): (_, ChangeRequest) = self.read(request).await?;
        let (job, changed) = (request.job, confirm::change(&self.owner, caller, request).await);
        answer(queries::unless_unknown(&self.owner, job, changed).await)
    }

    async fn amend_job(&self, request: Request<pb::Amendment>) -> Answer<pb::Done> {
        let (caller, amendment): (_, Amendment) = self.read(request).await?;
        let job = amendment.job.job;
        let done = self.owner.act(move |cluster, now| cluster.amend(caller, &amendment, now)).await;
        answer(queries::unless_unknown(&self.owner, job, done).await)
    }

    async fn query_jobs(&self, request: Request<pb::JobQuery>) -> Answer<Self::QueryJobsStream> {
        let (quota, query) = (gate::quota(&request)?, self.read_query(request).await?);
        Ok(stream(queries::list(self.owner.clone(), quota, query).await))
    }

    async fn watch_job(&self, request: Request<pb::JobQuery>) -> Answer<Self::WatchJobStream> {
        let (quota, query) = (gate::quota(&request)?, self.read_query(request).await?);
        Ok(stream(queries::watch(self.owner.clone(), quota, query)))
    }

    async fn trace_job(&self, request: Request<pb::TraceRequest>) -> Answer<pb::Trace> {
        let _turn = gate::quota(&request)?.long_turn().await;

        let (caller, TraceRequest { job }) = self.read(request).await?;
        answer(traces::trace(&self.owner, caller, job).await)
    }

    async fn query_waits(&self, request: Request<pb::Selection>) -> Answer<pb::Waits> {
        let _turn = gate::quota(&request)?.long_turn().await;

        let Selection { jobs } = self.read_query(request).await?;
        answer(
            self.owner
                .look(move |cluster| cluster.waits(&jobs, jiff::Timestamp::now()))
                .await
                .flatten(),
        )
    }

    async fn query_cluster(&self, request: Request<pb::Nothing>) -> Answer<pb::ClusterReport> {
        let _turn = gate::quota(&request)?.long_turn().await;

        Origin::of(&request)?.may_look(&self.owner).await?;
        answer(self.owner.look(|cluster| cluster.report(jiff::Timestamp::now())).await)
    }

    async fn reconfigure(&self, request: Request<pb::Nothing>) -> Answer<pb::Done> {
        let _turn = gate::quota(&request)?.long_turn().await;

        let caller = Origin::of(&request)?.caller(&self.owner).await?;
        let path = self.paths.config().to_owned();
        let config = tokio::task::spawn_blocking(move || Config::load(&path)?.strictly()).await;
        let config = config.map_err(|error| Status::internal(error.to_string()))?;
        let config = config.map_err(|why| Status::invalid_argument(why.to_string()))?;
        answer(self.owner.act(move |cluster, now| cluster.reconfigure(caller, config, now)).await)
    }

    async fn invite(&self, request: Request<pb::InviteRequest>) -> Answer<pb::Invited> {
        let (caller, request) = self.read(request).await?;
        answer(self.registrar()?.invite(caller, request).await)
    }

    async fn query_hosts(&self, request: Request<pb::Nothing>) -> Answer<pb::Roster> {
        let _turn = gate::quota(&request)?.long_turn().await;

        Origin::of(&request)?.may_look(&self.owner).await?;
        answer(self.owner.look(|cluster| cluster.roster()).await)
    }

    async fn watch_controllers(
        &self,
        request: Request<pb::Nothing>,
    ) -> Answer<Self::WatchControllersStream> {
        Origin::of(&request)?.may_look(&self.owner).await?;
        let addresses = self.registrar.iter().flat_map(|own| own.controllers.clone()).collect();
        Ok(stream(pulse::beat(addresses).map(Ok)))
    }

    async fn remove_hosts(&self, request: Request<pb::Removal>) -> Answer<pb::Done> {
        let (caller, Removal { hosts }) = self.read(request).await?;
        answer(self.owner.act(move |cluster, now| cluster.remove_hosts(caller, &hosts, now)).await)
    }

    async fn renew(&self, request: Request<pb::CertifyRequest>) -> Answer<pb::HostCertificate> {
        let host = Origin::of(&request)?.host(&self.owner).await?;
        let CertifyRequest { key } = Message::from_form(request.into_inner())?;
        answer(self.registrar()?.certify_host(&host, &key).await)
    }

    async fn certify_crun(
        &self,
        request: Request<pb::CertifyRequest>,
    ) -> Answer<pb::CrunCertificate> {
        let origin = Origin::of(&request)?;
        let (caller, CertifyRequest { key }) = self.read(request).await?;
        answer(self.registrar()?.certify_crun(caller, origin, &key).await)
    }

    async fn link(
        &self,
        request: Request<Streaming<pb::FromNodeFrame>>,
    ) -> Answer<Self::LinkStream> {
        let certified = Origin::of(&request)?.node(&self.owner, self.operator).await?;
        Ok(stream(link::open(
            self.owner.clone(),
            &self.connections,
            certified,
            request.into_inner(),
        )))
    }
}

impl Service {
    /// For what is done in the caller's name.
    async fn read<T: Message>(&self, request: Request<T::Form>) -> Result<(Caller, T), Status> {
        let caller = Origin::of(&request)?.caller(&self.owner).await?;
        Ok((caller, T::from_form(request.into_inner())?))
    }

    /// For what anyone may see.
    async fn read_query<T: Message>(&self, request: Request<T::Form>) -> Result<T, Status> {
        Origin::of(&request)?.may_look(&self.owner).await?;
        Ok(T::from_form(request.into_inner())?)
    }

    fn registrar(&self) -> Result<&Registrar, Status> {
        self.registrar.as_ref().ok_or_else(|| {
            Status::failed_precondition("this cluster is one host (`crane init` lets others join)")
        })
    }

    async fn submit(
        &self,
        caller: Caller,
        key: SubmissionKey,

        work: Work,
        payload: Payload,
    ) -> Answer<pb::Accepted> {
        let checked = match &work {
            Work::Job(spec) => spec.check_bounds(),
            Work::Step { spec, .. } => spec.check_bounds(),
        };
        checked.and(payload.check_bounds()).map_err(|why| to_status(Refusal::Invalid(why.0)))?;
        let payload = Digested::new(payload);
        let parent = if let Work::Step { job, .. } = work { Some(job) } else { None };
        let accepted = self
            .owner
            .ask(|reply| runtime::Request::Submit { caller, key, work, payload, reply })
            .await;
        answer(match parent {
            Some(job) => queries::unless_unknown(&self.owner, job, accepted).await,
            None => accepted,
        })
    }
}

fn answer<T: Message>(result: Result<T, Refusal>) -> Answer<T::Form> {
    result.map(|answer| Response::new(answer.to_form())).map_err(to_status)
}

fn stream<T: Message>(
    replies: impl Stream<Item = Result<T, Refusal>> + Send + 'static,
) -> Response<Replies<T::Form>> {
    Response::new(Box::pin(
        replies.map(|reply| reply.map(|reply| reply.to_form()).map_err(to_status)),
    ))
}
