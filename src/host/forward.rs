//! Lets a sandbox that has its own network reach chosen ports on the host's loopback.
//!
//! `midwatch forward` runs inside, listens on those ports and then starts the command. For a check
//! it relays to the runner's sockets, and for the agent, through the CLI's own proxy.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use tokio::task::JoinSet;

/// The host's end. The relays stop when the result is dropped.
pub fn serve(folder: &Path, ports: &[u16]) -> Result<JoinSet<()>> {
    let mut relays = JoinSet::new();
    for port in ports.iter().copied() {
        let socket = folder.join(port.to_string());
        std::fs::remove_file(&socket).ok();
        let listener = tokio::net::UnixListener::bind(socket)?;
        relays.spawn(async move {
            while let Ok((mut inside, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let mut service =
                        tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
                    service.set_nodelay(true)?;
                    tokio::io::copy_bidirectional(&mut inside, &mut service).await
                });
            }
        });
    }
    Ok(relays)
}

/// The sandbox's end. With no `sockets`, it goes through `$HTTP_PROXY`.
pub fn run(
    ports: &[u16],
    sockets: Option<PathBuf>,
    seal: bool,
    command: &[String],
) -> Result<ExitCode> {
    for port in ports.iter().copied() {
        let listeners = [
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)),
            TcpListener::bind((Ipv6Addr::LOCALHOST, port)),
        ];
        for listener in listeners.into_iter().flatten() {
            let sockets = sockets.clone();
            std::thread::spawn(move || {
                for client in listener.incoming().flatten() {
                    let sockets = sockets.clone();
                    std::thread::spawn(move || relay(client, port, sockets));
                }
            });
        }
    }
    if seal {
        super::sandbox::seal_this_thread()?;
    }
    let (program, arguments) = command.split_first().context("no command")?;
    let status = std::process::Command::new(program).args(arguments).status()?;
    Ok(ExitCode::from(
        status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
    ))
}

fn relay(client: TcpStream, port: u16, sockets: Option<PathBuf>) -> Result<()> {
    client.set_nodelay(true)?;
    // Reading, writing and closing are the same calls on either kind of socket.
    let outside = match sockets {
        Some(folder) => {
            TcpStream::from(OwnedFd::from(UnixStream::connect(folder.join(port.to_string()))?))
        }
        None => tunnel(port)?,
    };
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        std::io::copy(&mut from, &mut to).ok();
        to.shutdown(Shutdown::Write).ok();
    };
    std::thread::scope(|scope| {
        scope.spawn(|| pump(&client, &outside));
        pump(&outside, &client);
    });
    Ok(())
}

fn tunnel(port: u16) -> Result<TcpStream> {
    let url = std::env::var("HTTP_PROXY")?;
    let url = url.trim_start_matches("http://").trim_end_matches('/');
    let (login, address) = url.rsplit_once('@').unwrap_or(("", url));
    let login = base64::prelude::BASE64_STANDARD
        .encode(percent_encoding::percent_decode_str(login).collect::<Vec<u8>>());
    let mut proxy = TcpStream::connect(address)?;
    proxy.set_nodelay(true)?;
    let request = format!(
        "CONNECT 127.0.0.1:{port} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nProxy-Authorization: Basic {login}\r\n\r\n"
    );
    proxy.write_all(request.as_bytes())?;
    // A byte at a time, because what follows the answer belongs to the service.
    let (mut answer, mut byte) = (Vec::new(), [0]);
    while !answer.ends_with(b"\r\n\r\n") {
        proxy.read_exact(&mut byte)?;
        answer.push(byte[0]);
    }
    ensure!(answer.get(9..12) == Some(b"200"), "the proxy refused");
    Ok(proxy)
}
