//! Private keys, and the fingerprint of a certificate.

use anyhow::Result;
use crane_model::node::{Fingerprint, PublicKey};
use rcgen::{KeyPair, PKCS_ED25519};
use sha2::{Digest, Sha256};

/// A private key. It never leaves the host that made it.
pub struct Key(pub(crate) KeyPair);

impl Key {
    pub fn generate() -> Result<Self> {
        Ok(Self(KeyPair::generate_for(&PKCS_ED25519)?))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key_raw().try_into().expect("an Ed25519 key has 32 bytes"))
    }
}

pub(crate) fn fingerprint(certificate: &[u8]) -> Fingerprint {
    Fingerprint(std::array::from_fn(|index| Sha256::digest(certificate)[index]))
}
