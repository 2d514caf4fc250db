//! Counts a call, and the bytes of its request and response, against its user's limits while the
//! daemon holds them.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crane_model::bounds::{ENVIRONMENT, IN_TRANSIT, OPEN_CALLS, REQUEST, SCRIPT};
use http_body::{Body as _, Frame};
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Bytes;
use tonic::codegen::http::{Request, Response};

use crate::RpcLimiter;

/// gRPC puts a flag and a length of four bytes before a message.
const PREFIX: usize = 5;
const MAX_BODY_LENGTH: usize = SCRIPT.most + ENVIRONMENT.most + REQUEST.most + PREFIX;

/// A call whose single request message has been fully received.
pub struct Call {
    limiter: RpcLimiter,
    body: Bytes,
    open: OwnedSemaphorePermit,
    held: OwnedSemaphorePermit,
}

impl Call {
    /// Reads the request's body, and replaces it with an in-memory copy that has no trailers.
    ///
    /// The body is read at once, without waiting for a permit, because unread data would use up the
    /// connection's flow-control window and block its other calls.
    pub async fn open(limiter: RpcLimiter, request: &mut Request<Body>) -> Result<Self, Status> {
        let open = limiter.calls.clone().try_acquire_owned().map_err(|_| {
            let why = OPEN_CALLS.exceeded_by("your use of the cluster");
            Status::failed_precondition(format!("{why} (end some of your waiting commands)"))
        })?;
        let headers = request.headers().iter();
        let headers = headers.map(|(name, value)| name.as_str().len() + value.len());
        let mut held =
            reserve_bytes(&limiter, request.uri().path().len() + headers.sum::<usize>())?;

        let (mut incoming, mut body) = (std::mem::take(request.body_mut()), Vec::new());
        while let Some(frame) = poll_fn(|context| Pin::new(&mut incoming).poll_frame(context)).await
        {
            let data = frame?.into_data().unwrap_or_default();
            if body.len() + data.len() > MAX_BODY_LENGTH {
                return Err(Status::invalid_argument(format!(
                    "the request is over the limit of {} MiB, with its script and environment",
                    MAX_BODY_LENGTH >> 20
                )));
            }
            held.merge(reserve_bytes(&limiter, data.len())?);
            body.extend_from_slice(&data);
        }
        // The decoder would allocate as much memory as the prefix claims, so the claim is checked
        // first.
        let is_whole = matches!(body.split_first_chunk::<PREFIX>(), Some(([_, length @ ..], message))
            if u32::from_be_bytes(*length) as usize == message.len());
        if !is_whole {
            return Err(Status::invalid_argument("a request must be one whole message"));
        }
        let body = Bytes::from(body);
        *request.body_mut() = Body::new(BufferedBody(Some(body.clone())));
        Ok(Self { limiter, body, open, held })
    }

    pub fn message(&self) -> &[u8] {
        &self.body[PREFIX..]
    }

    /// The call counts as open until its response ends or its client disconnects.
    pub fn answer(self, response: Response<Body>) -> Response<Body> {
        let Self { limiter, open, held, .. } = self;
        drop(held);
        response.map(|body| Body::new(CountedBody { body, limiter, _open: open }))
    }
}

/// Fails with `RESOURCE_EXHAUSTED`, which commands retry, because memory may be free again soon.
fn reserve_bytes(limiter: &RpcLimiter, bytes: usize) -> Result<OwnedSemaphorePermit, Status> {
    let bytes = bytes.try_into().unwrap_or(u32::MAX);
    limiter.bytes.clone().try_acquire_many_owned(bytes).map_err(|_| {
        Status::resource_exhausted(IN_TRANSIT.exceeded_by("what you have sent or left unread").0)
    })
}

type Polled = Poll<Option<Result<Frame<Bytes>, Status>>>;

struct BufferedBody(Option<Bytes>);

impl http_body::Body for BufferedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Polled {
        Poll::Ready(self.0.take().map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }
}

struct CountedBody {
    body: Body,
    limiter: RpcLimiter,
    _open: OwnedSemaphorePermit,
}

impl http_body::Body for CountedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        Poll::Ready(frame.map(|frame| match frame?.into_data() {
            Ok(data) => {
                let _held = reserve_bytes(&self.limiter, data.len())?;
                Ok(Frame::data(Bytes::from_owner(Unread { data, _held })))
            }
            Err(trailers) => Ok(trailers),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

/// Response data that the client has not read. The connection may hold it after the call has ended.
struct Unread {
    data: Bytes,
    _held: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use tonic::Code;

    use super::*;

    fn now<T>(work: impl Future<Output = T>) -> T {
        match std::pin::pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result,
            Poll::Pending => panic!("it waits"),
        }
    }

    fn body(claimed: usize, length: usize) -> Body {
        let prefix = [&[0][..], &(claimed as u32).to_be_bytes()].concat();
        Body::new(BufferedBody(Some([prefix, vec![0; length]].concat().into())))
    }

    fn open(limiter: &RpcLimiter, body: Body) -> Result<Call, Code> {
        now(Call::open(limiter.clone(), &mut Request::new(body))).map_err(|status| status.code())
    }

    #[test]
    fn a_call_counts_until_its_answer_is_dropped_and_only_against_its_user() {
        let limiters = crate::RpcLimiters::default();
        let answered =
            |_| open(&limiters.of(1), body(0, 0)).unwrap().answer(Response::new(body(0, 0)));
        let mut answers: Vec<_> = (0..OPEN_CALLS.most).map(answered).collect();
        assert_eq!(open(&limiters.of(1), body(0, 0)).err(), Some(Code::FailedPrecondition));
        assert!(open(&limiters.of(2), body(0, 0)).is_ok());
        answers.pop();
        assert!(open(&limiters.of(1), body(0, 0)).is_ok());
    }

    #[test]
    fn an_unread_answer_takes_from_the_room_for_requests() {
        let limiter = RpcLimiter::new();
        let _rest = reserve_bytes(&limiter, IN_TRANSIT.most - 1000).unwrap();
        let call = open(&limiter, body(600, 600)).unwrap();
        let mut answer = call.answer(Response::new(body(600, 600))).into_body();
        let unread = now(poll_fn(|context| Pin::new(&mut answer).poll_frame(context)));
        drop(answer);
        assert_eq!(open(&limiter, body(600, 600)).err(), Some(Code::ResourceExhausted));
        drop(unread);
        assert!(open(&limiter, body(600, 600)).is_ok());
    }

    #[test]
    fn a_request_is_one_message_of_the_length_that_it_claims() {
        for (claimed, length) in [(64 << 20, 0), (0, PREFIX), (MAX_BODY_LENGTH, MAX_BODY_LENGTH)] {
            let refusal = open(&RpcLimiter::new(), body(claimed, length)).err();
            assert_eq!(refusal, Some(Code::InvalidArgument));
        }
    }
}
