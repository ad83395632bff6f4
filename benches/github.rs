//! Intake through the real `gh`, and how many calls midwatch makes of GitHub.

use crate::support::github::{GitHub, words};
use crate::support::wait_until;
use crate::support::world::World;
use crate::{median, time};

const RUNS: usize = 5;

fn project(issues: usize, config: &str, script: &str) -> (World, GitHub) {
    let mut world = World::scripted(config, script);
    let github = GitHub::start(&mut world);
    for number in 0..issues {
        github.open_issue(
            "OWNER",
            &format!("Issue {number}"),
            &"Some words. ".repeat(100),
            vec![words("MEMBER", "A comment"); 3],
        );
    }
    (world, github)
}

pub fn run() {
    println!("\nIntake, from `run --issues-label` to its exit (median of {RUNS}, ms)");
    for issues in [10, 1000] {
        let samples = [(); RUNS].map(|()| {
            let (world, github) = project(issues, "workers: 1", "- wait: 1h");
            let one_call = time(|| drop(world.sh("gh api graphql -f 'query=query Repository'")));
            let took = time(|| {
                drop(
                    world
                        .midwatch(&["run", "--issues-label", "night", "--detach", "--bounded"])
                        .ok(),
                )
            });
            assert_eq!(world.status()["items"].as_array().unwrap().len(), issues);
            let calls = github.hub().calls.iter().filter(|call| *call != "States").count() - 1;
            (took, one_call, calls)
        });
        let (took, one_call) =
            (median(&samples.map(|sample| sample.0)), median(&samples.map(|sample| sample.1)));
        println!(
            "  {issues:5} issues {took:8.1}, in {:2} calls. One bare `gh api` takes {one_call:.1}",
            samples[0].2
        );
    }

    let config =
        "checks: ['true']\ntimeouts: {ci_start: 200ms}\nsources: {label: night, every: 2s}";
    let (world, github) = project(
        1,
        &format!("{config}\nauto_merge: true"),
        "- {when: [build/execute], write: {a: x}}",
    );
    world.midwatch(&["run", "--issues", "1", "--bounded"]).ok();
    let calls = github.hub().calls.clone();
    println!("GitHub calls, from one issue to its merge: {} ({})", calls.len(), calls.join(", "));
    for open in [0, 3] {
        let (world, github) = project(open, config, "- {when: [build/execute], write: {a: x}}");
        world.midwatch(&["run", "--issues-label", "night", "--bounded"]).ok();
        world.midwatch(&["run", "--detach"]).ok();
        github.hub().calls.clear();
        let ends = || -> Vec<usize> {
            github
                .hub()
                .calls
                .iter()
                .enumerate()
                .filter(|(_, call)| *call == "Labelled")
                .map(|(index, _)| index)
                .collect()
        };
        wait_until("five looks", || ends().len() >= 5);
        println!(
            "GitHub calls in an hour's four looks, with {open} open pull requests: {}",
            ends()[4] - ends()[0]
        );
    }
}
