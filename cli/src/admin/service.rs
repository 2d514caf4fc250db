//! Starts and stops a host's daemon: through systemd where its unit is installed, or else directly.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use crane_model::config::{HostConfig, Paths};
use crane_model::node::NodeName;
use crane_model::text::Printable;
use crane_process::PidFile;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::background::{BackgroundDaemon, Lifetime, pid_file};
use super::install_dir::InstallDir;
use crate::base::output::print_diagnostic;
use crate::client::controller::Hung;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const DAEMON_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Service<'a> {
    paths: &'a Paths,
    /// `None` for the controller.
    node: Option<&'a NodeName>,
    unit: &'static str,
    is_system_wide: bool,
}

impl<'a> Service<'a> {
    pub(super) fn new(
        host_config: &'a HostConfig,
        node: Option<&'a NodeName>,
        install_dir: &InstallDir,
    ) -> Self {
        let unit = if node.is_some() { "craned" } else { "cranectld" };
        Self { paths: &host_config.paths, node, unit, is_system_wide: install_dir.dir.is_none() }
    }

    /// Starts the daemon unless it is running, and polls `ready` until that succeeds.
    pub(super) async fn start<T>(
        &mut self,
        mut ready: impl AsyncFnMut() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (mut started, mut log) = (None, Printable(self.paths.logs()).to_string());
        if self.has_unit() {
            self.systemctl(&["enable", "--now"])?;
            log = format!("`journalctl -u {}`", self.unit);
        } else if !self.is_running() {
            started =
                Some(BackgroundDaemon::start(self.paths, self.node, Lifetime::Detached, &[])?);
            if self.is_system_wide {
                let unit = self.unit;
                print_diagnostic(
                    "crane",
                    format_args!("systemd has no {unit}.service, so {unit} will not start at boot"),
                );
            }
        }
        let deadline = Instant::now() + DAEMON_TIMEOUT;
        loop {
            let result = ready().await;
            if result.as_ref().err().is_none_or(|error| error.is::<Hung>())
                || deadline < Instant::now()
            {
                return result.with_context(|| format!("gave up on {} (see {log})", self.unit));
            }
            started.as_mut().map(BackgroundDaemon::check).transpose()?;
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Running jobs are not affected.
    pub(super) async fn stop(&mut self) -> anyhow::Result<()> {
        if self.has_unit() {
            self.systemctl(&["stop"])?;
        }
        let deadline = Instant::now() + DAEMON_TIMEOUT;
        while let Some(pid) = self.pid() {
            // A daemon in another pid namespace shows as pid 0, which to `kill` is the whole group.
            ensure!(pid.as_raw() > 0 && Instant::now() < deadline, "cannot stop {}", self.unit);
            kill(pid, Signal::SIGTERM).ok();
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    pub(super) fn is_running(&self) -> bool {
        self.pid().is_some()
    }

    fn pid(&self) -> Option<Pid> {
        PidFile::holder(&pid_file(self.paths, self.node)).ok()?
    }

    /// Whether systemd is running and can load the unit. `systemctl show` checks both.
    fn has_unit(&self) -> bool {
        let ask = || {
            let arguments = ["show", "--property=LoadState", "--value", self.unit];
            Command::new("systemctl").args(arguments).stderr(Stdio::null()).output()
        };
        self.is_system_wide && ask().is_ok_and(|answer| answer.stdout == b"loaded\n")
    }

    fn systemctl(&self, verb: &[&str]) -> anyhow::Result<()> {
        let status = Command::new("systemctl").arg("--quiet").args(verb).arg(self.unit).status()?;
        ensure!(status.success(), "`systemctl {} {}` failed", verb.join(" "), self.unit);
        Ok(())
    }
}
