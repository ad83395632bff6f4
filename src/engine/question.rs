//! Questions, approvals, and what a person says to a worker.

use serde::{Deserialize, Serialize};

use super::{Context, Event, Nudge, Phase, Refusal, Report, ReportStatus, Status, WaitingOn};

/// How many of a project's answers are kept for its later questions, and how much of each.
const KEPT_ANSWERS: usize = 30;
const KEPT_CHARS: usize = 600;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub text: String,
    pub recommendation: Option<String>,
    pub options: Vec<String>,
    pub context: String,
    pub approval: bool,
    /// What an approval lets through: the last call that was refused.
    pub call: Option<Call>,
}

/// A tool call, exactly enough to know it again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub tool: String,
    /// As JSON, without the fields that change nothing of what it does.
    pub input: String,
    /// All of it, with nothing that a terminal would hide.
    pub shown: String,
    pub outside_sandbox: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Answer(String),
    Approve,
    Deny(Option<String>),
}

impl Question {
    pub fn explain(&self) -> String {
        let mut lines = vec![self.text.clone()];
        if !self.options.is_empty() {
            lines[0] += &format!(" (options: {})", self.options.join("; "));
        }
        lines.extend(
            (self.context != self.text && !self.context.is_empty())
                .then(|| format!("Context: {}", self.context)),
        );
        lines.extend(
            self.recommendation.iter().map(|advice| format!("The agent recommends: {advice}")),
        );
        // Last, where nothing that the agent wrote can follow it.
        lines.extend(self.approval.then(|| match &self.call {
            Some(call) => format!(
                "Approving allows this {} call once{}: {}",
                call.tool,
                if call.outside_sandbox { ", OUTSIDE the sandbox" } else { "" },
                call.shown
            ),
            None => "Approving allows no call beyond the profile.".into(),
        }));
        lines.join("\n")
    }
}

impl Context<'_> {
    pub(super) fn blocked(&mut self, report: Report, refused: Option<Call>) {
        let approval = report.status == ReportStatus::ApprovalNeeded;
        let text = report.question.unwrap_or_else(|| report.summary.clone());
        let has_advice = self.policy.has_playbook || !self.run.answers.is_empty();
        if !approval && self.item.has_unheard() {
            self.item.phase = Phase::Turn(Some(Nudge::Told));
        } else if !approval && has_advice && !std::mem::replace(&mut self.item.consulted, true) {
            self.item.phase = Phase::Turn(Some(Nudge::Consult(text)));
        } else {
            let question = Question {
                text,
                recommendation: report.recommendation,
                options: report.options,
                context: report.summary,
                approval,
                call: refused.filter(|_| approval),
            };
            self.item.phase = Phase::Turn(Some(Nudge::Interrupted));
            self.item.questions += 1;
            self.log(Event::Escalated(question.clone()));
            let status =
                Status::Waiting(WaitingOn::Question(self.item.question.insert(question).explain()));
            self.set_status(status);
        }
    }

    pub(super) fn reply(&mut self, reply: Reply) -> Result<(), Refusal> {
        let (item, question) = (self.item.id, self.item.question.clone());
        let Status::Waiting(WaitingOn::Question(asked)) = self.item.status.clone() else {
            return match reply {
                Reply::Approve if matches!(self.item.status, Status::Waiting(WaitingOn::Go(_))) => {
                    self.resume()
                }
                Reply::Approve => self.refuse("approved"),
                Reply::Deny(_) => self.refuse("denied"),
                Reply::Answer(_) => self.refuse("answered"),
            };
        };
        let is_approval = question.as_ref().is_some_and(|question| question.approval);
        if is_approval == matches!(reply, Reply::Answer(_)) {
            return Err(Refusal::WrongReply { item, is_approval });
        }
        let asked = question.as_ref().map_or(asked, |question| question.text.clone());
        let (chose, answer) = match reply {
            Reply::Answer(answer) => {
                let kept = |text: &str| text.chars().take(KEPT_CHARS).collect();
                let answers = &mut self.run().answers;
                answers.push((kept(&asked), kept(&answer)));
                answers.drain(..answers.len().saturating_sub(KEPT_ANSWERS));
                ("answer", answer)
            }
            Reply::Approve => {
                self.item.grant = question.and_then(|question| question.call);
                let answer = match self.item.grant {
                    Some(_) => "Approved, for one time.",
                    None => {
                        "Approved, within your profile. If the sandbox is in the way, try the command outside it, and ask again when that is refused."
                    }
                };
                ("approve", answer.into())
            }
            Reply::Deny(why) => (
                "deny",
                format!(
                    "Denied. {}",
                    why.unwrap_or_else(|| "Find another way, or finish without it.".into())
                ),
            ),
        };
        self.log(Event::Answered { answer: answer.clone() });
        self.decide(chose, format!("{asked} → {answer}"));
        self.item.told.push(format!("Asked: {asked}\nAnswer: {answer}"));
        if self.item.step().agent().is_some() {
            self.item.phase = Phase::Turn(Some(Nudge::Told));
        }
        self.item.consulted = false;
        self.set_status(Status::Queued);
        Ok(())
    }

    pub(super) fn say(&mut self, text: String) -> Result<(), Refusal> {
        let steps = &self.item.pipeline.steps[self.item.position..];
        let will_be_heard = steps
            .iter()
            .any(|step| step.agent().is_some() && self.item.reason_to_skip(step).is_none());
        if let Some(question) = &self.item.question {
            return Err(Refusal::WrongReply { item: self.item.id, is_approval: question.approval });
        }
        if self.item.status.is_finished() || !will_be_heard {
            return self.refuse("told anything");
        }
        self.log(Event::Said { text: text.clone() });
        self.item.told.push(text);
        Ok(())
    }

    /// A person has been in its worktree, and perhaps in its session.
    pub(super) fn take_back(&mut self) {
        if self.item.step().purpose().is_some_and(super::Purpose::reads_diff) {
            self.item.phase = Phase::Enter;
        } else if self.item.step().agent().is_some()
            && !matches!(
                self.item.phase,
                Phase::Enter | Phase::Integrate(_) | Phase::Abandon(_) | Phase::Park(_)
            )
        {
            self.item.phase = Phase::Turn(Some(Nudge::Taken));
        }
    }
}
