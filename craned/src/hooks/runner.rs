//! Runs one of the site's programs, for no longer than its timeout, and says how it failed.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use crane_model::{FromNode, Hook, JobBrief, Printable};
use crane_process::Process;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tracing::warn;

use crate::reconciler::Event;
use crate::steps::supervisors::Supervisors;

/// How much of the end of a hook's output is kept.
const TAIL: usize = 4096;
/// How much of its last line goes in a node's reason.
const LONGEST_LINE: usize = 200;

pub(super) struct Runner {
    pub node: Arc<Supervisors>,
    /// Has a file for each hook that is running, named for its process and holding the boot id.
    folder: PathBuf,
}

/// A hook's process group, which is killed when this is dropped unless its leader has exited.
struct Group {
    leader: Option<Pid>,
    record: PathBuf,
}

impl Drop for Group {
    fn drop(&mut self) {
        self.leader.map(|leader| killpg(leader, Signal::SIGKILL));
        fs::remove_file(&self.record).ok();
    }
}

impl Runner {
    /// Kills the hooks that an earlier craned left, since nothing times them and they will run again.
    pub(super) fn new(node: Arc<Supervisors>) -> Self {
        let folder = node.spool.path().join("hooks");
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let record = entry.path();
            let same_boot = fs::read_to_string(&record).is_ok_and(|boot| boot == node.spool.boot());
            let leader = entry.file_name().to_str().and_then(|name| name.parse::<Process>().ok());
            let leader = leader.filter(|leader| same_boot && leader.is_alive());
            drop(Group { leader: leader.map(|leader| leader.pid), record });
        }
        Self { node, folder }
    }

    pub(super) fn say(&self, news: FromNode) {
        self.node.events.send(Event::ForController(news)).ok();
    }

    /// A hook that is not configured succeeds. An error completes "the prolog …".
    pub(super) async fn run(
        &self,
        hook: Option<&Hook>,
        context: &str,
        job: Option<JobBrief>,
    ) -> Result<(), String> {
        let Some(hook) = hook else { return Ok(()) };
        let mut command = hook.command();
        command.envs(
            ["CRANE_NODENAME", "SLURMD_NODENAME"].map(|name| (name, self.node.node.as_str())),
        );
        command.env("CRANE_SCRIPT_CONTEXT", context);
        command.env("SLURM_SCRIPT_CONTEXT", format!("{context}_slurmd"));
        let mut output = Vec::new();
        let ending =
            tokio::time::timeout(hook.timeout, self.follow(command, job, &mut output)).await;
        let how = match ending {
            Ok(Ok(status)) if status.success() => return Ok(()),
            Ok(Ok(status)) => match status.code() {
                Some(code) => format!("exited with {code}"),
                None => format!("was killed by signal {}", status.signal().unwrap_or_default()),
            },
            Ok(Err(error)) => format!("could not be run: {}: {error}", Printable(&hook.program)),
            Err(_) => format!("timed out after {} s", hook.timeout.as_secs()),
        };
        let output = output.trim_ascii();
        let shown = |bytes| Printable(std::ffi::OsStr::from_bytes(bytes)).to_string();
        warn!("{context} {how}; its output ended with: {}", shown(output));
        Err(match output.rsplit(|byte| *byte == b'\n').next().filter(|line| !line.is_empty()) {
            Some(line) => format!("{how}: {:.LONGEST_LINE$}", shown(line.trim_ascii())),
            None => how,
        })
    }

    async fn follow(
        &self,
        mut command: Command,
        job: Option<JobBrief>,
        output: &mut Vec<u8>,
    ) -> io::Result<ExitStatus> {
        if let Some(job) = job {
            let (user, job) = tokio::task::spawn_blocking(|| (job.look_up_user(), job)).await?;
            job.describe_to(&mut command, &user);
        }
        let (reader, writer) = io::pipe()?;
        let mut reader = Receiver::from_owned_fd(reader.into())?;
        command.stdout(writer.try_clone()?).stderr(writer);
        let (pid, mut exit) = self.node.children.spawn(&mut command)?;
        drop(command);
        let mut group = self.record(pid);

        let status = tokio::select! {
            status = &mut exit => status,
            () = read_tail(&mut reader, output) => exit.await,
        };
        group.leader = None;
        let status = status.map_err(io::Error::other)?;
        if !status.success() {
            // Something that it left behind may hold the pipe open for good.
            let rest = read_tail(&mut reader, output);
            tokio::time::timeout(Duration::from_millis(100), rest).await.ok();
        }
        Ok(status)
    }

    fn record(&self, leader: Pid) -> Group {
        let name =
            Process::find(leader).map_or_else(|| leader.to_string(), |found| found.to_string());
        let record = self.folder.join(name);
        let written = fs::create_dir_all(&self.folder)
            .and_then(|()| fs::write(&record, self.node.spool.boot()));
        if let Err(error) = written {
            warn!("cannot record a hook in the spool: {error}");
        }
        Group { leader: Some(leader), record }
    }
}

async fn read_tail(reader: &mut Receiver, tail: &mut Vec<u8>) {
    let mut buffer = [0; TAIL];
    while let Ok(length @ 1..) = reader.read(&mut buffer).await {
        tail.extend(&buffer[..length]);
        tail.drain(..tail.len().saturating_sub(TAIL));
    }
}
