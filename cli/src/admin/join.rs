//! `crane join`. On a host that has joined, it only starts craned if that is missing.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use crane_craned::hardware::{self, MissingGpus};
use crane_model::api::ErrorClass;
use crane_model::{Address, Certified, HostIdentity, HostRole, JoinRequest, NodeName, Site, Token};
use crane_process::short_host_name;
use crane_protos::{ApiClient, RpcError, replace_file};
use crane_tls::{CONTROLLER, Credentials, JOINING, Key, dial, is_strangers};

use super::home::Home;
use super::service::Service;
use crate::base::output::print_diagnostic;
use crate::base::usage::UsageError;
use crate::client::controller::Controller;
use crate::client::discovery::HOST_NAME;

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
    /// Join even if NVIDIA's driver lists GPUs and none of them has its file in /dev
    #[arg(long)]
    allow_missing_gpus: bool,
    #[command(flatten)]
    home: Home,
}

/// What a host's credentials are worth to the controller that it is asked to join.
enum Standing {
    Member,
    /// They are that cluster's, but it did not answer, for this reason.
    Unconfirmed(anyhow::Error),
    Expired(anyhow::Error),
    Outsider,
}

pub(super) async fn run(options: Options) -> anyhow::Result<()> {
    let Options { controller, token, name, allow_missing_gpus, home } = options;
    let token = if token == "-" {
        String::from_utf8(crane_model::bounds::FILE.read(std::io::stdin())?)?
    } else {
        token
    };
    let token: Token = token.parse().map_err(|why| UsageError(format!("--token: {why}")))?;
    let path = home.file(HOST_NAME)?;
    let text =
        format!("# Written by `crane join`.\nJoinedTo: '{controller}'\n{}", home.base_line());
    let is_written = std::fs::read_to_string(&path).is_ok_and(|kept| kept == text);
    let site = Site::parse(&text, &path)?;
    home.furnish(&site)?;

    let credentials = site.paths.credentials();
    let own = Credentials::load(&credentials).ok();
    let held = own.as_ref().and_then(|own| own.host().ok());
    let standing = match &own {
        Some(own) => standing(&controller, token, own).await,
        None => Standing::Outsider,
    };
    let host = match (&held, &standing) {
        // A mistyped address must not replace one that works.
        (_, Standing::Unconfirmed(why)) if !is_written => {
            bail!("cannot reach a controller at {controller}: {why}")
        }
        (Some(host), Standing::Member | Standing::Unconfirmed(_)) => {
            ensure!(
                name.is_none_or(|name| name == host.name),
                "this host has joined as {0} (first run `ccontrol delete NodeName={0}`)",
                host.name
            );
            host.clone()
        }
        _ => {
            let name = name.map_or_else(|| short_host_name().parse(), Ok).context("give --name")?;
            check_gpus(allow_missing_gpus)?;
            let key = Key::generate()?;
            let certified =
                enrol(&controller, token, name, &key).await.map_err(|error| match &standing {
                    Standing::Expired(why) => anyhow!("{why}; for now, {error}"),
                    _ => error,
                })?;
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
    if !is_written {
        service.stop().await?;
        replace_file(&path, text.as_bytes())?;
    }
    let news = if let Standing::Unconfirmed(why) = standing {
        service.start(async || Ok(ApiClient::connect(&site.socket()).await?)).await?;
        format!("the controller at {controller} does not answer ({why}); craned keeps trying")
    } else {
        let what = service.start(async || describe(&site, &host).await).await?;
        format!("{} has joined {what}", host.name)
    };
    print_diagnostic("crane", news);
    Ok(())
}

/// A node finds its hardware only once. A container that was given some of the GPUs lists them all.
fn check_gpus(allow_missing: bool) -> anyhow::Result<()> {
    match hardware::missing_gpus(Path::new("/")) {
        Some(MissingGpus { are_all: true, why }) if !allow_missing => {
            bail!("{why}; to join without them, add --allow-missing-gpus")
        }
        Some(MissingGpus { why, .. }) => {
            print_diagnostic("crane", format_args!("{why}; leaving them out"))
        }
        None => {}
    }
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
    Ok(ApiClient::join(connection, &request).await?.certified)
}

async fn standing(controller: &Address, token: Token, own: &Credentials) -> Standing {
    let ask = async {
        let connection = dial(controller, CONTROLLER, own.client()?).await?;
        anyhow::Ok(ApiClient::over(connection).await?.query_hosts().await?)
    };
    let Err(why) = ask.await else { return Standing::Member };
    let is_refused = matches!(why.downcast_ref(), Some(RpcError::Refused(error)) if error.code.class() == ErrorClass::Forbidden);
    if is_refused || own.authority() != token.authority {
        return Standing::Outsider;
    }
    own.check_expiry().map_or_else(Standing::Expired, |()| Standing::Unconfirmed(why))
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
