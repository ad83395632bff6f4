//! A stand-in for GitHub, which the real `gh` talks to, with a bare repository as the remote.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::http::{self, Call, respond};
use super::world::World;

pub const URL: &str = "https://github.localhost/o/r";
type Hook = Box<dyn FnMut(&str) -> Option<Vec<u8>> + Send>;

#[derive(Clone)]
pub struct GitHub(Arc<Mutex<Hub>>);

pub struct Hub {
    bare: PathBuf,
    pub repository: Value,
    pub issues: Vec<Value>,
    pub pulls: Vec<Value>,
    /// CI is a shell command in the bare repository, with the commit as `$0`. It is pending the
    /// first time that it is asked about.
    pub ci: Option<&'static str>,
    asked: Vec<String>,
    /// Each as `METHOD path`, or the name of its query.
    pub calls: Vec<String>,
    /// These may answer in the stand-in's place: before a call has its effect, and after.
    pub before: Hook,
    pub after: Hook,
}

/// An issue's, a comment's or a review's common part.
pub fn words(association: &str, body: &str) -> Value {
    json!({"id": uuid::Uuid::new_v4(), "body": body, "author": {"login": association.to_lowercase()}, "authorAssociation": association, "viewerDidAuthor": false, "isMinimized": false})
}

pub fn refusal(status: u16, message: &str, headers: &[(String, String)]) -> Option<Vec<u8>> {
    Some(respond(
        status,
        "application/json",
        headers,
        json!({"message": message}).to_string().as_bytes(),
    ))
}

fn with(mut value: Value, fields: Value) -> Value {
    value.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    value
}

fn page(all: &Value, after: &Value, size: usize) -> Value {
    let (all, start) =
        (all.as_array().unwrap(), after.as_str().map_or(0, |cursor| cursor.parse().unwrap()));
    let end = all.len().min(start + size);
    json!({"nodes": all[start..end], "pageInfo": {"hasNextPage": end < all.len(), "endCursor": (end > start).then(|| end.to_string())}})
}

/// So that nothing can lean on a field that its query does not ask for.
fn only_asked(value: &mut Value, query: &[&str]) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| query.contains(&&**name));
            fields.values_mut().for_each(|field| only_asked(field, query));
        }
        Value::Array(entries) => entries.iter_mut().for_each(|entry| only_asked(entry, query)),
        _ => {}
    }
}

impl GitHub {
    pub fn start(world: &mut World) -> GitHub {
        let bare = world.root.join("remote.git");
        world.sh(&format!("git clone -q --bare . ../remote.git && git remote add origin {URL}.git && git config --global 'url.{}.insteadOf' {URL}.git", bare.display()));
        let repository = json!({"isArchived": false, "hasIssuesEnabled": true, "viewerPermission": "ADMIN", "parent": null, "mergeCommitAllowed": false, "squashMergeAllowed": true});
        let (before, after) = (Box::new(|_: &str| None), Box::new(|_: &str| None));
        let hub = Hub {
            bare,
            repository,
            issues: Vec::new(),
            pulls: Vec::new(),
            ci: Some("true"),
            asked: Vec::new(),
            calls: Vec::new(),
            before,
            after,
        };
        let github = GitHub(Arc::new(Mutex::new(hub)));
        let serving = github.clone();
        http::on_socket(&world.use_gh(), move |call| Some(serving.hub().serve(&call)));
        github
    }

    pub fn hub(&self) -> MutexGuard<'_, Hub> {
        self.0.lock().unwrap()
    }

    /// Labelled `night`. Issues are numbered from 1, and pull requests from 5001.
    pub fn open_issue(&self, association: &str, title: &str, body: &str, comments: Vec<Value>) {
        let mut hub = self.hub();
        let fields = json!({"number": hub.issues.len() + 1, "title": title, "state": "OPEN", "labels": {"nodes": [{"name": "night"}]}, "comments": comments});
        hub.issues.push(with(words(association, body), fields));
    }
}

