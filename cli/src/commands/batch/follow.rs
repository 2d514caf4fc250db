//! `--follow`: copies a job's output files to the terminal as they grow.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;

use crane_model::api::JobInfo;
use crane_model::job::{JobId, JobSpec};
use crane_model::step::{BatchFiles, Io, OpenMode, StepId, StepKey};
use crane_model::text::{PatternValues, expand_pattern};

use crate::base::users::user_name;
use crate::format::output_paths;

pub(super) struct Follower {
    /// Files that the job will append to, each with the length of its old contents, which are skipped.
    old_lengths: Vec<(PathBuf, u64)>,
    /// The output file and any separate error file, each with how much has been copied. Empty until
    /// the job has opened them.
    offsets: Vec<(PathBuf, u64)>,
    /// The run that opened them.
    run: Option<u32>,
}

impl Follower {
    /// Call it before submitting, so that none of the job's own output is taken for old contents.
    pub(super) fn new(spec: &JobSpec) -> Self {
        let values = PatternValues {
            step: StepKey { job: JobId(0), run: 0, step: StepId::Batch },
            array: None,
            job_name: &spec.name,
            user_name: &user_name(nix::unistd::getuid().as_raw()),
            node: "",
            node_index: 0,
            task: 0,
        };
        let appended = match &spec.program.io {
            Io::Files(files) if files.open_mode == Some(OpenMode::Append) => {
                paths(files, |pattern| spec.program.work_dir.join(expand_pattern(pattern, &values)))
            }
            _ => Vec::new(),
        };
        let with_length = |path: PathBuf| path.metadata().ok().map(|file| (path, file.len()));
        let old_lengths = appended.into_iter().filter_map(with_length).collect();
        Self { old_lengths, offsets: Vec::new(), run: None }
    }

    /// Switches to a run's files once its supervisor has reported, since by then it has truncated them.
    pub(super) fn update(&mut self, job: &JobInfo) {
        let first_node = job.steps.first().and_then(|step| step.nodes.first());
        let is_open = first_node.is_some_and(|node| node.has_reported);
        let Some(files) = job.files.as_ref().filter(|_| is_open && self.run != Some(job.restarts))
        else {
            return;
        };
        let truncates = files.open_mode == Some(OpenMode::Truncate);
        let copied = std::mem::take(&mut self.offsets).into_iter().filter(|_| !truncates);
        self.old_lengths.splice(0..0, copied);
        self.run = Some(job.restarts);
        for path in paths(files, |pattern| output_paths::expand(job, pattern)) {
            let old = self.old_lengths.iter().find(|(old, _)| *old == path);
            self.offsets.push((path, old.map_or(0, |(_, length)| *length)));
        }
    }

    pub(super) fn copy(&mut self) -> io::Result<()> {
        let streams: [&mut dyn Write; 2] = [&mut io::stdout(), &mut io::stderr()];
        for ((path, offset), stream) in self.offsets.iter_mut().zip(streams) {
            // Reading a FIFO or a device would take data that is meant for another reader.
            let Some(mut file) = path.is_file().then(|| File::open(path).ok()).flatten() else {
                continue;
            };
            file.seek(SeekFrom::Start(*offset))?;
            *offset += io::copy(&mut file, stream)?;
            stream.flush()?;
        }
        Ok(())
    }
}

fn paths(files: &BatchFiles, expand: impl Fn(&OsStr) -> PathBuf) -> Vec<PathBuf> {
    let mut paths = vec![expand(&files.output), expand(output_paths::error_pattern(files))];
    paths.dedup();
    paths
}
