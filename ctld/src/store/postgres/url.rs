//! Reads a `postgresql://` URL with libpq's parameters. tokio-postgres knows only some of them.
//!
//! No error shows a value, since a mistyped URL may have its password in any place.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{User, geteuid};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

const DEFAULT_PORT: u16 = 5432;

/// The default time in which a server must accept a session, and may leave a packet unanswered.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(5);

/// The variables that supply a parameter which the URL lacks. Those that choose the server are left
/// out, so that an admin's shell cannot point `crane store` at another database.
const VARIABLES: [(&str, &str); 7] = [
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

/// The parameters that tokio-postgres reads by itself.
const PASSED_ON: [&str; 11] = [
    "user",
    "dbname",
    "options",
    "application_name",
    "channel_binding",
    "sslnegotiation",
    "tcp_user_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
];

/// Parameters that offer no choice here, each with the values that describe what Crane does.
const FIXED: [(&str, &[&str]); 6] = [
    ("client_encoding", &["auto", "UTF8", "UTF-8"]),
    ("gssencmode", &["disable", "prefer"]),
    ("sslcompression", &["0"]),
    ("sslcertmode", &["allow"]),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]),
    ("ssl_max_protocol_version", &["TLSv1.3"]),
];

pub(super) struct Url {
    pub servers: Vec<Server>,
    /// What all servers share. It has a user and a database, and no host.
    pub config: Config,
    pub passfile: Option<PathBuf>,
    pub tls: TlsOptions,
    pub wanted: Wanted,
    pub is_order_random: bool,
    pub connect_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Server {
    /// A name, an IP address, or the directory of a Unix socket.
    pub host: String,
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Server {
    pub(super) fn is_socket(&self) -> bool {
        self.host.starts_with('/') && self.address.is_none()
    }
}

pub(super) struct TlsOptions {
    pub mode: TlsMode,
    pub root_certificate: Option<PathBuf>,
    pub revocations: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub sends_name: bool,
}

/// From the least strict to the most.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum TlsMode {
    Disable,
    Allow,
    Prefer,
    VerifyCa,
    VerifyFull,
}

/// `target_session_attrs`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wanted {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl Url {
    pub(super) fn parse(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut given = Parameters::of(url)?;
        for (key, name) in VARIABLES {
            given.set_default(key, variable(name));
        }
        let fallback_name = given.take("fallback_application_name");
        given.set_default("application_name", fallback_name.or(Some("cranectld".to_owned())));
        let probes = given.take("keepalives_count");
        given.set_default("keepalives_retries", probes);
        given.set_default("tcp_user_timeout", Some(NETWORK_TIMEOUT.as_millis().to_string()));
        for key in ["keepalives_idle", "keepalives_interval"] {
            given.set_default(key, Some(NETWORK_TIMEOUT.as_secs().to_string()));
        }
        for (key, values) in FIXED {
            given.choose(key, &values.iter().map(|value| (*value, ())).collect::<Vec<_>>())?;
        }

        let servers = servers(&mut given)?;
        // Of several servers, only one that takes writes can hold the lease.
        let usual = if servers.len() > 1 { Wanted::ReadWrite } else { Wanted::Any };
        let wanted = [
            ("any", Wanted::Any),
            ("read-write", Wanted::ReadWrite),
            ("read-only", Wanted::ReadOnly),
            ("primary", Wanted::Primary),
            ("standby", Wanted::Standby),
            ("prefer-standby", Wanted::PreferStandby),
        ];
        let order = [("disable", false), ("random", true)];
        let seconds = given.take("connect_timeout").map(|text| text.parse::<i64>()).transpose();
        let seconds = seconds.context("connect_timeout is not a number of seconds")?;
        let seconds = seconds.filter(|seconds| *seconds > 0).map(i64::unsigned_abs);
        let url = Self {
            servers,
            config: shared_config(&mut given)?,
            passfile: given.take("passfile").map(PathBuf::from),
            tls: tls_options(&mut given)?,
            wanted: given.choose("target_session_attrs", &wanted)?.unwrap_or(usual),
            is_order_random: given.choose("load_balance_hosts", &order)?.unwrap_or(false),
            connect_timeout: seconds.map_or(NETWORK_TIMEOUT, Duration::from_secs),
        };
        match given.0.into_keys().next() {
            Some(key) => bail!("Crane does not support the parameter {key:?}"),
            None => Ok(url),
        }
    }
}