impl Hub {
    fn sh(&self, script: &str, argument: &str) -> (bool, String) {
        let mut command = Command::new("sh");
        command
            .args(["-c", script, argument])
            .current_dir(&self.bare)
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap());
        let output = command.env("HOME", self.bare.with_file_name("user")).output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&output.stdout).trim().into())
    }

    fn tip(&self, branch: &Value) -> String {
        self.sh("git rev-parse -q --verify \"$0\"", branch.as_str().unwrap()).1
    }

    fn merged_tree(&self, pull: &Value) -> (bool, String) {
        self.sh(
            "git merge-tree --write-tree $0",
            &format!("{} {}", self.tip(&pull["baseRefName"]), self.tip(&pull["headRefName"])),
        )
    }

    /// Squashes it, as a person or the API would, and closes its issue.
    pub fn merge(&mut self, index: usize) -> String {
        let (pull, base) = (&self.pulls[index], self.pulls[index]["baseRefName"].as_str().unwrap());
        let commit = self
            .sh(&format!("git commit-tree -p {base} -m Squashed $0"), &self.merged_tree(pull).1)
            .1;
        assert!(self.sh(&format!("git update-ref refs/heads/{base} $0"), &commit).0);
        for issue in self.issues.iter_mut().filter(|issue| {
            pull["body"].as_str().unwrap().contains(&format!("Closes #{}\n", issue["number"]))
        }) {
            issue["state"] = json!("CLOSED");
        }
        self.pulls[index] =
            with(pull.clone(), json!({"state": "MERGED", "mergeCommit": {"oid": commit}}));
        commit
    }

    fn serve(&mut self, call: &Call) -> Vec<u8> {
        let (body, path) = (call.json(), call.path.trim_start_matches("/repos/o/r/"));
        let query: Vec<&str> = body["query"]
            .as_str()
            .unwrap_or_default()
            .split(|c: char| !c.is_alphanumeric())
            .collect();
        let name =
            query.get(1).map_or_else(|| format!("{} {path}", call.method), |name| name.to_string());
        self.calls.push(name.clone());
        if !call.headers.contains_key("authorization") && !path.starts_with("/log/") {
            return refusal(401, "Requires authentication", &[]).unwrap();
        }
        if let Some(answer) = (self.before)(&name) {
            return answer;
        }
        let answer = match path.split('/').collect::<Vec<_>>()[..] {
            ["", "graphql"] => {
                let mut data = self.query(&name, &body["variables"]);
                only_asked(&mut data, &query);
                let is_missing = name == "Issue" && data["repository"]["issue"].is_null();
                let errors = is_missing.then(|| json!({"errors": [{"type": "NOT_FOUND", "message": "Could not resolve to an issue"}]}));
                Ok(with(json!({"data": data}), errors.unwrap_or(json!({}))))
            }
            ["actions", "jobs", id, "logs"] => {
                return respond(
                    302,
                    "text/plain",
                    &[("Location".into(), format!("/log/{id}"))],
                    b"",
                );
            }
            ["", "log", id] => {
                let said = self.sh(self.ci.unwrap(), &self.asked[id.parse::<usize>().unwrap()]).1;
                return respond(200, "text/plain", &[], format!("2027-01-02T03:04:05.0000000Z \x1b[31m{said}\x1b[0m\n2027-01-02T03:04:06.0000000Z ##[error]Exit 1.\nClean-up\n").as_bytes());
            }
            ["pulls"] => self.create(&body),
            ["pulls", number, ref rest @ ..] => {
                self.change(number.parse::<usize>().unwrap() - 5001, !rest.is_empty(), &body)
            }
            _ => Err((404, "Not Found")),
        };
        let answer = match answer {
            Ok(value) => respond(200, "application/json", &[], value.to_string().as_bytes()),
            Err((status, message)) => refusal(status, message, &[]).unwrap(),
        };
        (self.after)(&name).unwrap_or(answer)
    }

    /// Unlike GitHub, it lets a branch have two pull requests, so that a test can see a second try.
    fn create(&mut self, body: &Value) -> Result<Value, (u16, &'static str)> {
        let ((owner, branch), number) =
            (body["head"].as_str().unwrap().split_once(':').unwrap(), 5001 + self.pulls.len());
        if owner == "o" && self.tip(&json!(branch)).is_empty() || self.tip(&body["base"]).is_empty()
        {
            return Err((422, "Validation Failed"));
        }
        self.pulls.push(json!({
            "id": format!("PR_{number}"), "number": number, "url": format!("{URL}/pull/{number}"), "state": "OPEN", "isDraft": body["draft"],
            "title": body["title"], "body": body["body"], "baseRefName": body["base"], "headRefName": branch, "mergeCommit": null,
            "headRepositoryOwner": {"login": owner}, "comments": [], "reviews": [], "reviewThreads": [], "mergeStateStatus": "CLEAN",
        }));
        Ok(json!({"number": number, "html_url": format!("{URL}/pull/{number}")}))
    }

    fn change(
        &mut self,
        index: usize,
        merges: bool,
        body: &Value,
    ) -> Result<Value, (u16, &'static str)> {
        let pull = &self.pulls[index];
        let mergeable = self.merged_tree(pull).0;
        if merges && body["sha"] != self.tip(&pull["headRefName"]) {
            return Err((409, "Head branch was modified"));
        } else if merges
            && (pull["state"] != "OPEN"
                || pull["isDraft"] == true
                || !mergeable
                || body["merge_method"] != "squash")
        {
            return Err((405, "Pull Request is not mergeable"));
        } else if merges {
            return Ok(json!({"sha": self.merge(index), "merged": true}));
        }
        for (from, to) in [("body", "body"), ("base", "baseRefName")]
            .into_iter()
            .filter(|(from, _)| body[from].is_string())
        {
            self.pulls[index][to] = body[from].clone();
        }
        Ok(
            json!({"state": if self.pulls[index]["state"] == "OPEN" { "open" } else { "closed" }, "mergeable": mergeable}),
        )
    }

    fn query(&mut self, name: &str, variables: &Value) -> Value {
        let numbered = |all: &[Value], key: &str| {
            all.iter().find(|one| one["number"] == variables[key]).cloned()
        };
        let paged = |issue: &Value, size| {
            with(
                issue.clone(),
                json!({"comments": page(&issue["comments"], &variables["comments"], size)}),
            )
        };
        let related = json!({"issue": numbered(&self.issues, "issue"), "below": numbered(&self.pulls, "parent")});
        let repository = match name {
            "Repository" => json!({}),
            "Issue" => {
                json!({"issue": numbered(&self.issues, "number").map(|issue| paged(&issue, 100))})
            }
            "Labelled" => {
                let is_wanted = |issue: &&Value| {
                    issue["state"] == "OPEN"
                        && issue["labels"]["nodes"][0]["name"] == variables["label"]
                };
                json!({"issues": page(&self.issues.iter().filter(is_wanted).map(|issue| paged(issue, 10)).collect(), &variables["issues"], 100)})
            }
            "States" => {
                let ids = variables["ids"].as_array().unwrap();
                assert!(ids.len() <= 100);
                return json!({"nodes": self.issues.iter().filter(|issue| ids.contains(&issue["id"])).collect::<Vec<_>>()});
            }
            "Ready" => {
                self.pulls.iter_mut().find(|pull| pull["id"] == variables["id"]).unwrap()["isDraft"] =
                    json!(false);
                return json!({"markPullRequestReadyForReview": {"clientMutationId": null}});
            }
            "Find" => with(
                related,
                json!({"pullRequests": {"nodes": self.pulls.iter().rev().filter(|pull| pull["headRefName"] == variables["branch"]).collect::<Vec<_>>()}}),
            ),
            "Watch" => {
                let mut pull = numbered(&self.pulls, "number").unwrap();
                for list in ["comments", "reviews", "reviewThreads"] {
                    pull[list] = page(&pull[list], &variables[list], 100);
                }
                let state = json!({"headRefOid": self.tip(&pull["headRefName"]), "mergeable": if self.merged_tree(&pull).0 { "MERGEABLE" } else { "CONFLICTING" }});
                with(
                    related,
                    json!({"pullRequest": with(pull, state), "object": self.checks(variables)}),
                )
            }
            _ => panic!("no query is called {name}"),
        };
        json!({"repository": with(self.repository.clone(), repository)})
    }

    fn checks(&mut self, variables: &Value) -> Value {
        let (head, Some(ci)) = (variables["head"].as_str().unwrap(), self.ci) else {
            return json!({"checkSuites": page(&json!([]), &Value::Null, 1), "statusCheckRollup": null});
        };
        let known = self.asked.iter().position(|commit| commit == head);
        self.asked.extend(known.is_none().then(|| head.into()));
        let conclusion = known.map(|_| if self.sh(ci, head).0 { "SUCCESS" } else { "FAILURE" });
        let run = json!({"databaseId": known, "name": "test", "conclusion": conclusion, "checkSuite": {"workflowRun": {"workflow": {"name": "CI"}}}});
        // At first only a quick status has reported. Another app's suite never will.
        let contexts: Value = [json!({"context": "lint", "state": "SUCCESS"})]
            .into_iter()
            .chain(known.map(|_| run))
            .collect();
        let suites = json!([{"conclusion": conclusion, "app": {"slug": "github-actions"}}, {"conclusion": null, "app": {"slug": "other"}}]);
        json!({"checkSuites": page(&suites, &variables["checkSuites"], 100), "statusCheckRollup": {"contexts": page(&contexts, &variables["contexts"], 100)}})
    }
}
