//! Turns a launch into running tasks.

use std::ffi::{OsStr, OsString};
use std::fs::{File, OpenOptions};
use std::io::{self, PipeWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use crane_cgroup::Group;
use crane_model::{
    Action, ArrayPart, Files, Frame, FrameKey, OpenMode, Order, PatternValues, Printable, Relay,
    Role, Share, StepKey, StepLaunch, expand_pattern,
};
use crane_process::{Process, create_output};
use crane_protos::StepDir;
use nix::unistd::Pid;

use crate::Options;
use crate::io::terminal;
use crate::io::user_channel::Console;
use crate::launch::spawn::{Account, fork_into};
use crate::launch::{binding, environment, ulimits};
use crate::mpi::Ticket;
use crate::tasks::{Task, Tasks};

/// This supervisor's part of a step.
pub(crate) struct Assignment {
    pub options: Options,
    pub key: StepKey,
    pub dir: StepDir,
    pub step: StepLaunch,
    pub account: Account,
    /// This node's place in the step's layout.
    pub node_index: u32,
    /// Those of this node's tasks, rising.
    pub ranks: Vec<u32>,
    /// The launch's, with when craned had it and when this process did, by the monotonic clock.
    pub frame: FrameKey,
    pub received: Duration,
    pub arrived: Duration,
    /// Empty until the launch has made it, and where there are no cgroups.
    pub group: Group,
}

/// Where a new task's standard streams lead.
pub(crate) enum Plumbing<'a> {
    Files(&'a Files),
    Pipes([Stdio; 3]),
    Terminal(File),
}

impl Assignment {
    pub(crate) fn new(
        options: Options,
        expected: StepKey,
        launch: Frame<Relay>,
        arrived: Duration,
    ) -> anyhow::Result<Self> {
        let Relay { order: Order { step: key, action }, received, .. } = launch.body;
        let Action::Launch(step) = action else {
            bail!("the first order for {key} is not a launch")
        };
        let describe = |node, StepKey { job, run, step }| {
            format!("node {node}, job {job}, run {run}, step {step}")
        };
        let addressee = step.node.as_ref().unwrap_or(&options.node);
        ensure!(
            (addressee, key) == (&options.node, expected),
            "expected a launch for {}; received one for {}",
            describe(&options.node, expected),
            describe(addressee, key)
        );
        let (step, dir, frame) = (*step, StepDir::new(&options.spool, key), launch.envelope.key());
        let node_index = step.layout.iter().position(|share| share.node == options.node);
        let node_index =
            node_index.with_context(|| format!("{key} has no tasks on {}", options.node))? as u32;
        let ranks = step.program.distribution.ranks(&step.layout, node_index as usize);
        let account = Account::look_up(step.user, step.program.umask);
        Ok(Self {
            options,
            key,
            dir,
            step,
            account,
            node_index,
            ranks,
            frame,
            received,
            arrived,
            group: Group::default(),
        })
    }

    pub(crate) fn share(&self) -> &Share {
        &self.step.layout[self.node_index as usize]
    }

    /// A task's place among those of this node.
    pub(crate) fn place_of(&self, rank: u32) -> u32 {
        self.ranks.partition_point(|other| *other < rank) as u32
    }

    /// The file that a batch script's pattern names.
    pub(crate) fn path(&self, pattern: &OsStr) -> PathBuf {
        self.task_path(pattern, 0)
    }

    fn task_path(&self, pattern: &OsStr, task: u32) -> PathBuf {
        let values = PatternValues {
            step: self.key,
            array: self.step.job.array_task.as_ref().and_then(ArrayPart::task),
            job_name: &self.step.job.name,
            user_name: &self.account.name,
            node: self.options.node.as_str(),
            node_index: self.node_index,
            task,
        };
        self.step.program.work_dir.join(expand_pattern(pattern, &values))
    }

    /// Starts every task. On an error, `tasks` holds those that did start.
    pub(crate) fn start(&self, console: &mut Console, tasks: &mut Tasks) -> anyhow::Result<()> {
        let mut record = File::create(self.dir.tasks()).context("cannot write to the spool")?;
        let mut note = |pid: Pid| -> anyhow::Result<Process> {
            let process = Process::find(pid).context("cannot read /proc")?;
            record
                .write_all(format!("{process}\n").as_bytes())
                .context("cannot write to the spool")?;
            Ok(process)
        };
        note(Pid::this())?;
        if self.step.role == Role::Batch {
            self.write_script().context("cannot write the script to the spool")?;
        }
        if self.step.role == Role::Allocation {
            console.grant(environment::of_allocation(self))?;
        }
        let node = &self.options.node;
        let tickets =
            console.start_pmi(self).with_context(|| format!("--mpi cannot work on {node}"))?;
        let mut tickets = tickets.into_iter();
        for &rank in &self.ranks {
            let (plumbing, ticket) = (console.plumbing(rank)?, tickets.next().unwrap_or_default());
            let (complaints, complaint) = io::pipe()?;
            let pid = fork_into(&self.group, &self.account, |ready| {
                self.become_task(ready, rank, plumbing, &ticket, complaint)
            })
            .context("cannot start a process")?;
            tasks.add(Task::new(rank, note(pid)?, complaints)?);
        }
        Ok(())
    }

    fn write_script(&self) -> io::Result<()> {
        let mut file =
            OpenOptions::new().write(true).create_new(true).mode(0o500).open(self.dir.script())?;
        fchown(&file, Some(self.account.uid.as_raw()), None)?;
        file.write_all(self.step.payload.script.as_bytes())
    }

    /// Runs in the child, and returns only if the task cannot start. The exit code is the error's
    /// number, as on Slurm.
    fn become_task(
        &self,
        ready: io::Result<()>,
        rank: u32,
        plumbing: Plumbing<'_>,
        ticket: &Ticket,
        mut complaint: PipeWriter,
    ) -> i32 {
        let Err(error) = self.exec(ready, rank, plumbing, ticket);
        complaint.write_all(format!("{error:#}").as_bytes()).ok();
        error.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error).unwrap_or(1)
    }

    fn exec(
        &self,
        ready: io::Result<()>,
        rank: u32,
        plumbing: Plumbing<'_>,
        ticket: &Ticket,
    ) -> anyhow::Result<std::convert::Infallible> {
        ready.with_context(|| format!("cannot run as {}", self.account.name))?;
        let work_dir = &self.step.program.work_dir;
        std::env::set_current_dir(work_dir)
            .with_context(|| format!("cannot work in {}", Printable(work_dir)))?;
        let [input, output, error] = match plumbing {
            Plumbing::Files(files) => self.open(files)?,
            Plumbing::Pipes(pipes) => self.divert(pipes, rank)?,
            Plumbing::Terminal(slave) => {
                terminal::adopt(slave).context("cannot take the terminal")?
            }
        };
        let words = self.command_line();
        let (program, arguments) = words.split_first().context("there is no program to run")?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(environment::of_task(self, rank));
        ticket.hand_to(&mut command)?;
        ulimits::adopt(&self.step.program.ulimits).context("cannot set its limits")?;
        binding::adopt(self, rank).context("cannot follow --cpu-bind")?;
        let error = command.stdin(input).stdout(output).stderr(error).exec();
        Err(error).with_context(|| format!("cannot run {}", Printable(program)))
    }

    /// A script's `#!` line is read here, the way the kernel would, so the spool may be `noexec`.
    fn command_line(&self) -> Vec<OsString> {
        let command = &self.step.program.command;
        if self.step.role != Role::Batch {
            return command.clone();
        }
        let first_line = self.step.payload.script.as_bytes().split(|byte| *byte == b'\n').next();
        let interpreter =
            first_line.and_then(|line| line.strip_prefix(b"#!")).unwrap_or(b"/bin/bash");
        let words = interpreter.trim_ascii().splitn(2, u8::is_ascii_whitespace);
        let words = words.map(|word| OsStr::from_bytes(word.trim_ascii()).to_owned());
        words.chain([self.dir.script().into()]).chain(command.iter().skip(1).cloned()).collect()
    }

    fn open(&self, files: &Files) -> anyhow::Result<[Stdio; 3]> {
        let output = self.create(&files.output, 0, files.open_mode)?;
        let error = match &files.error {
            Some(pattern) => self.create(pattern, 0, files.open_mode)?,
            None => output.try_clone()?,
        };
        let input = self.read(files.input.as_deref().unwrap_or("/dev/null".as_ref()), 0)?;
        Ok([input, output, error].map(Stdio::from))
    }

    /// Puts the task's own files in place of its pipes to crun.
    fn divert(&self, pipes: [Stdio; 3], task: u32) -> anyhow::Result<[Stdio; 3]> {
        let Some(files) = &self.step.program.task_files else { return Ok(pipes) };
        let create = |pattern| self.create(pattern, task, files.open_mode);
        let or = |file: Option<anyhow::Result<File>>, pipe| {
            file.map_or(Ok(pipe), |file| file.map(Stdio::from))
        };
        let [input, output, error] = pipes;
        Ok([
            or(files.input.as_deref().map(|pattern| self.read(pattern, task)), input)?,
            or(files.output.as_deref().map(create), output)?,
            or(files.error.as_deref().map(create), error)?,
        ])
    }

    fn create(&self, pattern: &OsStr, task: u32, mode: Option<OpenMode>) -> anyhow::Result<File> {
        let path = self.task_path(pattern, task);
        create_output(&path, OpenMode::flags(mode, self.key.run))
            .with_context(|| format!("cannot write to {}", Printable(&path)))
    }

    fn read(&self, pattern: &OsStr, task: u32) -> anyhow::Result<File> {
        let path = self.task_path(pattern, task);
        File::open(&path).with_context(|| format!("cannot read {}", Printable(&path)))
    }
}
