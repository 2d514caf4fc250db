//! `crane token`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use crane_model::{HostRole, InviteRequest, Invited, LocalTime, parse_seconds};

use crate::base::output::{outln, print_diagnostic};
use crate::client::controller::Controller;

const LIFETIME_SECONDS: u32 = 3600;

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    terms: Terms,
    /// The cluster's configuration [default: $CRANE_CONF]
    #[arg(short = 'C', long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args, Default)]
pub(super) struct Terms {
    /// For a login host, which runs no jobs and vouches for all of its users
    #[arg(long)]
    login: bool,
    /// How long it lasts, such as 90s, 10m or 2d [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = parse_seconds)]
    valid_for: Option<u32>,
    /// How many hosts may use it [default: any number of nodes, or one login host]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    uses: Option<u32>,
}

pub(super) async fn run(Options { terms, config }: Options) -> anyhow::Result<()> {
    print(&mut Controller::find(config.as_deref())?, terms).await
}

pub(super) async fn print(controller: &mut Controller, terms: Terms) -> anyhow::Result<()> {
    let request = InviteRequest {
        role: if terms.login { HostRole::Login } else { HostRole::Compute },
        lifetime: Duration::from_secs(terms.valid_for.unwrap_or(LIFETIME_SECONDS).into()),
        uses: terms.uses.or(terms.login.then_some(1)),
    };
    let Invited { controller, token, expires } =
        controller.ask(async |client| client.invite(&request).await).await?;
    let hosts = match request.uses {
        None => format!("each {} host", request.role),
        Some(1) => format!("one {} host", request.role),
        Some(uses) => format!("up to {uses} {} hosts", request.role),
    };
    print_diagnostic("crane", format_args!("run this on {hosts}, before {}:", LocalTime(expires)));
    // Brackets mean something to a shell.
    let quote = if controller.host.contains(':') { "'" } else { "" };
    Ok(outln!("crane join {quote}{controller}{quote} --token {token}")?)
}
