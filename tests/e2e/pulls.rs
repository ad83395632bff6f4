//! Shipping as a pull request, with the real `gh`.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::api::{bash, done, report};
use crate::support::github::{GitHub, refusal, words};
use crate::support::world::{World, kill, write};
use crate::support::{assert_has, sealed, wait_until};

pub const QUICK: &str = "checks: ['true']\ntimeouts: {ci_start: 200ms}\nsources: {every: 300ms}";
const NEEDS_FIX: &str = "git cat-file -e $0:fixed-$(git log -1 --format='%(trailers:key=Midwatch-Item,valueonly)' $0) || { echo CI-SAYS-NO; exit 1; }";

pub fn scripted(config: &str, script: &str) -> (World, GitHub) {
    let mut world = World::scripted(&format!("pipeline: task\n{QUICK}\n{config}"), script);
    let github = GitHub::start(&mut world);
    (world, github)
}

/// A person's commit on one of the remote's branches.
fn push_as_person(world: &World, branch: &str, script: &str) -> String {
    world.sh(&format!("rm -rf ../theirs; git clone -q -b {branch} ../remote.git ../theirs && cd ../theirs && {script} && git add -A && git commit -qm Theirs && git push -qf && git rev-parse HEAD"))
}

fn from_issue_to_merge_and_on(kills: bool) {
    let mut world = World::new(&[(
        "midwatch.yaml",
        "checks: ['true']\ntimeouts: {ci_start: 200ms}\nsources: {label: night, every: 1s}\nauto_merge: true",
    )]);
    let github = GitHub::start(&mut world);
    world.commit(&[("unpushed", "Private")]);
    let (seen, pid_file) = (github.clone(), world.home().join("state/daemon.lock"));
    let api = world.serve(move |request| match (&*request.step, request.round) {
        ("build/execute", 0) => bash(&format!("ls > {}", request.item)),
        ("ship/prepare-pr", _) => report(json!({"summary": "Thanks @everyone. It also fixes #77.", "decisions": [{"chose": "plain-list", "why": "simple"}]})),
        ("ship/pr-review", _) => {
            assert!(kills || seen.hub().pulls.last().unwrap()["isDraft"] == true && request.prompts == 1);
            done()
        }
        ("ship/fix-pr", 0) if request.prompt.contains("\nCI-SAYS-NO\n##[error]Exit 1.\n</ci_log>") => bash(&format!("touch fixed-{}", request.item)),
        _ => done(),
    });
    github.hub().ci = Some(NEEDS_FIX);
    if kills {
        world.program("hook", &format!("kill -9 $(cat '{}')", pid_file.display()));
        world.sh("cp ../bin/hook ../remote.git/hooks/post-receive");
        // Each call has its effect, and then the daemon dies and the answer is lost. The second try gets through.
        let mut doomed = BTreeSet::new();
        github.hub().after = Box::new(move |call| {
            let pid = std::fs::read_to_string(&pid_file).ok()?.parse().ok()?;
            let is_first = doomed.insert(call.to_owned());
            if !is_first && !["Watch", "Find"].contains(&call) {
                doomed.remove(call);
            }
            is_first
                .then(|| kill(&pid, Signal::SIGKILL))
                .and_then(|()| refusal(502, "Bad Gateway", &[]).filter(|_| call.contains("pulls")))
        });
    }
    github.open_issue("OWNER", "First", "Do it", Vec::new());
    let mut follower = world
        .command(crate::support::world::MIDWATCH)
        .arg("run")
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the first merge", || world.status()["items"][0]["merged"] == true);
    github.open_issue("MEMBER", "Second", "Do it", Vec::new());
    wait_until("the second merge", || world.status()["items"][1]["merged"] == true);
    github.hub().after = Box::new(|_| None);
    world.midwatch(&["stop"]).ok();
    assert!(follower.wait().unwrap().success());

    let pulls = github.hub().pulls.clone();
    assert_eq!(pulls.iter().map(|pull| &pull["state"]).collect::<Vec<_>>(), ["MERGED", "MERGED"]);
    let body = pulls[0]["body"].as_str().unwrap();
    assert_has(
        body,
        &[
            "Closes #1\n",
            "Thanks @\u{2060}everyone",
            "plain-list",
            world.item(1)["commit"].as_str().unwrap(),
            "- `true`",
        ],
    );
    assert!(!body.contains("fixes #77"));
    assert_has(&world.sh("git -C ../remote.git show main:wrk_002"), &["fixed-wrk_001"]);
    assert_eq!(world.sh("git -C ../remote.git log --all --oneline -- unpushed; git log --format=%s main; git status --porcelain"), "More\nStart");
    assert_eq!(api.turns("wrk_001").iter().filter(|turn| turn.step == "ship/fix-pr").count(), 1);
    assert!(
        world.events("attempt_failed").is_empty()
            && kills == (world.events("relaunched").len() > 10)
    );
}

