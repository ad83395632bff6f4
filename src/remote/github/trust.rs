//! Whose words may reach a prompt, and how they are marked there.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::Value;

use super::OWN_MARK;
use super::graphql::text;

/// The logins that are trusted besides the owner, members, collaborators and the user.
pub struct Trust<'a>(pub &'a [String]);

impl Trust<'_> {
    /// Of an issue, a comment or a review.
    pub fn covers(&self, words: &Value) -> bool {
        let login = author(words);
        let is_listed = |name: &String| {
            name.trim_start_matches('@').trim_end_matches("[bot]").eq_ignore_ascii_case(login)
        };
        ["OWNER", "MEMBER", "COLLABORATOR"].contains(&text(&words["authorAssociation"]))
            || words["viewerDidAuthor"] == true
            || !login.is_empty() && self.0.iter().any(is_listed)
    }

    /// The comment as data, if it is one that the agent should read.
    pub fn comment(&self, words: &Value, place: &str) -> Option<String> {
        let body = text(&words["body"]);
        let counts = self.covers(words)
            && !body.trim().is_empty()
            && !body.contains(OWN_MARK)
            && words["isMinimized"] != true
            && words["state"] != "PENDING";
        counts.then(|| data("comment", &format!("by={:?}{place}", author(words)), body))
    }
}

pub fn author(words: &Value) -> &str {
    text(&words["author"]["login"])
}

/// Between tags that nothing in it can close.
pub fn data(tag: &str, attributes: &str, content: &str) -> String {
    static OURS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)<(\s*/?\s*(?:issue|comment|ci_log|todo|task|payload|report)\b)")
            .expect("a test runs this")
    });
    format!(
        "<{tag} {attributes}>\n{}\n</{tag}>",
        OURS.replace_all(content.replace(['\r', '\0'], "").trim(), "&lt;$1")
    )
}
