//! Passes the calls of this host's commands to the controller, and says who made each. A joined
//! host's craned runs it, and so does a standby.
//!
//! It decodes nothing of a call, so the controller can gain new ones without the hosts' knowing.

mod lines;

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

use crate::lines::Lines;

/// `way` is asked for each connection to the controller.
pub async fn serve(
    path: PathBuf,
    way: impl Fn() -> io::Result<ControllerEndpoint> + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let commands = crane_quota::listen(&path)
        .with_context(|| format!("cannot listen at {}", Printable(&path)))?;
    let (quotas, lines) = (RpcLimiters::default(), Lines::new(Arc::new(way)));
    let relay = service_fn(move |request| {
        let answer = pass_on(request, quotas.clone(), lines.clone());
        async { Ok::<_, Infallible>(answer.await.unwrap_or_else(Status::into_http)) }
    });
    Ok(Server::builder().serve_with_incoming(relay, commands).await?)
}

async fn pass_on(
    mut request: Request<Body>,
    quotas: RpcLimiters,
    lines: Lines,
) -> Result<Response<Body>, Status> {
    let peer = request.extensions().get::<UdsConnectInfo>().and_then(|local| local.peer_cred);
    let peer = peer.ok_or_else(|| Status::permission_denied("cannot tell who is calling"))?;
    let quota = quotas.of(peer.uid());
    let call = Call::open(quota.clone(), &mut request).await?;
    forwarded_user::attach(request.headers_mut(), User { uid: peer.uid(), gid: peer.gid() });
    let response = lines.of(peer.uid(), quota).oneshot(request).await;
    Ok(call.answer(response.map_err(|error| undelivered(&error))?))
}
