//! Calls to the controller, in the model's types.

use std::io;
use std::path::Path;

use crane_model::{
    Accepted, ChangeRequest, Changed, ClusterReport, Frame, FromNode, JobQuery, JobRef, JobReport,
    JobSubmission, NodeUpdate, NodesUpdated, Refusal, Reservation, ReservationRequest, Selection,
    StepSubmission, ToNode,
};
use hyper_util::rt::TokioIo;
use tokio_stream::{Stream, StreamExt};
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status, Streaming};

use crate::pb::controller_client::ControllerClient;
use crate::{LARGEST_MESSAGE, Malformed, Message, pb, refusal, socket};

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

impl From<Status> for CallError {
    fn from(status: Status) -> Self {
        refusal::from_status(&status)
            .map_or_else(|| Self::Lost(status.message().to_owned()), Self::Refused)
    }
}

/// One connection. After [`CallError::Lost`], make another.
#[derive(Clone)]
pub struct Client(ControllerClient<Channel>);

impl Client {
    pub async fn connect(socket: &Path) -> Result<Self, CallError> {
        let mut stream = Some(socket::connect(socket).await.map_err(CallError::Unreachable)?);
        let once = tower::service_fn(move |_| {
            std::future::ready(
                stream.take().map(TokioIo::new).ok_or(io::Error::from(io::ErrorKind::NotConnected)),
            )
        });
        let channel = Endpoint::from_static("http://cranectld").connect_with_connector(once).await;
        let channel = channel.map_err(|error| CallError::Unreachable(io::Error::other(error)))?;
        Ok(Self(ControllerClient::new(channel).max_decoding_message_size(LARGEST_MESSAGE)))
    }

    pub async fn submit_job(&mut self, job: &JobSubmission) -> Result<Accepted, CallError> {
        reply(self.0.submit_job(job.to_form()).await?)
    }

    pub async fn submit_step(&mut self, step: &StepSubmission) -> Result<Accepted, CallError> {
        reply(self.0.submit_step(step.to_form()).await?)
    }

    pub async fn select_jobs(&mut self, jobs: &JobRef) -> Result<Selection, CallError> {
        reply(self.0.select_jobs(jobs.to_form()).await?)
    }

    pub async fn reserve(
        &mut self,
        request: &ReservationRequest,
    ) -> Result<Reservation, CallError> {
        reply(self.0.reserve(request.to_form()).await?)
    }

    pub async fn update_nodes(&mut self, update: &NodeUpdate) -> Result<NodesUpdated, CallError> {
        reply(self.0.update_nodes(update.to_form()).await?)
    }

    pub async fn change_job(&mut self, request: &ChangeRequest) -> Result<Changed, CallError> {
        reply(self.0.change_job(request.to_form()).await?)
    }

    pub async fn query_jobs(&mut self, query: &JobQuery) -> Result<Replies<JobReport>, CallError> {
        Ok(Replies(self.0.query_jobs(query.to_form()).await?.into_inner()))
    }

    pub async fn watch_job(&mut self, query: &JobQuery) -> Result<Replies<JobReport>, CallError> {
        Ok(Replies(self.0.watch_job(query.to_form()).await?.into_inner()))
    }

    pub async fn query_cluster(&mut self) -> Result<ClusterReport, CallError> {
        reply(self.0.query_cluster(pb::Nothing {}).await?)
    }

    pub async fn link(
        &mut self,
        frames: impl Stream<Item = Frame<FromNode>> + Send + 'static,
    ) -> Result<Replies<Frame<ToNode>>, CallError> {
        Ok(Replies(self.0.link(frames.map(|frame| frame.to_form())).await?.into_inner()))
    }
}

fn reply<T: Message>(response: Response<T::Form>) -> Result<T, CallError> {
    Ok(T::from_form(response.into_inner())?)
}

/// A streamed answer.
pub struct Replies<T: Message>(Streaming<T::Form>);

impl<T: Message> Replies<T> {
    /// Dropping the future loses no reply.
    pub async fn next(&mut self) -> Result<Option<T>, CallError> {
        Ok(self.0.message().await?.map(T::from_form).transpose()?)
    }

    pub async fn all(mut self) -> Result<Vec<T>, CallError> {
        let mut replies = Vec::new();
        while let Some(reply) = self.next().await? {
            replies.push(reply);
        }
        Ok(replies)
    }
}
