//! `crane join`. On a host that has joined, it only starts craned if craned is not running.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use crane_craned::hardware::{self, MissingGpus};
use crane_model::api::{ErrorClass, ErrorCode, JoinRequest};
use crane_model::config::HostConfig;
use crane_model::node::{Address, CertificateChain, HostIdentity, HostRole, JoinToken, NodeName};
use crane_process::short_host_name;
use crane_protos::{ApiClient, RpcError, replace_file};
use crane_tls::{CONTROLLER_NAME, Credentials, JOIN_NAME, Key, dial, is_unknown_ca};

use super::install_dir::InstallDir;
use super::service::Service;
use crate::base::output::print_diagnostic;
use crate::base::usage::UsageError;
use crate::client::controller::Controller;
use crate::client::discovery::HOST_NAME;
use crate::client::watchdog::announce_if_slow;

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
    install_dir: InstallDir,
}

/// Whether the controller being joined accepts the credentials that this host already has.
enum CredentialStatus {
    Accepted,
    /// They were issued by this cluster, but its controller could not be reached.
    Unconfirmed(anyhow::Error),
    Expired(anyhow::Error),
    /// There are none, or they are another cluster's, or the controller has refused them.
    Unusable,
}

pub(super) async fn run(options: Options) -> anyhow::Result<()> {
    let Options { controller, token, name, allow_missing_gpus, install_dir } = options;
    let token = if token == "-" {
        String::from_utf8(crane_model::bounds::FILE.read(std::io::stdin())?)?
    } else {
        token
    };
    let token: JoinToken = token.parse().map_err(|why| UsageError(format!("--token: {why}")))?;
    let path = install_dir.file(HOST_NAME)?;
    let text = format!(
        "# Written by `crane join`.\nJoinedTo: '{controller}'\n{}",
        install_dir.base_dir_setting()
    );
    let is_config_current = std::fs::read_to_string(&path).is_ok_and(|existing| existing == text);
    let host_config = HostConfig::parse(&text, &path)?;
    install_dir.create_data_dir(&host_config)?;

    let credentials = host_config.paths.credentials();
    let own = Credentials::load(&credentials).ok();
    let identity = own.as_ref().and_then(|own| own.host().ok());
    let status = match &own {
        Some(own) => announce_if_slow(check_credentials(&controller, token, own)).await,
        None => CredentialStatus::Unusable,
    };
    let host = match (&identity, &status) {
        // A mistyped address must not replace one that works.
        (_, CredentialStatus::Unconfirmed(why)) if !is_config_current => {
            bail!("cannot reach a controller at {controller}: {why}")
        }
        (Some(host), CredentialStatus::Accepted | CredentialStatus::Unconfirmed(_)) => {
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
            let certified = announce_if_slow(request_certificate(&controller, token, name, &key))
                .await
                .map_err(|error| match &status {
                    CredentialStatus::Expired(why) => anyhow!("{why}; for now, {error}"),
                    _ => error,
                })?;
            // Stop the old craned, or its renewal could overwrite the new certificate.
            if let Some(old) = &identity {
                Service::new(&host_config, Some(&old.name), &install_dir).stop().await?;
            }
            let own = Credentials::new(key, certified);
            own.save(&credentials)?;
            own.host()?
        }
    };
    let mut service = Service::new(&host_config, Some(&host.name), &install_dir);
    if !is_config_current {
        service.stop().await?;
        replace_file(&path, text.as_bytes())?;
    }
    let message = if let CredentialStatus::Unconfirmed(why) = status {
        service.start(async || Ok(ApiClient::connect(&host_config.socket()).await?)).await?;
        format!("the controller at {controller} does not answer ({why}); craned keeps trying")
    } else {
        let what = service.start(async || describe(&host_config, &host).await).await?;
        format!("{} has joined {what}", host.name)
    };
    print_diagnostic("crane", message);
    Ok(())
}

/// Hardware is detected only when the node joins, so missing GPUs are reported now. Having only some
/// is no error: in a container the driver lists all GPUs, even if only some were passed in.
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

async fn request_certificate(
    controller: &Address,
    JoinToken { secret, authority }: JoinToken,
    name: NodeName,
    key: &Key,
) -> anyhow::Result<CertificateChain> {
    let request = JoinRequest { secret, hardware: hardware::detect(name)?, key: key.public() };
    let connection = dial(controller, JOIN_NAME, crane_tls::join_client_config(authority)?).await;
    let connection = connection.map_err(|error| match is_unknown_ca(&error) {
        true => {
            anyhow!("{controller} is not the controller that made this token, and was not sent it")
        }
        false => anyhow!("cannot reach a controller at {controller}: {error}"),
    })?;
    Ok(ApiClient::join(connection, &request).await?.certified)
}

async fn check_credentials(
    controller: &Address,
    token: JoinToken,
    own: &Credentials,
) -> CredentialStatus {
    let ask = async {
        let connection = dial(controller, CONTROLLER_NAME, own.client()?).await?;
        anyhow::Ok(ApiClient::over(connection).await?.query_hosts().await?)
    };
    let Err(why) = ask.await else { return CredentialStatus::Accepted };
    let is_refused = matches!(why.downcast_ref(), Some(RpcError::Refused(error))
        if error.code.class() == ErrorClass::Forbidden || error.code == ErrorCode::HostNotRestored);
    if is_refused || own.authority() != token.authority {
        return CredentialStatus::Unusable;
    }
    own.check_expiry()
        .map_or_else(CredentialStatus::Expired, |()| CredentialStatus::Unconfirmed(why))
}

/// Fails until craned is serving.
async fn describe(host_config: &HostConfig, host: &HostIdentity) -> anyhow::Result<String> {
    let cluster = Controller::new(host_config).cluster().await?;
    if host.role == HostRole::Login {
        return Ok(format!("{} as a login host", cluster.name));
    }
    let node = cluster.nodes.iter().find(|node| node.name == host.name && node.connected);
    let node = node.context("craned has not connected to the controller")?;
    let devices: String = node.devices.iter().map(|set| format!(", {set}")).collect();
    let (cpus, memory) = (node.total.cpus, node.total.memory);
    Ok(format!("{} as a node with {cpus} CPUs, {memory} of memory{devices}", cluster.name))
}
