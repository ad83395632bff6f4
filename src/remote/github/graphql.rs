//! Reads. One query fetches what would take REST a call for each issue, and six for a pull request.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Fault, GitHub};
use crate::problem::Problem;

const WORDS: &str = include_str!("../../../defaults/github/words.graphql");
const REPOSITORY: &str = include_str!("../../../defaults/github/repository.graphql");
/// GitHub's 502s mostly pass at once.
const PAUSES: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(2)];

impl GitHub {
    /// What does not exist is null.
    pub(super) async fn query(&self, query: &str, mut variables: Value) -> Result<Value, Fault> {
        if query.contains("$owner") {
            (variables["owner"], variables["name"]) =
                (json!(self.repository.owner), json!(self.repository.name));
        }
        let query = [query, if query.contains("...Words") { WORDS } else { "" }].concat();
        let body = json!({"query": query, "variables": variables});
        let mut result = self.try_query(&body).await;
        for pause in PAUSES {
            if result.as_ref().is_err_and(|fault| fault.may_pass() && fault.retry_after.is_none()) {
                tokio::time::sleep(pause).await;
                result = self.try_query(&body).await;
            }
        }
        result
    }

    async fn try_query(&self, body: &Value) -> Result<Value, Fault> {
        let answer = self.call("POST", "/graphql", body).await?;
        let mut parsed: Value = answer.json()?;
        let errors = parsed["errors"].as_array().into_iter().flatten();
        if let Some(error) = errors.into_iter().find(|error| error["type"] != "NOT_FOUND") {
            // An error with no type is GitHub's own, such as a time-out.
            return Err(Fault {
                status: error["type"].is_string().then_some(403),
                ..answer.fault()
            });
        }
        if parsed["data"].get("repository") == Some(&Value::Null) {
            return Err(Fault::refused(format!(
                "GitHub has no repository {} that gh's login can see",
                self.repository
            )));
        }
        Ok(parsed["data"].take())
    }

    /// The repository's part of the answer, with every page of the lists at these JSON pointers.
    /// Each list's cursor is the variable of its name.
    pub(super) async fn query_all(
        &self,
        query: &str,
        mut variables: Value,
        lists: &[&str],
    ) -> Result<Value, Fault> {
        let mut whole = Value::Null;
        loop {
            let (mut page, mut has_more) =
                (self.query(query, variables.clone()).await?["repository"].take(), false);
            for pointer in lists {
                let Some(list) = page.pointer_mut(pointer).filter(|list| list.is_object()) else {
                    continue;
                };
                has_more |= list["pageInfo"]["hasNextPage"] == true;
                if list["pageInfo"]["endCursor"].is_string() {
                    variables[pointer.rsplit('/').next().unwrap_or_default()] =
                        list["pageInfo"]["endCursor"].clone();
                }
                if let (Some(Value::Array(known)), Some(new)) =
                    (whole.pointer_mut(&format!("{pointer}/nodes")), list["nodes"].as_array_mut())
                {
                    known.append(new);
                }
            }
            if whole.is_null() {
                whole = page;
            }
            if !has_more {
                return Ok(whole);
            }
        }
    }

    /// `pushes` means that branches go to this very repository, and not to a fork of it.
    pub async fn check(&self, reads_issues: bool, pushes: bool) -> anyhow::Result<()> {
        let (found, name) = (
            self.query(REPOSITORY, json!({})).await.map_err(Fault::into_problem)?["repository"]
                .take(),
            &self.repository,
        );
        let (cause, hint) = match found["parent"]["nameWithOwner"].as_str() {
            Some(parent) if reads_issues && found["hasIssuesEnabled"] == false => (
                format!("{name} is a fork, with no issues of its own"),
                format!("to work on the original's, set `github.repo: {parent}` in midwatch.yaml"),
            ),
            _ if reads_issues && found["hasIssuesEnabled"] == false => (
                format!("{name} has issues switched off"),
                "switch them on, or set `github.repo`".into(),
            ),
            _ if pushes
                && (found["isArchived"] == true
                    || found["viewerPermission"] == "READ"
                    || found["viewerPermission"] == "TRIAGE") =>
            {
                (
                    format!("you cannot push to {name}"),
                    format!(
                        "make `origin` your fork and set `github.repo: {name}`, or set `ship: branch`"
                    ),
                )
            }
            _ => return Ok(()),
        };
        Err(Problem::new(cause, hint).into())
    }
}

/// A list's entries. One that the login may not see is null, and is left out.
pub(super) fn nodes(list: &Value) -> impl Iterator<Item = &Value> {
    list["nodes"].as_array().into_iter().flatten().filter(|node| !node.is_null())
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
