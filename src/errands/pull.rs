//! An item's errands. Each looks before it acts, so it is safe to repeat after a crash at any point.

use anyhow::{Context, Result};

use crate::engine::{Branch, Ci, Errand, Item, News, Opened, Pull, Remote, Standing, task};
use crate::host::git::RemoteGit;
use crate::host::home::ItemKey;
use crate::remote::github::{GitHub, Repository, Sighting, Trust, Wanted};
use crate::runner::protocol::Site;

pub struct Shipper<'a> {
    site: &'a Site,
    item: &'a Item,
    pull: &'a Pull,
    github: GitHub,
    remote: RemoteGit,
}

/// Where branches go: the project's repository, or the user's fork of it.
pub async fn push_repository(site: &Site, github: &GitHub) -> Result<Repository> {
    let url = site.git()?.remote_url(&site.config.github.remote).await?;
    Ok(url.as_deref().and_then(Repository::parse).unwrap_or_else(|| github.repository.clone()))
}

impl<'a> Shipper<'a> {
    pub async fn new(site: &'a Site, item: &'a Item) -> Result<Shipper<'a>> {
        let pull = item.pull.as_ref().context("the item does not ship as a pull request")?;
        Ok(Shipper { site, item, pull, github: GitHub::of(site).await?, remote: site.remote()? })
    }

    pub async fn run(&self, errand: &Errand, description: &str) -> Result<News> {
        match errand {
            Errand::Prepare => self.prepare().await,
            Errand::Publish { ready } => self.publish(*ready, description).await,
            Errand::Watch => self.watch(false).await,
            Errand::Merge => self.watch(self.site.config.auto_merge).await,
        }
    }

    fn branch(&self) -> Result<&Branch> {
        self.item.branch.as_ref().context("the item has no branch")
    }

    fn opened(&self) -> Result<&Opened> {
        self.pull.opened.as_ref().context("the item has no pull request")
    }

    async fn fetch(&self, remote: &RemoteGit, branch: &str, role: &str) -> Result<String> {
        remote.fetch(branch, &format!("{}/{role}", ItemKey::of(self.item).0)).await
    }

    /// From the repository that the pull request goes to, since a fork's copy may be old.
    async fn fetch_trunk(&self, trunk: &str) -> Result<String> {
        let (target, git) = (&self.github.repository, self.site.git()?);
        if push_repository(self.site, &self.github).await?.is(target) {
            return self.fetch(&self.remote, trunk, "base").await;
        }
        let mut name = format!("https://{}/{target}.git", target.host);
        for remote in git.text(&["remote"]).await?.lines() {
            if git
                .remote_url(remote)
                .await?
                .as_deref()
                .and_then(Repository::parse)
                .is_some_and(|found| found.is(target))
            {
                name = remote.into();
            }
        }
        self.fetch(&RemoteGit::new(git, &name, &self.site.captured.environment), trunk, "base")
            .await
    }

    async fn prepare(&self) -> Result<News> {
        let (base, _) = self.site.git()?.base(self.site.config.base.as_slice()).await?;
        let trunk = base
            .strip_prefix(&format!("{}/", self.site.config.github.remote))
            .unwrap_or(&base)
            .to_owned();
        if let Some(branch) = self.item.spec.branch.clone().filter(|branch| *branch != trunk) {
            // It may have a pull request already.
            return Ok(News::Prepared(Remote {
                trunk_commit: self.fetch_trunk(&trunk).await?,
                trunk,
                branch,
            }));
        }
        // Another machine or home uses the same item ids.
        let wanted = task::branch_name(self.item);
        let pattern = format!("{wanted}*");
        let (trunk_commit, taken) =
            tokio::try_join!(self.fetch_trunk(&trunk), self.remote.branches(&pattern))?;
        let mut names =
            [wanted.clone()].into_iter().chain((2..).map(|number| format!("{wanted}-{number}")));
        let branch = names
            .find(|name| taken.iter().all(|(other, _)| other != name))
            .unwrap_or(wanted.clone());
        Ok(News::Prepared(Remote { trunk, trunk_commit, branch }))
    }

    /// News that comes before all else.
    async fn overtaking(&self, found: &Sighting) -> Result<Option<News>> {
        if found.ending().is_none()
            && self.github.parent_has_landed(self.item, found, &self.pull.remote.trunk).await?
        {
            return Ok(Some(News::TrunkMoved {
                commit: self.fetch_trunk(&self.pull.remote.trunk).await?,
                parent_merged: true,
            }));
        }
        Ok(found.ending())
    }

    async fn publish(&self, ready: bool, body: &str) -> Result<News> {
        let (from, Remote { trunk, branch, .. }) =
            (push_repository(self.site, &self.github).await?, &self.pull.remote);
        let found = self.github.find_pull(self.item, &from.owner, branch).await?;
        if let Some(news) = self.overtaking(&found).await? {
            return Ok(news);
        }
        if let Some(news) = self.push().await? {
            return Ok(news);
        }
        // A pull request's base cannot be a branch of a fork.
        let base = self
            .pull
            .stacked_on
            .as_ref()
            .filter(|_| from.is(&self.github.repository))
            .map_or(trunk, |(_, branch)| branch);
        let wanted = Wanted { head: format!("{}:{branch}", from.owner), base, body, ready };
        Ok(self.github.write_pull(self.item, &found, wanted).await?)
    }

    /// Returns news in place of pushing, if the remote's branch holds anything that ours does not.
    async fn push(&self) -> Result<Option<News>> {
        let (head, name) = (&self.branch()?.head.commit, &self.pull.remote.branch);
        let tip = self.remote.branches(name).await?.pop().map(|(_, commit)| commit);
        if tip.as_ref() == Some(head) {
            return Ok(None);
        }
        if tip.is_some() && tip != self.pull.pushed {
            let tip = self.fetch(&self.remote, name, "branch").await?;
            let (is_behind, known) = (
                self.remote.contains(head, &tip).await?,
                self.pull.pushed.as_ref().unwrap_or(head),
            );
            let is_intact =
                self.remote.contains(&tip, known).await? || is_behind && self.pull.pushed.is_none();
            if !is_intact && self.pull.confirmed.as_ref() != Some(head) {
                return Ok(Some(News::Rewritten));
            }
            if !is_behind {
                // They may have merged the base in, and its changes are not this item's.
                let base = match self.pull.stacked_on {
                    None => Some(
                        self.remote
                            .fork_point(&tip, &self.fetch_trunk(&self.pull.remote.trunk).await?)
                            .await?,
                    ),
                    Some(_) => None,
                };
                return Ok(Some(News::BranchMoved { commit: tip, base }));
            }
        }
        self.remote.push(head, name, false).await.map(|()| None)
    }

    async fn watch(&self, may_merge: bool) -> Result<News> {
        let (head, trunk) = (&self.branch()?.head.commit, &self.pull.remote.trunk);
        let found = self.github.watch_pull(self.item, self.opened()?.number, head).await?;
        if let Some(news) = self.overtaking(&found).await? {
            return Ok(news);
        }
        if found.head() != head {
            // GitHub may only be slow to notice our own push.
            return Ok(self.push().await?.unwrap_or(News::Stale));
        }
        if found.needs_base(self.site.config.auto_merge) && found.base() == trunk {
            let commit = self.fetch_trunk(trunk).await?;
            if !self.remote.contains(head, &commit).await? {
                return Ok(News::TrunkMoved { commit, parent_merged: false });
            }
        }
        let trust = Trust(&self.site.config.github.trust);
        let ci = self.github.ci(&found, self.pull.red.as_ref() != Some(head)).await;
        let standing = Standing {
            ci,
            comments: found.comments(&trust),
            objection: found.objection(&trust, trunk),
        };
        let is_heard = standing.comments.iter().all(|(id, _)| self.pull.seen.contains(id));
        if may_merge && is_heard && standing.ci == Ci::Green && standing.objection.is_none() {
            let method = self
                .site
                .config
                .github
                .merge_method
                .map_or(found.merge_method(), |method| method.name());
            return Ok(self.github.merge_pull(&found, head, method).await?);
        }
        Ok(News::Open(standing))
    }
}
