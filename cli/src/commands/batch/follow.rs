//! `--follow`: copies a job's output files to the terminal as they grow.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;

use crane_model::{
    Io, JobId, JobReport, JobSpec, OpenMode, PatternValues, StepId, StepKey, expand_pattern,
};

use crate::base::users::user_name;

pub(super) struct Follower {
    /// Files that the job will append to, with how much of each is not to be shown again.
    earlier: Vec<(PathBuf, u64)>,
    /// The output, then the error file if that is another. Empty until the job has opened them.
    tails: Vec<(PathBuf, u64)>,
    /// The run that opened them.
    run: Option<u32>,
}

impl Follower {
    pub(super) fn new(spec: &JobSpec) -> Self {
        let appends = matches!(&spec.program.io, Io::Files(files) if files.open_mode == Some(OpenMode::Append));
        let unborn = StepKey { job: JobId(0), run: 0, step: StepId::Batch };
        let paths = paths(spec, unborn, "").into_iter().filter(|_| appends);
        let earlier = paths
            .filter_map(|path| Some((path.metadata().ok()?.len(), path)))
            .map(|(length, path)| (path, length));
        Self { earlier: earlier.collect(), tails: Vec::new(), run: None }
    }

    /// Starts once the supervisor has reported, for by then any old contents are gone.
    pub(super) fn learn(&mut self, report: &JobReport) {
        let Some(step) = report.steps.first().filter(|step| self.run != Some(step.key.run)) else {
            return;
        };
        let Some(part) = step.parts.first().filter(|part| part.revision.is_some()) else { return };
        let truncates = matches!(&report.job.spec.program.io, Io::Files(files) if files.open_mode == Some(OpenMode::Truncate));
        let followed = std::mem::take(&mut self.tails).into_iter().filter(|_| !truncates);
        self.earlier.splice(0..0, followed);
        self.run = Some(step.key.run);
        for path in paths(&report.job.spec, step.key, part.share.node.as_str()) {
            let start = self
                .earlier
                .iter()
                .find(|(earlier, _)| *earlier == path)
                .map_or(0, |(_, length)| *length);
            self.tails.push((path, start));
        }
    }

    pub(super) fn copy(&mut self) -> io::Result<()> {
        let terminals: [&mut dyn Write; 2] = [&mut io::stdout(), &mut io::stderr()];
        for ((path, offset), terminal) in self.tails.iter_mut().zip(terminals) {
            // Reading a FIFO or a device would take what is meant for someone else.
            let Some(mut file) = path.is_file().then(|| File::open(path).ok()).flatten() else {
                continue;
            };
            file.seek(SeekFrom::Start(*offset))?;
            *offset += io::copy(&mut file, terminal)?;
            terminal.flush()?;
        }
        Ok(())
    }
}

fn paths(spec: &JobSpec, step: StepKey, node: &str) -> Vec<PathBuf> {
    let Io::Files(files) = &spec.program.io else { return Vec::new() };
    let user_name = &user_name(nix::unistd::getuid().as_raw());
    let values = PatternValues {
        step,
        array: None,
        job_name: &spec.name,
        user_name,
        node,
        node_index: 0,
        task: 0,
    };
    let patterns = std::iter::once(&files.output).chain(&files.error);
    let mut paths: Vec<PathBuf> = patterns
        .map(|pattern| spec.program.work_dir.join(expand_pattern(pattern, &values)))
        .collect();
    paths.dedup();
    paths
}
