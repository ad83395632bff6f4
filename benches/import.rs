//! `import` of a large manifest, beside `jq` reading the same file.

use serde_json::json;

use crate::support::world::{World, write};
use crate::{median, time};

const RUNS: usize = 5;

pub fn run() {
    println!("\nImport (median of {RUNS}, ms)     first  again  `jq .`  of jq's");
    for items in [10, 10_000] {
        let item = |number: usize| {
            json!({
                "id": format!("wrk_{number:03}"), "source": "prompt", "source_ref": format!("Task number {number} of the night"),
                "branch": format!("egregore/wrk-{number:03}-task"), "pipeline_stage": "build", "pipeline_step": "execute",
                "started_at": "2027-01-02T12:05:37.528653+00:00", "status": if number.is_multiple_of(2) { "active" } else { "completed" },
                "decisions": [{"step": "intake/validate", "chose": "go-on", "why": "The task is clear."}], "attempts": 1, "max_attempts": 3,
            })
        };
        let manifest =
            format!("{:#}", json!({"work_items": Vec::from_iter((1..=items).map(item))}));
        let samples = [(); RUNS].map(|()| {
            let world = World::scripted("", "");
            write(&world.repo.join(".egregore/manifest.json"), &manifest);
            let import = |added: usize| {
                time(|| {
                    assert!(
                        world
                            .midwatch(&["import"])
                            .ok()
                            .starts_with(&format!("Imported {added} items"))
                    )
                })
            };
            [import(items), import(0), time(|| drop(world.sh("jq . .egregore/manifest.json")))]
        });
        let [first, again, jq] =
            [0, 1, 2].map(|index| median(&samples.map(|sample| sample[index])));
        println!("  {items:6} items {first:20.0} {again:6.0} {jq:7.0} {:8.1}", first / jq);
    }
}
