//! Each channel against a loopback server that fails first, with the daemon killed in between.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;

use crate::support::http::{self, Call, respond};
use crate::support::world::{World, write};
use crate::support::{assert_has, sealed, wait_for, wait_until};

const SECRET: &str = "T0-s3cr3t-of-the-hook";
const HOSTILE: &str = "<!channel> @everyone ``` <b>&$(touch pwned)";
const GIVES_UP: &str =
    "- report: {status: failed, summary: '<!channel> @everyone ``` <b>&$(touch pwned)'}";
/// Posts its stdin to the URL that it is given.
const POST: &str = r#"python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1], sys.stdin.buffer.read())'"#;

#[derive(Clone, Default)]
struct Inbox(Arc<Mutex<Vec<Call>>>);

impl Inbox {
    /// `answer` is given how many calls that path has had before.
    fn handler(&self, answer: fn(usize) -> Option<Vec<u8>>) -> impl http::Handler + use<> {
        let inbox = self.clone();
        move |call: Call| {
            let earlier = inbox.at(&call.path).len();
            inbox.0.lock().unwrap().push(call);
            answer(earlier)
        }
    }

    fn at(&self, path: &str) -> Vec<Call> {
        self.0.lock().unwrap().iter().filter(|call| call.path.starts_with(path)).cloned().collect()
    }
}

fn accepted(_: usize) -> Option<Vec<u8>> {
    Some(respond(200, "application/json", &[], b"{}"))
}

#[test]
fn each_channel_gets_its_message_through_a_failure_and_a_daemon_kill() {
    sealed(|| {
        let inbox = Inbox::default();
        let answer = |earlier| match earlier {
            0 => {
                Some(respond(429, "application/json", &[("Retry-After".into(), "3".into())], b"{}"))
            }
            _ => accepted(0),
        };
        let url = http::on_loopback(inbox.handler(answer));
        let config = json!({
            "max_attempts": 1, "pipeline": "task", "github": {"repo": "github.localhost/o/r"},
            "notify": {"command": format!("{POST} {url}/command"), "github_issue": true, "events": {"run_complete": false}},
        });
        let lines: Vec<_> = config
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| format!("{key}: {value}"))
            .collect();
        let mut world = World::scripted(&lines.join("\n"), GIVES_UP);
        let hook =
            |format: &str| json!({"url": format!("{url}/{format}/{SECRET}"), "format": format});
        let hooks = json!([format!("{url}/generic/{SECRET}"), hook("slack"), hook("discord"), {"url_env": "HOOK", "token_env": "BEARER", "format": "ntfy"}]);
        write(
            &world.root.join("user/.config/midwatch/config.yaml"),
            &format!("\u{feff}notify:\r\n  webhooks: {hooks}\r\n"),
        );
        world.program("notify-send", &format!("printf '%s\\n' \"$@\" | {POST} {url}/desktop"));
        http::on_socket(&world.use_gh(), inbox.handler(answer));
        world.set("DISPLAY", ":99");
        world.set("BEARER", "tk_dummy");
        assert_has(&world.midwatch(&["run", "Task"]).exits(2).err, &["HOOK, which is not set"]);
        world.set("HOOK", format!("{url}/ntfy/{SECRET}"));

        world.midwatch(&["run", "Fix the café", "--bounded"]).exits(1);
        let paths = [
            "/generic",
            "/slack",
            "/discord",
            "/ntfy",
            "/repos/o/r/issues",
            "/command",
            "/desktop",
        ];
        wait_until("each channel to fail", || world.events("warning").len() == paths.len());
        assert_has(
            &world.midwatch(&["status"]).ok(),
            &["Cannot notify by webhook $HOOK: the server answered 429"],
        );
        world.kill_daemon();
        world.midwatch(&["recover"]).ok();
        wait_until("each channel to deliver", || {
            !world.midwatch(&["status"]).ok().contains("Cannot notify")
        });

        let [generic, slack, discord, ntfy, issue, command, desktop] =
            paths.map(|path| inbox.at(path));
        for calls in [&generic, &slack, &discord, &ntfy, &issue] {
            assert_eq!(calls.len(), 2);
            assert!(
                calls[1].at - calls[0].at >= Duration::from_secs(3),
                "Retry-After was not honoured"
            );
        }
        let message = generic[1].json();
        assert_eq!((&message, &message), (&generic[0].json(), &command[1].json()));
        assert_eq!(
            (&message["event"], &message["title"]),
            (&json!("item_failed"), &json!("midwatch, repo: wrk_001 failed: Fix the café"))
        );
        assert_has(&generic[1].body, &[HOSTILE, "midwatch retry wrk_001"]);
        assert_has(
            &slack[1].body,
            &["&lt;!channel&gt; @\u{2060}everyone", "\"mrkdwn\":false", "What to do"],
        );
        assert_eq!(discord[1].json()["allowed_mentions"], json!({"parse": []}));
        assert_eq!(discord[1].body.matches("```").count(), 2);
        assert_eq!(ntfy[1].headers["authorization"], "Bearer tk_dummy");
        assert_has(
            &(ntfy[1].headers["x-title"].clone() + &ntfy[1].body),
            &["=?UTF-8?B?bWlkd2F0Y2gs", HOSTILE],
        );
        assert_has(
            issue[1].json()["body"].as_str().unwrap(),
            &["<!-- posted by midwatch -->\n````\n", HOSTILE],
        );
        assert_has(&desktop[1].body, &["--\nmidwatch, repo", "&lt;b&gt;&amp;$(touch pwned)"]);
        assert_eq!(world.sh(&format!("grep -rl {SECRET} .. --exclude-dir=environments --exclude=config.yaml; find .. -name pwned")), "");
    });
}

