//! The hosts of a cluster: how they join, and how they are known afterwards.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;

use crate::config::NodeConfig;
use crate::job::Digest;
use crate::node::NodeName;
use crate::text::{Invalid, invalid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostRole {
    /// Runs jobs, and vouches only for users who have one there.
    Compute,
    /// Runs none, and vouches for all of its users.
    Login,
}

impl fmt::Display for HostRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Compute { "compute" } else { "login" })
    }
}

impl FromStr for HostRole {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let role = [Self::Compute, Self::Login].into_iter().find(|role| role.to_string() == text);
        role.ok_or_else(|| invalid!("{text:?} is not a host's role"))
    }
}

/// What a host's certificate says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostIdentity {
    pub name: NodeName,
    pub role: HostRole,
    /// Random for each joining, so a removed host's certificate is no good when its name is reused.
    pub enrolment: u64,
}

/// A host that has joined.
#[derive(Clone, Debug, PartialEq)]
pub struct JoinedHost {
    pub identity: HostIdentity,
    pub joined_at: Timestamp,
    /// What a compute node found on itself.
    pub hardware: Option<NodeConfig>,
}

/// 128 random bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Secret(pub [u8; 16]);

/// The first half of the SHA-256 of the CA's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub [u8; 16]);

/// Ed25519.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey(pub [u8; 32]);

/// Lets a host and the controller each know the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JoinToken {
    pub secret: Secret,
    pub authority: Fingerprint,
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", hex::encode(self.secret.0), hex::encode(self.authority.0))
    }
}

impl FromStr for JoinToken {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let half = |digits: &str| hex::FromHex::from_hex(digits).ok();
        let halves = text.trim().split_once('.').and_then(|(a, b)| half(a).zip(half(b)));
        let token =
            halves.map(|(secret, ca)| Self { secret: Secret(secret), authority: Fingerprint(ca) });
        token.ok_or_else(|| invalid!("that is not a whole token (it has 65 characters)"))
    }
}

/// What the controller keeps of a token.
#[derive(Clone, Debug, PartialEq)]
pub struct JoinTokenRecord {
    /// Of the secret.
    pub digest: Digest,
    pub role: HostRole,
    pub expires: Timestamp,
    /// `None` for any number.
    pub uses_left: Option<u32>,
}

/// Both are in DER.
#[derive(Clone, Debug, PartialEq)]
pub struct CertificateChain {
    pub certificate: Vec<u8>,
    pub authority: Vec<u8>,
}
