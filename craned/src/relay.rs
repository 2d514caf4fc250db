//! Passes the calls of this host's commands to the controller, and says who made each.
//!
//! It reads nothing of a call, so the controller can gain new ones without the hosts' knowing.

use std::convert::Infallible;

use anyhow::Context;
use crane_model::{Paths, Printable, User};
use crane_protos::{endpoint, socket, undelivered, vouch};
use hyper_util::rt::TokioIo;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::transport::server::UdsConnectInfo;
use tonic::transport::{Channel, Server};
use tower::{ServiceExt, service_fn};

use crate::route::Remote;

/// All users share one connection, so its window is far larger than a call's: those who stop
/// reading then hold up nobody else.
const CONNECTION_WINDOW: u32 = 1 << 30;
const CALL_WINDOW: u32 = 256 << 10;

pub(crate) async fn serve(paths: &Paths, remote: Remote) -> anyhow::Result<()> {
    let path = paths.relay_socket();
    let commands = socket::serve_all(&path)
        .with_context(|| format!("cannot listen at {}", Printable(&path)))?;
    let dial = service_fn(move |_| {
        let remote = remote.clone();
        async move { remote.dial().await.map(TokioIo::new) }
    });
    let controller = endpoint()
        .initial_connection_window_size(CONNECTION_WINDOW)
        .initial_stream_window_size(CALL_WINDOW)
        .connect_with_connector_lazy(dial);
    let relay = service_fn(move |request| {
        let answer = pass_on(request, controller.clone());
        async { Ok::<_, Infallible>(answer.await.unwrap_or_else(Status::into_http)) }
    });
    Ok(Server::builder().serve_with_incoming(relay, commands).await?)
}

async fn pass_on(
    mut request: Request<Body>,
    controller: Channel,
) -> Result<Response<Body>, Status> {
    let peer = request.extensions().get::<UdsConnectInfo>().and_then(|local| local.peer_cred);
    let peer = peer.ok_or_else(|| Status::permission_denied("cannot tell who is calling"))?;
    vouch::attach(request.headers_mut(), User { uid: peer.uid(), gid: peer.gid() });
    controller.oneshot(request).await.map_err(|error| undelivered(&error))
}
