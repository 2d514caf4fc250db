//! The header in which craned tells the controller which user made a call that it forwards.

use crane_model::job::User;
use tonic::codegen::http::{HeaderMap, HeaderValue};
use tonic::metadata::MetadataMap;

use crate::Malformed;

const HEADER: &str = "crane-caller";

/// Sets the header, replacing any value that the caller supplied.
pub fn attach(headers: &mut HeaderMap, User { uid, gid }: User) {
    headers.insert(HEADER, HeaderValue::from(u64::from(uid) << 32 | u64::from(gid)));
}

/// `None` if the call is the host's own, and not forwarded for a user.
pub fn read(headers: &MetadataMap) -> Result<Option<User>, Malformed> {
    let Some(value) = headers.get(HEADER) else { return Ok(None) };
    let number: u64 = value.to_str().map_err(Malformed::new)?.parse().map_err(Malformed::new)?;
    Ok(Some(User { uid: (number >> 32) as u32, gid: number as u32 }))
}
