//! Workers beside a pane: the first takes 30% on the right, and later ones stack there.

use anyhow::Result;

/// More would leave each too few lines.
const MOST: usize = 4;
const MARK: &str = "@midwatch";

pub trait Server {
    fn call(&self, words: &[&str]) -> impl Future<Output = Result<String>> + Send;
}

/// Runs `command` in a new pane, and returns its pid. `None` means that there is no room.
pub async fn beside(
    server: &impl Server,
    target: &str,
    command: &[&str],
) -> Result<Option<String>> {
    // Two at once would each take itself for the first.
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    let listing = server
        .call(&["list-panes", "-t", target, "-F", &format!("#{{?{MARK},#{{pane_id}},}}")])
        .await?;
    let stack: Vec<&str> = listing.split_whitespace().collect();
    let place = match stack.last() {
        _ if stack.len() >= MOST => return Ok(None),
        Some(last) => ["-v", "-l", "50%", "-t", last],
        None => ["-h", "-l", "30%", "-t", target],
    };
    let Ok(made) = server
        .call(
            &[&["split-window", "-d", "-P", "-F", "#{pane_id} #{pane_pid}"], &place[..], command]
                .concat(),
        )
        .await
    else {
        return Ok(None);
    };
    let (pane, pid) = made.split_once(' ').unwrap_or_default();
    // Its program may have ended already.
    server.call(&["set-option", "-p", "-t", pane, MARK, "1"]).await.ok();
    for pane in &stack {
        server
            .call(&["resize-pane", "-t", pane, "-y", &format!("{}%", 100 / (stack.len() + 1) - 1)])
            .await
            .ok();
    }
    Ok(Some(pid.into()))
}

/// The tmux in which the user typed the command.
pub struct Own;

impl Server for Own {
    async fn call(&self, words: &[&str]) -> Result<String> {
        let output =
            super::process::output(tokio::process::Command::new("tmux").args(words), b"").await?;
        Ok(String::from_utf8_lossy(&super::process::successful(output, "tmux")?).trim().into())
    }
}