/// As in libpq, an empty value counts as none, and a later value replaces an earlier one.
#[derive(Default)]
struct Parameters(BTreeMap<String, String>);

impl Parameters {
    fn of(url: &str) -> Result<Self> {
        let (mut all, rest) = (Self::default(), url.split_once("://").map_or(url, |it| it.1));
        let is_in_query =
            |before: &str| before.split_once('?').is_some_and(|it| it.1.contains('='));
        let (login, rest) =
            rest.split_once('@').filter(|(before, _)| !is_in_query(before)).unwrap_or(("", rest));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (servers, name) = rest.split_once('/').unwrap_or((rest, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        for (key, value) in [("user", user), ("password", password), ("dbname", name)] {
            all.set(key, value)?;
        }
        all.set("host", &hosts)?;
        all.set("port", &ports)?;
        // Unlike libpq, tokio-postgres takes a list of servers as repeated parameters.
        let mut lists = BTreeMap::<&str, Vec<&str>>::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').context("a parameter has no \"=\"")? {
                (key @ ("host" | "hostaddr" | "port"), value) => {
                    lists.entry(key).or_default().push(value)
                }
                (key, value) => all.set(key, value)?,
            }
        }
        lists.into_iter().try_for_each(|(key, values)| all.set(key, &values.join(",")))?;
        Ok(all)
    }

    fn set(&mut self, key: &str, encoded: &str) -> Result<()> {
        let value = percent_decode_str(encoded).decode_utf8();
        let value = value.ok().with_context(|| format!("{key:?} is not UTF-8"))?;
        self.0.remove(key);
        self.set_default(key, Some(value.into_owned()));
        Ok(())
    }

    fn set_default(&mut self, key: &str, value: Option<String>) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            self.0.entry(key.to_owned()).or_insert(value);
        }
    }

    fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    fn take_list(&mut self, key: &str) -> Vec<String> {
        self.take(key).iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
    }

    fn choose<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.take(key) else { return Ok(None) };
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&value));
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        Ok(Some(chosen.with_context(|| format!("{key} must be one of: {}", names()))?.1))
    }
}

/// Splits `db:5432` or `[::1]:5432`. The port may be left out.
fn host_and_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, port)) => (host, port.strip_prefix(':').unwrap_or(port)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

fn servers(given: &mut Parameters) -> Result<Vec<Server>> {
    let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|key| given.take_list(key));
    let count = hosts.len().max(addresses.len());
    ensure!(count > 0, "it names no host (for a Unix socket, add ?host=/run/postgresql)");
    ensure!(
        [hosts.len(), addresses.len()].iter().all(|length| [0, count].contains(length))
            && [0, 1, count].contains(&ports.len()),
        "its lists of hosts, addresses and ports differ in length"
    );
    let server = |index: usize| {
        let entry =
            |list: &[String], index: usize| list.get(index).filter(|it| !it.is_empty()).cloned();
        let (address, port) = (entry(&addresses, index), entry(&ports, index % ports.len().max(1)));
        let port = port.map_or(Ok(DEFAULT_PORT), |port| port.parse());
        let parsed = address.as_deref().map(str::parse).transpose();
        Ok(Server {
            host: entry(&hosts, index).or(address).context("one of its hosts is empty")?,
            address: parsed.context("hostaddr is not an IP address")?,
            port: port.context("a port is not a number up to 65535")?,
        })
    };
    (0..count).map(server).collect()
}

fn shared_config(given: &mut Parameters) -> Result<Config> {
    if !given.0.contains_key("user") {
        given.set_default("user", User::from_uid(geteuid())?.map(|user| user.name));
    }
    given.set_default("dbname", given.0.get("user").cloned());
    let quoted = |value: String| value.replace('\\', r"\\").replace('\'', r"\'");
    let pair = |key: &&str| Some(format!("{key}='{}' ", quoted(given.take(key)?)));
    let mut config: Config = PASSED_ON.iter().filter_map(pair).collect::<String>().parse()?;
    if let Some(password) = given.take("password") {
        config.password(password);
    }
    Ok(config)
}

