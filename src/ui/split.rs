//! `attach --split`: views of the workers, inside the user's own tmux.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result};

use super::place::{self, Place};
use crate::engine::ItemId;
use crate::host::home::{self, ItemKey};
use crate::host::panes::{self, Own, Server};
use crate::host::process;
use crate::problem::Problem;
use crate::runner::transcript::{Entry, Transcript};
use crate::runner::typed;

const POLL: Duration = Duration::from_millis(200);
const BACKLOG: usize = 200;

/// The pane that views go beside.
pub fn own_pane(named: Option<String>) -> Result<String, Problem> {
    let pane = named
        .or(std::env::var("TMUX_PANE").ok())
        .filter(|pane| pane.strip_prefix('%').is_some_and(|id| id.parse::<u32>().is_ok()));
    pane.ok_or_else(|| {
        Problem::new("--split works only inside tmux", "leave it out, or set `layout: split`")
    })
}

pub async fn open(place: &Place, id: ItemId, pane: &str) -> Result<()> {
    let (home, thinks) = (&place.home, place::item(&place.store()?, id)?.0.thinks());
    let (variable, program, name) = (
        format!("{}={}", home::VARIABLE, home.root.display()),
        process::own_program()?,
        id.to_string(),
    );
    let command = ["-e", &variable, &program.to_string_lossy(), "view", &name];
    if thinks || panes::beside(&Own, pane, &command).await?.is_none() {
        Own.call(&[&["new-window", "-d", "-n", &name], &command[..]].concat()).await?;
    }
    Ok(())
}

/// Goes to the item's view.
pub async fn select(id: ItemId) -> Result<()> {
    let panes = Own.call(&["list-panes", "-s", "-F", "#{pane_id} #{pane_start_command}"]).await?;
    let line = panes.lines().find(|line| line.ends_with(&format!(" view {id}")));
    let (pane, _) =
        line.and_then(|line| line.split_once(' ')).context("its view has been closed")?;
    Own.call(&["select-window", "-t", pane, ";", "select-pane", "-t", pane]).await.map(drop)
}

/// Follows the item's log, and passes on typed lines, until the item comes to rest.
pub async fn view(place: &Place, id: ItemId) -> Result<()> {
    let store = place.store()?;
    let file = Transcript::file(&place.home.item(&ItemKey::of(&place::item(&store, id)?.0)));
    typed::pass_on(place.home.clone(), id);
    say!("{id}. A line that you type here goes to its agent.");
    let (mut open, mut line) = (None, Vec::new());
    while store.item_view(id)?.is_some_and(|view| ["queued", "running"].contains(&&*view.status)) {
        let mut entries = Vec::new();
        if let Some((_, reader)) = &mut open {
            while BufRead::read_until(reader, b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                entries.extend(serde_json::from_slice::<Entry>(&std::mem::take(&mut line)));
            }
        }
        entries[entries.len().saturating_sub(BACKLOG)..]
            .iter()
            .try_for_each(|entry| super::print(entry.render()))?;
        // It has just been made, or rotated.
        match file.metadata().map(|found| found.ino()) {
            Ok(inode) if open.as_ref().is_none_or(|(known, _)| *known != inode) => {
                open = Some((inode, BufReader::new(std::fs::File::open(&file)?)))
            }
            _ => tokio::time::sleep(POLL).await,
        }
    }
    Ok(())
}
