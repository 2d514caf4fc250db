//! The header in which a host's craned tells the controller who is calling through it.

use crane_model::job::User;
use tonic::codegen::http::{HeaderMap, HeaderValue};
use tonic::metadata::MetadataMap;

use crate::Malformed;

const HEADER: &str = "crane-caller";

/// Replaces whatever the caller had put there.
pub fn attach(headers: &mut HeaderMap, User { uid, gid }: User) {
    headers.insert(HEADER, HeaderValue::from(u64::from(uid) << 32 | u64::from(gid)));
}

/// `None` when the host speaks for itself.
pub fn read(headers: &MetadataMap) -> Result<Option<User>, Malformed> {
    let Some(value) = headers.get(HEADER) else { return Ok(None) };
    let number: u64 = value.to_str().map_err(Malformed::new)?.parse().map_err(Malformed::new)?;
    Ok(Some(User { uid: (number >> 32) as u32, gid: number as u32 }))
}
