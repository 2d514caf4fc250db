//! `crane join`. On a host that has joined, it only starts craned if that is missing.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use crane_model::{Address, Certified, HostIdentity, HostRole, JoinRequest, NodeName, Site, Token};
use crane_protos::{Client, replace_file};
use crane_tls::{CONTROLLER, Credentials, JOINING, Key, dial, is_strangers};

use super::Home;
use super::service::Service;
use crate::controller::Controller;
use crate::daemons::short_host_name;
use crate::discovery::HOST_NAME;
use crate::hardware;
use crate::tool::{Usage, complain};

#[derive(Args)]
pub(crate) struct Options {
    /// The controller, as `crane init` printed it
    #[arg(value_name = "HOST[:PORT]")]
    controller: Address,
    /// From `crane init` or `crane token`. With -, it is read from the input, where ps cannot show it
    #[arg(long)]
    token: String,
    /// This host's name in the cluster [default: its own, up to the first dot]
    #[arg(long)]
    name: Option<NodeName>,
    #[command(flatten)]
    home: Home,
}

pub(super) async fn run(Options { controller, token, name, home }: Options) -> anyhow::Result<()> {
    let token = if token == "-" { std::io::read_to_string(std::io::stdin())? } else { token };
    let token: Token = token.parse().map_err(|why| Usage(format!("--token: {why}")))?;
    let path = home.file(HOST_NAME)?;
    let text =
        format!("# Written by `crane join`.\nJoinedTo: '{controller}'\n{}", home.base_line());
    let site = Site::parse(&text, &path)?;
    home.furnish(&site)?;

    let credentials = site.paths.credentials();
    let held = Credentials::load(&credentials).and_then(|own| own.host()).ok();
    let host = match &held {
        Some(host) if is_member(&controller, &credentials).await => {
            ensure!(
                name.is_none_or(|name| name == host.name),
                "this host has joined as {0} (first run `ccontrol delete NodeName={0}`)",
                host.name
            );
            host.clone()
        }
        _ => {
            let name = name.map_or_else(|| short_host_name().parse(), Ok).context("give --name")?;
            let key = Key::generate()?;
            let certified = enrol(&controller, token, name, &key).await?;
            // It must not renew the old certificate over the new one.
            if let Some(old) = &held {
                Service::new(&site, Some(&old.name), &home).stop().await?;
            }
            let own = Credentials::new(key, certified);
            own.save(&credentials)?;
            own.host()?
        }
    };
    let mut service = Service::new(&site, Some(&host.name), &home);
    if !std::fs::read_to_string(&path).is_ok_and(|kept| kept == text) {
        service.stop().await?;
        replace_file(&path, text.as_bytes())?;
    }
    let what = service.start(async || describe(&site, &host).await).await?;
    complain("crane", format_args!("{} has joined {what}", host.name));
    Ok(())
}

async fn enrol(
    controller: &Address,
    Token { secret, authority }: Token,
    name: NodeName,
    key: &Key,
) -> anyhow::Result<Certified> {
    let request = JoinRequest { secret, hardware: hardware::detect(name)?, key: key.public() };
    let connection = dial(controller, JOINING, crane_tls::joining(authority)?).await;
    let connection = connection.map_err(|error| match is_strangers(&error) {
        true => {
            anyhow!("{controller} is not the controller that made this token, and was not sent it")
        }
        false => anyhow!("cannot reach a controller at {controller}: {error}"),
    })?;
    Ok(Client::join(connection, &request).await?.certified)
}

async fn is_member(controller: &Address, credentials: &Path) -> bool {
    let ask = async {
        let connection = dial(controller, CONTROLLER, Credentials::load(credentials)?.client()?);
        anyhow::Ok(Client::over(connection.await?).await?.query_hosts().await?)
    };
    ask.await.is_ok()
}

/// Fails until craned is serving.
async fn describe(site: &Site, host: &HostIdentity) -> anyhow::Result<String> {
    let cluster = Controller::of(site).cluster().await?;
    if host.role == HostRole::Login {
        return Ok(format!("{} as a login host", cluster.name));
    }
    let node = cluster.nodes.iter().find(|node| node.name == host.name && node.connected);
    let node = node.context("craned has not connected to the controller")?;
    let devices: String = node.devices.iter().map(|set| format!(", {set}")).collect();
    let (cpus, memory) = (node.total.cpus, node.total.memory);
    Ok(format!("{} as a node with {cpus} CPUs, {memory} of memory{devices}", cluster.name))
}