#[test]
fn a_channel_that_hangs_holds_up_no_work_and_its_message_survives_a_kill() {
    sealed(|| {
        let inbox = Inbox::default();
        let url = http::on_loopback(inbox.handler(|earlier| accepted(0).filter(|_| earlier > 0)));
        let script = "- {when: [wrk_004], run: cat midwatch.yaml, write: {a: x}}\n- report: {status: blocked, summary: x, question: Which one?}";
        let world = World::scripted(
            &format!("pipeline: task\nworkers: 1\nnotify: {{webhooks: ['{url}/{SECRET}']}}"),
            script,
        );
        write(&world.root.join("tasks.md"), "- One\n- Two\n- Three\n- Four\n");
        world.midwatch(&["run", "--file", "../tasks.md", "--bounded"]).exits(1);
        wait_until("the first call", || inbox.at("/").len() == 1);
        world.kill_daemon();
        world.midwatch(&["recover"]).ok();
        let calls = wait_for("the rest", || Some(inbox.at("/")).filter(|calls| calls.len() == 4));
        assert_eq!(calls[0].json(), calls[1].json());
        assert_eq!(calls[2].json()["count"], 2, "the repeats were folded into one");
        assert_has(
            &calls[2].body,
            &["wrk_002 needs you: Two (and 1 more)", "Also wrk_003 needs you: Three. Which one?"],
        );
        assert_has(
            &calls[3].body,
            &[
                "run_complete",
                "3 things need you. 1 done but unverified, 3 waiting",
                "\"report\":{",
            ],
        );
        assert_has(&world.midwatch(&["logs", "4"]).ok(), &["webhooks: ['[redacted]']"]);

        world.sh("sed -i \"s/'\\]}/'/\" midwatch.yaml");
        let refused = world.midwatch(&["run", "--bounded"]).exits(2).err;
        assert!(refused.contains("midwatch.yaml:") && !refused.contains(SECRET), "{refused}");
        write(
            &world.repo.join("midwatch.yaml"),
            &format!("notify: {{webhooks: hooks.example.org/{SECRET}}}"),
        );
        let report = world.midwatch(&["report"]).ok();
        assert!(report.contains("midwatch.yaml is broken") && !report.contains(SECRET), "{report}");
    });
}

#[test]
fn a_crash_and_a_relaunch_are_told_and_doctor_sends_a_test() {
    sealed(|| {
        let inbox = Inbox::default();
        let url = http::on_loopback(inbox.handler(accepted));
        let script = "- {when: [was interrupted], write: {again: x}, wait: 1h}\n- crash: true";
        let world =
            World::scripted(&format!("pipeline: task\nnotify: {{webhooks: ['{url}']}}"), script);
        assert_has(
            &world.midwatch(&["doctor", "--notify"]).ok(),
            &["a test went to webhook 127.0.0.1"],
        );
        world.midwatch(&["run", "Task", "--detach"]).ok();
        world.wait_for_file(1, "again");
        world.kill_daemon();
        world.midwatch(&["recover"]).ok();
        for event in ["crash", "relaunch"] {
            wait_until(event, || inbox.at("/").iter().any(|call| call.json()["event"] == event));
        }
        world.midwatch(&["stop", "--daemon"]).ok();
        world.midwatch(&["run", "--detach"]).ok();
        assert_eq!(world.events("relaunched").len(), 1, "a stop in good order is no crash");
    });
}
