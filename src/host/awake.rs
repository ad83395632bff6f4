//! Keeps the machine from sleeping while there is work, where the platform allows.

use std::process::Stdio;

use tokio::process::{Child, Command};

use super::environment::Variables;

/// On Linux there are two, because a session may be allowed only the first.
const HOLDERS: &[&str] = if cfg!(target_os = "macos") {
    &["caffeinate -i cat"]
} else {
    &[
        "systemd-inhibit --what=idle --who=midwatch --why=Working cat",
        "systemd-inhibit --what=sleep --who=midwatch --why=Working cat",
    ]
};

/// Each holder runs `cat` on a pipe, so it ends when this is dropped or this process dies.
pub struct Awake {
    holders: Vec<Child>,
}

impl Awake {
    pub fn hold(variables: &Variables) -> Awake {
        let start = |line: &&str| {
            let mut words = line.split(' ');
            let mut command = Command::new(words.next()?);
            command.args(words).env_clear().envs(variables).process_group(0);
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
        };
        Awake { holders: HOLDERS.iter().filter_map(start).collect() }
    }
}

/// With its pipe closed, a holder that was allowed to start ends well.
pub async fn can_hold(variables: &Variables) -> bool {
    for mut holder in Awake::hold(variables).holders {
        if holder.wait().await.is_ok_and(|status| status.success()) {
            return true;
        }
    }
    false
}
