//! Tries the night before it starts: a fresh worktree of the base, `setup`, and the confined checks.
//!
//! It is a runner like any other, but in the foreground of `run`, and with no agent.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch::channel;

use super::output::Output;
use super::protocol::Site;
use super::spool::Spool;
use super::transcript::Transcript;
use super::{Runner, Told};
use crate::config::{Profile, detect};
use crate::engine::{CheckResult, Ending, LaunchId, Snapshot};
use crate::host::files;
use crate::host::home::{Home, ItemKey};
use crate::host::sandbox::Network;

const PASSED: &str = "passed";

pub enum Verdict {
    /// `cached` means that this tree has passed with these settings before.
    Green {
        cached: bool,
    },
    /// With the setting that would help, if the sandbox is the cause.
    Red(Vec<CheckResult>, Option<String>),
    Interrupted,
}

fn key(site: &Site) -> ItemKey {
    ItemKey(format!(
        "trial-{}",
        files::short_hash(site.location.root.as_os_str().as_encoded_bytes())
    ))
}

/// Names the last tree and settings with which the checks passed.
pub fn last_green(home: &Home, site: &Site) -> String {
    std::fs::read_to_string(home.item(&key(site)).join(PASSED)).unwrap_or_default()
}

pub async fn run(home: &Home, site: &Site, base: &Snapshot) -> Result<Verdict> {
    let (config, key) = (&site.config, key(site));
    let settings = (
        &config.checks,
        &config.setup,
        &config.copy,
        &config.env,
        &config.sandbox,
        config.permissions,
    );
    let subject = files::short_hash(&serde_json::to_vec(&(
        &base.tree,
        settings,
        &site.captured.environment.tools,
    ))?);
    let (folder, passed) = (home.item(&key), home.item(&key).join(PASSED));
    files::create_private_dir(&folder)?;
    let _lock = files::lock(&home.item_lock(&key)).await?;
    if last_green(home, site) == subject {
        return Ok(Verdict::Green { cached: true });
    }

    let (tell, told) = channel(Told::default());
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        tell.send_modify(|told| told.signalled = Some(0));
        // A closed channel would read as a signal too.
        tell.closed().await;
    });
    let launch = LaunchId(uuid::Uuid::new_v4().simple().to_string());
    let (spool, bell) = (Spool::in_folder(folder.join("launch"), &launch), channel(()).0);
    spool.remove();
    spool.offer()?;
    let out =
        Output::new(spool.claim()?, bell.clone(), Transcript::open(&folder)?).with_headings_only();
    let mut runner = Runner::new(home.clone(), key, launch, spool, out, told, bell);
    runner.out.learn_secrets(site);
    // What an interrupted trial left is not a fresh worktree.
    std::fs::remove_dir_all(home.worktree(&runner.key)).ok();
    let verdict = runner.try_base(site, base).await;
    runner.leave_worktree(site, Ending::Release).await?;
    runner.remove_scratch();
    if let Some(workspace) = runner.workspace.take() {
        workspace.delete()?;
    }
    if let Ok(Verdict::Green { .. }) = verdict {
        files::replace(&passed, subject)?;
    }
    verdict
}

impl Runner {
    async fn try_base(&mut self, site: &Site, base: &Snapshot) -> Result<Verdict> {
        if self.open(site, "", &base.commit).await?.is_none() {
            return Ok(Verdict::Interrupted);
        }
        let mut red = Vec::new();
        for command in &site.config.checks {
            let Some(result) = self.check_one(site, command).await? else {
                return Ok(Verdict::Interrupted);
            };
            red.extend((result.exit != Some(0)).then_some(result));
        }
        let Some(first) = red.first() else { return Ok(Verdict::Green { cached: false }) };
        let advice = self.blame_sandbox(site, first).await?;
        Ok(if self.told.borrow().must_stop() {
            Verdict::Interrupted
        } else {
            Verdict::Red(red, advice)
        })
    }

    /// The base is the user's own code, so it may run unconfined to find out whether that helps.
    async fn blame_sandbox(&mut self, site: &Site, red: &CheckResult) -> Result<Option<String>> {
        let mut passes = async |change: &dyn Fn(&mut Site), network| {
            let mut site = site.clone();
            change(&mut site);
            anyhow::Ok(
                self.shell(&site, &red.command, network)
                    .await?
                    .is_some_and(|result| result.exit == Some(0)),
            )
        };
        if site.config.permissions != Profile::Sandbox
            || red.exit.is_none()
            || !passes(&|site| site.config.permissions = Profile::Allowlist, Network::Closed)
                .await?
        {
            return Ok(None);
        }
        let advice = if let Some(path) = unwritable_path(&red.output) {
            format!("It writes to {path}: add that path, or its folder, to `sandbox.allow_write`")
        } else if passes(&|site| site.config.sandbox.unix_sockets = true, Network::Closed).await? {
            "It uses a Unix socket: set `sandbox.unix_sockets: true`".into()
        } else if passes(&|_| {}, Network::Open).await? {
            let ports = detect::local_ports(&red.output);
            let ports =
                if ports.is_empty() { detect::propose(&site.location.root).ports } else { ports };
            let ports = if ports.is_empty() { "[PORT]".into() } else { format!("{ports:?}") };
            format!(
                "It needs the network: for a local service set `sandbox.ports: {ports}`, and move downloads into `setup`"
            )
        } else {
            "Open what it needs with `sandbox.allow_write` or `sandbox.allow_read`, or choose another `permissions` profile".into()
        };
        Ok(Some(advice))
    }
}

fn unwritable_path(output: &str) -> Option<&str> {
    let line = output
        .lines()
        .find(|line| line.contains("ead-only file system") || line.contains("EROFS"))?;
    let quoted = line.split(['\'', '"', '`', '‘', '’']).skip(1).find(|part| part.starts_with('/'));
    quoted.or_else(|| line.split([' ', ':']).rfind(|word| word.starts_with('/')))
}
