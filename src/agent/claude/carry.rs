//! What the user has set up for their own Claude Code, and a worker gets too.
//!
//! Workers load no settings files, because those can open the sandbox. So the harmless parts are
//! carried across: from the user's home and checkout, never from a worktree.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config;
use crate::host::environment::Variables;
use crate::host::files;
use crate::problem::Problem;

const LOGIN_SETTINGS: [&str; 6] = [
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "forceLoginMethod",
    "forceLoginOrgUUID",
    "modelOverrides",
];
const PROVIDER_PREFIXES: &str = "ANTHROPIC_ CLAUDE_CODE_USE_ CLAUDE_CODE_SKIP_ CLAUDE_CODE_CLIENT_ \
    CLAUDE_CODE_OAUTH_TOKEN CLAUDE_CODE_MAX_ CLAUDE_CODE_DISABLE_ CLAUDE_CODE_API_KEY_HELPER_ \
    CLAUDE_CODE_SUBAGENT_MODEL CLAUDE_CONFIG_DIR DISABLE_TELEMETRY DISABLE_ERROR_REPORTING \
    DISABLE_PROMPT_CACHING DO_NOT_TRACK API_TIMEOUT_MS MAX_THINKING_TOKENS IS_SANDBOX";
/// A cloud's credentials go to the CLI only when it is the provider.
const CLOUDS: [(&str, &str); 3] = [
    ("CLAUDE_CODE_USE_BEDROCK", "AWS_"),
    ("CLAUDE_CODE_USE_VERTEX", "GOOGLE_ GCLOUD_ CLOUD_ML_ VERTEX_"),
    ("CLAUDE_CODE_USE_FOUNDRY", "AZURE_"),
];
const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Carried {
    /// Provider and login settings.
    pub settings: Map<String, Value>,
    pub plugins: Vec<PathBuf>,
    /// As the agent calls them: `plugin:skill`.
    pub skills: Vec<String>,
    /// The folders that the skills' own files are in.
    pub folders: Vec<PathBuf>,
    pub instructions: Option<PathBuf>,
}

/// The user's Claude Code folder and the project's.
pub struct Sources {
    user: PathBuf,
    project: PathBuf,
    /// The user's, the project's, then the project's local ones.
    settings: [Value; 3],
}

pub fn user_folder(variables: &Variables, user_home: &Path) -> PathBuf {
    variables.get("CLAUDE_CONFIG_DIR").map_or_else(|| user_home.join(".claude"), PathBuf::from)
}

impl Sources {
    pub fn read(user: PathBuf, project: &Path) -> Result<Sources, Problem> {
        let own = |name| read_json(&project.join(".claude").join(name));
        let settings = [
            read_json(&user.join("settings.json"))?,
            own("settings.json")?,
            own("settings.local.json")?,
        ];
        Ok(Sources { user, project: project.into(), settings })
    }

