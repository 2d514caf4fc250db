//! What cbatch, crun and calloc share: from options to a submission.

pub(crate) mod directives;
mod export;
mod gres;
pub(crate) mod options;
pub(crate) mod script;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Context;
use crane_model::{
    Attachment, Files, Io, JobSpec, Payload, Program, Propagate, SubmissionKey, Ulimit, UlimitKind,
};
use nix::sys::resource::getrlimit;
use nix::sys::stat::{Mode, umask};

use self::export::Export;
use crate::daemons::short_host_name;

/// All that the options have said. Later sources write over earlier ones.
#[derive(Default)]
pub(crate) struct Request {
    pub spec: JobSpec,
    /// An empty `output` means that none was named.
    pub files: Files,
    pub chdir: Option<PathBuf>,
    pub export: Export,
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
    /// The `file:line` of each option that a directive had the last word on.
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
        Ok(JobSpec {
            name: if self.spec.name.is_empty() { default_name } else { self.spec.name.clone() },
            submit_dir,
            submit_host: short_host_name(),
            program: Program {
                command,
                work_dir: work_dir.components().collect(),
                umask: mask.bits(),
                ulimits: self.propagate.0.iter().filter_map(own_limit).collect(),
                io,
                attachment: self.attachment.clone(),
                task_files: None,
            },
            ..self.spec.clone()
        })
    }

    /// Puts the directive's place before a refusal that names its option.
    pub(crate) fn locate(&self, refusal: anyhow::Error) -> anyhow::Error {
        let text = refusal.to_string();
        let mut words =
            text.split(|character: char| !character.is_ascii_lowercase() && character != '-');
        match words.find_map(|word| self.places.get(word.strip_prefix("--")?)) {
            Some(place) => refusal.context(place.clone()),
            None => refusal,
        }
    }

    pub(crate) fn payload(&self, script: OsString) -> Payload {
        Payload { script, environment: self.export.environment(std::env::vars_os()) }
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
