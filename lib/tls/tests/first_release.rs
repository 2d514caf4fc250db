//! Names every public item of the first release by the path that it had then. If an item is lost,
//! or a renamed function changes its signature, this file does not compile. Never update its names.
#![allow(deprecated, unused, clippy::all)]

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Result;
use crane_model::Fingerprint;
use crane_tls::{
    ACCEPT_PAUSE, Authority, CONTROLLER, Credentials, HANDSHAKE, JOINING, Key, Subject, Way,
    crun_name, dial, host_of, is_standbys, is_strangers, joining, tune,
};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, Error};

/// A `use` of a variant does not compile through a type alias.
fn variants() {
    {
        use crane_tls::Subject::{Controller, Crun, Host, Standby};
    }
}

macro_rules! has_fields {
    ($type:ty: $($field:ident)*) => {
        const _: fn(&$type) = |value| { $(let _ = &value.$field;)* };
    };
}

has_fields!(Way: controllers config);

macro_rules! has_items {
    ($type:ty: $($item:ident)*) => {
        const _: fn() = || { $(let _ = <$type>::$item;)* };
    };
}

has_items!(Key: generate public);
has_items!(Authority: create load fingerprint certify);
has_items!(Credentials: new load save host authority check_expiry client server open_server);
has_items!(Way: dial);

// The signatures of the functions that were renamed, or are generic.

fn authority_own(this: &Authority, subject: &Subject<'_>) -> Result<Credentials> {
    Authority::own(this, subject)
}

fn call_tune(socket: &impl AsFd) -> io::Result<()> {
    tune(socket)
}

fn call_is_strangers(error: &io::Error) -> bool {
    is_strangers(error)
}

fn call_joining(authority: Fingerprint) -> Result<Arc<ClientConfig>, Error> {
    joining(authority)
}

fn call_is_standbys(certificate: &CertificateDer<'_>) -> bool {
    is_standbys(certificate)
}
