//! Writes the tasks' output, and the supervisors' notices, in the order of arrival.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use crane_model::job::{Exit, JobId};
use crane_model::node::NodeName;
use crane_model::step::{BatchFiles, OpenMode, StepKey};
use crane_model::text::{PatternValues, Printable, expand_pattern};
use crane_model::warnings::SignalNumber;
use crane_model::wire::ToCrun;
use crane_process::create_output;
use nix::sys::signal::Signal;
use tokio::sync::mpsc::Receiver;

use super::line_buffer::LineBuffer;
use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::base::process::variable;
use crate::base::users::user_name;
use crate::submit::Request;
use crate::submit::run_options::RunOptions;

pub(super) struct Output {
    invocation: Invocation,
    files: BatchFiles,
    run_options: RunOptions,
    work_dir: PathBuf,
    /// The array task that this crun is running in.
    array: Option<(JobId, u32)>,
    /// The supervisors, by the number that the session gave each connection.
    sources: HashMap<usize, Source>,
    open_files: HashMap<PathBuf, File>,
    /// The streams that are written only in whole lines.
    lines: BTreeMap<Stream, LineBuffer>,
    printed_topics: HashSet<String>,
}

/// A connection, a task, and whether the stream is the task's standard error.
type Stream = (usize, u32, bool);

struct Source {
    step: StepKey,
    job_name: OsString,
    node: NodeName,
    node_index: u32,
    tasks: u32,
}

impl Output {
    pub(super) fn new(
        invocation: &Invocation,
        request: &Request,
        run_options: RunOptions,
        work_dir: &Path,
    ) -> Self {
        Self {
            invocation: invocation.clone(),
            files: request.files.clone(),
            run_options,
            work_dir: work_dir.to_owned(),
            array: variable::<JobId>("CRANE_JOB_ID")
                .filter(|own| run_options.jobid.is_none_or(|job| job == *own))
                .and(variable("CRANE_ARRAY_JOB_ID"))
                .zip(variable("CRANE_ARRAY_TASK_ID")),
            sources: HashMap::new(),
            open_files: HashMap::new(),
            lines: BTreeMap::new(),
            printed_topics: HashSet::new(),
        }
    }

    /// Blocks when the reader of crun's output is slow, so it runs on its own thread.
    pub(super) fn write_all(
        mut self,
        mut messages: Receiver<(usize, ToCrun)>,
    ) -> anyhow::Result<()> {
        while let Some((source, message)) = messages.blocking_recv() {
            self.handle(source, message)?;
        }
        std::mem::take(&mut self.lines)
            .into_iter()
            .try_for_each(|(stream, mut lines)| self.write(stream, &lines.flush()))
    }

    fn handle(&mut self, source: usize, message: ToCrun) -> anyhow::Result<()> {
        match message {
            ToCrun::Hello { step, job_name, node, node_index, tasks, .. } => {
                self.sources.insert(source, Source { step, job_name, node, node_index, tasks });
            }
            ToCrun::Output { task, is_error, data } => {
                let stream = (source, task, is_error);
                let ready = self.line_buffer(stream).map(|lines| lines.push(data.as_bytes()));
                self.write(stream, ready.as_deref().unwrap_or(data.as_bytes()))?;
            }
            ToCrun::TaskExited { task, exit } => {
                // This also creates the files of a task that wrote nothing.
                for stream in [(source, task, false), (source, task, true)] {
                    let rest = self.lines.remove(&stream).map(|mut lines| lines.flush());
                    self.write(stream, &rest.unwrap_or_default())?;
                }
                self.report_exit(source, task, exit);
            }
            ToCrun::Notice { topic, text } if self.printed_topics.insert(topic.clone()) => {
                self.invocation.notice(text)
            }
            _ => {}
        }
        Ok(())
    }

    /// `None` if the stream is written unbuffered.
    fn line_buffer(&mut self, stream @ (source, task, _): Stream) -> Option<&mut LineBuffer> {
        let RunOptions { pty, label, unbuffered, .. } = self.run_options;
        let tasks = self.sources.get(&source)?.tasks;
        let needs_lines = !pty && (label || (tasks > 1 && !unbuffered));
        let new = || {
            let width = tasks.saturating_sub(1).to_string().len();
            LineBuffer::new(label.then(|| format!("{task:width$}: ")))
        };
        needs_lines.then(|| self.lines.entry(stream).or_insert_with(new))
    }

    fn report_exit(&self, source: usize, task: u32, exit: Exit) {
        let Some(Source { node, .. }) = self.sources.get(&source) else { return };
        let ending =
            match (self.invocation.dialect, SignalNumber::new(exit.signal.into()), exit.code) {
                (_, None, 0) => return,
                (Dialect::Crane, Some(signal), _) => format!(" was killed by {signal}"),
                (Dialect::Crane, None, code) => format!(" exited with code {code}"),
                (Dialect::Slurm, Some(signal), _) => format!(": {}", description(signal)),
                (Dialect::Slurm, None, code) => format!(": Exited with exit code {code}"),
            };
        let level = self.invocation.dialect.pick("", "error: ");
        self.invocation.notice(format_args!("{level}{node}: task {task}{ending}"));
    }

    fn write(&mut self, (source, task, is_error): Stream, data: &[u8]) -> anyhow::Result<()> {
        let pattern = self.files.error.as_ref().filter(|_| is_error).unwrap_or(&self.files.output);
        let only_task = pattern.to_str().and_then(|text| text.parse::<u32>().ok());
        if only_task.is_some_and(|only| only != task) {
            return Ok(());
        }
        let is_file =
            only_task.is_none() && !pattern.is_empty() && !pattern.eq_ignore_ascii_case("all");
        let Some(Source { step, job_name, node, node_index, .. }) =
            self.sources.get(&source).filter(|_| is_file)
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
        let error_context = || format!("cannot write to {}", Printable(&path));
        let file = match self.open_files.entry(path.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(
                create_output(&path, OpenMode::flags(self.files.open_mode, step.run))
                    .with_context(error_context)?,
            ),
        };
        file.write_all(data).with_context(error_context)
    }
}

/// The C library's words for the signals that end programs most often. Tools search logs for them.
fn description(signal: SignalNumber) -> String {
    let words = match Signal::try_from(signal.get()) {
        Ok(Signal::SIGHUP) => "Hangup",
        Ok(Signal::SIGINT) => "Interrupt",
        Ok(Signal::SIGQUIT) => "Quit",
        Ok(Signal::SIGILL) => "Illegal instruction",
        Ok(Signal::SIGABRT) => "Aborted",
        Ok(Signal::SIGBUS) => "Bus error",
        Ok(Signal::SIGFPE) => "Floating point exception",
        Ok(Signal::SIGKILL) => "Killed",
        Ok(Signal::SIGUSR1) => "User defined signal 1",
        Ok(Signal::SIGSEGV) => "Segmentation fault",
        Ok(Signal::SIGUSR2) => "User defined signal 2",
        Ok(Signal::SIGPIPE) => "Broken pipe",
        Ok(Signal::SIGALRM) => "Alarm clock",
        Ok(Signal::SIGTERM) => "Terminated",
        _ => return format!("Killed by {signal}"),
    };
    words.to_owned()
}
