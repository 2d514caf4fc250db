//! Checks a submission against the limits in [`crate::bounds`].

use std::ffi::OsStr;

use crate::bounds::{
    COMMAND_LINE, COMMENT, DEVICE_REQUESTS, ENVIRONMENT, HOST_NAMES, NAME, PATH, SCRIPT, WARNINGS,
    check_dependency,
};
use crate::job::{JobSpec, Payload};
use crate::resources::Gres;
use crate::step::{Io, Program, StepSpec};
use crate::text::{HostList, Invalid, invalid};
use crate::warnings::SignalSpec;

impl Payload {
    pub fn check_bounds(&self) -> Result<(), Invalid> {
        SCRIPT.check("the script", self.script.len())?;
        ENVIRONMENT.check("the environment", self.environment.len())
    }
}

impl JobSpec {
    pub fn check_bounds(&self) -> Result<(), Invalid> {
        for (subject, name) in [
            ("--partition", &self.partition),
            ("--account", &self.account),
            ("--qos", &self.qos),
            ("--wckey", &self.wckey),
            ("--reservation", &self.reservation),
            ("--mail-user", &self.mail_user),
            ("the host's name", &self.submit_host),
        ] {
            NAME.check_text(subject, name)?;
        }
        COMMENT.check_text("--comment", &self.comment)?;
        PATH.check_text("the current directory", &self.submit_dir)?;
        if self.array.as_ref().is_some_and(|array| array.tasks.is_empty()) {
            return Err(invalid!("--array has no tasks"));
        }
        let conditions = &self.dependency.conditions;
        let tasks = conditions.iter().map(|condition| condition.named_tasks()).sum();
        check_dependency("--dependency", conditions.len(), tasks)?;
        let hosts = [&self.required_nodes, &self.excluded_nodes];
        check_work(&self.name, &self.signals, hosts, &self.gres, &self.program)
    }
}

impl StepSpec {
    pub fn check_bounds(&self) -> Result<(), Invalid> {
        let hosts = [&self.required_nodes, &self.excluded_nodes];
        check_work(&self.name, &self.signals, hosts, &self.gres, &self.program)
    }
}

/// What jobs and steps both have.
fn check_work(
    name: &OsStr,
    signals: &[SignalSpec],
    [required, excluded]: [&HostList; 2],
    gres: &Gres,
    program: &Program,
) -> Result<(), Invalid> {
    NAME.check_text("--job-name", name)?;
    WARNINGS.check("--signal", signals.len())?;
    HOST_NAMES.check("--nodelist", required.0.len())?;
    HOST_NAMES.check("--exclude", excluded.0.len())?;
    DEVICE_REQUESTS.check("--gres", gres.per_node.len())?;
    let mut devices = gres.requests().flat_map(|want| [&want.name, &want.model]);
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
