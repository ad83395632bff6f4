//! `install-watchdog`, `doctor`, and the generated completions and man page.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::real_cli::PROJECT;
use crate::support::api::{bash, done};
use crate::support::systemd::Systemd;
use crate::support::world::{KEY, MIDWATCH, World, finish, kill, write};
use crate::support::{assert_has, sealed, wait_until};

const ODD: &str = "a 100%h & $HOME <x>";

/// Puts both the program and the home at paths that need escaping. Returns the program's.
fn move_to_odd_paths(world: &mut World) -> String {
    let program = world.root.join(ODD).join("bin/midwatch");
    std::fs::create_dir_all(program.parent().unwrap()).unwrap();
    std::fs::copy(MIDWATCH, &program).unwrap();
    world.set("MIDWATCH_HOME", world.root.join(ODD).join("home").display());
    program.display().to_string()
}

#[test]
fn under_systemd_one_agent_outlives_a_kill_a_hang_and_a_restart_of_the_daemon() {
    sealed(|| {
        let mut world = World::new(&PROJECT);
        let Some(_systemd) = Systemd::start(&mut world) else { return };
        let program = move_to_odd_paths(&mut world);
        world.serve(|request| match request.round {
            0 => bash("echo good > a.txt; until test -e b.txt; do sleep 0.1; done"),
            _ => done(),
        });
        let units = world.root.join("user/.config/systemd/user");
        write(&units.join("egregore-watchdog.timer"), "");
        // The real limit is a minute.
        write(&units.join("service.d/quick.conf"), "[Service]\nWatchdogSec=4\n");
        let install = || finish(world.command(&program).arg("install-watchdog"), "").ok();
        let daemon = || world.status()["daemon"]["pid"].clone();
        world.midwatch(&["add", "Task", "--pipeline", "task"]).ok();
        let on_demand = daemon();
        assert_has(
            &install(),
            &[
                "sudo loginctl enable-linger 0",
                "disable --now egregore-watchdog.timer",
                "ok   login",
                "ok   sandbox",
            ],
        );
        let unit = world.sh("cd ~/.config/systemd/user && echo midwatch-*.service");
        let main_pid = || {
            world
                .sh(&format!("systemctl --user show --value -p MainPID {unit}"))
                .parse::<Value>()
                .unwrap()
        };
        assert!(daemon() == main_pid() && daemon() != on_demand);
        assert!(!world.sh(&format!("systemctl --user cat {unit}")).contains(KEY));

        world.midwatch(&["stop", "--daemon"]).ok();
        world.midwatch(&["run", "--bounded", "--detach"]).ok();
        assert_eq!(daemon(), main_pid(), "a command starts the daemon through systemd");
        let agent = world.wait_for_file(1, "a.txt")["agent_pid"].clone();
        let blows: [&dyn Fn(); 4] = [
            &|| kill(&main_pid(), Signal::SIGKILL),
            &|| kill(&main_pid(), Signal::SIGSTOP),
            &|| drop(world.sh(&format!("systemctl --user restart {unit}"))),
            &|| drop(install()),
        ];
        for blow in blows {
            let before = daemon();
            blow();
            wait_until("a new daemon", || ![Value::Null, before.clone()].contains(&daemon()));
            assert_eq!(world.sh(&format!("ps -o comm= -p {agent}")), "claude");
        }
        write(
            &std::path::Path::new(world.item(1)["worktree"].as_str().unwrap()).join("b.txt"),
            "good\n",
        );
        assert_eq!(world.wait_for_status(1, "done")["verified"], true);
        assert_eq!((world.events("restarting").len(), world.events("relaunched").len()), (0, 2));

        // An idle loop must feed the watchdog too.
        let (before, fed) = (daemon(), || {
            world.sh(&format!("systemctl --user show -p WatchdogTimestampMonotonic {unit}"))
        });
        for _ in 0..3 {
            let last = fed();
            wait_until("the watchdog to be fed", || fed() != last);
        }
        assert_eq!(daemon(), before);

        world.midwatch(&["run", "Another", "--detach", "--pipeline", "task"]).ok();
        world.wait_for_file(2, "a.txt");
        world.midwatch(&["uninstall-watchdog"]).ok();
        wait_until("every process to end", || {
            world.processes("midwatch (daemon|runner|overview|deliver)|tmux|claude -p").is_empty()
        });
        assert_eq!(world.sh("find ~/.config -name 'midwatch*'; systemctl --user list-units --all --no-legend 'midwatch*'"), "");
        assert_eq!(
            (&world.item(1)["status"], &world.item(2)["status"]),
            (&json!("done"), &json!("paused"))
        );
    });
}

