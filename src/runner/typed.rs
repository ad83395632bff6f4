//! A line that is typed in a worker's pane is a `say`.

use std::io::Write;

use crate::daemon::client;
use crate::daemon::protocol::{ItemAction, Request};
use crate::engine::ItemId;
use crate::host::home::Home;
use crate::text;

/// A terminal gives an end of input for each Ctrl-D, and for ever once it has gone.
const MAX_ENDS: usize = 20;

pub fn pass_on(home: Home, id: ItemId) {
    let runtime = tokio::runtime::Handle::current();
    std::thread::spawn(move || {
        for line in (0..MAX_ENDS).flat_map(|_| std::io::stdin().lines().map_while(Result::ok)) {
            let line = text::harmless(&line).trim().to_owned();
            if line.is_empty() {
                continue;
            }
            if let Err(error) = runtime.block_on(client::request(
                &home,
                &Request::Item { id, action: ItemAction::Say(line) },
            )) {
                writeln!(std::io::stdout(), "Not passed on: {error:#}").ok();
            }
        }
    });
}
