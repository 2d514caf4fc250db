//! Starts a daemon as a child process, without a service manager.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, ensure};
use crane_model::config::Paths;
use crane_model::node::NodeName;
use crane_model::text::Printable;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    Detached,
    WithThisProcess,
}

pub(crate) struct BackgroundDaemon {
    /// `None` for the controller.
    pub node: Option<NodeName>,
    child: Child,
    log: PathBuf,
}

impl BackgroundDaemon {
    pub(crate) fn start(
        paths: &Paths,
        node: Option<&NodeName>,
        lifetime: Lifetime,
        options: &[&str],
    ) -> anyhow::Result<Self> {
        let name = node.map_or("cranectld".to_owned(), |node| format!("craned-{node}"));
        let log = paths.logs().join(name + ".log");
        let directory = DirBuilder::new().recursive(true).mode(0o700).create(paths.logs());
        let output = directory
            .and_then(|()| crane_process::create_output(&log, 0))
            .with_context(|| format!("cannot write to {}", Printable(&log)))?;

        let mut command = Command::new(std::env::current_exe()?);
        command.arg0(if node.is_some() { "craned" } else { "cranectld" });
        command.arg("--config").arg(paths.config()).arg("--own-session").args(options);
        command.args(node.into_iter().flat_map(|node| ["--node", node.as_str()]));
        command.args((lifetime == Lifetime::WithThisProcess).then_some("--with-parent"));
        command.current_dir("/").stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.spawn().context("cannot start a daemon")?;
        Ok(Self { node: node.cloned(), child, log })
    }

    /// If the daemon has exited, fails with the last line of its log.
    pub(crate) fn check(&mut self) -> anyhow::Result<()> {
        ensure!(self.child.try_wait()?.is_none(), self.failure());
        Ok(())
    }

    /// For `craned --shutdown`, which exits by itself.
    pub(crate) fn wait(mut self) -> anyhow::Result<()> {
        ensure!(self.child.wait()?.success(), self.failure());
        Ok(())
    }

    fn failure(&self) -> String {
        let text = fs::read_to_string(&self.log).unwrap_or_default();
        format!(
            "{} (from {})",
            text.lines().last().unwrap_or("a daemon died"),
            Printable(&self.log)
        )
    }
}

pub(crate) fn pid_file(paths: &Paths, node: Option<&NodeName>) -> PathBuf {
    node.map_or_else(|| paths.controller_pid(), |node| paths.node_pid(node))
}
