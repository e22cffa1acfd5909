//! `cuhost ctl`: one request and one answer, each a line of JSON, on a socket in the run's folder.

use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use crossbeam_channel::Sender;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::oneshot;

use crate::folder;
use crate::ingest::Command;

const MAX_REQUEST_BYTES: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Opens a window. The answer comes once every process is collecting.
    Start,
    /// Closes the window, and gives its report in this format.
    Stop(String),
    /// Gives the report so far in this format.
    Report(String),
}

/// The text to print, or why the action was refused.
pub(crate) type Answer = Result<String, String>;

pub(crate) fn socket_in(run_folder: &Path) -> PathBuf {
    run_folder.join("control")
}

/// Asks a running cuhost of this user, which `pid` picks where there are several.
pub fn send(pid: Option<u32>, action: &Action) -> Result<String> {
    let mut runs = folder::running();
    runs.retain(|run| pid.is_none_or(|pid| run.0 == pid));
    runs.sort();
    let (pid, run_folder) = match (&runs[..], pid) {
        ([run], _) => run,
        ([], Some(pid)) => {
            bail!("process {pid} is not a running cuhost of this user, with this TMPDIR")
        }
        ([], None) => bail!("this user has no running cuhost, with this TMPDIR"),
        _ => {
            let pids = Vec::from_iter(runs.iter().map(|run| run.0.to_string()));
            bail!(
                "{} cuhosts are running; pick one with --pid: {}",
                runs.len(),
                pids.join(", ")
            )
        }
    };
    let ask = || -> Result<Answer> {
        let mut stream = std::os::unix::net::UnixStream::connect(socket_in(run_folder))?;
        stream.write_all(format!("{}\n", serde_json::to_string(action)?).as_bytes())?;
        Ok(serde_json::from_reader(BufReader::new(stream))?)
    };
    ask()
        .with_context(|| format!("cuhost {pid} did not answer"))?
        .map_err(|refusal| anyhow!(refusal))
}

pub(crate) async fn serve(mut stream: UnixStream, commands: Sender<Command>) -> Result<()> {
    if stream.peer_cred()?.uid() != rustix::process::geteuid().as_raw() {
        bail!("the client belongs to another user");
    }
    let mut line = String::new();
    tokio::io::BufReader::new((&mut stream).take(MAX_REQUEST_BYTES))
        .read_line(&mut line)
        .await?;
    let answer: Answer = match serde_json::from_str(&line) {
        Ok(action) => {
            let (reply, answer) = oneshot::channel();
            let _ = commands.send(Command::Control(action, reply));
            answer
                .await
                .unwrap_or_else(|_| Err("the run ended first".into()))
        }
        Err(cause) => Err(format!("this cuhost does not know that request: {cause}")),
    };
    Ok(stream
        .write_all(format!("{}\n", serde_json::to_string(&answer)?).as_bytes())
        .await?)
}