fn tls_options(given: &mut Parameters) -> Result<TlsOptions> {
    let [root, revocations, certificate, key] = ["sslrootcert", "sslcrl", "sslcert", "sslkey"]
        .map(|key| given.take(key).map(PathBuf::from));
    let trusts_system = root.as_ref().is_some_and(|root| root.as_os_str() == "system");
    let root_certificate = root.filter(|_| !trusts_system);
    // With a CA's file this is libpq's rule. Without one, libpq would check nothing.
    let required = if root_certificate.is_some() { TlsMode::VerifyCa } else { TlsMode::VerifyFull };
    let modes = [
        ("disable", TlsMode::Disable),
        ("allow", TlsMode::Allow),
        ("prefer", TlsMode::Prefer),
        ("require", required),
        ("verify-ca", TlsMode::VerifyCa),
        ("verify-full", TlsMode::VerifyFull),
    ];
    let usual = if trusts_system { TlsMode::VerifyFull } else { TlsMode::Prefer };
    Ok(TlsOptions {
        mode: given.choose("sslmode", &modes)?.unwrap_or(usual),
        root_certificate,
        revocations,
        certificate,
        key,
        sends_name: given.choose("sslsni", &[("0", false), ("1", true)])?.unwrap_or(true),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(rest: &str) -> Result<Url> {
        let variable = |name: &str| (name == "PGPASSWORD").then(|| "inherited".to_owned());
        Url::parse(&format!("postgresql://{rest}"), variable)
    }

    #[test]
    fn servers_may_be_listed_in_each_of_libpqs_ways() {
        for (url, expected) in [
            ("u@db1,db2:5433/d", "db1:5432 db2:5433"),
            ("u@[::1]:7,[::2]/d", "::1:7 ::2:5432"),
            ("u@/d?host=db1,db2&port=7", "db1:7 db2:7"),
            ("u@/d?host=db1&port=7&host=db2&port=8", "db1:7 db2:8"),
            ("u@%2Frun%2Fpostgresql/d", "/run/postgresql:5432"),
            ("u@db/d?port=7", "db:7"),
            ("u@/d?hostaddr=127.0.0.1", "127.0.0.1:5432"),
        ] {
            let servers = parse(url).unwrap().servers.into_iter();
            let servers: Vec<_> = servers.map(|it| format!("{}:{}", it.host, it.port)).collect();
            assert_eq!(servers.join(" "), expected);
        }
    }

    #[test]
    fn the_password_is_the_urls_or_else_the_environments() {
        for (url, expected) in [
            ("u:a%40b:/?'c@db/d", "a@b:/?'c"),
            ("db/d?user=u&password=a@b", "a@b"),
            ("u@db/d", "inherited"),
        ] {
            assert_eq!(parse(url).unwrap().config.get_password(), Some(expected.as_bytes()));
        }
    }

    #[test]
    fn the_usual_parameters_take_effect() {
        let url = parse(
            "u@db?sslmode=require&sslrootcert=ca.pem&target_session_attrs=primary&gssencmode=disable\
             &connect_timeout=2&keepalives_count=3&application_name=it%27s&sslsni=0",
        );
        let Url { config, tls, wanted, connect_timeout, .. } = url.unwrap();
        assert_eq!((tls.mode, tls.sends_name, wanted), (TlsMode::VerifyCa, false, Wanted::Primary));
        assert_eq!((connect_timeout.as_secs(), config.get_keepalives_retries()), (2, Some(3)));
        assert_eq!((config.get_application_name(), config.get_dbname()), (Some("it's"), Some("u")));
        assert_eq!(parse("u@db?sslmode=require").unwrap().tls.mode, TlsMode::VerifyFull);
    }

    #[test]
    fn a_mistake_is_named_and_its_value_is_not_shown() {
        for (url, why) in [
            ("u@db?sslmode=secret", "sslmode must be one of"),
            ("u@db?gssencmode=require", "gssencmode must be one of"),
            ("u@db?sslpassword=secret", "sslpassword"),
            ("u@db?keepalives=secret", "keepalives"),
            ("u:secret/d", "port"),
            ("u@db?secret", "no \"=\""),
            ("u@a,b,c?port=1,2", "differ in length"),
            ("u@/d", "no host"),
        ] {
            let error = format!("{:#}", parse(url).err().unwrap());
            assert!(error.contains(why) && !error.contains("secret"), "{error}");
        }
    }
}
