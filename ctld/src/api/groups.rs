//! Checks the group that a login host claims for a job. Root there can act as any user, but must not
//! give a job a group such as `root`, `disk` or `docker` that the user does not have.

use std::time::Duration;

use crane_model::api::{ApiError, ErrorCode};
use crane_model::job::{LookupOutcome, User};
use nix::errno::Errno;
use nix::unistd::Group;

use crate::runtime::Directory;

const GROUP_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// While the directory is down, the groups that the user last had count.
pub(super) async fn check_claim(directory: &Directory, user: User) -> Result<(), ApiError> {
    let User { uid, gid } = user;
    if directory.look_up(uid).await.record.is_some_and(|record| record.groups.contains(&gid)) {
        return Ok(());
    }
    // The user may have joined the group a moment ago.
    let answer = directory.look_up_again(uid).await;
    let why = match (answer.record, answer.outcome) {
        (Some(record), _) if record.groups.contains(&gid) => return Ok(()),
        (Some(record), _) => format!("{} is not in that group", record.name),
        (None, LookupOutcome::NoSuchUser) if is_unused(gid).await => return Ok(()),
        (None, LookupOutcome::NoSuchUser) => {
            format!("the controller has no user {uid}, and so none in that group")
        }
        (None, _) => format!("the controller cannot look up uid {uid} now, to check its groups"),
    };
    let message = format!(
        "cannot submit with gid {gid} from a login host that is not under AdminHosts: {why}"
    );
    Err(ApiError::new(ErrorCode::PermissionDenied, message))
}

/// A uid that is in no directory has no groups to compare with. It may have a gid that names no group.
async fn is_unused(gid: u32) -> bool {
    let lookup = tokio::task::spawn_blocking(move || Group::from_gid(gid.into()));
    let group = tokio::time::timeout(GROUP_LOOKUP_TIMEOUT, lookup).await;
    gid != 0 && matches!(group, Ok(Ok(Ok(None) | Err(Errno::ENOENT | Errno::ESRCH))))
}
