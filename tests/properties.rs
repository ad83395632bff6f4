//! Seeded mutations of what other programs and people write. No reader may panic, or lose the rest.

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use jiff::tz::TimeZone;
use midwatch::agent::claude::wire::Reader;
use midwatch::agent::{Adapter, Event};
use midwatch::config::{Config, tasks};
use midwatch::egregore::{gate, manifest, walk};
use midwatch::engine::{Item, ItemId, ProjectId, Spec, TurnEnd, task};
use midwatch::host::lines;
use serde_json::json;

const PIECES: [&str; 28] = [
    "\n",
    "\r\n",
    " ",
    "\"",
    "'",
    "{",
    "}",
    "[",
    "]",
    ":",
    "- ",
    "#",
    "## ",
    "|",
    "/",
    "..",
    "@{",
    ".lock",
    "-1",
    "99999999999999999999",
    "1e999",
    "null",
    "日本",
    "\u{feff}",
    "\x1b[",
    "*a",
    "\\",
    "~",
];

fn noise(random: &mut Rng, most: usize) -> String {
    (0..random.usize(..=most)).map(|_| PIECES[random.usize(..PIECES.len())]).collect()
}

fn mutated(random: &mut Rng, text: &str) -> String {
    let mut text = text.to_owned();
    for _ in 0..random.usize(1..4) {
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        let end = text.floor_char_boundary(start + random.usize(..6));
        text.replace_range(start..end, &noise(random, 2));
    }
    text
}

fn ending(reader: &mut Reader, line: &str) -> Option<TurnEnd> {
    reader
        .read(line)
        .into_iter()
        .find_map(|event| if let Event::Ended(ended) = event { Some(ended.end) } else { None })
}