#[test]
fn a_labelled_issue_becomes_a_pull_request_that_is_fixed_and_merged_and_so_does_the_next() {
    sealed(|| from_issue_to_merge_and_on(false));
}

#[test]
fn the_same_with_the_daemon_killed_after_each_call_still_makes_one_pull_request() {
    sealed(|| from_issue_to_merge_and_on(true));
}

#[test]
fn reviewers_are_answered_and_their_commits_and_words_are_kept() {
    sealed(|| {
        let (world, github) = scripted(
            "ship: pr",
            "
- {when: [conflicts in], write: {a: both}}
- {when: ['file=\"a\" line=1', RENAME-IT], write: {b: x}}
- {when: [Sent back], crash: true}
- write: {a: ours}",
        );
        assert_has(&world.midwatch(&["run", "Task", "--bounded"]).ok(), &["pull/5001 (open)"]);
        assert_has(&world.midwatch(&["merge", "1"]).exits(2).err, &["ships as a pull request"]);
        let theirs = push_as_person(&world, "midwatch/wrk-001-task", "touch theirs");
        push_as_person(&world, "main", "echo theirs > a");
        {
            let pull = &mut github.hub().pulls[0];
            pull["body"] = json!(format!("ABOVE\n{}\nBELOW", pull["body"].as_str().unwrap()));
            let thread = |is_resolved, body| json!({"isResolved": is_resolved, "path": "a", "line": 1, "comments": {"nodes": [words("MEMBER", body)]}});
            pull["reviewThreads"] = vec![thread(true, "Settled"); 120]
                .into_iter()
                .chain([thread(false, "RENAME-IT")])
                .collect();
        }
        world.midwatch(&["run", "--detach"]).ok();
        wait_until("the fix", || {
            world.sh("git -C ../remote.git ls-tree --name-only midwatch/wrk-001-task b") == "b"
        });
        world.wait_for_status(1, "done");
        assert_eq!(world.sh(&format!("cd ../remote.git; git merge-base --is-ancestor {theirs} midwatch/wrk-001-task && git show midwatch/wrk-001-task:a")), "both");
        let body = github.hub().pulls[0]["body"].as_str().unwrap().to_owned();
        assert!(
            body.starts_with("ABOVE\n")
                && body.ends_with("\nBELOW")
                && body.contains("Files changed: 3"),
            "{body}"
        );

        let rewritten = push_as_person(
            &world,
            "midwatch/wrk-001-task",
            "git reset -q --hard origin/main && touch afresh",
        );
        assert_has(&world.wait_for_status(1, "waiting").to_string(), &["has rewritten its branch"]);
        assert_eq!(world.sh("git -C ../remote.git rev-parse midwatch/wrk-001-task"), rewritten);
        world.midwatch(&["resume", "1"]).ok();
        world.wait_for_status(1, "done");
        github.hub().pulls[0]["state"] = json!("CLOSED");
        world.wait_for_status(1, "cancelled");
        assert_eq!((world.events("sent_back").len(), github.hub().pulls.len()), (2, 1));
    });
}

#[test]
fn a_dependant_is_stacked_and_moves_to_the_base_when_its_parent_is_squashed() {
    sealed(|| {
        let (world, github) =
            scripted("", "- {when: [wrk_001], write: {line: parent}}\n- write: {line: child}");
        github.open_issue("OWNER", "Parent", "", Vec::new());
        world.midwatch(&["add", "#1"]).ok();
        world.midwatch(&["run", "Child", "--after", "1", "--bounded"]).ok();
        assert_eq!(github.hub().pulls[1]["baseRefName"], "midwatch/wrk-001-parent");
        github.hub().merge(0);
        world.sh("echo 'auto_merge: true' >> midwatch.yaml");
        world.midwatch(&["run", "--detach"]).ok();
        wait_until("both to be merged", || {
            (1..=2).all(|number| world.item(number)["merged"] == true)
        });
        assert_eq!(world.sh("git -C ../remote.git show main:line"), "child");
        assert!(world.events("sent_back").is_empty());
    });
}