    /// The variables that choose the provider and log in to it. The project's shared settings are
    /// left out: a cloned repository must not choose where the user's key is sent.
    pub fn provider(&self, shell: &Variables) -> Variables {
        let mut all = shell.clone();
        for (name, value) in self.settings[0]["env"].as_object().into_iter().flatten() {
            all.insert(
                name.clone(),
                value.as_str().map_or_else(|| value.to_string(), String::from),
            );
        }
        let clouds =
            CLOUDS.iter().filter(|(switch, _)| all.contains_key(*switch)).map(|(_, names)| *names);
        let prefixes: Vec<&str> =
            clouds.chain([PROVIDER_PREFIXES]).flat_map(|list| list.split(' ')).collect();
        all.retain(|name, _| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        all
    }

    /// Lays the skills and instructions out in `folder`.
    pub fn carry(&self, folder: &Path) -> Result<Carried> {
        let login = LOGIN_SETTINGS
            .iter()
            .filter_map(|key| Some((key.to_string(), self.settings[0].get(key)?.clone())));
        let mut carried = Carried { settings: login.collect(), ..Carried::default() };
        for (name, source) in
            [("user", self.user.clone()), ("project", self.project.join(".claude"))]
        {
            carried.link_as_plugin(name, &source, &folder.join(name))?;
        }
        for (name, path) in self.enabled_plugins()? {
            carried.folders.push(path.clone());
            carried.add_plugin(&name, path);
        }
        let text = self.instructions()?;
        if !text.is_empty() {
            let file = folder.join("instructions.md");
            files::replace(&file, text)?;
            carried.instructions = Some(file);
        }
        Ok(carried)
    }

    fn enabled_plugins(&self) -> Result<Vec<(String, PathBuf)>> {
        let installed = read_json(&self.user.join("plugins/installed_plugins.json"))?;
        let enabled =
            |id: &str| self.settings.iter().rev().find_map(|s| s["enabledPlugins"][id].as_bool());
        let mut plugins = Vec::new();
        for (id, copies) in installed["plugins"].as_object().into_iter().flatten() {
            let applies = |copy: &&Value| {
                copy["projectPath"].as_str().is_none_or(|path| self.project.starts_with(path))
            };
            let copy = copies.as_array().into_iter().flatten().find(applies);
            let path = copy.and_then(|copy| copy["installPath"].as_str()).map(PathBuf::from);
            if let Some(path) = path.filter(|path| {
                path.is_dir() && enabled(id) == Some(true) && !id.starts_with("midwatch@")
            }) {
                plugins.push((id.split('@').next().unwrap_or(id).into(), path));
            }
        }
        Ok(plugins)
    }

    /// Instructions that no worktree has: the user's own, and the checkout's private ones.
    fn instructions(&self) -> Result<String> {
        let rules = entries(&self.user.join("rules")).into_iter();
        let rules =
            rules.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
        let own = [self.user.join("CLAUDE.md"), self.project.join("CLAUDE.local.md")];
        let mut text = String::new();
        for path in own.into_iter().chain(rules).filter(|path| path.is_file()) {
            let content = config::read_text(&path, MAX_FILE_BYTES)?;
            text += &format!("The user's instructions, from {}:\n\n{content}\n\n", path.display());
        }
        Ok(text)
    }
}

impl Carried {
    /// A plugin is the only way to give the CLI skills without its settings files.
    fn link_as_plugin(&mut self, name: &str, source: &Path, plugin: &Path) -> Result<()> {
        let mut linked = false;
        for part in ["skills", "commands", "agents"] {
            let (target, link) = (source.join(part), plugin.join(part));
            if !target.is_dir() {
                continue;
            }
            if fs::read_link(&link).ok().as_ref() != Some(&target) {
                files::create_private_dir(plugin)?;
                fs::remove_file(&link).ok();
                std::os::unix::fs::symlink(&target, &link)?;
            }
            self.folders.extend([target, link]);
            linked = true;
        }
        if linked {
            self.add_plugin(name, plugin.into());
        }
        Ok(())
    }

    fn add_plugin(&mut self, name: &str, path: PathBuf) {
        let skills =
            entries(&path.join("skills")).into_iter().filter(|dir| dir.join("SKILL.md").is_file());
        for skill in skills.chain(entries(&path.join("commands"))) {
            self.skills.push(format!("{name}:{}", skill.file_stem().unwrap_or_default().display()));
        }
        self.plugins.push(path);
    }

    /// The name under which a step's skill is installed: its own, or as the project's or user's.
    pub fn skill(&self, wanted: &str) -> Option<String> {
        let bare = wanted.rsplit(':').next()?;
        let names = [wanted.into(), format!("project:{bare}"), format!("user:{bare}")];
        names.into_iter().find(|name| self.skills.contains(name))
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    files::names_in(folder).iter().map(|name| folder.join(name)).collect()
}

fn read_json(path: &Path) -> Result<Value, Problem> {
    let text =
        if path.is_file() { config::read_text(path, MAX_FILE_BYTES)? } else { String::new() };
    if text.trim().is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_str(&text).map_err(|error| {
        Problem::new(
            format!("{} is not valid JSON: {error}", path.display()),
            "correct it; workers take settings from it",
        )
    })
}
