//! From one step's last API request to the next step's first, with the real CLI.
//!
//! Every measured step writes a file. midwatch then commits it, runs a confined check and makes its
//! durable writes; the shell loop does none of that. The contenders take turns, so that a slow
//! minute falls on all of them.

use serde_json::json;

use crate::support::api::{self, Api, Request};
use crate::support::world::{World, write};
use crate::{median, millis, verdict};

const ROUNDS: usize = 5;
const STEPS: usize = 15;

#[derive(Default)]
struct Gaps {
    whole: Vec<f64>,
    without_checks: Vec<f64>,
}

pub fn run() {
    let change = |n, session: &str| {
        format!("    - {{name: build/s{n}, prompt: Write, model: opus, session: {session}}}\n")
    };
    let review = |n| format!("    - {{name: quality/r{n}, prompt: Review, purpose: review}}\n");
    let same: String = (0..=STEPS).map(|n| change(n, "one")).collect();
    let fresh: String = (0..STEPS).map(|n| change(n, &format!("s{n}")) + &review(n)).collect();
    let mut world = World::new(&[]);
    write(
        &world.repo.join("midwatch.yaml"),
        &format!("checks: ['true']\npipelines:\n  same:\n{same}  fresh:\n{fresh}"),
    );
    let api = world.serve(|request| match request.round {
        0 if !request.step.starts_with("quality/") => {
            api::tools(&[("Write", json!({"file_path": uuid::Uuid::new_v4(), "content": "x"}))])
        }
        _ if request.item == "loop" => api::text("Done."),
        _ => api::done(),
    });

    let (mut shell, mut same, mut fresh) = (Vec::new(), Gaps::default(), Gaps::default());
    for _ in 0..ROUNDS {
        let prompt = "[midwatch] item loop, step build/loop, attempt 1";
        let script = format!(
            "for n in $(seq 0 {STEPS}); do claude -p '{prompt}' --permission-mode acceptEdits </dev/null; done"
        );
        shell.extend(gaps(&requests_during(&api, || drop(world.sh(&script)))));
        same.measure(&world, &api, "same");
        fresh.measure(&world, &api, "fresh");
    }

    println!(
        "\nFrom one step's last request to the next step's first (median of {}, ms)",
        shell.len()
    );
    println!("  {:38} {:7.1}", "shell loop over `claude -p`", median(&shell));
    for (name, gaps, target) in
        [("midwatch, into a fresh session", fresh, 0.5), ("midwatch, within a session", same, 0.2)]
    {
        let (own, whole) = (median(&gaps.without_checks), median(&gaps.whole));
        let ratio = own / median(&shell);
        println!(
            "  {name:38} {own:7.1}  {ratio:.2} of the loop's; target {target}: {}  ({whole:.1} with the check)",
            verdict(ratio <= target)
        );
    }
}

impl Gaps {
    fn measure(&mut self, world: &World, api: &Api, pipeline: &str) {
        let earlier = world.events("checked").len();
        let run =
            || drop(world.midwatch(&["run", "Task", "--bounded", "--pipeline", pipeline]).ok());
        let whole = gaps(&requests_during(api, run));
        let checks = world.events("checked").split_off(earlier);
        assert!(whole.len() == STEPS && checks.len() >= STEPS, "every measured step ran its check");
        self.without_checks.extend(
            whole.iter().zip(checks).map(|(gap, check)| gap - check["millis"].as_f64().unwrap()),
        );
        self.whole.extend(whole);
    }
}

fn requests_during(api: &Api, work: impl FnOnce()) -> Vec<Request> {
    let earlier = api.requests().len();
    work();
    api.requests().split_off(earlier)
}

/// The gap after each step that wrote a file.
fn gaps(requests: &[Request]) -> Vec<f64> {
    let pairs = requests.windows(2).filter(|pair| pair[0].round == 1 && pair[1].round == 0);
    pairs.map(|pair| millis(pair[1].at - pair[0].at)).collect()
}
