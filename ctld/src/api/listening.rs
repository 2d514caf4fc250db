//! Where the controller listens: its Unix socket and, in a cluster of several hosts, its port.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use anyhow::{Context, ensure};
use crane_model::{Config, Printable};
use crane_protos::LARGEST_MESSAGE;
use crane_protos::pb::controller_server::ControllerServer;
use crane_protos::pb::joining_server::JoiningServer;
use crane_quota::Quotas;
use crane_tls::{Authority, HANDSHAKE, Subject};
use tonic::Status;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;

use super::Service;
use super::certificates::Registrar;
use super::origin::Origin;
use super::port::Port;
use crate::runtime::Handle;

/// How often a host is asked whether it is still there, and how long it has to answer.
const PING: Option<Duration> = Some(Duration::from_secs(60));

/// The CA of a cluster of several hosts, of whose controllers this host must be one.
pub(crate) fn authority(
    Config { paths, access, .. }: &Config,
) -> anyhow::Result<Option<Authority>> {
    if access.controllers.is_empty() {
        return Ok(None);
    }
    let is_here = Port::candidates(&access.controllers).next().is_some();
    ensure!(is_here, "none of the addresses under ControllerAddress is this host's");
    let authority = Authority::load(&paths.authority())
        .context("ControllerAddress is set, so there must be a CA (`crane init` makes one)")?;
    Ok(Some(authority))
}

pub(crate) async fn serve(
    Config { paths, access, .. }: Config,
    authority: Option<Authority>,
    owner: Handle,
    operator: u32,
) -> anyhow::Result<()> {
    let mut network = None;
    if let Some(authority) = authority {
        let mut controllers = access.controllers;
        let (address, port) =
            Port::open(&controllers, &authority.own(&Subject::Controller)?).await?;
        controllers.sort_by_key(|other| *other != address);
        let (owner, authority) = (owner.clone(), Arc::new(authority));
        network = Some((Registrar { owner, authority, address, controllers }, port));
    }
    let path = paths.controller_socket();
    let locals = crane_quota::listen(&path)
        .with_context(|| format!("cannot listen at {}", Printable(&path)))?;

    let registrar = network.as_ref().map(|(registrar, _)| registrar.clone());
    let service = Service { owner, operator, paths, registrar, connections: AtomicU32::new(0) };
    let service = ControllerServer::new(service).max_decoding_message_size(LARGEST_MESSAGE);
    let quotas = Quotas::default();
    let gated = tower::service_fn(move |request| {
        let answer = super::gate::pass(request, quotas.clone(), service.clone());
        async { Ok::<_, Infallible>(answer.await.unwrap_or_else(Status::into_http)) }
    });
    let service = InterceptedService::new(gated, move |request| Origin::stamp(request, operator));
    let remote = async {
        let Some((registrar, Port { members, newcomers })) = network else {
            return std::future::pending().await;
        };
        let for_members =
            Server::builder().http2_keepalive_interval(PING).http2_keepalive_timeout(PING);
        // Anyone may come to join, so each gets little room and little time.
        let for_newcomers = Server::builder()
            .max_concurrent_streams(1)
            .max_connection_age(HANDSHAKE)
            .max_connection_age_grace(HANDSHAKE);
        let joining = JoiningServer::new(registrar).max_decoding_message_size(256 << 10);
        tokio::try_join!(
            for_members.serve_with_incoming(service.clone(), members),
            for_newcomers.serve_with_incoming(joining, newcomers),
        )
    };
    tokio::select! {
        result = Server::builder().serve_with_incoming(service.clone(), locals) => Ok(result?),
        result = remote => Ok(result.map(drop)?),
    }
}
