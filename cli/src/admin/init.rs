//! `crane init`. Run again, it changes nothing, and starts the controller if that is missing.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use anyhow::{Context, ensure};
use clap::Args;
use crane_model::{Address, Config, Printable, Site};
use crane_protos::replace_file;
use crane_tls::Authority;

use super::home::Home;
use super::service::Service;
use super::token;
use crate::base::output::print_diagnostic;
use crate::client::controller::Controller;
use crate::client::discovery::{CONFIG_NAME, HOST_NAME};

const SETTINGS: &str = "\
# Admins besides root, and the login hosts from which admins have their rights.
Admins: []
AdminHosts: []
# Nodes that join need no entry, and are in the partition main. `man crane.yaml` has the other
# settings, and `ccontrol reconfigure` applies a change.
";

#[derive(Args)]
pub(crate) struct Options {
    /// How the other hosts reach this one [default: its host name, and port 10011]
    #[arg(long, value_name = "HOST[:PORT]")]
    address: Option<Address>,
    #[command(flatten)]
    home: Home,
}

pub(super) async fn run(Options { address, home }: Options) -> anyhow::Result<()> {
    let path = home.file(CONFIG_NAME)?;
    let joined = path.with_file_name(HOST_NAME);
    ensure!(
        path.exists() || !joined.exists(),
        "this host has joined a cluster (to start another, stop its craned and remove {})",
        Printable(&joined)
    );
    let text = configuration(&path, address, &home)?;
    let config = Config::parse(&text, &path).with_context(|| Printable(&path).to_string())?;
    config.notices.iter().for_each(|notice| print_diagnostic("crane", notice));
    let site = Site::parse(&text, &path)?;
    let mut service = Service::new(&site, None, &home);
    // An address that is written down is kept, so a wrong one must fail first.
    let is_listening = service.is_running() && site.paths.authority().exists();
    if let ([address], false) = (site.reach.addresses(), is_listening) {
        TcpListener::bind(&address.bindings()[..])
            .with_context(|| format!("cannot listen at {address}"))?;
    }
    if !fs::read_to_string(&path).is_ok_and(|kept| kept == text) {
        replace_file(&path, text.as_bytes())?;
    }
    home.furnish(&site)?;

    if !site.paths.authority().exists() {
        Authority::create(&site.paths.authority())?;
        // One that was serving this host alone has no port yet.
        service.stop().await?;
    }
    let mut controller = Controller::of(&site);
    service.start(async || controller.cluster().await.map(drop)).await?;
    print_diagnostic("crane", format_args!("the controller is running, from {}", Printable(&path)));
    print_diagnostic(
        "crane",
        "for a login host, `crane token --login` prints a command of its own",
    );
    token::print(&mut controller, token::Terms::default()).await
}

/// What the file should say. One that the admin has written is kept, and gains only the address.
fn configuration(path: &Path, address: Option<Address>, home: &Home) -> anyhow::Result<String> {
    let text = match path.exists() {
        true => {
            fs::read_to_string(path).with_context(|| format!("cannot read {}", Printable(path)))?
        }
        false => format!("{}{SETTINGS}", home.base_line()),
    };
    let stated = Site::parse(&text, path).with_context(|| Printable(path).to_string())?;
    if let all @ [stated, ..] = stated.reach.addresses() {
        ensure!(
            address.is_none_or(|address| all.contains(&address)),
            "{} already has the address {stated}, which joined hosts go on using",
            Printable(path)
        );
        return Ok(text);
    }
    let own_name = || nix::unistd::gethostname().unwrap_or_default().to_string_lossy().parse();
    let address = address.map_or_else(own_name, Ok).context("give --address")?;
    Ok(format!("{}\nControllerAddress: '{address}'\n", text.trim_end()))
}
