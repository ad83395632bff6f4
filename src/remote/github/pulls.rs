//! Finding, writing, reading and merging one pull request.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::graphql::{nodes, text};
use super::trust::{self, Trust};
use super::{Fault, GitHub};
use crate::engine::{Item, News, Opened, PullState};

const FIND: &str = include_str!("../../../defaults/github/find.graphql");
const WATCH: &str = include_str!("../../../defaults/github/watch.graphql");
const READY: &str = include_str!("../../../defaults/github/ready.graphql");
const LISTS: [&str; 5] = [
    "/pullRequest/comments",
    "/pullRequest/reviews",
    "/pullRequest/reviewThreads",
    "/object/checkSuites",
    "/object/statusCheckRollup/contexts",
];
const MAX_STACK: usize = 50;
const END_MARK: &str = "<!-- end of midwatch's part -->";

/// What GitHub says about an item's pull request, its issue and the one that it is stacked on.
pub struct Sighting {
    pub(super) repository: Value,
    pull: Value,
}

/// What the pull request should be.
pub struct Wanted<'a> {
    /// `OWNER:BRANCH`.
    pub head: String,
    pub base: &'a str,
    pub body: &'a str,
    pub ready: bool,
}

/// Tells this item's pull request from an older one whose branch had the same name.
fn start_mark(item: &Item) -> String {
    format!("<!-- midwatch item {} -->", item.spec.uuid)
}

fn related(item: &Item) -> Value {
    let issue = item.spec.issue.as_ref().map(|issue| issue.number);
    let parent = item.pull.as_ref().and_then(|pull| Some(pull.stacked_on.as_ref()?.0));
    json!({"issue": issue.unwrap_or(0), "hasIssue": issue.is_some(), "parent": parent.unwrap_or(0), "hasParent": parent.is_some()})
}

impl GitHub {
    /// By its branch, since a crash may have come before its number was stored.
    pub async fn find_pull(
        &self,
        item: &Item,
        owner: &str,
        branch: &str,
    ) -> Result<Sighting, Fault> {
        let mut variables = related(item);
        variables["branch"] = json!(branch);
        let repository = self.query(FIND, variables).await?["repository"].take();
        let number = item.pull.as_ref().and_then(|pull| Some(pull.opened.as_ref()?.number));
        let is_ours = |pull: &&Value| {
            text(&pull["headRepositoryOwner"]["login"]).eq_ignore_ascii_case(owner)
                && (pull["state"] == "OPEN"
                    || pull["number"].as_u64() == number
                    || text(&pull["body"]).contains(&start_mark(item)))
        };
        let pull = nodes(&repository["pullRequests"]).find(is_ours).cloned().unwrap_or_default();
        Ok(Sighting { repository, pull })
    }

    /// Whether what it is stacked on has reached the trunk. Being merged into another branch is not that.
    pub async fn parent_has_landed(
        &self,
        item: &Item,
        found: &Sighting,
        trunk: &str,
    ) -> Result<bool, Fault> {
        let mut below = found.repository["below"].clone();
        for _ in 0..MAX_STACK {
            match text(&below["state"]) {
                "MERGED" if below["baseRefName"] == trunk => return Ok(true),
                "MERGED" => {
                    let mut variables = related(item);
                    variables["branch"] = below["baseRefName"].take();
                    below =
                        self.query(FIND, variables).await?["repository"]["pullRequests"]["nodes"]
                            [0]
                        .take();
                }
                "CLOSED" => return Err(Fault::refused(
                    "the pull request that it builds on was closed. Reopen that, or cancel this"
                        .into(),
                )),
                _ => break,
            }
        }
        Ok(false)
    }

    /// CI is read for `head`, and not for whatever the branch holds by now.
    pub async fn watch_pull(
        &self,
        item: &Item,
        number: u64,
        head: &str,
    ) -> Result<Sighting, Fault> {
        let mut variables = related(item);
        (variables["number"], variables["head"]) = (json!(number), json!(head));
        let mut repository = self.query_all(WATCH, variables, &LISTS).await?;
        match repository["pullRequest"].take() {
            Value::Null => {
                Err(Fault::refused(format!("{} has no pull request #{number}", self.repository)))
            }
            pull => Ok(Sighting { repository, pull }),
        }
    }

    pub async fn write_pull(
        &self,
        item: &Item,
        found: &Sighting,
        wanted: Wanted<'_>,
    ) -> Result<News, Fault> {
        let (start, pull) = (start_mark(item), &found.pull);
        let ours = format!("{start}\n{}\n{END_MARK}", wanted.body);
        let state = if wanted.ready { PullState::Open } else { PullState::Draft };
        if pull.is_null() {
            let new = json!({"title": item.spec.title, "head": wanted.head, "base": wanted.base, "body": ours, "draft": !wanted.ready});
            return match self.send::<Value>("POST", "pulls", &new).await {
                Ok(made) => Ok(News::Published(Opened {
                    number: made["number"].as_u64().unwrap_or_default(),
                    url: text(&made["html_url"]).into(),
                    state,
                })),
                // GitHub tells its 422s apart only by their words.
                Err(fault) if fault.why.contains("Draft pull requests are not supported") => {
                    Ok(News::NoDrafts)
                }
                Err(fault) if fault.why.contains("already exists") => {
                    Err(Fault { status: None, ..fault })
                }
                Err(fault) => Err(fault),
            };
        }
        // What people have written around midwatch's part stays.
        let old = text(&pull["body"]);
        let (before, rest) = old.split_once(&start).unwrap_or(("", old));
        let body = format!(
            "{before}{ours}{}",
            rest.split_once(END_MARK)
                .map_or_else(|| format!("\n\n{rest}"), |(_, after)| after.into())
        );
        let mut edit = json!({"body": body});
        // Only off the branch that it was stacked on. A base that a person chose stays.
        if item.landing.parent_merged && found.base() != wanted.base {
            edit["base"] = json!(wanted.base);
        }
        if body != old || edit.get("base").is_some() {
            self.send::<Value>("PATCH", &format!("pulls/{}", pull["number"]), &edit).await?;
        }
        let was_ready = item
            .pull
            .as_ref()
            .and_then(|pull| pull.opened.as_ref())
            .is_some_and(|opened| opened.state == PullState::Open);
        if wanted.ready && !was_ready && pull["isDraft"] == true {
            self.query(READY, json!({"id": pull["id"]})).await?;
        }
        Ok(News::Published(found.opened(state)))
    }