#[test]
fn nothing_is_merged_without_green_ci_on_the_verified_commit() {
    sealed(|| {
        let script = "- {when: [wrk_002], run: echo $$ >> red}\n- {when: [wrk_003], write: {.github/workflows/ci.yml: x}}\n- write: {a: x}";
        let (world, github) = scripted("ship: pr\nauto_merge: true", script);
        github.hub().ci = None;
        assert_has(
            &world.midwatch(&["run", "No CI", "--bounded"]).ok(),
            &["not merged: no CI has reported"],
        );
        github.hub().ci = Some("! git cat-file -e $0:red");
        assert_has(
            &world.midwatch(&["run", "Always red", "--bounded"]).exits(1).out,
            &["wrk_002 failed", "after 3 rounds"],
        );
        assert_has(
            &world.midwatch(&["run", "Edits CI", "--bounded"]).exits(1).out,
            &["wrk_003 waiting", "has not been pushed"],
        );
        assert_eq!(world.sh("git -C ../remote.git branch --list '*003*'"), "");
        assert!(github.hub().calls.iter().all(|call| !call.starts_with("PUT")));

        // A commit arrives between the look at CI and the merge, and it is red.
        let (root, mut once) = (world.root.clone(), true);
        github.hub().before = Box::new(move |call| {
            let script = "b=midwatch/wrk-003-edits-ci; git update-ref refs/heads/$b $(git -c user.name=x -c user.email=x commit-tree -p $b -m Late midwatch/wrk-002-always-red^{tree})";
            if call.starts_with("PUT") && std::mem::take(&mut once) {
                assert!(
                    std::process::Command::new("sh")
                        .args(["-c", script])
                        .current_dir(root.join("remote.git"))
                        .status()
                        .unwrap()
                        .success()
                );
            }
            None
        });
        write(&world.root.join("script.yaml"), "- report: {no_change_needed: It is flaky}");
        world.midwatch(&["resume", "3"]).ok();
        wait_until("it to wait again", || {
            world.item(3)["reason"].as_str().is_some_and(|why| why.contains("CI is red"))
        });
        assert_eq!(world.sh("git -C ../remote.git log --format=%s main"), "Start");
    });
}

#[test]
fn a_fault_of_github_or_the_remote_spends_no_attempt_and_keeps_the_branch() {
    sealed(|| {
        let (world, github) = scripted("ship: pr\nauto_merge: true", "- write: {a: x}");
        world.sh("git -C ../remote.git branch midwatch/wrk-001-task");
        world.program("hook", "echo 'GH006: Protected branch update failed' >&2; exit 1");
        world.sh("cp ../bin/hook ../remote.git/hooks/pre-receive");
        assert_has(
            &world.midwatch(&["run", "Task", "--bounded"]).exits(1).out,
            &["wrk_001 waiting", "GH006", "midwatch resume wrk_001"],
        );

        world.sh("rm ../remote.git/hooks/pre-receive");
        let (mut tries, mut limited) = (0, std::time::Instant::now());
        github.hub().before = Box::new(move |call| {
            tries += u32::from(call == "POST pulls");
            match (call, tries) {
                ("POST pulls", 1) => {
                    limited = std::time::Instant::now();
                    refusal(
                        403,
                        "You have exceeded a secondary rate limit",
                        &[("Retry-After".into(), "3".into())],
                    )
                }
                ("POST pulls", 2) => refusal(503, "Unavailable", &[])
                    .filter(|_| limited.elapsed().as_secs() >= 3)
                    .or(refusal(422, "Too soon", &[])),
                ("PUT pulls/5001/merge", _) => {
                    refusal(405, "At least 1 approving review is required", &[])
                }
                _ => None,
            }
        });
        assert_has(
            &world.midwatch(&["run", "--bounded"]).exits(1).out,
            &["will try again", "was not merged", "approving review"],
        );
        assert_eq!(github.hub().pulls[0]["headRefName"], "midwatch/wrk-001-task-2");
        assert_eq!(
            (world.events("step_started").len(), world.events("attempt_failed").len()),
            (2, 0)
        );

        github.hub().before = Box::new(|_| None);
        world.midwatch(&["run", "--bounded"]).ok();
        assert_eq!((world.on_branch(1, "a"), &world.item(1)["merged"]), ("x".into(), &json!(true)));
    });
}

