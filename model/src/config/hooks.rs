//! The keys for nodes' health and for the site's programs.

use std::path::PathBuf;
use std::time::Duration;

use super::File;
use super::lenient::{Scalar, Text};
use crate::node::{Hook, NodeSettings};
use crate::text::Invalid;
use crate::text::invalid;

const MINUTE: Duration = Duration::from_secs(60);

pub(super) fn node_settings(file: &File) -> NodeSettings {
    let timeout = file.node_timeout.as_ref().map_or(5 * MINUTE, |Text(time)| *time);
    NodeSettings {
        timeout: Some(timeout).filter(|timeout| !timeout.is_zero()),
        prolog: hook(&file.prolog, length(&file.prolog_timeout, 5 * MINUTE)),
        epilog: hook(&file.epilog, length(&file.epilog_timeout, 5 * MINUTE)),
        health_check: hook(&file.health_check_program, length(&file.health_check_timeout, MINUTE)),
        health_check_interval: length(&file.health_check_interval, 5 * MINUTE),
        device_files: Vec::new(),
    }
}

pub(super) fn mail_program(file: &File) -> Option<Hook> {
    hook(&file.mail_prog, length(&file.mail_timeout, MINUTE))
}

fn hook(program: &Option<Text<ProgramPath>>, timeout: Duration) -> Option<Hook> {
    let Text(ProgramPath(program)) = program.as_ref()?;
    Some(Hook { program: program.clone()?, timeout })
}

fn length(key: &Option<Text<Period>>, default: Duration) -> Duration {
    key.as_ref().map_or(default, |Text(Period(time))| *time)
}

/// It is absolute, because the hosts that run it do not have the configuration's folder.
pub(super) struct ProgramPath(Option<PathBuf>);

impl Scalar for ProgramPath {
    fn read(text: &str) -> Result<Self, Invalid> {
        match text {
            "" => Ok(Self(None)),
            _ if text.starts_with('/') => Ok(Self(Some(text.into()))),
            _ => Err(invalid!("{text:?} is not the absolute path of a program")),
        }
    }
}

pub(super) struct Period(Duration);

impl Scalar for Period {
    fn read(text: &str) -> Result<Self, Invalid> {
        let time = Some(Duration::read(text)?).filter(|time| !time.is_zero());
        time.map(Self).ok_or_else(|| invalid!("{text:?} is too short (the least is 1s)"))
    }
}
