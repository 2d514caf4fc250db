//! A cluster's own certificate authority, and mutual TLS from it. Keys are Ed25519, and the
//! protocol is TLS 1.3.
//!
//! The controller's [`Authority`] certifies a [`Key`] for a [`Subject`]. Whoever holds both has
//! [`Credentials`], from which come its TLS settings. A host that has none yet uses [`joining`].

mod authority;
mod credentials;
mod dial;
mod joining;
mod subject;

pub use authority::{Authority, Key};
pub use credentials::Credentials;
pub use dial::{ACCEPT_PAUSE, HANDSHAKE, Way, dial, is_strangers, tune};
pub use joining::joining;
pub use subject::{CONTROLLER, JOINING, Subject, crun_name, host_of, is_standbys};
