//! Finds a server that answers and is of the wanted kind, among those that the URL lists.

use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

use super::url::{Server, TlsMode, Url, Wanted};
use super::{passfile, tls};
use crate::store::errors::{NoAnswer, Unsuitable, is_cut_off};

/// The first version that has `sha256`.
const LEAST_VERSION: u32 = 11;

const DESCRIBE_SERVER: &str = "SELECT current_setting('server_version_num')::int / 10000, \
                               pg_is_in_recovery(), current_setting('transaction_read_only')";

/// The server that last gave this process a session. It is tried first, so that a silent server
/// earlier in the list delays one connection and not every one.
static LAST_USED: Mutex<Option<Server>> = Mutex::new(None);

/// Dropping it closes the socket, even while the server is silent.
pub(super) struct Link {
    pub client: Client,
    driver: AbortHandle,
}

impl Link {
    pub(super) fn close(&self) {
        self.driver.abort();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}

pub(super) async fn connect(url: &Url) -> Result<Link> {
    if url.wanted != Wanted::PreferStandby {
        return first_suitable(url, url.wanted).await;
    }
    match first_suitable(url, Wanted::Standby).await {
        Err(_) => first_suitable(url, Wanted::Any).await,
        link => link,
    }
}

async fn first_suitable(url: &Url, wanted: Wanted) -> Result<Link> {
    let (mut servers, last, mut failures) = (url.servers.clone(), last_used().clone(), Vec::new());
    if url.is_order_random {
        servers.sort_by_cached_key(|_| crane_process::random::<4>());
    }
    servers.sort_by_key(|it| {
        last.as_ref().is_none_or(|last| (&last.host, last.port) != (&it.host, it.port))
    });
    for named in servers {
        let mut addresses = within_timeout(url, resolve(&named)).await.unwrap_or_else(|error| {
            failures.push((named, error));
            Vec::new()
        });
        addresses.sort_by_key(|server| Some(server) != last.as_ref());
        for server in addresses {
            match within_timeout(url, open(url, &server, wanted)).await {
                Ok(link) => {
                    *last_used() = Some(server);
                    return Ok(link);
                }
                Err(error) => failures.push((server, error)),
            }
        }
    }
    Err(combine(failures))
}

fn last_used() -> MutexGuard<'static, Option<Server>> {
    LAST_USED.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn within_timeout<T>(url: &Url, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(url.connect_timeout, work).await.map_err(|_| NoAnswer(url.connect_timeout))?
}

/// One entry for each of the server's addresses, so that each has a timeout of its own.
async fn resolve(server: &Server) -> Result<Vec<Server>> {
    if server.is_socket() || server.address.is_some() {
        return Ok(vec![server.clone()]);
    }
    let found = tokio::net::lookup_host((server.host.as_str(), server.port)).await;
    let at = |address: IpAddr| Server { address: Some(address), ..server.clone() };
    Ok(found.map_err(|why| Unsuitable(why.to_string()))?.map(|it| at(it.ip())).collect())
}

/// Names every server's failure. The result may pass if any of the failures may.
fn combine(mut failures: Vec<(Server, anyhow::Error)>) -> anyhow::Error {
    failures.sort_by_key(|(_, error)| is_cut_off(error));
    let Some((last, error)) = failures.pop() else { return anyhow!("it has no address") };
    if failures.is_empty() {
        return error;
    }
    let name = |server: &Server| format!("{} port {}", server.host, server.port);
    let others = failures.iter().map(|(server, error)| format!("{}: {error:#}; ", name(server)));
    error.context(others.collect::<String>() + &name(&last))
}

async fn open(url: &Url, server: &Server, wanted: Wanted) -> Result<Link> {
    let (mut config, mut passfile_problem) = (url.config.clone(), None);
    config.host(&server.host).port(server.port);
    server.address.map(|address| config.hostaddr(address));
    if config.get_password().is_none() {
        // The server may need no password, so a bad file is reported only if it refuses.
        match passfile::password(url, server) {
            Ok(password) => drop(password.map(|password| config.password(password))),
            Err(why) => passfile_problem = Some(format!("{why:#}")),
        }
    }
    let link =
        log_in(url, config, server.is_socket()).await.map_err(|error| match passfile_problem {
            Some(problem) if !is_cut_off(&error) => error.context(problem),
            _ => error,
        })?;
    check_kind(&link.client, wanted).await.map(|()| link)
}

/// `allow` and `prefer` try both with and without TLS. A Unix socket never has it.
async fn log_in(url: &Url, mut config: Config, is_socket: bool) -> Result<Link> {
    let (first, second) = match url.tls.mode {
        _ if is_socket => (SslMode::Disable, None),
        TlsMode::Disable => (SslMode::Disable, None),
        TlsMode::Allow => (SslMode::Disable, Some(SslMode::Require)),
        TlsMode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
        TlsMode::VerifyCa | TlsMode::VerifyFull => (SslMode::Require, None),
    };
    match (handshake(url, config.ssl_mode(first)).await, second) {
        (Err(error), Some(mode)) => handshake(url, config.ssl_mode(mode)).await.or(Err(error)),
        (result, _) => result,
    }
}

async fn handshake(url: &Url, config: &Config) -> Result<Link> {
    if config.get_ssl_mode() == SslMode::Disable {
        let (client, connection) = config.connect(NoTls).await?;
        return Ok(Link { client, driver: tokio::spawn(connection).abort_handle() });
    }
    let (client, connection) = config.connect(tls::connector(&url.tls)?).await?;
    Ok(Link { client, driver: tokio::spawn(connection).abort_handle() })
}

async fn check_kind(client: &Client, wanted: Wanted) -> Result<()> {
    let messages = client.simple_query(DESCRIBE_SERVER).await?;
    let row = messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    });
    let column = |index: usize| row.and_then(|row| row.try_get(index).ok()?);
    let version: u32 = column(0).context("the server did not give its version")?.parse()?;
    ensure!(
        version >= LEAST_VERSION,
        "it is PostgreSQL {version}, and Crane needs {LEAST_VERSION} or later"
    );
    let (is_replica, is_read_only) = (column(1) == Some("t"), column(2) == Some("on"));
    let why = match wanted {
        Wanted::ReadWrite if is_read_only => "the server does not allow writes",
        Wanted::ReadOnly if !is_read_only => "the server is not read-only",
        Wanted::Primary if is_replica => "the server is not a primary",
        Wanted::Standby if !is_replica => "the server is not a standby",
        _ => return Ok(()),
    };
    Err(Unsuitable(why.to_owned()).into())
}
