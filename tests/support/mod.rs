//! What the end-to-end tests and the benchmarks share: a sealed world, and a stand-in API.

pub mod api;
pub mod github;
pub mod http;
pub mod mcp;
pub mod others;
pub mod slack;
pub mod systemd;
pub mod terminal;
pub mod world;

use std::process::Command;
use std::time::{Duration, Instant};

const SEALED: &str = "MIDWATCH_TEST_SEALED";
/// A file system of 100 MiB, which each sealed run has to itself.
pub const SMALL_DISK: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/small-disk");
/// Opens the line with which a test says that this machine cannot run it.
const NOT_RUN: &str = "NOT RUN:";
const PATIENCE: Duration = Duration::from_secs(90);

/// Runs this program again with `arguments`, in a network namespace that has only loopback and a
/// pid namespace that ends with it. Returns `None` when already inside.
pub fn seal(arguments: &[String]) -> Option<Command> {
    if is_sealed() {
        return None;
    }
    let mut command = Command::new("unshare");
    command.args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    if !nix::unistd::geteuid().is_root() {
        command.args(["--map-current-user", "--keep-caps"]);
    }
    // The shell stays as pid 1, to reap orphans.
    let script = r#"PATH=$PATH:/usr/sbin:/sbin ip link set lo up &&
                    mkdir -p "$SMALL_DISK" && mount -t tmpfs -o size=100m none "$SMALL_DISK" &&
                    setpriv --inh-caps=-all --ambient-caps=-all "$@"; exit $?"#;
    command.args(["sh", "-c", script, "sh"]).arg(std::env::current_exe().unwrap()).args(arguments);
    command.env(SEALED, "1").env("SMALL_DISK", SMALL_DISK);
    Some(command)
}

pub fn is_sealed() -> bool {
    std::env::var_os(SEALED).is_some()
}

/// Runs the calling test's body sealed.
pub fn sealed(test: impl FnOnce()) {
    let name = std::thread::current().name().unwrap().to_owned();
    let Some(mut command) = seal(&["--exact".into(), name, "--nocapture".into()]) else {
        return test();
    };
    let output = command.output().expect("`unshare` is missing: run `make test`");
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{said}");
    // Straight to the terminal, since what a passing test prints is not shown.
    for line in said.lines().filter(|line| line.contains(NOT_RUN)) {
        std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("{}: {line}\n", std::thread::current().name().unwrap()).as_bytes(),
        )
        .unwrap();
    }
    assert!(output.status.success() && said.contains("1 passed"), "the sealed test failed");
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(15));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_has(text: &str, wanted: &[&str]) {
    for part in wanted {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