#[test]
fn the_unit_and_the_plist_are_read_back_by_other_parsers() {
    sealed(|| {
        let mut world = World::new(&[]);
        let program = move_to_odd_paths(&mut world);
        let print = |manager| {
            finish(
                world.command(&program).args(["install-watchdog", "--print", "--manager", manager]),
                "",
            )
            .ok()
        };
        write(&world.repo.join("midwatch.service"), &print("systemd"));
        assert_eq!(world.sh("XDG_RUNTIME_DIR=$HOME systemd-analyze verify --user --recursive-errors=no ./midwatch.service 2>&1"), "");

        let plist: Value = plist::from_bytes(print("launchd").as_bytes()).unwrap();
        assert_eq!(plist["ProgramArguments"], json!([program, "daemon", "--service"]));
        assert_eq!(plist["EnvironmentVariables"], json!({"MIDWATCH_HOME": world.home()}));
        assert_eq!(
            (&plist["RunAtLoad"], &plist["KeepAlive"]),
            (&json!(true), &json!({"SuccessfulExit": false}))
        );

        world.program("systemctl", "echo 'Failed to connect to bus' >&2; exit 1");
        assert_has(
            &world.midwatch(&["install-watchdog"]).exits(2).err,
            &["no service manager", "`midwatch daemon`"],
        );
        assert!(!world.root.join("user/.config").exists());
    });
}

/// The stand-in takes only the forms that launchctl(1) gives.
#[test]
fn launchctl_is_called_as_its_manual_says() {
    sealed(|| {
        let world = World::scripted("", "[]");
        let start = format!(
            "MIDWATCH_HOME='{}' setsid -f '{MIDWATCH}' daemon --service >/dev/null 2>&1",
            world.home().display()
        );
        world.program("launchctl", &format!(r#"echo "$1" >> ~/calls; domain=gui/$(id -u)
            case "$# $1 $2" in
            "2 print $domain" | "2 enable $domain/local.midwatch"*) ;;
            "2 print $domain/local.midwatch"*) test -e ~/loaded ;;
            "3 bootstrap $domain") test -f "$3" -a ! -e ~/loaded && touch ~/loaded && {start} && sleep 1 ;;
            "2 kickstart $domain/local.midwatch"*) test -e ~/loaded && {start} && sleep 1 ;;
            "2 bootout $domain/local.midwatch"*) rm ~/loaded ;;
            *) echo usage >> ~/calls; exit 64 ;;
            esac"#));
        for _ in 0..2 {
            assert_has(
                &world.midwatch(&["install-watchdog", "--manager", "launchd"]).ok(),
                &["Library/LaunchAgents/local.midwatch-"],
            );
        }
        world.midwatch(&["stop", "--daemon"]).ok();
        world.midwatch(&["add", "Task"]).ok();
        world.midwatch(&["uninstall-watchdog"]).ok();
        assert_eq!(
            world.sh("sort -u ~/calls | xargs; ls ~/Library/LaunchAgents"),
            "bootout bootstrap enable kickstart print"
        );
    });
}

#[test]
fn doctor_names_each_fault_with_its_fix() {
    sealed(|| {
        let mut world = World::new(&[("midwatch.yaml", "checks: [test -e fixed]")]);
        world.sh("git config commit.gpgSign true && git config gpg.format ssh && git config user.signingKey ~/none");
        assert_has(
            &world.midwatch(&["doctor"]).exits(1).out,
            &[
                "ok   tmux",
                "warn git",
                "cannot sign",
                "ok   agent    2.1.358",
                "FAIL login",
                "claude auth login",
                "FAIL checks",
                "warn gh",
                "warn service",
            ],
        );
        world.serve(|_| done());
        world.sh("ssh-keygen -q -t ed25519 -N '' -f ~/none && touch fixed && git add fixed && git commit -qm Fix");
        assert_has(
            &world.midwatch(&["doctor"]).ok(),
            &["can sign", "billed per token", "1 check green on main", "ok   disk"],
        );

        world.program("bwrap", "echo 'setting up uid map: Permission denied' >&2; exit 1");
        write(&world.root.join("user/.config/midwatch/config.yaml"), "notify: {desktp: true}");
        let found: Value =
            serde_json::from_str(&world.midwatch(&["doctor", "--json"]).exits(1).out).unwrap();
        let failed =
            found["findings"].as_array().unwrap().iter().filter(|line| line["level"] == "fail");
        assert_has(
            &Value::from_iter(failed.cloned()).to_string(),
            &["did you mean `desktop`", "user namespaces"],
        );
        assert_eq!(world.status()["daemon"]["running"], false);
    });
}

#[test]
fn completions_and_the_man_page_cover_the_public_commands() {
    sealed(|| {
        let world = World::new(&[]);
        let script = format!(
            "source <('{MIDWATCH}' completions bash); COMP_WORDS=(midwatch ru); COMP_CWORD=1; _midwatch midwatch ru midwatch; echo ${{COMPREPLY[*]}}"
        );
        assert_eq!(finish(world.command("bash").args(["-c", &script]), "").ok(), "run\n");
        let page = world.midwatch(&["man"]).ok();
        assert_has(
            &page,
            &[".TH midwatch 1", ".SS \"midwatch install-watchdog [OPTIONS]\"", "\\-\\-bounded"],
        );
        assert!(!page.contains("scripted-agent"));
    });
}
