//! The options that put a job back in the queue.

use crate::job::{EndReason, ExitInfo};
use crate::text::{Invalid, digits, invalid};

/// When a job goes back in the queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequeuePolicy {
    /// `--no-requeue`.
    pub never: bool,
    pub on_timeout: bool,
    pub on_oom: bool,
    pub on_exit_codes: Vec<u32>,
    /// `None` for the cluster's `MaxRequeues`.
    pub most: Option<u32>,
}

impl RequeuePolicy {
    /// Reads `--requeue-on`: `timeout`, `oom` and `exit:CODE`, separated by commas.
    pub fn set_triggers(&mut self, text: &str) -> Result<(), Invalid> {
        (self.on_timeout, self.on_oom, self.on_exit_codes) = (false, false, Vec::new());
        for trigger in text.split(',').map(|trigger| trigger.trim().to_ascii_lowercase()) {
            match trigger.strip_prefix("exit:").and_then(|code| digits::<u8>(code.trim())) {
                Some(code) => self.on_exit_codes.push(code.into()),
                None if trigger == "timeout" => self.on_timeout = true,
                None if trigger == "oom" => self.on_oom = true,
                None => {
                    return Err(invalid!(
                        "unknown trigger {trigger:?} (try timeout, oom, or exit:CODE with a code up to 255)"
                    ));
                }
            }
        }
        Ok(())
    }

    pub fn has_triggers(&self) -> bool {
        self.on_timeout || self.on_oom || !self.on_exit_codes.is_empty()
    }

    /// Whether a run that ended this way is requeued automatically.
    pub fn is_triggered_by(&self, exit_info: &ExitInfo) -> bool {
        let by_code =
            exit_info.exit.signal == 0 && self.on_exit_codes.contains(&exit_info.exit.code.into());
        match exit_info.cause {
            EndReason::NodeFailure => true,
            EndReason::TimeLimit => self.on_timeout || (by_code && exit_info.exit.code != 0),
            EndReason::Exited => by_code || (self.on_oom && exit_info.is_out_of_memory()),
            _ => false,
        }
    }
}
