//! crun's TCP port, in a cluster of several hosts. A caller must have a host's certificate and the
//! step's token.

use std::io;

use anyhow::Context;
use crane_model::{Address, Callback, CertifyRequest, CrunCertificate, Secret};
use crane_tls::{Credentials, HANDSHAKE, Key};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_rustls::TlsAcceptor;

use super::peer::Connection;
use crate::client::controller::Controller;

/// The port closes when the receiver is dropped.
pub(crate) async fn open(
    controller: &mut Controller,
) -> anyhow::Result<(Callback, UnboundedReceiver<Connection>)> {
    let key = Key::generate()?;
    let request = CertifyRequest { key: key.public() };
    let CrunCertificate { certified, host, ports } =
        controller.ask(async |client| client.certify_crun(&request).await).await?;
    let acceptor = TlsAcceptor::from(Credentials::new(key, certified).server()?);

    let at = |port| Address { host: host.clone(), port };
    let bindings: Vec<_> = ports.range().flat_map(|port| at(port).bindings()).collect();
    let listener = TcpListener::bind(&bindings[..]).await;
    let listener = listener.with_context(|| format!("cannot listen at {host} for the nodes"))?;
    let (address, token) = (at(listener.local_addr()?.port()), Secret(crane_process::random()));

    let (arrivals, connections) = unbounded_channel();
    tokio::spawn(async move {
        loop {
            match tokio::select! {
                accepted = listener.accept() => accepted,
                () = arrivals.closed() => return,
            } {
                Ok((socket, _)) => {
                    let vetting = vet(socket, acceptor.clone(), token, arrivals.clone());
                    tokio::spawn(tokio::time::timeout(HANDSHAKE, vetting));
                }
                Err(_) => tokio::time::sleep(crane_tls::ACCEPT_PAUSE).await,
            }
        }
    });
    Ok((Callback { address, token }, connections))
}

/// A supervisor starts nothing until it has the answer, so it arrives here before it can report.
async fn vet(
    socket: TcpStream,
    acceptor: TlsAcceptor,
    token: Secret,
    arrivals: UnboundedSender<Connection>,
) -> io::Result<()> {
    crane_tls::tune(&socket)?;
    let mut connection = acceptor.accept(socket).await?;
    // As one number, so that the comparison's time gives away no prefix.
    if connection.read_u128().await? == u128::from_be_bytes(token.0) {
        connection.write_u8(0).await?;
        connection.flush().await?;
        arrivals.send(Box::new(connection)).ok();
    }
    Ok(())
}