#[test]
fn the_stream_reader_finds_a_report_after_any_damage() {
    let usage =
        json!({"input_tokens": u64::MAX, "output_tokens": 12, "cache_read_input_tokens": 7});
    let result = json!({"type": "result", "terminal_reason": "completed", "modelUsage": {"a": {"inputTokens": i64::MAX, "outputTokens": 9}}, "structured_output": {"status": "done", "summary": "Ours"}});
    let lines = [
json!({"type": "assistant", "message": {"id": "a", "model": "opus", "usage": usage, "content": [{"type": "tool_use", "name": "Bash", "input": {"command": "ls"}}]}}),
json!({"type": "system", "subtype": "api_retry", "retry_delay_ms": 500}),
json!({"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 1804701600}}),
json!({"type": "user", "message": {"content": [{"type": "tool_result", "content": result.to_string()}]}}),
result.clone() ].map(|line| line.to_string());
    let (mut random, mut reader) = (Rng::with_seed(1), Reader::new(TimeZone::UTC));
    assert_eq!(ending(&mut reader, &lines[3]), None, "a tool's output is never a result");
    for _ in 0..5000 {
        let line = &lines[random.usize(..lines.len())];
        for event in reader.read(&mutated(&mut random, line)) {
            if let Event::Response(response) = event {
                assert!(response.tokens.total() >= response.tokens.context());
            }
        }
        assert!(
            matches!(ending(&mut reader, &lines[4]), Some(TurnEnd::Report(report)) if report.summary == "Ours")
        );
    }
}

#[tokio::test]
async fn lines_are_the_same_however_they_arrive_and_are_cut_at_their_limit() {
    let mut random = Rng::with_seed(2);
    for _ in 0..500 {
        let (text, limit) = (noise(&mut random, 60), random.usize(1..30));
        let (mut source, mut read) =
            (tokio::io::BufReader::with_capacity(random.usize(1..9), text.as_bytes()), Vec::new());
        while let Some(line) = lines::next(&mut source, limit).await.unwrap() {
            read.push(line);
        }
        let cut = |line: &str| {
            String::from_utf8_lossy(&line.as_bytes()[..line.len().min(limit)]).into_owned()
        };
        assert_eq!(read, Vec::from_iter(text.split_terminator('\n').map(cut)), "{text:?}");
    }
}

#[test]
fn a_printed_reset_time_is_read_back_in_any_zone() {
    let (mut random, now) = (Rng::with_seed(3), jiff::Timestamp::now().as_second() / 60 * 60);
    let resets = |said: &str| match ending(
        &mut Reader::new(TimeZone::UTC),
        &json!({"type": "result", "terminal_reason": "api_error", "result": said}).to_string(),
    ) {
        Some(TurnEnd::Unavailable(outage)) => outage.resets,
        _ => None,
    };
    for _ in 0..1000 {
        let name =
            ["UTC", "Asia/Kathmandu", "America/St_Johns", "Pacific/Kiritimati", "Europe/Riga"]
                [random.usize(..5)];
        let (minutes, format) = if random.bool() {
            (random.i64(2..21 * 60), "%-I:%M%P")
        } else {
            (random.i64(2..300 * 24 * 60), "%b %-d at %-I:%M%P")
        };
        let (zone, time) = (
            TimeZone::get(name).unwrap(),
            jiff::Timestamp::from_second(now + 60 * minutes).unwrap(),
        );
        let said = format!(
            "You've hit your limit · resets {} ({name})",
            zone.to_datetime(time).strftime(format)
        );
        // By the clock on the wall, since one hour of the year comes twice.
        assert_eq!(
            resets(&said).map(|read| zone.to_datetime(read)),
            Some(zone.to_datetime(time)),
            "{said}"
        );
        assert!(
            resets(&mutated(&mut random, &said)).is_none_or(|read| read.as_second() > now - 3700)
        );
    }
}

#[test]
fn a_damaged_queue_or_task_list_is_refused_or_keeps_its_last_task() {
    let (mut random, pipeline) =
        (Rng::with_seed(4), Arc::new(Config::default().build_pipeline("full").unwrap()));
    let mut read = 0;
    for _ in 0..2000 {
        let queue = mutated(
            &mut random,
            "---\ntopic_id: 7\n---\n## T1 | One | queued\n- worker: w-one / term_ref: x\n- note: y\n",
        ) + "\n## T2 | LAST | queued\n";
        if let Ok(found) = midwatch::orch::queue::read(
            &queue,
            Path::new("/nowhere/queue.md"),
            Path::new("/"),
            pipeline.clone(),
        ) {
            assert!(found.import.items.last().unwrap().spec.title == "LAST", "{queue:?}");
            read += 1;
        }
        let list = mutated(&mut random, "# Tonight\n\n- One\n  More\n- [ ] Two\n") + "\n\n- LAST\n";
        assert!(
            tasks::parse(&list, Path::new("tasks.md")).map_or(true, |tasks| tasks
                .last()
                .unwrap()
                .task
                .ends_with("LAST")),
            "{list:?}"
        );
    }
    assert!(read > 1000);
}

#[test]
fn a_manifest_that_is_cut_anywhere_is_never_read_as_less_work() {
    let (folder, pipeline) =
        (tempfile::tempdir().unwrap(), Arc::new(Config::default().build_pipeline("full").unwrap()));
    let text = json!({"work_items": [{"id": "a", "source_ref": "#1", "attempts": 2, "decisions": [{"step": "x"}]}, {"id": "b", "source_ref": "Two", "pipeline_step": "fix-pr"}]}).to_string();
    let read = |text: &str| {
        std::fs::write(folder.path().join("manifest.json"), text).unwrap();
        manifest::read(folder.path(), pipeline.clone())
    };
    assert!(
        (0..text.len())
            .all(|end| read(&text[..end]).is_err_and(|problem| problem.cause.contains("column")))
    );
    let mut random = Rng::with_seed(5);
    for found in (0..1000).filter_map(|_| read(&mutated(&mut random, &text)).ok()) {
        assert!(
            found.import.items.iter().all(|item| item.position < 16)
                && (!found.import.items.is_empty() || !found.notes.is_empty())
        );
    }
}

#[test]
fn a_hand_off_that_passes_the_gate_is_safe_to_walk() {
    let (mut random, folder, mut passed) = (Rng::with_seed(6), tempfile::tempdir().unwrap(), 0);
    let files = ["requirements.md", "design.md", "tasks.md", "handoff.md"].map(|name| {
        (
            name,
            std::fs::read_to_string(
                Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/handoff").join(name),
            )
            .unwrap(),
        )
    });
    for round in 0..1200 {
        for (index, (name, text)) in files.iter().enumerate() {
            std::fs::write(
                folder.path().join(name),
                if index == round % 4 { mutated(&mut random, text) } else { text.clone() },
            )
            .unwrap();
        }
        match gate::check(folder.path()) {
            Err(refusal) => assert!(!refusal.problems.is_empty()),
            Ok(handoff) => {
                let (spec, pipeline) = walk::plan(&handoff, &Config::default(), None, &[]).unwrap();
                assert!(
                    !spec.bounds.paths.is_empty()
                        && !spec.bounds.allows(Path::new("README.md"))
                        && spec.bounds.max_lines <= Some(200),
                    "{spec:?}"
                );
                assert_eq!(pipeline.steps.len(), 2 * handoff.tasks.len() + 1);
                passed += 1;
            }
        }
    }
    assert!(passed > 30, "{passed}");
}

#[test]
fn git_takes_every_branch_name_that_midwatch_makes_or_accepts() {
    let mut random = Rng::with_seed(7);
    let is_valid = |name: &str| {
        std::process::Command::new("git")
            .args(["check-ref-format", &format!("refs/heads/{name}")])
            .status()
            .unwrap()
            .success()
    };
    for _ in 0..300 {
        let spec = Spec {
            title: task::title(&mutated(
                &mut random,
                "Fix the café's date parser, and its many tests",
            )),
            ..Spec::default()
        };
        let made = task::branch_name(&Item::new(
            ItemId(random.u32(..)),
            ProjectId(1),
            spec,
            Arc::default(),
        ));
        assert!(task::is_branch_name(&made) && is_valid(&made), "{made:?}");
        let named = mutated(&mut random, "night/ns-1");
        assert!(!task::is_branch_name(&named) || is_valid(&named), "{named:?}");
    }
}

#[test]
fn yaml_past_its_limits_is_refused() {
    let deep = format!("{}{}", "[".repeat(100), "]".repeat(100));
    let wide: String = (1..9)
        .map(|level| format!("k{level}: &k{level} [{}]\n", format!("*k{}, ", level - 1).repeat(9)))
        .collect();
    let read = |text: &str| {
        midwatch::config::parse_yaml::<serde_json::Value>(text, Path::new("file"))
            .unwrap_err()
            .cause
    };
    assert!(read(&deep).contains("depth"), "{}", read(&deep));
    assert!(
        read(&format!("k0: &k0 x\n{wide}")).contains("exceeds the limit"),
        "{}",
        read(&format!("k0: &k0 x\n{wide}"))
    );
}
