//! Writes the tasks' output, and what the supervisors say, in the order that it arrived.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use crane_model::{
    Exit, Files, JobId, NodeName, OpenMode, PatternValues, Printable, SignalNumber, StepKey,
    ToCrun, expand_pattern,
};
use crane_process::create_output;
use tokio::sync::mpsc::Receiver;

use crate::controller::variable;
use crate::listing::user_name;
use crate::submit::Request;
use crate::tool::Invocation;

/// A line that grows past this is written without waiting for its end.
const LONGEST_LINE: usize = 64 << 10;

pub(super) struct Output {
    invocation: Invocation,
    files: Files,
    work_dir: PathBuf,
    /// The array task that this crun is running in.
    array: Option<(JobId, u32)>,
    /// By the number that the session gave each connection.
    sources: HashMap<usize, Source>,
    open: HashMap<PathBuf, File>,
    /// With several tasks, the start of a line that its task has not finished.
    unfinished: BTreeMap<(usize, u32, bool), Vec<u8>>,
    topics: HashSet<String>,
}

struct Source {
    step: StepKey,
    job_name: OsString,
    node: NodeName,
    node_index: u32,
    tasks: u32,
}

impl Output {
    pub(super) fn new(invocation: &Invocation, request: &Request, work_dir: &Path) -> Self {
        Self {
            invocation: invocation.clone(),
            files: request.files.clone(),
            work_dir: work_dir.to_owned(),
            array: variable::<JobId>("CRANE_JOB_ID")
                .and(variable("CRANE_ARRAY_JOB_ID"))
                .zip(variable("CRANE_ARRAY_TASK_ID")),
            sources: HashMap::new(),
            open: HashMap::new(),
            unfinished: BTreeMap::new(),
            topics: HashSet::new(),
        }
    }

    /// Blocks while a reader is slow, so it has a thread of its own.
    pub(super) fn write_all(
        mut self,
        mut messages: Receiver<(usize, ToCrun)>,
    ) -> anyhow::Result<()> {
        while let Some((source, message)) = messages.blocking_recv() {
            self.take(source, message)?;
        }
        std::mem::take(&mut self.unfinished)
            .into_iter()
            .try_for_each(|(stream, data)| self.write(stream, &data))
    }

    fn take(&mut self, source: usize, message: ToCrun) -> anyhow::Result<()> {
        match message {
            ToCrun::Hello { step, job_name, node, node_index, tasks, .. } => {
                self.sources.insert(source, Source { step, job_name, node, node_index, tasks });
            }
            ToCrun::Output { task, is_error, data } => {
                let stream = (source, task, is_error);
                let mut data =
                    [self.unfinished.remove(&stream).unwrap_or_default(), data.into_vec()].concat();
                let whole_lines =
                    data.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
                let shares_stream =
                    self.sources.get(&source).is_some_and(|source| source.tasks > 1);
                if shares_stream && (1..LONGEST_LINE).contains(&(data.len() - whole_lines)) {
                    self.unfinished.insert(stream, data.split_off(whole_lines));
                }
                self.write(stream, &data)?;
            }
            ToCrun::TaskExited { task, exit } => {
                // This also makes the files of a task that wrote nothing.
                for stream in [(source, task, false), (source, task, true)] {
                    let data = self.unfinished.remove(&stream).unwrap_or_default();
                    self.write(stream, &data)?;
                }
                self.report_exit(source, task, exit);
            }
            ToCrun::Notice { topic, text } if self.topics.insert(topic.clone()) => {
                self.invocation.notice(text)
            }
            _ => {}
        }
        Ok(())
    }

    fn report_exit(&self, source: usize, task: u32, exit: Exit) {
        let Some(Source { node, .. }) = self.sources.get(&source) else { return };
        match (SignalNumber::new(exit.signal.into()), exit.code) {
            (Some(signal), _) => {
                self.invocation.notice(format_args!("{node}: task {task} was killed by {signal}"))
            }
            (None, 0) => {}
            (None, code) => {
                self.invocation.notice(format_args!("{node}: task {task} exited with code {code}"))
            }
        }
    }

    fn write(
        &mut self,
        (source, task, is_error): (usize, u32, bool),
        data: &[u8],
    ) -> anyhow::Result<()> {
        let pattern = self.files.error.as_ref().filter(|_| is_error).unwrap_or(&self.files.output);
        let Some(Source { step, job_name, node, node_index, .. }) =
            self.sources.get(&source).filter(|_| !pattern.is_empty())
        else {
            let terminal: &mut dyn Write =
                if is_error { &mut io::stderr() } else { &mut io::stdout() };
            return Ok(terminal.write_all(data).and_then(|()| terminal.flush())?);
        };
        let user_name = &user_name(nix::unistd::getuid().as_raw());
        let values = PatternValues {
            step: *step,
            array: self.array,
            job_name,
            user_name,
            node: node.as_str(),
            node_index: *node_index,
            task,
        };
        let path = self.work_dir.join(expand_pattern(pattern, &values));
        let cannot = || format!("cannot write to {}", Printable(&path));
        let file = match self.open.entry(path.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(
                create_output(&path, OpenMode::flags(self.files.open_mode, step.run))
                    .with_context(cannot)?,
            ),
        };
        file.write_all(data).with_context(cannot)
    }
}
