//! The daemon's socket.

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot, watch};

use super::Message;
use super::protocol::{Accepted, MAX_REQUEST_BYTES, Request, Response};
use crate::host::home::Home;
use crate::host::{lines, process};
use crate::problem::Problem;

pub async fn listen(
    listener: UnixListener,
    home: Home,
    inbox: mpsc::UnboundedSender<Message>,
    committed: watch::Receiver<()>,
) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                _ = tokio::spawn(serve(stream, home.clone(), inbox.clone(), committed.clone()))
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            }
        }
    }
}

async fn serve(
    stream: UnixStream,
    home: Home,
    inbox: mpsc::UnboundedSender<Message>,
    mut committed: watch::Receiver<()>,
) -> Result<()> {
    anyhow::ensure!(stream.peer_cred()?.uid() == nix::unistd::geteuid().as_raw(), "another user");
    let mut stream = BufReader::new(stream);
    let line = lines::next(&mut stream, MAX_REQUEST_BYTES).await?.context("no request")?;
    let response: Response = match serde_json::from_str(&line) {
        Ok(Request::Watch) => loop {
            stream.write_all(b"!").await?;
            tokio::select! {
                changed = committed.changed() => changed?,
                _ = stream.read_u8() => return Ok(()),
            }
        },
        Ok(Request::SelfTest { folder, variables }) => {
            match process::ask_self(&home, "self-test", &variables, &folder).await {
                Ok(findings) => Ok(Accepted { findings, ..Accepted::default() }),
                Err(error) => Err(Problem::new(
                    format!("the self-test could not run: {error:#}"),
                    "see `midwatch doctor`",
                )),
            }
        }
        Ok(request) => {
            let (reply, response) = oneshot::channel();
            inbox.send(Message::Request(request, reply)).ok();
            response.await?
        }
        Err(error) => Err(Problem::new(
            format!("the running daemon did not understand this command ({error})"),
            "it may be an older version: midwatch stop --daemon",
        )),
    };
    drop(line);
    stream.write_all((serde_json::to_string(&response)? + "\n").as_bytes()).await?;
    // Held open, so that whoever asked for a shutdown sees when it is over.
    stream.read_u8().await.ok();
    Ok(())
}
