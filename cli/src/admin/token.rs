//! `crane token`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use crane_model::api::{IssuedJoinToken, JoinTokenRequest};
use crane_model::node::HostRole;
use crane_model::text::{LocalTime, parse_seconds};

use crate::base::output::{outln, print_diagnostic};
use crate::client::controller::Controller;

const LIFETIME_SECONDS: u32 = 3600;

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    token_options: TokenOptions,
    /// The cluster's configuration [default: $CRANE_CONF]
    #[arg(short = 'C', long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args, Default)]
pub(super) struct TokenOptions {
    /// For a login host, which runs no jobs and is trusted to identify its users
    #[arg(long)]
    login: bool,
    /// How long it lasts, such as 90s, 10m or 2d [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = parse_seconds)]
    valid_for: Option<u32>,
    /// How many hosts may use it [default: any number of nodes, or one login host]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    uses: Option<u32>,
}

pub(super) async fn run(Options { token_options, config }: Options) -> anyhow::Result<()> {
    print(&mut Controller::find(config.as_deref())?, token_options).await
}

pub(super) async fn print(
    controller: &mut Controller,
    token_options: TokenOptions,
) -> anyhow::Result<()> {
    let request = JoinTokenRequest {
        role: if token_options.login { HostRole::Login } else { HostRole::Compute },
        lifetime: Duration::from_secs(token_options.valid_for.unwrap_or(LIFETIME_SECONDS).into()),
        uses: token_options.uses.or(token_options.login.then_some(1)),
    };
    let IssuedJoinToken { controller, token, expires } =
        controller.call(async |client| client.invite(&request).await).await?;
    let hosts = match request.uses {
        None => format!("each {} host", request.role),
        Some(1) => format!("one {} host", request.role),
        Some(uses) => format!("up to {uses} {} hosts", request.role),
    };
    print_diagnostic("crane", format_args!("run this on {hosts}, before {}:", LocalTime(expires)));
    // An IPv6 address is in brackets, which a shell would expand.
    let quote = if controller.host.contains(':') { "'" } else { "" };
    Ok(outln!("crane join {quote}{controller}{quote} --token {token}")?)
}
