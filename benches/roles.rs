//! From a webhook to a role's first request, and a burst of webhooks.

use std::time::Instant;

use crate::support::api::{self, Api};
use crate::support::http::ask;
use crate::support::world::World;
use crate::support::{wait_for, wait_until};
use crate::{median, millis, time, verdict};

const RUNS: usize = 15;
const BURST: usize = 1000;
const SENDERS: usize = 50;
const TOKEN: (&str, &str) = ("authorization", "Bearer a-token-for-the-bench");
const CONFIG: &str = "http: {}\nroles: {one: {instructions: Answer}}\ntriggers: {hook: {webhook: true, role: one, task: Look}}";

fn until_request(api: &Api, start: impl FnOnce()) -> f64 {
    let (before, began) = (api.requests().len(), Instant::now());
    start();
    // Asleep, so that looking for the request takes no core from what is measured.
    std::thread::sleep(std::time::Duration::from_millis(300));
    millis(wait_for("a request", || api.requests().get(before).map(|request| request.at)) - began)
}

pub fn run() {
    let mut world = World::new(&[("midwatch.yaml", CONFIG)]);
    world.set("MIDWATCH_TOKEN", &TOKEN.1[7..]);
    let api = world
        .serve(|request| if request.item.is_empty() { api::text("Done.") } else { api::done() });
    world.midwatch(&["run", "--role", "one", "Warm up", "--detach"]).ok();
    world.wait_for_status(1, "done");
    let session = uuid::Uuid::new_v4();
    world.sh(&format!("claude -p Start --session-id {session} </dev/null"));
    let samples = [(); RUNS].map(|()| {
        [
            until_request(&api, || {
                drop(world.sh(&format!("claude -p Look --resume {session} </dev/null")))
            }),
            until_request(&api, || assert_eq!(ask("POST /hooks/hook", &[TOKEN], "{}").0, 202)),
        ]
    });
    let [cold, warm] = [0, 1].map(|index| median(&samples.map(|sample| sample[index])));
    println!(
        "\nTo the first request (median of {RUNS}, ms)\n  a cold claude -p --resume {cold:8.1}"
    );
    println!(
        "  a webhook to a warm role  {warm:8.1}  {:.2} of that; target 0.2: {}",
        warm / cold,
        verdict(warm <= cold / 5.0)
    );
    drop(world);

    let mut world = World::scripted(CONFIG, "[]");
    world.set("MIDWATCH_TOKEN", &TOKEN.1[7..]);
    world.midwatch(&["run", "--detach"]).ok();
    ask("GET /health", &[TOKEN], "");
    let send = || {
        (0..BURST / SENDERS)
            .for_each(|_| assert_eq!(ask("POST /hooks/hook", &[TOKEN], "{}").0, 202))
    };
    let stored =
        time(|| std::thread::scope(|scope| (0..SENDERS).for_each(|_| _ = scope.spawn(send))));
    let rest =
        time(|| wait_until("the last reply", || world.item(BURST as u32)["status"] == "done"));
    let done = world.status()["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|item| item["status"] == "done")
        .count();
    println!(
        "  {BURST} webhooks from {SENDERS} senders: stored in {stored:.0} ms, answered by the scripted agent in {:.0} ms, {} lost: {}",
        stored + rest,
        BURST - done,
        verdict(done == BURST)
    );
}