#[test]
fn a_fork_gets_the_branch_and_the_original_gets_the_pull_request() {
    sealed(|| {
        let (world, github) =
            scripted("ship: pr\ngithub: {repo: github.localhost/o/r}", "- run: ls > a");
        world.sh("git clone -q --bare . ../fork.git && git remote set-url origin git@github.localhost:me/r.git && git config --global \"url.$PWD/../fork.git.insteadOf\" git@github.localhost:me/r.git");
        push_as_person(&world, "main", "touch newer");
        world.program(
            "hook",
            "git push -q ../remote.git 'refs/heads/midwatch/*:refs/heads/midwatch/*'",
        );
        world.sh("cp ../bin/hook ../fork.git/hooks/post-receive");
        github.hub().repository["viewerPermission"] = json!("READ");
        world.midwatch(&["run", "Task", "--bounded"]).ok();
        assert_eq!(github.hub().pulls[0]["headRepositoryOwner"]["login"], "me");
        assert_has(&world.sh("git -C ../fork.git show midwatch/wrk-001-task:a"), &["newer"]);
    });
}

#[test]
fn a_merge_that_had_to_wait_is_judged_again() {
    sealed(|| {
        let (world, github) = scripted("ship: pr\nauto_merge: true", "- write: {a: x}");
        github.hub().before =
            Box::new(|call| refusal(502, "Bad Gateway", &[]).filter(|_| call.starts_with("PUT")));
        world.midwatch(&["run", "Task", "--bounded", "--detach"]).ok();
        wait_until("the merge to fail", || !world.events("warning").is_empty());
        world.midwatch(&["stop"]).ok();
        let mut review = words("OWNER", "");
        review["state"] = json!("CHANGES_REQUESTED");
        github.hub().pulls[0]["reviews"] = json!([review]);
        github.hub().before = Box::new(|_| None);
        assert_has(
            &world.midwatch(&["run", "--bounded"]).ok(),
            &["not merged: owner has asked for changes"],
        );
    });
}

#[test]
fn nothing_reaches_the_remote_or_its_base_by_way_of_a_stack() {
    sealed(|| {
        let (world, github) = scripted("", "- run: touch $(basename \"$PWD\" | cut -c-7)");
        (0..2).for_each(|_| github.open_issue("OWNER", "Issue", "", Vec::new()));
        for task in [
            &["#1"][..],
            &["B", "--after", "1"],
            &["C", "--after", "2"],
            &["Local"],
            &["#2", "--after", "4"],
        ] {
            world.midwatch(&[&["add"], task].concat()).ok();
        }
        assert_has(
            &world.midwatch(&["run", "--bounded"]).exits(1).out,
            &["wrk_005 waiting", "it builds on a local branch"],
        );
        assert_eq!(world.sh("git -C ../remote.git log --all --oneline -- wrk_004"), "");

        github.hub().merge(1);
        github.hub().pulls[0]["isDraft"] = json!(true);
        world.sh("echo 'auto_merge: true' >> midwatch.yaml");
        world.midwatch(&["run", "--detach"]).ok();
        for (number, why) in
            [(1, "it is a draft"), (2, "which is not the base"), (3, "builds on is not merged")]
        {
            wait_until(why, || {
                world.item(number)["reason"].as_str().is_some_and(|reason| reason.contains(why))
            });
        }
        github.hub().pulls[0]["state"] = json!("CLOSED");
        assert_has(&world.wait_for_status(3, "waiting").to_string(), &["builds on was closed"]);
        assert_has(&world.wait_for_status(1, "cancelled").to_string(), &["reopen that"]);
        assert_has(
            &world.midwatch(&["revise", "1", "More"]).exits(2).err,
            &["is closed or merged"],
        );
        assert_eq!(world.sh("git -C ../remote.git log --format=%s main"), "Start");
    });
}

#[test]
fn a_fix_that_missed_the_merge_is_not_called_merged() {
    sealed(|| {
        let (world, github) = scripted(
            "ship: pr",
            "- {when: [Sent back], write: {fix: x}, run: 'until test -e ~/go; do sleep 0.05; done'}\n- write: {a: x}",
        );
        github.hub().ci = Some("false");
        world.midwatch(&["run", "Task", "--bounded", "--detach"]).ok();
        world.wait_for_file(1, "fix");
        github.hub().merge(0);
        world.sh("touch ~/go");
        assert_has(
            &world.wait_for_status(1, "waiting").to_string(),
            &["merged without its last commits"],
        );
    });
}
