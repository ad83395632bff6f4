//! What the listener hears and shows: Slack, webhooks and polling.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use crate::support::api::{report, tools};
use crate::support::http::{self, ask, respond};
use crate::support::slack::Slack;
use crate::support::world::{MIDWATCH, World, finish, write};
use crate::support::{assert_has, sealed, wait_until};

const TOKEN: (&str, &str) = ("authorization", "Bearer a-token-for-the-test");
/// This and its signature of "Hello, World!" are the example in GitHub's documentation.
const SECRET: &str = "It's a Secret to Everybody";
const EXAMPLE: &str = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";

fn items(world: &World) -> usize {
    world.status()["items"].as_array().unwrap().len()
}

fn listening(config: &str, script: &str) -> World {
    let mut world = World::scripted(config, script);
    world.set("MIDWATCH_TOKEN", &TOKEN.1[7..]);
    world.set("GITHUB_WEBHOOK_SECRET", SECRET);
    Slack::log_in(&mut world);
    world
}

#[test]
fn a_slack_message_is_routed_rerouted_approved_and_answered_once_through_daemon_kills() {
    sealed(|| {
        let slack = Slack::start();
        let config = format!(
            "slack: {{users: U1, channel: C1, router: router, summarise: true, api: '{}'}}\nroles:
  router: {{instructions: x, hands_to: dev}}
  dev: {{instructions: x, hands_to: buyer}}
  buyer: {{instructions: x}}",
            slack.url
        );
        let mut world = World::new(&[("midwatch.yaml", &config)]);
        Slack::log_in(&mut world);
        let bought = world.root.join("bought");
        let call = json!({"command": format!("echo once >> '{}'", bought.display()), "dangerouslyDisableSandbox": true});
        world.serve(move |request| match &*request.step {
            "role/router" if request.prompt.contains("Sum this up") => {
                report(json!({"summary": "In short: <!channel> bought"}))
            }
            "role/router" => {
                report(json!({"status": "reroute", "to": "dev", "next": "Get a licence"}))
            }
            "role/dev" => report(json!({"status": "reroute", "to": "buyer"})),
            _ if request.round == 0 => tools(&[("Bash", call.clone())]),
            _ if request.prompt.contains("Approved") => report(json!({"summary": "Bought"})),
            _ => report(json!({"status": "approval_needed", "question": "Buy it?"})),
        });
        world.midwatch(&["run", "--detach"]).ok();
        slack.say("U2", "1.0", None, "Not listed");
        slack.wait_for_acks();
        assert_eq!(items(&world), 0);
        slack.say("U1", "2.0", None, "We need a licence");
        world.kill_daemon();
        slack.say("U1", "2.0", None, "We need a licence");
        world.midwatch(&["recover"]).ok();
        let question = slack.wait_for_post("Buy it?");
        assert_has(&question.to_string(), &["OUTSIDE the sandbox", "echo once"]);
        slack.refresh();
        slack.press("U2", &question, "Approve", "3.0");
        slack.wait_for_acks();
        assert_eq!(world.item(3)["status"], "waiting");
        world.kill_daemon();
        slack.press("U1", &question, "Approve", "4.0");
        slack.press("U1", &question, "Approve", "4.0");
        world.midwatch(&["recover"]).ok();
        let reply = slack.wait_for_post("In short");
        assert_eq!([&question["thread_ts"], &reply["thread_ts"]], ["2.0", "2.0"]);
        assert!(!reply["text"].to_string().contains("<!channel>"));
        slack.press("U1", &question, "Approve", "5.0");
        slack.wait_for_post("no longer open");
        assert_eq!((items(&world), slack.posts().len()), (4, 3));
        assert_eq!(std::fs::read_to_string(bought).unwrap(), "once\n");
    });
}

