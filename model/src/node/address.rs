//! Where a host listens for other hosts.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::text::{Invalid, digits, invalid};

const CONTROLLER_PORT: u16 = 10011;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A host's name, or an IP address without brackets.
    pub host: String,
    pub port: u16,
}

impl Address {
    /// The socket addresses to bind, in order of preference. A host name may resolve to loopback on
    /// its own host, so a name binds every interface.
    pub fn bindings(&self) -> Vec<SocketAddr> {
        let everywhere = || vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
        let interfaces = self.host.parse::<IpAddr>().map_or_else(|_| everywhere(), |ip| vec![ip]);
        interfaces.into_iter().map(|ip| SocketAddr::new(ip, self.port)).collect()
    }

    pub fn target(&self) -> (&str, u16) {
        (&self.host, self.port)
    }
}

impl FromStr for Address {
    type Err = Invalid;

    /// The port defaults to the controller's.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let wrong = || invalid!("{text:?} is not an address (try head1 or 10.0.0.1:10011)");
        let is_ipv6 = |host: &str| host.trim_matches(['[', ']']).parse::<Ipv6Addr>().is_ok();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !is_ipv6(text) => (host, digits(port).ok_or_else(wrong)?),
            _ => (text, CONTROLLER_PORT),
        };
        let is_name = host.starts_with(|first: char| first.is_ascii_alphanumeric())
            && host.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
        let is_unspecified =
            |host: &str| host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified());
        let bare = host.trim_matches(['[', ']']);
        if port == 0 || is_unspecified(bare) || !(is_name || is_ipv6(host)) {
            return Err(wrong());
        }
        Ok(Self { host: bare.to_ascii_lowercase(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// A range of ports. The default is port 0, which lets the kernel choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ports {
    pub first: u16,
    pub last: u16,
}

impl Ports {
    pub fn range(self) -> RangeInclusive<u16> {
        self.first..=self.last
    }
}

impl FromStr for Ports {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let ports = digits(first.trim()).zip(digits(last.trim()));
        ports
            .map(|(first, last)| Self { first, last })
            .filter(|ports| 1024 <= ports.first && ports.first <= ports.last)
            .ok_or_else(|| invalid!("{text:?} is not a range of ports from 1024 (try 60001-63000)"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_takes_names_and_both_kinds_of_ip() {
        for (text, shown) in [
            ("Head1.example.org", "head1.example.org:10011"),
            ("10.0.0.1:80", "10.0.0.1:80"),
            ("fd00::1", "[fd00::1]:10011"),
            ("[fd00::1]", "[fd00::1]:10011"),
            ("[fd00::1]:80", "[fd00::1]:80"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), shown);
        }
        for text in ["", ":80", "a:0", "a:70000", "a b", "https://a:1", "0.0.0.0", "[::]:1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
