//! Hands over a finished step's result. The supervisor exits only when craned can get the result
//! without it, and crun has all of the output.

use std::io::ErrorKind;

use crane_model::wire::{StepAction, StepStatus, SupervisorCommand};
use crane_protos::{Message, StepDir, replace_file};

use crate::control::craned::CranedLink;
use crate::control::wakeups::Wakeups;
use crate::io::user_channel::UserChannel;

/// `status` must be that of a finished step. SIGTERM makes it return at once.
pub(crate) fn hand_over(
    status: &StepStatus,
    dir: &StepDir,
    craned: &mut CranedLink,
    user: &mut UserChannel,
    wakeups: &mut Wakeups,
) -> nix::Result<()> {
    let mut is_safe = save(status, dir);
    craned.report(status.clone());
    status.progress.exit_info().into_iter().for_each(|result| user.finish(result));
    loop {
        while user.receive().is_some() {}
        user.streams().into_iter().for_each(|streams| streams.flush());
        while let Some(SupervisorCommand { order, .. }) = craned.receive() {
            is_safe |= order.action == StepAction::Forget;
        }
        if craned.accept() {
            craned.report(status.clone());
        }
        let poll_fds = || craned.poll_fds().chain(user.poll_fds()).collect();
        if (is_safe && user.may_close()) || wakeups.wait(user.wake_at(), poll_fds())?.is_some() {
            return Ok(());
        }
        is_safe = is_safe || save(status, dir);
    }
}

/// Returns false if craned can get the result only from this process. The supervisor's socket is in
/// the step's directory, so if that has been removed, craned will not ask again.
fn save(status: &StepStatus, dir: &StepDir) -> bool {
    replace_file(&dir.result(), &status.to_bytes())
        .map_or_else(|error| error.kind() == ErrorKind::NotFound, |()| true)
}