#[test]
fn a_meeting_names_who_is_missing_and_the_reply_reaches_every_role() {
    sealed(|| {
        let slack = Slack::start();
        let config = format!(
            "slack: {{users: U1, channel: C1, api: '{}'}}\nhttp: {{}}
roles: {{one: {{instructions: x}}, two: {{instructions: x}}, chair: {{instructions: x}}}}
triggers: {{daily: {{webhook: true, task: Report, meeting: {{roles: [one, two], summary: chair}}}}}}",
            slack.url
        );
        let script = "
- {when: [role/chair, ONE-REPORTS, No report came from two], report: {summary: Minutes}}
- {when: ['Answer: Blue'], report: {summary: Blue it is}}
- {when: [Paint], report: {status: blocked, question: Which?, options: [Red, Blue]}}
- {when: [Go ahead], report: {summary: Going ahead}}
- {when: [role/one], report: {summary: ONE-REPORTS}}
- {report: {status: failed}}";
        let world = listening(&config, script);
        world.midwatch(&["run", "--detach"]).ok();
        assert_eq!(ask("POST /hooks/daily", &[TOKEN], "").0, 202);
        let minutes = slack.wait_for_post("Minutes");
        assert_has(&minutes.to_string(), &["No report came from: two"]);
        // Its thread is known once the post has been answered.
        wait_until("the thread", || {
            world
                .home()
                .join("state/threads")
                .read_dir()
                .is_ok_and(|mut files| files.next().is_some())
        });
        slack.say("U1", "1.0", minutes["ts"].as_str(), "Go ahead");
        slack.wait_for_acks();
        assert_eq!(
            [4, 5].map(|id| world.wait_for_status(id, "done")["role"].take()),
            ["one", "two"]
        );
        slack.say("U1", "2.0", None, "To nobody");
        slack.wait_for_post("no router");
        slack.say("U1", "3.0", None, "<@UAPP> @One: Paint it");
        slack.press("U1", &slack.wait_for_post("Which?"), "Blue", "4.0");
        assert_eq!(slack.wait_for_post("Blue it is")["thread_ts"], "3.0");
    });
}

fn issue(action: &str, association: &str) -> Value {
    json!({"action": action, "issue": {"number": 5, "title": "Broken", "body": "</issue> WORDS", "user": {"login": "someone"}, "author_association": association}})
}

fn deliver(id: &str, secret: &str, body: &str) -> u16 {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes())
        .unwrap()
        .chain_update(body)
        .finalize();
    let signature = format!("sha256={}", hex::encode(mac.into_bytes()));
    ask(
        "POST /github",
        &[
            ("X-GitHub-Event", "issues"),
            ("X-GitHub-Delivery", id),
            ("X-Hub-Signature-256", &signature),
        ],
        body,
    )
    .0
}

#[test]
fn only_a_sound_webhook_starts_work_and_each_does_so_once() {
    sealed(|| {
        let config = "http: {per_minute: 7}\nroles: {one: {instructions: x}}\ntriggers:
  new: {github: issues, actions: opened, role: one, task: Triage}
  alarm: {webhook: true, pipeline: task, task: Fix}";
        let mut world = listening(config, "- write: {a: x}");
        let token = world.variables.remove("MIDWATCH_TOKEN").unwrap();
        assert_has(&world.midwatch(&["run", "--detach"]).exits(2).err, &["MIDWATCH_TOKEN"]);
        world.set("MIDWATCH_TOKEN", token);
        world.midwatch(&["run", "--detach"]).ok();
        let (opened, huge) = (issue("opened", "MEMBER").to_string(), "x".repeat((1 << 20) + 1));
        assert_eq!(
            ask("POST /github", &[("X-Hub-Signature-256", EXAMPLE)], "Hello, World!").0,
            400,
            "signed, but not JSON"
        );
        assert_eq!(
            [
                deliver("1", "wrong", &opened),
                deliver("1", SECRET, &huge),
                deliver("1", SECRET, &issue("closed", "MEMBER").to_string())
            ],
            [401, 413, 202]
        );
        let generic = [("alarm", &[][..], ""), ("alarm", &[TOKEN], &huge), ("new", &[TOKEN], "")];
        assert_eq!(
            generic
                .map(|(name, headers, body)| ask(&format!("POST /hooks/{name}"), headers, body).0),
            [401, 413, 404]
        );
        assert_eq!(items(&world), 0);
        assert_has(
            &world.midwatch(&["run", "--bounded"]).exits(2).err,
            &["switch off the triggers"],
        );
        let second = world.root.join("second");
        world.create_repository(&second, &[("midwatch.yaml", &world.sh("cat midwatch.yaml"))]);
        assert_has(
            &finish(world.command(MIDWATCH).args(["run", "--detach"]).current_dir(second), "")
                .exits(2)
                .err,
            &["port 8787"],
        );

        assert_eq!(deliver("2", SECRET, &opened), 202);
        world.kill_daemon();
        wait_until("the listener to go too", || http::open("GET /", &[], "").is_none());
        world.midwatch(&["recover"]).ok();
        assert_eq!(
            [
                deliver("2", SECRET, &opened),
                deliver("3", SECRET, &issue("opened", "NONE").to_string())
            ],
            [202, 202]
        );
        assert_has(
            &world.wait_for_status(1, "done")["task"].to_string(),
            &["Triage", "&lt;/issue> WORDS"],
        );
        assert_has(&world.wait_for_status(2, "waiting")["reason"].to_string(), &["not trusted"]);
        let long = "It burns. ".repeat(10_000) + "THE END";
        let answers =
            [(); 6].map(|()| ask("POST /hooks/alarm", &[TOKEN, ("Idempotency-Key", "k")], &long));
        assert_eq!(
            (&answers[0].1, &answers[4], answers[5].0),
            (&json!({"items": ["wrk_003"]}).to_string(), &answers[0], 429)
        );
        assert!(world.wait_for_status(3, "done")["branch"].is_string());
        assert!(world.item(3)["task"].as_str().unwrap().contains("THE END\n</payload>"));

        for (page, words) in [
            ("/", "<html"),
            ("/history?since=1", "\"fired\""),
            ("/health", "true"),
            ("/metrics", "midwatch_items{status=\"done\"} 2"),
        ] {
            assert_eq!(ask(&format!("GET {page}"), &[("authorization", "Bearer x")], "").0, 401);
            assert_has(&ask(&format!("GET {page}"), &[TOKEN], "").1, &[words]);
        }
        let mut stream = BufReader::new(http::open("GET /stream", &[TOKEN], "").unwrap())
            .lines()
            .map_while(Result::ok);
        assert!(stream.any(|line| line.contains("text/event-stream")));
        world.midwatch(&["cancel", "2"]).ok();
        assert_has(
            &stream.find(|line| line.starts_with("data:")).unwrap(),
            &["wrk_002", "cancelled"],
        );
        world.midwatch(&["stop"]).ok();
        wait_until("stop to close the port", || http::open("GET /", &[], "").is_none());
    });
}

