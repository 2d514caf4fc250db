//! Names every public item of the first release by the path that it had then. If an item is lost,
//! or a renamed function changes its signature, this file does not compile. Never update its names.
#![allow(deprecated, unused, clippy::all)]

use std::path::Path;

use crane_model::{Frame, FromNode, HostCertificate, JoinRequest, ToNode};
use crane_protos::pb;
use crane_protos::socket::{connect, listen, serve_all};
use crane_protos::vouch::{attach, read};
use crane_protos::{
    CallError, Client, Codec, Connection, LARGEST_MESSAGE, Malformed, Message, Replies, StepDir,
    endpoint, replace_file, to_status, undelivered,
};
use tokio_stream::Stream;

/// A `use` of a variant does not compile through a type alias.
fn variants() {
    use crane_protos::CallError::{Lost, Malformed, Refused, Unreachable};
}

macro_rules! has_items {
    ($type:ty: $($item:ident)*) => {
        const _: fn() = || { $(let _ = <$type>::$item;)* };
    };
}

has_items!(Client: connect submit_job submit_step select_jobs reserve update_nodes change_job
    amend_job query_jobs watch_job trace_job query_waits query_cluster reconfigure invite
    query_hosts watch_controllers remove_hosts renew certify_crun);
has_items!(StepDir: new name step_of path boot socket tasks cgroup script job_status result);

// The signatures of the functions that were renamed, or are generic.

async fn client_over(stream: impl Connection) -> Result<Client, CallError> {
    Client::over(stream).await
}

async fn client_join(
    stream: impl Connection,
    request: &JoinRequest,
) -> Result<HostCertificate, CallError> {
    Client::join(stream, request).await
}

async fn client_link(
    this: &mut Client,
    frames: impl Stream<Item = Frame<FromNode>> + Send + 'static,
) -> Result<Replies<Frame<ToNode>>, CallError> {
    Client::link(this, frames).await
}
