//! The findings about this project.

use anyhow::Result;

use super::{Finding, fail, ok, softened, warn};
use crate::config::{Channel, FILE_NAME};
use crate::engine::{Letter, Notice, Topic};
use crate::errands;
use crate::remote::notify;
use crate::runner::protocol::Site;
use crate::runner::trial::{self, Verdict};
use crate::text::count;
use crate::ui::place::{Configured, Place};
use crate::ui::{deliver, describe};

pub fn config(project: Option<&Configured>) -> Result<Finding> {
    match project {
        None => warn(
            "this folder is in no project, so only the machine is examined",
            "cd into your repository",
        ),
        Some(project) if project.detected => {
            ok(format!("there is no {FILE_NAME}, so the checks are detected"))
        }
        Some(project) => {
            ok(format!("{} is sound", project.location().root.join(FILE_NAME).display()))
        }
    }
}

pub async fn gh(site: &Site) -> Result<Finding> {
    let reach = async {
        ok(format!(
            "reaches {}",
            errands::check_github(site, site.config.sources.label.is_some()).await?
        ))
    };
    if site.uses_github() { reach.await } else { softened(reach.await) }
}

pub async fn checks(place: &Place, site: &Site) -> Result<Finding> {
    let config = &site.config;
    if !site.location.has_git() {
        return ok("there is no repository, so only roles can work here");
    }
    let (base, snapshot) = site.git()?.base(config.base.as_slice()).await?;
    let verdict = match config.checks.is_empty() && config.setup.is_empty() {
        true => Ok(Verdict::Green { cached: false }),
        false => trial::run(&place.home, site, &snapshot).await,
    };
    match verdict {
        Err(error) => fail(
            describe::gist(&format!("{error:#}")),
            format!("correct `setup` or `sandbox` in {FILE_NAME}"),
        ),
        Ok(Verdict::Green { .. }) if config.checks.is_empty() => warn(
            "there are none, so results will be unverified",
            format!("add `checks` to {FILE_NAME}"),
        ),
        Ok(Verdict::Green { .. }) => ok(format!(
            "{} green on {base}, in a fresh worktree",
            count(config.checks.len(), "check")
        )),
        Ok(Verdict::Red(results, advice)) => {
            let first = results.iter().find_map(|result| result.failure()).unwrap_or_default();
            fail(
                format!("red on {base}: {}", describe::gist(&first)),
                advice.unwrap_or_else(|| "make it pass, or use `run --allow-red`".into()),
            )
        }
        Ok(Verdict::Interrupted) => fail("interrupted", "run it again"),
    }
}

/// With `sends`, each channel gets a message.
pub async fn notify(place: &Place, site: &Site, sends: bool) -> Result<Finding> {
    let channels: Vec<(String, Channel)> = site.channels();
    let names = channels.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
    let fix = "correct `notify`, then: midwatch doctor --notify";
    if channels.is_empty() {
        return warn(
            "there is no channel, so nobody is told of trouble",
            "add `notify.webhooks` (docs/notifications.md)",
        );
    }
    let known = place.known_project(&place.store()?)?;
    let is_stale = known
        .as_ref()
        .map(|known| anyhow::Ok(addresses(&place.site(known)?) != addresses(site)))
        .transpose()?
        == Some(true);
    let passed = |found: String| match &known {
        Some(known)
            if is_stale && (known.run.mode.is_running() || !known.run.outbox.is_empty()) =>
        {
            warn(
                format!("{found}, but the daemon has the settings of an earlier `run`"),
                "midwatch resume",
            )
        }
        _ => ok(found),
    };
    if !sends {
        return match known
            .as_ref()
            .and_then(|known| known.run.outbox.failures(1).next())
            .filter(|_| !is_stale)
        {
            Some((channel, error)) => warn(format!("{channel} failed: {error}"), fix),
            None => passed(format!("{names} (`doctor --notify` sends a test)")),
        };
    }
    let first =
        Notice::new(Topic::Test, "A test", "`midwatch doctor --notify` sent this", "Nothing");
    let message = deliver::message(site, &Letter::new(first, None, jiff::Timestamp::now()));
    let mut failures = Vec::new();
    for (name, channel) in &channels {
        failures.extend(
            notify::send(site, channel, &message)
                .await
                .err()
                .map(|failure| format!("{name}: {}", failure.why)),
        );
    }
    if failures.is_empty() {
        passed(format!("a test went to {names}"))
    } else {
        fail(failures.join("; "), fix)
    }
}

fn addresses(site: &Site) -> impl PartialEq + use<> {
    let notify = site.notify();
    let secrets: Vec<_> = notify
        .webhooks()
        .flat_map(|hook| hook.secrets(&site.captured.environment.notifying))
        .collect();
    (notify, secrets)
}