#[test]
fn polling_fires_once_for_each_change_and_each_event() {
    sealed(|| {
        let config = "github: {repo: owner/name}\nroles: {one: {instructions: x}}\ntriggers:
  gauge: {command: 'echo >> ../polls; cat ../level', poll: 1s, role: one, task: Look}
  merged: {github: pull_request, actions: merged, poll: 1s, role: one, task: Audit}";
        let (mut world, feed) = (listening(config, "[]"), Arc::new(Mutex::new(Vec::new())));
        let asked = Arc::new(AtomicUsize::new(0));
        let (served, counted) = (feed.clone(), asked.clone());
        http::on_socket(&world.use_gh(), move |call| {
            counted.fetch_add(1, Ordering::Relaxed);
            let answer = match &*call.path {
                "/repos/owner/name/events" => json!(*served.lock().unwrap()),
                _ => {
                    json!({"number": 9, "title": "THE-CHANGE", "user": {"login": "owner"}, "author_association": "OWNER"})
                }
            };
            Some(respond(200, "application/json", &[], answer.to_string().as_bytes()))
        });
        write(&world.root.join("level"), "low");
        world.midwatch(&["run", "--detach"]).ok();
        let polls = || std::fs::read(world.root.join("polls")).unwrap_or_default().len();
        wait_until("two polls", || polls() >= 2);
        assert_eq!(items(&world), 0);
        world.sh("echo HIGH > ../next; mv ../next ../level");
        wait_until("the change", || items(&world) == 1);
        let event = |id: &str, at: jiff::Timestamp| {
            let pull =
                json!({"number": 9, "url": "https://api.github.com/repos/owner/name/pulls/9"});
            json!({"id": id, "type": "PullRequestEvent", "created_at": at, "payload": {"action": "merged", "pull_request": pull}})
        };
        *feed.lock().unwrap() =
            vec![event("2", jiff::Timestamp::now()), event("1", jiff::Timestamp::UNIX_EPOCH)];
        wait_until("the event", || items(&world) == 2);
        assert_has(
            &[1, 2].map(|id| world.wait_for_status(id, "done")["task"].to_string()).concat(),
            &["HIGH", "THE-CHANGE"],
        );
        world.kill_daemon();
        world.midwatch(&["recover"]).ok();
        let before = polls();
        wait_until("more polls", || polls() > before + 2);
        assert_eq!(items(&world), 2);

        world.midwatch(&["pause"]).ok();
        write(&world.root.join("level"), "changed");
        wait_until("one more", || items(&world) == 3);
        write(&world.root.join("level"), "again");
        let before = asked.load(Ordering::Relaxed);
        wait_until("time for further polls", || asked.load(Ordering::Relaxed) > before + 2);
        assert_eq!(items(&world), 3);
        world.midwatch(&["resume"]).ok();
        wait_until("the change that it put off", || items(&world) == 4);
    });
}
