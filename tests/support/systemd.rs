//! A real `systemd --user` for one sealed test, whatever this machine's own init is.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::wait_until;
use super::world::{World, finish};

const MANAGER: &str = "/lib/systemd/systemd";

pub struct Systemd {
    group: PathBuf,
}

impl Systemd {
    /// Says why, and returns `None`, where it cannot run.
    pub fn start(world: &mut World) -> Option<Systemd> {
        let tree =
            finish(world.command("findmnt").args(["-nt", "cgroup2", "-o", "TARGET"]), "").out;
        let group = Path::new(tree.lines().next().unwrap_or("/nonexistent"))
            .join(format!("midwatch-test-{}", uuid::Uuid::new_v4()));
        if !nix::unistd::geteuid().is_root()
            || !Path::new(MANAGER).exists()
            || std::fs::create_dir(&group).is_err()
        {
            println!("{} it needs root, {MANAGER} and a writable cgroup2 tree", super::NOT_RUN);
            return None;
        }
        // These mounts are the sealed test's own. They also hide this machine's real bus and logind.
        world.sh("mount -t tmpfs none /run && mkdir -p /run/systemd/system /run/units /run/empty && install -dm700 /run/user/0 && \
            cd /usr/lib/systemd/user && cp basic.target default.target exit.target paths.target shutdown.target \
            sockets.target timers.target app.slice systemd-exit.service /run/units");
        world.set("XDG_RUNTIME_DIR", "/run/user/0");
        let enter = r#"echo $$ > "$1/cgroup.procs" && exec unshare --cgroup --mount sh -c \
            'mount -t tmpfs none /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && exec "$0" --user' "$0""#;
        let mut command = world.command("sh");
        command
            .args(["-c", enter, MANAGER])
            .arg(&group)
            .env_remove("MIDWATCH_HOME")
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.env(
            "SYSTEMD_UNIT_PATH",
            format!("{}/.config/systemd/user:/run/units", world.variables["HOME"]),
        );
        command
            .env("SYSTEMD_GENERATOR_PATH", "/run/empty")
            .env("SYSTEMD_ENVIRONMENT_GENERATOR_PATH", "/run/empty");
        std::thread::spawn(move || command.status());
        wait_until("systemd to be up", || {
            world.sh("systemctl --user is-system-running || true") == "running"
        });
        Some(Systemd { group })
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        std::fs::write(self.group.join("cgroup.kill"), "1").ok();
        let script = r#"for _ in 1 2 3 4 5; do find "$0" -depth -type d -exec rmdir {} + 2>/dev/null && break; sleep 0.2; done"#;
        std::process::Command::new("sh").args(["-c", script]).arg(&self.group).status().ok();
    }
}