    /// GitHub itself refuses if the head is no longer `head`.
    pub async fn merge_pull(
        &self,
        found: &Sighting,
        head: &str,
        method: &str,
    ) -> Result<News, Fault> {
        let opened = found.opened(PullState::Merged);
        let path = format!("pulls/{}", opened.number);
        match self
            .send::<Value>(
                "PUT",
                &format!("{path}/merge"),
                &json!({"sha": head, "merge_method": method}),
            )
            .await
        {
            Ok(merged) => Ok(News::Merged {
                opened,
                into: found.base().into(),
                commit: text(&merged["sha"]).into(),
            }),
            Err(fault)
                if fault.status == Some(409) || fault.why.contains("Base branch was modified") =>
            {
                Ok(News::Stale)
            }
            Err(fault) if fault.status == Some(405) => {
                let now: Value = self.get(&path).await?;
                Ok(match now["state"] == "open" && now["mergeable"] != false {
                    true => News::Refused(format!("{} was not merged. {fault}", opened.url)),
                    false => News::Stale,
                })
            }
            Err(fault) => Err(fault),
        }
    }
}

impl Sighting {
    fn opened(&self, state: PullState) -> Opened {
        Opened {
            number: self.pull["number"].as_u64().unwrap_or_default(),
            url: text(&self.pull["url"]).into(),
            state,
        }
    }

    /// The news, if there is nothing left to ship.
    pub fn ending(&self) -> Option<News> {
        match text(&self.pull["state"]) {
            "MERGED" => Some(News::Merged {
                opened: self.opened(PullState::Merged),
                into: self.base().into(),
                commit: text(&self.pull["mergeCommit"]["oid"]).into(),
            }),
            "CLOSED" => Some(News::Closed(self.opened(PullState::Closed))),
            _ => (self.repository["issue"]["state"] == "CLOSED").then_some(News::IssueClosed),
        }
    }

    pub fn head(&self) -> &str {
        text(&self.pull["headRefOid"])
    }

    pub fn base(&self) -> &str {
        text(&self.pull["baseRefName"])
    }

    /// `strict` also counts a branch that the repository's rules want up to date.
    pub fn needs_base(&self, strict: bool) -> bool {
        self.pull["mergeable"] == "CONFLICTING"
            || strict && self.pull["mergeStateStatus"] == "BEHIND"
    }

    /// The one that keeps most of the history, of those that the repository allows.
    pub fn merge_method(&self) -> &'static str {
        let allowed = [("mergeCommitAllowed", "merge"), ("squashMergeAllowed", "squash")];
        allowed
            .iter()
            .find(|(key, _)| self.repository[key] == true)
            .map_or("rebase", |(_, method)| method)
    }

    pub fn comments(&self, trust: &Trust) -> Vec<(String, String)> {
        let reviews = nodes(&self.pull["reviews"]).filter(|review| {
            review["state"] == "COMMENTED" || review["state"] == "CHANGES_REQUESTED"
        });
        let general =
            nodes(&self.pull["comments"]).chain(reviews).map(|words| (words, String::new()));
        let on_lines = nodes(&self.pull["reviewThreads"])
            .filter(|thread| thread["isResolved"] != true)
            .flat_map(|thread| {
                nodes(&thread["comments"]).map(move |words| {
                    (words, format!(" file={} line={}", thread["path"], thread["line"]))
                })
            });
        general
            .chain(on_lines)
            .filter_map(|(words, place)| {
                Some((text(&words["id"]).into(), trust.comment(words, &place)?))
            })
            .collect()
    }

    pub fn objection(&self, trust: &Trust, trunk: &str) -> Option<String> {
        let verdicts = nodes(&self.pull["reviews"]).filter(|review| {
            trust.covers(review) && review["state"] != "COMMENTED" && review["state"] != "PENDING"
        });
        let latest: BTreeMap<_, _> =
            verdicts.map(|review| (trust::author(review), &review["state"])).collect();
        let asks = latest
            .iter()
            .find(|(_, state)| **state == "CHANGES_REQUESTED")
            .map(|(login, _)| format!("{login} has asked for changes"));
        asks.or((self.pull["isDraft"] == true).then(|| "it is a draft".into()))
            .or((self.base() != trunk).then(|| format!("its base is not {trunk}")))
    }
}
