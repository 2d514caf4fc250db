//! Forwards the calls of this host's commands to the controller, with the caller's uid and gid. A
//! joined host's craned runs it, and so does a standby controller.
//!
//! The entry point is [`serve`]. It never decodes a message, so the controller can gain RPCs
//! without an upgrade of the hosts.

mod channels;

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use crane_model::job::User;
use crane_model::text::Printable;
use crane_protos::{forwarded_user, undelivered};
use crane_quota::{Call, RpcLimiters};
use crane_tls::ControllerEndpoint;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::transport::Server;
use tonic::transport::server::UdsConnectInfo;
use tower::{ServiceExt, service_fn};

use crate::channels::UserChannels;

/// Serves the socket at `path`. `find_controller` is called for each new connection to the
/// controller.
pub async fn serve(
    path: PathBuf,
    find_controller: impl Fn() -> io::Result<ControllerEndpoint> + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let commands = crane_quota::listen(&path)
        .with_context(|| format!("cannot listen at {}", Printable(&path)))?;
    let (limiters, channels) =
        (RpcLimiters::default(), UserChannels::new(Arc::new(find_controller)));
    let relay = service_fn(move |request| {
        let answer = forward(request, limiters.clone(), channels.clone());
        async { Ok::<_, Infallible>(answer.await.unwrap_or_else(Status::into_http)) }
    });
    Ok(Server::builder().serve_with_incoming(relay, commands).await?)
}

async fn forward(
    mut request: Request<Body>,
    limiters: RpcLimiters,
    channels: UserChannels,
) -> Result<Response<Body>, Status> {
    let peer = request.extensions().get::<UdsConnectInfo>().and_then(|local| local.peer_cred);
    let peer = peer.ok_or_else(|| Status::permission_denied("cannot tell who is calling"))?;
    let limiter = limiters.of(peer.uid());
    let call = Call::open(limiter.clone(), &mut request).await?;
    forwarded_user::attach(request.headers_mut(), User { uid: peer.uid(), gid: peer.gid() });
    let response = channels.of(peer.uid(), limiter).oneshot(request).await;
    Ok(call.answer(response.map_err(|error| undelivered(&error))?))
}
