//! What cbatch, crun and calloc share: from options to a submission.

pub(crate) mod directives;
mod errors;
mod export;
mod given;
mod gres;
pub(crate) mod options;
pub(crate) mod run_options;
pub(crate) mod script;
pub(crate) mod source;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::ArgMatches;
use crane_model::{
    Attachment, Files, Io, JobSpec, Payload, Printable, Program, Propagate, SubmissionKey, Ulimit,
    UlimitKind, bounds, environment_entries, join_environment,
};
use crane_process::short_host_name;
use nix::sys::resource::getrlimit;
use nix::sys::stat::{Mode, umask};

use self::export::Export;
use self::run_options::RunOptions;
use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::base::tool::Tool;
use crate::base::usage::UsageError;
use crate::client::clusters::check_clusters_option;
use crate::client::controller::Controller;

/// All that the options have said. Later sources write over earlier ones.
#[derive(Default)]
pub(crate) struct Request {
    pub spec: JobSpec,
    /// An empty `output` means that none was named.
    pub files: Files,
    pub chdir: Option<PathBuf>,
    pub export: Export,
    /// Its entries stand in for this process's environment.
    pub export_file: Option<OsString>,
    pub told: BTreeMap<&'static str, OsString>,
    pub clusters: String,
    pub immediate: Option<Duration>,
    pub interpreter: Option<OsString>,
    pub repeat: Option<u32>,
    pub ignores_pbs: bool,
    pub run_options: RunOptions,
    pub propagate: Propagate,
    pub wrap: Option<OsString>,
    pub overlap: bool,
    pub exact: bool,
    /// The GPUs on each node come from `--gpus-per-node`, and not from `--gres`.
    pub has_gpus_per_node: bool,
    pub attachment: Option<Attachment>,
    pub parsable: bool,
    pub quiet: bool,
    pub wait: bool,
    pub follow: bool,
    pub notices: Vec<String>,
    /// The `file:line` or `$NAME` of each option that a directive or a variable had the last word on.
    pub places: BTreeMap<&'static str, String>,
}

impl Request {
    /// Completes the spec with what comes from this process.
    pub(crate) fn job_spec(
        &self,
        default_name: OsString,
        command: Vec<OsString>,
        io: Io,
    ) -> anyhow::Result<JobSpec> {
        let submit_dir = std::env::current_dir().context("cannot find the current directory")?;
        let work_dir = self.chdir.iter().fold(submit_dir.clone(), |base, folder| base.join(folder));
        let mask = umask(Mode::empty());
        umask(mask);
        let spec = JobSpec {
            name: if self.spec.name.is_empty() { default_name } else { self.spec.name.clone() },
            submit_dir,
            submit_host: short_host_name(),
            program: Program {
                command,
                work_dir: work_dir.components().collect(),
                umask: mask.bits(),
                mpi: None,
                distribution: self.spec.program.distribution,
                binding: self.spec.program.binding.clone(),
                ulimits: self.propagate.0.iter().filter_map(own_limit).collect(),
                io,
                attachment: self.attachment.clone(),
                task_files: None,
            },
            ..self.spec.clone()
        };
        spec.check_bounds().map_err(|why| UsageError(why.0))?;
        Ok(spec)
    }

    /// Gives the job a variable in which Slurm repeats an option.
    fn tell(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.told.insert(name, value.into());
    }

    /// As on Slurm, srun in a script passes on no more than sbatch was asked to.
    pub(crate) fn hand_down_export(&mut self) {
        self.told.extend(self.export.restriction().map(|text| ("SLURM_EXPORT_ENV", text.into())));
    }

    pub(crate) fn payload(&self, script: OsString) -> anyhow::Result<Payload> {
        let mut variables = match &self.export_file {
            Some(path) => {
                let file = bounds::FILE
                    .read_file(path)
                    .with_context(|| format!("cannot read {}", Printable(path)))?;
                let entries = environment_entries(OsStr::from_bytes(&file));
                self.export.select(entries.map(|(name, value)| (name.into(), value.into())))
            }
            None => self.export.select(std::env::vars_os()),
        };
        variables.extend(self.told.iter().map(|(name, value)| (name.into(), value.clone())));
        let payload = Payload { script, environment: join_environment(&variables) };
        payload.check_bounds()?;
        Ok(payload)
    }

    /// This cluster's name, if `--clusters` was given. It must be among those named.
    pub(crate) async fn chosen_cluster(
        &self,
        controller: &mut Controller,
    ) -> anyhow::Result<Option<String>> {
        if self.clusters.is_empty() {
            return Ok(None);
        }
        check_clusters_option(&self.clusters, controller).await.map(Some)
    }
}

fn own_limit(&kind: &UlimitKind) -> Option<Ulimit> {
    getrlimit(kind.resource()).ok().map(|(soft, _)| Ulimit { kind, soft })
}

pub(crate) fn random_key() -> SubmissionKey {
    SubmissionKey(crane_process::random())
}

/// The last part of a path, which is what a job is called by default.
pub(crate) fn base_name(path: &OsString) -> OsString {
    std::path::Path::new(path).file_name().unwrap_or(path).to_owned()
}

pub(crate) fn heterogeneous() -> UsageError {
    UsageError("heterogeneous jobs are not supported (ask for one job that is large enough, and run a step for each part)".to_owned())
}

/// The program or script and its arguments. Under the `s` names, a lone colon starts a second job.
pub(crate) fn operands(
    invocation: &Invocation,
    matches: &ArgMatches,
    id: &str,
) -> Result<Vec<OsString>, UsageError> {
    let words: Vec<OsString> = matches.get_many(id).into_iter().flatten().cloned().collect();
    let reach = if invocation.tool == Tool::Run { words.len() } else { 1 };
    let is_split = words.iter().take(reach).any(|word| word == ":");
    if is_split && invocation.dialect == Dialect::Slurm { Err(heterogeneous()) } else { Ok(words) }
}
