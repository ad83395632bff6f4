//! Seeded nights of the real engine, in a model of the daemon, its runners, git and the provider.
//!
//! The daemon may crash before or after any commit. Effects are lost and repeated, processes are
//! killed and frozen, and the clock jumps. `SEED=n cargo test --test simulation` replays one night
//! with its events, and `NIGHTS=n` runs more of them.

mod month;
mod night;
mod promises;
mod runner;

use std::panic::catch_unwind;

use night::{Night, Sabotage};

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

#[test]
fn the_promises_hold_on_every_night() {
    let seeds = number("SEED").map_or(0..number("NIGHTS").unwrap_or(2000), |seed| seed..seed + 1);
    let mut seen = std::collections::BTreeSet::new();
    for seed in seeds.clone() {
        let night = catch_unwind(|| Night::new(seed, None).play());
        seen.extend(night.unwrap_or_else(|_| panic!("replay it with SEED={seed}")).promises.seen);
    }
    // A simulation that never reaches a state proves nothing about it.
    let wanted = "done failed waiting stalled paused cancelled cooldown cooldown_lifted held handed_over \
                  restarting sent_back alert disk integrated merged";
    let missed: Vec<_> = wanted.split(' ').filter(|name| !seen.contains(*name)).collect();
    assert!(missed.is_empty() || seeds.count() < 2000, "never reached: {missed:?}");
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(Night::new(7, None).play().durable, Night::new(7, None).play().durable);
}

#[test]
fn breaking_a_rule_breaks_a_promise() {
    for (sabotage, promise) in [
        (Sabotage::SkipTheSweep, "promise 2"),
        (Sabotage::ForgetTheAccount, "promise 1"),
        (Sabotage::IgnoreTheAllowance, "promise 6"),
    ] {
        let failure = (0..500)
            .find_map(|seed| catch_unwind(|| Night::new(seed, Some(sabotage)).play()).err());
        let failure = failure.unwrap_or_else(|| panic!("{sabotage:?} went unnoticed"));
        let message = failure.downcast_ref::<String>().map_or("", String::as_str);
        assert!(message.contains(promise), "{sabotage:?}: {message}");
    }
}
