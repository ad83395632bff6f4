//! What an item's agent, checks and `setup` may touch, and the environment that they share.

use std::path::{Path, PathBuf};

use super::Runner;
use super::protocol::Site;
use crate::agent::claude::carry;
use crate::host::environment::{self, Variables};
use crate::host::home::Home;
use crate::host::sandbox::{Confinement, Network};

/// Under the user's home. `setup` has the network, and a commit can carry a file out too.
const CREDENTIALS: [&str; 11] = [
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker/config.json",
    ".config/gh",
    ".config/gcloud",
    ".git-credentials",
    ".codex/auth.json",
    ".gemini/oauth_creds.json",
];

/// Logins to package registries, which only `setup` may read.
const REGISTRY_LOGINS: [&str; 4] = [".netrc", ".pypirc", ".cargo/credentials.toml", ".npmrc"];

impl Runner {
    pub(super) fn confinement(&self, site: &Site, network: Network) -> Confinement {
        let (environment, root) = (&site.captured.environment, &site.location.root);
        let expand = |paths: &[PathBuf]| -> Vec<PathBuf> {
            paths.iter().map(|path| environment.expand(path, root)).collect()
        };
        let own =
            [self.workspaces(site), vec![self.home.tmp(&self.key), self.home.cache(root)]].concat();
        let mut guarded =
            Vec::from_iter(site.location.has_git().then(|| site.location.git_dir.clone()));
        // A role's folder may be the project's, and it must not rewrite its own terms.
        guarded.extend(match site.role {
            Some(_) => vec![root.join(crate::config::FILE_NAME), site.config.playbook_file(root)],
            None => vec![self.home.worktree(&self.key).join(".git")],
        });

        let user_home = environment.user_home();
        let login = carry::user_folder(&environment.provider, &user_home).join(".credentials.json");
        let opened = expand(&site.config.sandbox.allow_read);
        let is_hidden = |path: &Path| path.exists() && !opened.iter().any(|open| open == path);
        let credentials = CREDENTIALS
            .iter()
            .map(|name| user_home.join(name))
            .chain([login, self.home.agents()])
            .chain(site.captured.user_file.clone());
        // npm's file holds its other settings too.
        let has_login = |path: &PathBuf| {
            !path.ends_with(".npmrc")
                || std::fs::read_to_string(path)
                    .is_ok_and(|text| text.contains("_auth") || text.contains("_password"))
        };
        let logins = REGISTRY_LOGINS
            .iter()
            .filter(|_| network == Network::Closed)
            .map(|name| user_home.join(name))
            .filter(has_login);
        let credentials = credentials.chain(logins);
        let mut hidden = vec![self.home.state(), Home::all_sockets()];
        hidden.extend(credentials.filter(|path| is_hidden(path)));
        let submodules =
            self.workspace.as_ref().map_or(&[][..], |workspace| workspace.submodules());
        Confinement {
            writable: [own, expand(&site.config.sandbox.allow_write)].concat(),
            read_only: [&guarded, submodules].concat(),
            ports: site.config.sandbox.ports.clone(),
            relays: self.home.relays(&self.key),
            hidden,
            opened,

            unix_sockets: site.config.sandbox.unix_sockets,
        }
    }

    pub(super) fn variables(&self, site: &Site) -> Variables {
        let mut variables = site.captured.environment.tools.clone();
        let caches = environment::cache_variables(&self.home.cache(&site.location.root));
        // npm reads its variables in either case.
        variables.retain(|name, _| !caches.keys().any(|cache| cache.eq_ignore_ascii_case(name)));
        variables.extend(caches);
        variables.insert("TMPDIR".into(), self.home.tmp(&self.key).display().to_string());
        variables.insert("MIDWATCH_SLOT".into(), site.slot.to_string());
        variables.extend(site.config.env.clone());
        variables
    }
}
