//! A step as the user submitted it.

use std::ffi::{OsStr, OsString};

use crate::bounds::{COMMAND_LINE, DEVICE_REQUESTS, HOST_NAMES, NAME, PATH, WARNINGS};
use crate::job::TimeLimit;
use crate::resources::{Gres, MemoryRequest, TaskGeometry};
use crate::step::{Io, Program};
use crate::text::{HostList, Invalid};
use crate::warnings::SignalSpec;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepSpec {
    pub name: OsString,
    /// Counts that are not stated come from the job.
    pub shape: TaskGeometry,
    pub required_nodes: HostList,
    pub excluded_nodes: HostList,
    /// The step's own time limit, counted from its launch.
    pub limit: Option<TimeLimit>,
    /// The step's own warnings. It gets the job's as well.
    pub signals: Vec<SignalSpec>,
    /// Shares CPUs with the job's other steps instead of waiting for them.
    pub overlap: bool,
    /// `--exact`: confines the step to its own CPUs, instead of to all of the job's.
    pub exact: bool,
    /// The step's own memory limit.
    pub memory: MemoryRequest,
    /// A step that requests no devices sees all of the job's devices, and reserves none.
    pub gres: Gres,
    pub program: Program,
    /// It was started from outside its job, with `--jobid`.
    pub is_external: bool,
}

impl StepSpec {
    pub fn check_bounds(&self) -> Result<(), Invalid> {
        let hosts = [&self.required_nodes, &self.excluded_nodes];
        check_shared_options(&self.name, &self.signals, hosts, &self.gres, &self.program)
    }
}

/// Checks the sizes of the options that jobs and steps both have.
pub(crate) fn check_shared_options(
    name: &OsStr,
    signals: &[SignalSpec],
    [required, excluded]: [&HostList; 2],
    gres: &Gres,
    program: &Program,
) -> Result<(), Invalid> {
    NAME.check_text("--job-name", name)?;
    WARNINGS.check("--signal", signals.len())?;
    if signals.iter().any(|spec| spec.memory_percent.is_some()) {
        return Err(Invalid("--signal takes a lead, and not a percentage".to_owned()));
    }
    HOST_NAMES.check("--nodelist", required.0.len())?;
    HOST_NAMES.check("--exclude", excluded.0.len())?;
    DEVICE_REQUESTS.check("--gres", gres.per_node.len())?;
    let mut devices = gres.requests().flat_map(|request| [&request.name, &request.model]);
    devices.try_for_each(|name| NAME.check_text("a device's name", name))?;

    let words = program.command.iter().map(|word| word.len() + 1);
    COMMAND_LINE.check("the command line", words.sum())?;
    PATH.check_text("the working directory", &program.work_dir)?;
    let of_script = match &program.io {
        Io::Files(files) => Some([files.input.as_ref(), Some(&files.output), files.error.as_ref()]),
        Io::Crun(_) | Io::Callback(_) => None,
    };
    let of_tasks = (program.task_files.as_ref())
        .map(|files| [&files.input, &files.output, &files.error].map(Option::as_ref));
    let files = of_script.into_iter().chain(of_tasks);
    files
        .flat_map(|files| ["--input", "--output", "--error"].into_iter().zip(files))
        .try_for_each(|(option, file)| file.map_or(Ok(()), |file| PATH.check_text(option, file)))
}
