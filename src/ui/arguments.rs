//! Commands and flags. The doc comments are the help text.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use jiff::civil::Time;

use super::report::Form;
use crate::config::{Dollars, Duration};
use crate::engine::{Effort, ItemId};
use crate::host::service::Manager;
use crate::remote::github::IssueName;

/// Keeps coding agents working through the night, and leaves verified branches.
#[derive(Parser)]
#[command(name = "midwatch", version)]
#[command(after_help = "Try it with no account:  midwatch demo\n\
                        Then, in a repository:   midwatch run \"Fix the date parser\" --bounded")]
pub struct Arguments {
    #[command(subcommand)]
    pub verb: Verb,
}

#[derive(Subcommand)]
pub enum Verb {
    /// Write midwatch.yaml, with the checks and set-up that are detected
    Init {
        /// Replace an existing file
        #[arg(long)]
        force: bool,
        /// Start from an example: a standing team of roles
        #[arg(long, value_parser = ["team"])]
        template: Option<String>,
    },
    /// Queue a task and print its id
    Add(Add),
    /// Queue tasks, start work and follow it (Ctrl-C only stops following)
    #[command(visible_alias = "summon")]
    Run(Run),
    /// Take over from egregore or orch. Their files are only read
    Import {
        /// An .egregore folder, orch's queue file, or a JSON map of roles to session ids [default: this project's .egregore]
        path: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Vet a hand-off folder, work through its tasks, and write its proof.md
    #[command(
        after_help = "Exits 1 if a file is missing, 2 if one is malformed, 3 if unsafe, 4 if incoherent, and 5 if the walk breaks. A parked item exits 0, and says so first."
    )]
    NightRun(NightRun),
    /// Show the items and workers, or one item in full
    Status {
        id: Option<ItemId>,
        /// Show every project and every item
        #[arg(long)]
        all: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what needs you, how each item went, and where the night went
    Report(Report),
    /// Show what an item's agent and checks said and did
    Logs {
        id: ItemId,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Show the event log
    History(History),
    /// See and steer everything on one screen
    Board,
    /// Watch the board and the workers in tmux
    Attach {
        id: Option<ItemId>,
        /// Show them beside this pane of your own tmux
        #[arg(long)]
        split: bool,
        #[arg(long, hide = true, requires = "split")]
        beside: Option<String>,
    },
    /// Say something to an item's agent, also in the middle of its turn
    Say {
        id: ItemId,
        /// Or - to read it from stdin
        text: String,
    },
    /// Answer an item's question. It goes on in the same session
    Answer {
        id: ItemId,
        /// Or - to read it from stdin
        text: String,
        /// Also add it to the project's playbook
        #[arg(long)]
        remember: bool,
    },
    /// Allow, once, what an item has asked for
    Approve { id: ItemId },
    /// Refuse what an item has asked for
    Deny {
        id: ItemId,
        /// What to tell it
        why: Option<String>,
    },
    /// Pause an item and work in its session yourself. It goes on when you exit
    Take { id: ItemId },
    /// Serve orch's tools to your own agent, over stdio
    Mcp,
    /// Write out the Claude Code plugin, and print its folder
    Plugin,
    #[command(hide = true)]
    Hook,
    #[command(hide = true)]
    Views,
    #[command(hide = true)]
    View { id: ItemId },
    /// Pause an item, or this whole project, now. Work so far is kept
    Pause { id: Option<ItemId> },
    /// Go on with a paused item, or with all of this project's
    Resume { id: Option<ItemId> },
    /// Set a failed, stalled, waiting or cancelled item going again, at the step it had reached
    Retry {
        id: ItemId,
        /// The most that the item may spend in all, in place of `budget.item_usd`
        #[arg(long, value_name = "N")]
        usd: Option<Dollars>,
    },
    /// Give an item up. Its branch and files are kept
    Cancel { id: ItemId },
    /// Show what an item's branch changes
    Diff {
        id: ItemId,
        /// Only the files and their sizes
        #[arg(long)]
        stat: bool,
    },
    /// Reopen a finished, failed or blocked item on its branch, with a further request
    Revise {
        id: ItemId,
        /// What to change, or - to read it from stdin
        text: String,
    },
    /// Delete an item's branch and worktree. A rescue ref keeps the work
    Discard { id: ItemId },
    /// Bring items up to date, check them and fast-forward the base, one at a time
    Merge {
        #[arg(value_name = "ID", required_unless_present = "all")]
        ids: Vec<ItemId>,
        /// Every finished item of this project
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
    /// End this project's workers and pause its items
    #[command(visible_alias = "dismiss")]
    Stop {
        /// Stop every project, the tmux server and the daemon
        #[arg(long)]
        daemon: bool,
    },
    /// Compare the database with the workers that are really there, and mend what differs
    Recover {
        /// Only show what is found
        #[arg(long)]
        dry_run: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Free the worktrees of finished items. Branches and rescue refs are kept
    Gc {
        /// Only show what would be freed
        #[arg(long)]
        dry_run: bool,
        /// Only items that finished more than `gc_after` ago
        #[arg(long)]
        aged: bool,
    },
    /// Run the daemon in the foreground. Other commands start it when they need it
    Daemon {
        #[arg(long, hide = true)]
        detached: bool,
        #[arg(long, hide = true)]
        service: bool,
    },
    /// Have systemd or launchd keep the daemon running, also after a reboot
    InstallWatchdog {
        /// Only show the unit or the plist
        #[arg(long)]
        print: bool,
        /// The service manager
        #[arg(long, value_enum, default_value_t = Manager::NATIVE)]
        manager: Manager,
    },
    /// Stop all work and remove the service. All data is kept
    UninstallWatchdog,
    /// Find out whether a night would work here. Exits 1 if not
    Doctor {
        /// Also send a test message down each channel
        #[arg(long)]
        notify: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a shell's completion script
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
    /// Print the merged playbook, or the prompt that a step would get
    Playbook {
        /// Such as build/execute
        step: Option<String>,
        /// Use this item in place of an example
        #[arg(long, value_name = "ID", requires = "step")]
        item: Option<ItemId>,
    },
    #[command(hide = true)]
    Errand,
    #[command(hide = true)]
    Listen,
    #[command(hide = true)]
    Look,
    /// Print the man page
    Man,
    #[command(hide = true)]
    SelfTest,
    #[command(hide = true)]
    Deliver,
    /// Watch a scripted agent work on a scratch project. Needs no account
    Demo,

    #[command(hide = true)]
    Runner { item: String, launch: String },
    #[command(hide = true)]
    Forward {
        #[arg(long)]
        port: Vec<u16>,
        #[arg(long)]
        sockets: Option<PathBuf>,
        #[arg(long)]
        seal: bool,
        #[arg(last = true)]
        command: Vec<String>,
    },
    #[command(hide = true)]
    Overview { project: u32 },
    #[command(hide = true)]
    ScriptedAgent {
        script: PathBuf,
        #[arg(long)]
        model: Option<String>,
        #[arg(long)]
        resume: Option<String>,
    },
}

#[derive(Args)]
pub struct Add {
    /// What to do, an issue such as '#42', or - to read it from stdin
    pub task: String,
    #[command(flatten)]
    pub options: TaskOptions,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args, Default)]
pub struct Run {
    /// What to do, an issue such as '#42', or - to read it from stdin. Without it, works on what is queued
    pub task: Option<String>,
    /// Queue these GitHub issues, such as 42,43
    #[arg(long, value_name = "N,N", value_delimiter = ',')]
    pub issues: Vec<IssueName>,
    /// Queue the open issues with this label, and unless bounded, those that get it later
    #[arg(long, value_name = "LABEL")]
    pub issues_label: Option<String>,
    /// Queue the tasks in a Markdown list or a YAML file
    #[arg(long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// End when nothing more can move. Exits 0 if every item is done, else 1
    #[arg(long)]
    pub bounded: bool,
    /// Wind down and save work after this long, such as 5h
    #[arg(long, value_name = "TIME")]
    pub window: Option<Duration>,
    /// Wind down and save work by this local time, such as 07:00
    #[arg(long, value_name = "HH:MM", value_parser = clock_time)]
    pub until: Option<Time>,
    /// Start even though the checks fail on the base. The agent is told, and must make them pass
    #[arg(long)]
    pub allow_red: bool,
    /// In an empty folder, make the repository without asking
    #[arg(long, short)]
    pub yes: bool,
    /// Start the work and return
    #[arg(long)]
    pub detach: bool,
    /// Print only the result, as `status --json` would
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub options: TaskOptions,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Task options")]
pub struct TaskOptions {
    /// What done means. Reviews judge the change against it
    #[arg(long, value_name = "TEXT")]
    pub accept: Option<String>,
    /// A command that must pass, besides the project's checks. May be repeated
    #[arg(long, value_name = "CMD")]
    pub check: Vec<String>,
    /// Wait for this item, and build on its branch
    #[arg(long, value_name = "ID")]
    pub after: Option<ItemId>,
    /// Higher goes first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// full, quick, task, or one from midwatch.yaml
    #[arg(long, value_name = "NAME")]
    pub pipeline: Option<String>,
    /// Use this model for every step
    #[arg(long)]
    pub model: Option<String>,
    /// How hard the model thinks
    #[arg(long, value_parser = effort())]
    pub effort: Option<Effort>,
    /// The time limit for each attempt at a step, such as 90m
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Duration>,
    /// Leave out these quality steps, such as unbloat,update-docs
    #[arg(long, value_name = "STEPS", conflicts_with = "only")]
    pub skip: Vec<String>,
    /// Keep only these quality steps
    #[arg(long, value_name = "STEPS")]
    pub only: Vec<String>,
    /// Make a plan, and then wait for `resume`
    #[arg(long)]
    pub stop_after_plan: bool,
    /// Change only this file or folder. May be repeated
    #[arg(long, value_name = "PATH")]
    pub scope: Vec<String>,
    /// The most lines that the branch may add and remove
    #[arg(long, value_name = "N")]
    pub max_diff: Option<std::num::NonZeroUsize>,
    /// A test that is written first and must fail, and must then pass
    #[arg(long, value_name = "CMD")]
    pub fails_first: Option<String>,
    /// Send it as a message to this role
    #[arg(long, value_name = "NAME", conflicts_with_all = ["accept", "check", "after", "priority", "pipeline", "skip", "only", "stop_after_plan", "scope", "max_diff", "fails_first"])]
    pub role: Option<String>,
    #[arg(long, hide = true, value_parser = crate::config::tasks::alias)]
    pub alias: Option<String>,
}

#[derive(Args)]
pub struct NightRun {
    /// The folder of requirements.md, design.md, tasks.md and handoff.md
    #[arg(long, value_name = "DIR")]
    pub item_dir: PathBuf,
    /// The project [default: the current folder]
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Only run the gate
    #[arg(long)]
    pub check: bool,
    /// Print the gate's verdict as JSON
    #[arg(long, requires = "check")]
    pub json: bool,
    /// The judge's model [default: the hand-off's, or else sonnet]
    #[arg(long)]
    pub model: Option<String>,
}

#[derive(Args)]
pub struct History {
    /// Only this item's events
    pub id: Option<ItemId>,
    /// Only events after this sequence number
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub since: i64,
    /// Keep printing events as they happen
    #[arg(long)]
    pub follow: bool,
    /// Every project's events
    #[arg(long)]
    pub all: bool,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Report {
    /// Cover this much time, such as 3d, in place of the last run
    #[arg(long, value_name = "TIME")]
    pub since: Option<Duration>,
    /// Every project
    #[arg(long)]
    pub all: bool,
    /// Print Markdown
    #[arg(long, group = "form")]
    markdown: bool,
    /// Print one self-contained HTML page
    #[arg(long, group = "form")]
    html: bool,
    /// Print JSON
    #[arg(long, group = "form")]
    json: bool,
}

impl Report {
    pub fn form(&self) -> Form {
        let forms =
            [(self.markdown, Form::Markdown), (self.html, Form::Html), (self.json, Form::Json)];
        forms.into_iter().find(|(chosen, _)| *chosen).map_or(Form::Terminal, |(_, form)| form)
    }
}

fn effort() -> impl TypedValueParser<Value = Effort> {
    let value = |effort: Effort| {
        clap::builder::PossibleValue::new(effort.name())
            .aliases((effort == Effort::Max).then_some("ultratink"))
    };
    PossibleValuesParser::new(Effort::ALL.map(value)).try_map(|name| name.parse::<Effort>())
}

fn clock_time(text: &str) -> Result<Time, String> {
    let compact = text.replace(' ', "");
    let found = ["%H:%M", "%I:%M%p", "%I%p"]
        .iter()
        .find_map(|format| Time::strptime(format, &compact).ok());
    found.ok_or_else(|| "write it like 07:00 or 7am".into())
}
