//! The client of release 0.1.0, whose errors have no code. It wraps [`ApiClient`], and gains no RPCs.
#![allow(deprecated)]

use std::io;
use std::path::Path;

use crane_model::Refusal;
use crane_model::api::{
    Accepted, Acknowledgement, ApiError, CertificateRequest, ChangeRequest, Changed, ClusterReport,
    ControllerAddresses, CrunCertificate, ErrorClass, HostCertificate, IssuedJoinToken, JobQuery,
    JobReport, JobSelection, JobSubmission, JobUpdate, JoinRequest, JoinTokenRequest, JoinedHosts,
    NodeUpdate, NodesUpdated, PendingDetails, RemoveHostsRequest, ReservationRequest,
    StepSubmission, Trace, TraceRequest,
};
use crane_model::job::JobRef;
use crane_model::resources::Reservation;
use crane_model::wire::{Frame, FromNode, ToNode};
use tokio_stream::Stream;
use tonic::Status;

use crate::client::{ApiClient, Connection, ReplyStream, RpcError};
use crate::status::error_status;
use crate::{Malformed, Message};

#[deprecated(note = "use `RpcError`")]
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// Nothing was sent.
    #[error(transparent)]
    Unreachable(io::Error),
    /// The request may or may not have taken effect.
    #[error("lost the connection to the controller: {0}")]
    Lost(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl From<RpcError> for CallError {
    fn from(error: RpcError) -> Self {
        match error {
            RpcError::Unreachable(why) => Self::Unreachable(why),
            RpcError::Lost(why) => Self::Lost(why),
            RpcError::Refused(error) => Self::Refused(error.into()),
            RpcError::Malformed(why) => Self::Malformed(why),
        }
    }
}

impl From<Status> for CallError {
    fn from(status: Status) -> Self {
        RpcError::from(status).into()
    }
}

#[deprecated(note = "use `error_status`")]
pub fn to_status(refusal: Refusal) -> Status {
    let (class, message) = match refusal {
        Refusal::Invalid(message) => (ErrorClass::Invalid, message),
        Refusal::NotFound(message) => (ErrorClass::NotFound, message),
        Refusal::Forbidden(message) => (ErrorClass::Forbidden, message),
        Refusal::WrongState(message) => (ErrorClass::WrongState, message),
        Refusal::TooLate(message) => (ErrorClass::TooLate, message),
        Refusal::Failed(message) => (ErrorClass::Failed, message),
    };
    let mut status = error_status(ApiError::new(class.general_code(), message));
    // With no code, a client infers a precise one from the message.
    status.metadata_mut().clear();
    status
}

#[deprecated(note = "use `ApiClient`")]
#[derive(Clone)]
pub struct Client(ApiClient);

impl Client {
    pub async fn connect(socket: &Path) -> Result<Self, CallError> {
        Ok(Self(ApiClient::connect(socket).await?))
    }

    pub async fn over(stream: impl Connection) -> Result<Self, CallError> {
        Ok(Self(ApiClient::over(stream).await?))
    }

    pub async fn join(
        stream: impl Connection,
        request: &JoinRequest,
    ) -> Result<HostCertificate, CallError> {
        Ok(ApiClient::join(stream, request).await?)
    }

    pub async fn submit_job(&mut self, job: &JobSubmission) -> Result<Accepted, CallError> {
        Ok(self.0.submit_job(job).await?)
    }

    pub async fn submit_step(&mut self, step: &StepSubmission) -> Result<Accepted, CallError> {
        Ok(self.0.submit_step(step).await?)
    }

    pub async fn select_jobs(&mut self, jobs: &JobRef) -> Result<JobSelection, CallError> {
        Ok(self.0.select_jobs(jobs).await?)
    }

    pub async fn reserve(
        &mut self,
        request: &ReservationRequest,
    ) -> Result<Reservation, CallError> {
        Ok(self.0.reserve(request).await?)
    }

    pub async fn update_nodes(&mut self, update: &NodeUpdate) -> Result<NodesUpdated, CallError> {
        Ok(self.0.update_nodes(update).await?)
    }

    pub async fn change_job(&mut self, request: &ChangeRequest) -> Result<Changed, CallError> {
        Ok(self.0.change_job(request).await?)
    }

    pub async fn amend_job(&mut self, amendment: &JobUpdate) -> Result<Acknowledgement, CallError> {
        Ok(self.0.amend_job(amendment).await?)
    }

    pub async fn query_jobs(&mut self, query: &JobQuery) -> Result<Replies<JobReport>, CallError> {
        Ok(Replies(self.0.query_jobs(query).await?))
    }

    pub async fn watch_job(&mut self, query: &JobQuery) -> Result<Replies<JobReport>, CallError> {
        Ok(Replies(self.0.watch_job(query).await?))
    }

    pub async fn trace_job(&mut self, request: &TraceRequest) -> Result<Trace, CallError> {
        Ok(self.0.trace_job(request).await?)
    }

    pub async fn query_waits(&mut self, jobs: &JobSelection) -> Result<PendingDetails, CallError> {
        Ok(self.0.query_waits(jobs).await?)
    }

    pub async fn query_cluster(&mut self) -> Result<ClusterReport, CallError> {
        Ok(self.0.query_cluster().await?)
    }

    pub async fn reconfigure(&mut self) -> Result<Acknowledgement, CallError> {
        Ok(self.0.reconfigure().await?)
    }

    pub async fn invite(
        &mut self,
        request: &JoinTokenRequest,
    ) -> Result<IssuedJoinToken, CallError> {
        Ok(self.0.invite(request).await?)
    }

    pub async fn query_hosts(&mut self) -> Result<JoinedHosts, CallError> {
        Ok(self.0.query_hosts().await?)
    }

    pub async fn watch_controllers(&mut self) -> Result<Replies<ControllerAddresses>, CallError> {
        Ok(Replies(self.0.watch_controllers().await?))
    }

    pub async fn remove_hosts(
        &mut self,
        removal: &RemoveHostsRequest,
    ) -> Result<Acknowledgement, CallError> {
        Ok(self.0.remove_hosts(removal).await?)
    }

    pub async fn renew(
        &mut self,
        request: &CertificateRequest,
    ) -> Result<HostCertificate, CallError> {
        Ok(self.0.renew(request).await?)
    }

    pub async fn certify_crun(
        &mut self,
        request: &CertificateRequest,
    ) -> Result<CrunCertificate, CallError> {
        Ok(self.0.certify_crun(request).await?)
    }

    pub async fn link(
        &mut self,
        frames: impl Stream<Item = Frame<FromNode>> + Send + 'static,
    ) -> Result<Replies<Frame<ToNode>>, CallError> {
        Ok(Replies(self.0.link(frames).await?))
    }
}

#[deprecated(note = "use `ReplyStream`")]
pub struct Replies<T: Message>(ReplyStream<T>);

impl<T: Message> Replies<T> {
    /// Dropping the future loses no reply.
    pub async fn next(&mut self) -> Result<Option<T>, CallError> {
        Ok(self.0.next().await?)
    }

    pub async fn all(self) -> Result<Vec<T>, CallError> {
        Ok(self.0.all().await?)
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    #[test]
    fn each_refusal_keeps_its_status_code_and_message() {
        let kinds: [(fn(_) -> _, _); 6] = [
            (Refusal::Invalid, Code::InvalidArgument),
            (Refusal::NotFound, Code::NotFound),
            (Refusal::Forbidden, Code::PermissionDenied),
            (Refusal::WrongState, Code::FailedPrecondition),
            (Refusal::TooLate, Code::Aborted),
            (Refusal::Failed, Code::DataLoss),
        ];
        for (kind, code) in kinds {
            let refusal = kind("there is no job 1".to_owned());
            let status = to_status(refusal.clone());
            assert_eq!((status.code(), status.message()), (code, "there is no job 1"));
            assert!(matches!(status.into(), CallError::Refused(same) if same == refusal));
        }
        let missing = CallError::from(Status::unimplemented(""));
        assert!(matches!(missing, CallError::Refused(Refusal::Invalid(_))));
    }
}
