//! Names from the first release that have since changed. Crane's own code uses none of them.

use std::time::Duration;

use anyhow::Result;

use crate::{Authority, ControllerEndpoint, Credentials, Subject};

#[deprecated(note = "use `ControllerEndpoint`")]
pub type Way = ControllerEndpoint;
#[deprecated(note = "use `is_standby_certificate`")]
pub use crate::is_standby_certificate as is_standbys;
#[deprecated(note = "use `is_unknown_ca`")]
pub use crate::is_unknown_ca as is_strangers;
#[deprecated(note = "use `set_tcp_options`")]
pub use crate::set_tcp_options as tune;
#[deprecated(note = "use `HANDSHAKE_TIMEOUT`")]
pub const HANDSHAKE: Duration = crate::HANDSHAKE_TIMEOUT;
#[deprecated(note = "use `join_client_config`")]
pub use crate::join_client_config as joining;
#[deprecated(note = "use `CONTROLLER_NAME`")]
pub const CONTROLLER: &str = crate::CONTROLLER_NAME;
#[deprecated(note = "use `JOIN_NAME`")]
pub const JOINING: &str = crate::JOIN_NAME;

impl Authority {
    #[deprecated(note = "use `issue_credentials`")]
    pub fn own(&self, subject: &Subject<'_>) -> Result<Credentials> {
        self.issue_credentials(subject)
    }
}
