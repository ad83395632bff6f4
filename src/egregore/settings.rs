//! egregore's `config.json`, as lines of `midwatch.yaml`.
//!
//! Only `init` writes that file. So `import` keeps the lines among the views, where they join what
//! is detected for as long as there is no such file.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::fields::{self, Fields};
use crate::config;
use crate::problem::Problem;

const ALERTS: [(&str, &str); 5] = [
    ("on_crash", "crash"),
    ("on_rate_limit", "rate_limit"),
    ("on_pipeline_failure", "item_failed"),
    ("on_completion", "run_complete"),
    ("on_watchdog_relaunch", "relaunch"),
];
const WEBHOOKS: &str = "  webhooks:";
pub const FOR_WEBHOOK: &str = "A webhook's address is a password, so it is left out. Export it as WEBHOOK_URL, and uncomment that line.";

#[derive(Default)]
pub struct Settings {
    pub yaml: String,
    pub notes: Vec<String>,
    /// `skip_brainstorm_for_issues` is off.
    pub always_brainstorms: bool,
}

pub fn file(root: &Path) -> PathBuf {
    root.join(".midwatch/imported.yaml")
}

pub fn carried(root: &Path) -> String {
    config::read_text(&file(root), 1 << 20).unwrap_or_default()
}

/// For a file that may be committed, and for the screen.
pub fn without_webhook(yaml: &str) -> String {
    let shown =
        |line: &str| match line.split_once(", format: ").filter(|_| line.starts_with(WEBHOOKS)) {
            Some((_, rest)) => format!("  # webhooks: [{{url_env: WEBHOOK_URL, format: {rest}\n"),
            None => format!("{line}\n"),
        };
    yaml.lines().map(shown).collect()
}

/// `facts` are the manifest's. egregore ships every item as a pull request, which needs GitHub.
pub fn read(
    folder: &Path,
    facts: &Map<String, Value>,
    has_github: bool,
) -> Result<Settings, Problem> {
    let mut all = Fields::of_file(&folder.join("config.json"))?;
    let [mut overseer, mut alerts, mut pipeline, mut budget, mut discussions] =
        ["overseer", "alerts", "pipeline", "budget", "discussions"].map(|name| all.section(name));
    let mut settings = Settings { yaml: "\n# From egregore.\n".into(), ..Settings::default() };
    let positive = |value: &Value| {
        fields::number(value).filter(|number| *number > 0).map(|number| number.to_string())
    };
    let switch = |value: &Value| fields::switch(value).map(|on| on.to_string());

    settings.add("workers", Fields(facts.clone()).take("max_concurrent_worktrees"), positive);
    settings.add("max_attempts", pipeline.take("max_attempts_per_step"), positive);
    settings.add("ship", if has_github { json!("pr") } else { Value::Null }, fields::text);
    let waits_for_a_person = fields::switch(&pipeline.take("completion_integrity")) == Some(true);
    settings.add("auto_merge", pipeline.take("auto_merge"), |value| {
        switch(value).map(|on| if waits_for_a_person { "false".into() } else { on })
    });
    settings.add("budget", budget.take("cooldown_padding_minutes"), |value| {
        fields::number(value)
            .filter(|minutes| *minutes <= 10_000)
            .map(|minutes| format!("{{cooldown_padding: {minutes}m}}"))
    });
    settings.always_brainstorms =
        fields::switch(&pipeline.take("skip_brainstorm_for_issues")) == Some(false);

    settings.yaml += "notify:\n";
    let format = overseer.text("webhook_format").map(|name| name.to_lowercase());
    let is_known = |name: &String| ["slack", "discord", "generic"].contains(&&**name);
    settings.notes.extend(
        format
            .iter()
            .filter(|name| !is_known(name))
            .map(|name| format!("the webhook's format, {name:?}, is not known, so it is generic")),
    );
    let format = format.filter(is_known);
    settings.add(WEBHOOKS.trim_end_matches(':'), overseer.take("webhook_url"), |value| {
        let url = reqwest::Url::parse(&fields::text(value)?)
            .ok()
            .filter(|url| url.scheme().starts_with("http"))?;
        Some(format!(
            "[{{url: {}, format: {}}}]",
            json!(url.as_str()),
            format.as_deref().unwrap_or("generic")
        ))
    });
    let muted = ALERTS
        .iter()
        .filter(|(theirs, _)| fields::switch(&alerts.take(theirs)) == Some(false))
        .map(|(_, ours)| format!("{ours}: false"));
    let muted = muted.collect::<Vec<_>>().join(", ");
    settings.yaml.extend((!muted.is_empty()).then(|| format!("  events: {{{muted}}}\n")));
    settings.yaml = settings.yaml.trim_end_matches("notify:\n").into();

    let left_out = [
        (
            overseer.text("method").is_some_and(|method| method == "github-repo-owner"),
            "alerts as GitHub issues stay off, since all who can read the repository would see them. `notify.github_issue` turns them on",
        ),
        (overseer.text("email").is_some(), "midwatch sends no email. `notify.command` can"),
        (
            fields::switch(&discussions.take("enabled")) == Some(true),
            "midwatch publishes nothing to GitHub Discussions",
        ),
        (
            settings.always_brainstorms,
            "an issue that is queued later skips brainstorming if it is well specified",
        ),
        (
            budget.text("window_type").is_some_and(|window| window != "5h"),
            "`window_type` is not needed, since limits come from the provider. `budget.window_usd` caps five hours",
        ),
    ];
    settings
        .notes
        .extend(left_out.iter().filter(|(holds, _)| *holds).map(|(_, note)| note.to_string()));
    let unknown: Vec<_> = [all, overseer, alerts, pipeline, budget]
        .into_iter()
        .flat_map(|fields| fields.0.into_iter().map(|(key, _)| key))
        .collect();
    settings.notes.extend((!unknown.is_empty()).then(|| {
        format!("config.json has keys that mean nothing to midwatch: {}", unknown.join(", "))
    }));
    Ok(settings)
}

impl Settings {
    fn add(&mut self, key: &str, written: Value, read: impl Fn(&Value) -> Option<String>) {
        match read(&written) {
            Some(value) => self.yaml += &format!("{key}: {value}\n"),
            None if written.is_null() || written == "" => {}
            None => self.notes.push(format!(
                "the value for `{}` cannot be read, so the default holds",
                key.trim()
            )),
        }
    }
}
