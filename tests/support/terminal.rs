//! A person's terminal, which is a tmux server of the test's own.

use super::wait_for;
use super::world::{MIDWATCH, World, finish};

pub struct Terminal<'a>(&'a World);

impl<'a> Terminal<'a> {
    /// Runs midwatch with these words, and stays open after it.
    pub fn open(world: &'a World, (columns, rows): (u16, u16), words: &str) -> Terminal<'a> {
        let (terminal, command) =
            (Terminal(world), format!("'{MIDWATCH}' {words}; echo left $?; cat"));
        let size = ["-x", &columns.to_string(), "-y", &rows.to_string()];
        terminal.tmux(&[&["-u", "new-session", "-d"], &size[..], &["cat"]].concat());
        // tmux 3.2 has sized it after the client that made it.
        terminal.tmux(
            &[&["resize-window"], &size[..], &[";", "respawn-pane", "-k", &command]].concat(),
        );
        terminal
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        finish(self.0.command("tmux").args(["-S", "../terminal"]).args(arguments), "").ok()
    }

    /// Presses the keys, which are split at spaces, and waits for the screen to show `wanted`.
    #[track_caller]
    pub fn press(&self, keys: &str, wanted: &str) -> String {
        keys.split_whitespace().for_each(|key| drop(self.tmux(&["send-keys", key])));
        wait_for(wanted, || {
            Some(self.tmux(&["capture-pane", "-p"])).filter(|screen| screen.contains(wanted))
        })
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.tmux(&["capture-pane", "-p"]));
        }
        self.tmux(&["kill-server"]);
        // The next terminal must not reach the server that is still ending.
        std::fs::remove_file(self.0.root.join("terminal")).ok();
    }
}
