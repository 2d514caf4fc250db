//! The cluster's certificate authority.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use crane_model::node::{CertificateChain, Fingerprint, PublicKey};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PKCS_ED25519, PublicKeyData, SignatureAlgorithm,
};

use crate::credentials::Credentials;
use crate::key::{Key, fingerprint};
use crate::subject::Subject;

const LIFETIME: Duration = Duration::from_secs(30 * 365 * 86_400);

/// Certificates are backdated by this much, for hosts whose clocks are behind.
const SKEW: Duration = Duration::from_secs(86_400);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: Vec<u8>,
}

impl Authority {
    /// Creates a new authority, in a file that only its owner can read.
    pub fn create(path: &Path) -> Result<()> {
        let key = Key::generate()?;
        let certificate = ca_parameters().self_signed(&key.0)?.der().to_vec();
        Credentials::new(key, CertificateChain { authority: certificate.clone(), certificate })
            .save(path)
    }

    pub fn load(path: &Path) -> Result<Self> {
        let Credentials { key, certified } = Credentials::load(path)?;
        Ok(Self { issuer: Issuer::new(ca_parameters(), key.0), certificate: certified.authority })
    }

    pub fn fingerprint(&self) -> Fingerprint {
        fingerprint(&self.certificate)
    }

    pub fn certify(
        &self,
        subject: &Subject<'_>,
        key: &PublicKey,
        lifetime: Duration,
    ) -> Result<CertificateChain> {
        let mut parameters = parameters("Crane", lifetime);
        parameters.subject_alt_names = subject.names()?;
        parameters.extended_key_usages = vec![subject.purpose()];
        let certificate = parameters.signed_by(&Ed25519(key), &self.issuer)?.der().to_vec();
        Ok(CertificateChain { certificate, authority: self.certificate.clone() })
    }

    /// Generates a key and a long-lived certificate. The controller does this at each start and
    /// never stores them, so they need no renewal.
    pub fn issue_credentials(&self, subject: &Subject<'_>) -> Result<Credentials> {
        let key = Key::generate()?;
        let certified = self.certify(subject, &key.public(), LIFETIME)?;
        Ok(Credentials::new(key, certified))
    }
}

fn ca_parameters() -> CertificateParams {
    let mut parameters = parameters("Crane cluster CA", LIFETIME);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

fn parameters(name: &str, lifetime: Duration) -> CertificateParams {
    let (mut parameters, now) = (CertificateParams::default(), SystemTime::now());
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.not_before = (now - SKEW).into();
    parameters.not_after = (now + lifetime).into();
    parameters
}

struct Ed25519<'a>(&'a PublicKey);

impl PublicKeyData for Ed25519<'_> {
    fn der_bytes(&self) -> &[u8] {
        &self.0.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ED25519
    }
}
