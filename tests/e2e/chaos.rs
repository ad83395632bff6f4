//! Random SIGKILLs of the daemon, runners, agents and the tmux server, during real work.

use std::collections::BTreeMap;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::world::{MIDWATCH, World, kill, write};
use crate::support::{sealed, wait_for, wait_until};

const ITEMS: u32 = 30;
const KILLS: u32 = 200;

/// Each turn notes a twin if the item's last agent still lives, and leaves a process behind.
const TURN: &str = r#"
seen="$HOME/agent-$(basename "$PWD")"
last=$(cat "$seen" 2>/dev/null)
if [ -n "$last" ] && [ "$last" != "$1" ] && grep -qs '^State:.[RSD]' "/proc/$last/status"; then
    echo "$PWD $last $1" >> "$HOME/twins"
fi
echo "$1" > "$seen"
setsid sleep 7000 >/dev/null 2>&1 &
[ -e "$HOME/calm" ] || sleep 0.25
"#;

#[test]
fn two_hundred_kills_lose_nothing() {
    sealed(|| {
        let turn = "run: 'sh ~/turn.sh $PPID'";
        let script = format!(
            "- {{when: [step build/execute], write: {{feature: x}}, {turn}}}\n- {{when: [step quality/update-docs], write: {{docs: x}}, {turn}}}\n- {{{turn}}}\n"
        );
        let world = World::scripted(
            "workers: 4\nchecks: ['test -e feature && touch litter && sleep 0.05']",
            &script,
        );
        write(&world.root.join("user/turn.sh"), TURN);
        write(&world.root.join("tasks.md"), &"- Task\n".repeat(ITEMS as usize));
        // `run` starts the daemon again whenever it dies, as a service manager would.
        let mut run = world
            .command(MIDWATCH)
            .args(["run", "--file", "../tasks.md", "--bounded", "--allow-red"])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();

        let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
        let (mut rng, mut kills) = (fastrand::Rng::with_seed(seed), BTreeMap::<_, u32>::new());
        while kills.values().sum::<u32>() < KILLS {
            assert!(run.try_wait().unwrap().is_none(), "the work ended after only {kills:?}");
            // Not a wait for anything: it picks the moment.
            std::thread::sleep(std::time::Duration::from_millis(rng.u64(0..160)));
            let (kind, pattern) = match rng.u8(..10) {
                0..=2 => ("daemon", "midwatch daemon"),
                3..=5 => ("runner", "^[^ ]*midwatch runner"),
                6..=8 => ("agent", "midwatch scripted-agent"),
                _ => ("tmux", ""),
            };
            let found = if kind == "tmux" {
                vec![world.tmux(&["display", "-p", "#{pid}"]).out]
            } else {
                world.processes(pattern)
            };
            if let Some(pid) = rng
                .choice(found)
                .and_then(|line| line.split_whitespace().next()?.parse::<u32>().ok())
            {
                kill(&json!(pid), Signal::SIGKILL);
                *kills.entry(kind).or_default() += 1;
            }
        }
        println!("{kills:?}");
        write(&world.root.join("user/calm"), "");
        for number in 1..=ITEMS {
            let item = wait_for("the item to rest", || {
                Some(world.item(number))
                    .filter(|item| item["status"] != "running" && item["status"] != "queued")
            });
            assert_eq!(
                (&item["status"], &item["verified"], &item["failures"]),
                (&json!("done"), &json!(true), &json!([])),
                "{item}"
            );
            assert_eq!(world.changed_files(number), ["docs", "feature"]);
        }
        assert!(run.wait().unwrap().success());

        let distinct = |events: Vec<Value>| {
            let steps: std::collections::BTreeSet<_> =
                events.iter().map(|event| format!("{} {}", event["item"], event["step"])).collect();
            (events.len(), steps.len())
        };
        let steps = 15 * ITEMS as usize;
        assert_eq!(
            [world.events("step_started"), world.events("step_finished")].map(distinct),
            [(steps, steps); 2],
            "a step was repeated"
        );
        assert_eq!(
            world.sh("cat ~/twins 2>/dev/null; ls ~/agent-* | wc -l"),
            ITEMS.to_string(),
            "an item had two agents"
        );
        assert_eq!(world.processes("sleep 7000|scripted-agent|midwatch runner|bwrap"), [""; 0]);
        world.midwatch(&["stop", "--daemon"]).ok();
        wait_until("every process to end", || {
            world.processes("midwatch (daemon|overview)|tmux").is_empty()
        });
        world.sh("git fsck --no-dangling && git diff --quiet main");
    });
}
