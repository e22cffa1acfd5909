//! Serves one client of `cuhost ctl`.
//!
//! The ingest thread only opens, closes or flushes, and then says which report is due. Waiting for
//! the plugins, rendering, and writing to a client that may read slowly all happen here.

use std::time::Duration;

use anyhow::{Result, ensure};
use crossbeam_channel::Sender;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::debug;

use crate::control::{Action, Answer, json_line};
use crate::ingest::{ControlRequest, Input, Outcome};

const MAX_REQUEST_BYTES: u64 = 4096;

/// How long a client may take to send its request, or to read its answer. Past it, the client is
/// dropped, since its descriptor may be needed for a process of the app.
const CLIENT_PATIENCE: Duration = Duration::from_secs(60);

pub async fn serve(client: UnixStream, ingest: Sender<Input>) {
    if let Err(cause) = converse(client, &ingest).await {
        debug!(%cause, "dropped a control client");
    }
}

async fn converse(mut client: UnixStream, ingest: &Sender<Input>) -> Result<()> {
    let user = rustix::process::geteuid().as_raw();
    ensure!(
        client.peer_cred()?.uid() == user,
        "the client belongs to another user"
    );

    let mut line = String::new();
    let mut reader = BufReader::new((&mut client).take(MAX_REQUEST_BYTES));
    timeout(CLIENT_PATIENCE, reader.read_line(&mut line)).await??;

    let answer = match serde_json::from_str(&line) {
        Ok(action) => carry_out(action, ingest).await,
        Err(cause) => Err(format!("this cuhost does not know that request: {cause}")),
    };
    let line = json_line(&answer);
    timeout(CLIENT_PATIENCE, client.write_all(line.as_bytes())).await??;
    Ok(())
}

async fn carry_out(action: Action, ingest: &Sender<Input>) -> Answer {
    debug!(?action, "a control request came");
    let (reply, outcome) = oneshot::channel();
    // Where this fails, `reply` is dropped, which is handled below.
    let _ = ingest.send(Input::Control(ControlRequest { action, reply }));

    match outcome.await {
        Ok(Outcome::Done(text)) => Ok(text),
        Ok(Outcome::Refused(reason)) => Err(reason),
        Ok(Outcome::Report(pending)) => {
            let rendered = tokio::task::spawn_blocking(pending).await;
            rendered.map_err(|cause| format!("the report failed: {cause}"))
        }
        Err(_) => Err("the run ended first".into()),
    }
}
