//! What each key does. It decides, and the board's loop acts.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::scene::Scene;
use crate::daemon::protocol::ItemAction;
use crate::engine::{ItemId, Reply};
use crate::store::ItemView;

const PAGE: usize = 10;
const HELP: &str = "\
↑ ↓ k j   Choose an item. PgUp, PgDn, Home and End go further
Enter     Show it in full
a         Add a task
r         Answer its question, say something to it, or revise it
y         Approve, after reading what that allows
n         Deny
p         Pause or resume
t         Retry
c         Cancel
d         Show its diff
g         Go to its pane. C-g 0 goes to window 0, and C-g d leaves tmux
q         Leave. Work goes on";

#[derive(Default)]
pub struct Controls {
    /// By its id, so that a list which moves never puts another item under a key.
    pub selected: Option<ItemId>,
    pub offset: usize,
    /// The row that a key has asked for, which may not have been read yet.
    pub moving_to: Option<usize>,
    pub mode: Mode,
    pub notice: Option<String>,
    /// The last text that was sent. It stays until that has worked.
    pub draft: String,
}

#[derive(Default)]
pub enum Mode {
    #[default]
    Browsing,
    Typing {
        label: String,
        text: String,
        then: Box<dyn FnOnce(String) -> Act>,
    },
    Cancelling(ItemId),
    Reading(Reading),
}

#[derive(Default)]
pub struct Reading {
    pub title: String,
    pub text: String,
    pub is_diff: bool,
    pub top: usize,
    pub height: usize,
    /// What `y` does, once it has been read.
    pub approves: Option<Act>,
    /// Its end has been on the screen.
    pub is_read: bool,
}

#[derive(Debug, PartialEq)]
pub enum Act {
    Item(ItemId, ItemAction),
    Add(String),
    Show { id: ItemId, approves: Option<Box<Act>> },
    Diff(ItemId),
    Jump(ItemId),
    Leave,
}

impl Controls {
    pub fn position(&self, scene: &Scene) -> Option<usize> {
        scene.items.iter().position(|view| Some(view.id) == self.selected)
    }

    /// Chooses an item of a scene that has just been read.
    pub fn settle(&mut self, scene: &Scene) {
        let row = self.moving_to.take().or(self.position(scene)).unwrap_or(self.offset);
        self.selected = scene.items.get(row).or(scene.items.last()).map(|view| view.id);
    }

    pub fn paste(&mut self, pasted: &str) {
        if let Mode::Typing { text, .. } = &mut self.mode {
            *text += &crate::text::with_plain_newlines(pasted);
        }
    }

    pub fn press(&mut self, key: KeyEvent, scene: &Scene) -> Option<Act> {
        let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
        self.notice = None;
        match (std::mem::take(&mut self.mode), key.code) {
            (Mode::Browsing, KeyCode::Char('c')) if is_control => return Some(Act::Leave),
            (_, KeyCode::Esc) => {}
            (_, KeyCode::Char('c')) if is_control => {}
            (Mode::Browsing, code) if !is_control => return self.browse(code, scene),
            (Mode::Browsing, _) => {}
            (Mode::Cancelling(id), code) => {
                return (code == KeyCode::Char('y')).then_some(Act::Item(id, ItemAction::Cancel));
            }
            (Mode::Typing { text, then, .. }, KeyCode::Enter) => {
                self.draft.clone_from(&text);
                return Some(then(text));
            }
            (Mode::Typing { label, mut text, then }, code) => {
                match code {
                    KeyCode::Char('u') if is_control => text.clear(),
                    KeyCode::Char(letter) if !is_control => text.push(letter),
                    KeyCode::Backspace => _ = text.pop(),
                    _ => {}
                }
                self.mode = Mode::Typing { label, text, then };
            }
            (
                Mode::Reading(Reading { approves: Some(act), is_read: true, .. }),
                KeyCode::Char('y'),
            ) => return Some(act),
            (Mode::Reading(_), KeyCode::Char('q' | '?') | KeyCode::Enter) => {}
            (Mode::Reading(page), code) => {
                self.mode =
                    Mode::Reading(Reading { top: moved(page.top, code, page.height), ..page })
            }
        }
        None
    }

    fn ask(&mut self, label: String, then: impl FnOnce(String) -> Act + 'static) {
        self.mode =
            Mode::Typing { label, text: std::mem::take(&mut self.draft), then: Box::new(then) };
    }

    fn browse(&mut self, code: KeyCode, scene: &Scene) -> Option<Act> {
        let position = self.position(scene);
        match (code, position.map(|position| &scene.items[position])) {
            (KeyCode::Char('q'), _) => return Some(Act::Leave),
            (KeyCode::Char('?'), _) => {
                self.mode = Mode::Reading(Reading {
                    title: "Keys".into(),
                    text: HELP.into(),
                    ..Reading::default()
                })
            }
            (KeyCode::Char('a'), _) => self.ask("Add".into(), Act::Add),
            (
                KeyCode::Enter | KeyCode::Char('r' | 'y' | 'n' | 'p' | 't' | 'c' | 'd' | 'g'),
                Some(view),
            ) => return self.act_on(view, code),
            _ => {
                let next = moved(position.unwrap_or(0), code, PAGE);
                self.moving_to = Some(next.min(scene.total()));
            }
        }
        None
    }

    fn act_on(&mut self, view: &ItemView, code: KeyCode) -> Option<Act> {
        let (id, status) = (view.id, view.status.as_str());
        let item = move |action| Act::Item(id, action);
        let read = view.reason.clone();
        let reply = move |reply| item(ItemAction::ReplyTo(read, reply));
        match code {
            KeyCode::Char('r') if view.question.is_some() => {
                self.ask(format!("Answer {id}"), move |text| reply(Reply::Answer(text)))
            }
            KeyCode::Char('r') if ItemView::FINISHED.contains(&status) => {
                self.ask(format!("Revise {id}"), move |text| item(ItemAction::Revise(text)))
            }
            KeyCode::Char('r') => {
                self.ask(format!("Say to {id}"), move |text| item(ItemAction::Say(text)))
            }
            KeyCode::Char('n') => self.ask(format!("Deny {id}, because"), move |why| {
                reply(Reply::Deny(Some(why).filter(|why| !why.trim().is_empty())))
            }),
            KeyCode::Char('c') => self.mode = Mode::Cancelling(id),
            KeyCode::Char('p') => {
                return Some(item(if status == "paused" {
                    ItemAction::Resume
                } else {
                    ItemAction::Pause
                }));
            }
            KeyCode::Char('t') => return Some(item(ItemAction::Retry { usd: None })),
            KeyCode::Char('d') => return Some(Act::Diff(id)),
            KeyCode::Char('g') => return Some(Act::Jump(id)),
            _ => {
                return Some(Act::Show {
                    id,
                    approves: (code == KeyCode::Char('y') && status == "waiting")
                        .then(|| Box::new(reply(Reply::Approve))),
                });
            }
        }
        None
    }
}

fn moved(from: usize, code: KeyCode, page: usize) -> usize {
    match code {
        KeyCode::Up | KeyCode::Char('k') => from.saturating_sub(1),
        KeyCode::Down | KeyCode::Char('j') => from + 1,
        KeyCode::PageUp => from.saturating_sub(page),
        KeyCode::PageDown | KeyCode::Char(' ') => from + page,
        KeyCode::Home => 0,
        KeyCode::End => usize::MAX / 2,
        _ => from,
    }
}
