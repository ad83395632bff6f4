//! What the other agents' adapters share: the report in a last message, and a turn's cost so far.

use jiff::Timestamp;
use serde::Deserialize;

use crate::agent::claude::price;
use crate::agent::{Ended, Event, Response, Tokens};
use crate::engine::{AgentName, Cause, Outage, Report, SessionId, Spend, TurnEnd};
use crate::text;

const BYTES_PER_TOKEN: usize = 3;
/// About what a CLI's own instructions and tools add to each request.
const OWN_TOKENS: u64 = 10_000;
/// No prose before a report holds more braces than this.
const MAX_OPENINGS: usize = 200;

/// These CLIs give token counts only when a turn ends. Until then its allowance is held to an
/// estimate from the text that has passed.
pub struct Turn {
    agent: AgentName,
    responses: u32,
    /// Tokens that the model has been sent before, and those that it will be sent next.
    known: u64,
    unsent: u64,
    pub last_said: String,
}

pub fn began(session: &str) -> Event {
    Event::Began {
        session: SessionId(session.into()),
        permission_mode: String::new(),
        sandbox: true,
    }
}

/// The last object in the text that is a report. Models put prose and code fences around it.
pub fn report_in(said: &str) -> TurnEnd {
    let read = |(start, _)| {
        Box::<Report>::deserialize(&mut serde_json::Deserializer::from_str(&said[start..])).ok()
    };
    said.rmatch_indices('{')
        .take(MAX_OPENINGS)
        .find_map(read)
        .map_or(TurnEnd::NoReport, TurnEnd::Report)
}

fn tokens_in(text: &str) -> u64 {
    (text.len() / BYTES_PER_TOKEN) as u64
}

impl Turn {
    pub fn new(agent: AgentName, prompt: &str) -> Turn {
        Turn {
            agent,
            responses: 0,
            known: 0,
            unsent: OWN_TOKENS + tokens_in(prompt),
            last_said: String::new(),
        }
    }

    pub fn call(&mut self, tool: &str, input: String) -> Vec<Event> {
        let (input_tokens, output) = (
            std::mem::take(&mut self.unsent),
            tokens_in(&input) + tokens_in(&std::mem::take(&mut self.last_said)),
        );
        let tokens =
            Tokens { input: input_tokens, output, cache_read: self.known, ..Tokens::default() };
        (self.responses, self.known) = (self.responses + 1, tokens.total());
        vec![
            Event::ToolCall {
                tool: tool.into(),
                input: text::head(&input, 2000).into(),
                is_report: false,
            },
            self.response(tokens),
        ]
    }

    pub fn result(&mut self, text: String, is_error: bool) -> Event {
        // Each CLI cuts a long output before the model sees it.
        self.unsent += tokens_in(&text).min(OWN_TOKENS);
        Event::ToolResult { text, is_error }
    }

    /// Shows that the provider serves requests, also in a turn that calls no tool.
    pub fn answered(&self) -> Event {
        self.response(Tokens::default())
    }

    fn response(&self, tokens: Tokens) -> Event {
        Event::Response(Response {
            name: Some((self.responses.to_string(), self.agent.name().into())),
            tokens,
            is_main: true,
            is_complete: true,
        })
    }

    pub fn finished(&self, tokens: Tokens) -> Ended {
        let spend =
            Spend { usd: price::usd(self.agent.name(), tokens), tokens: tokens.total() as i64 };
        Ended { session_spend: Some(spend), ..Ended::with(report_in(&self.last_said)) }
    }

    pub fn unavailable(&self, cause: Cause, resets: Option<Timestamp>, said: &str) -> Ended {
        Ended::with(TurnEnd::Unavailable(Outage {
            agent: self.agent,
            cause,
            resets,
            model: None,
            message: text::one_line(said, 300),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_found_among_prose_and_fences() {
        let summary = |said: &str| match report_in(said) {
            TurnEnd::Report(report) => Some(report.summary),
            _ => None,
        };
        let report = r#"{"status": "done", "summary": "Use {} here", "decisions": [{"chose": "a", "why": "b"}]}"#;
        for said in [
            report.into(),
            format!("Done {{so far}}:\r\n```json\r\n{report}\r\n```\r\n"),
            format!("\u{feff}{report}"),
        ] {
            assert_eq!(summary(&said).as_deref(), Some("Use {} here"), "{said}");
        }
        assert_eq!(
            ["", "done", r#"{"status": "done"}"#, &report[..40]].map(summary),
            [None, None, None, None]
        );
    }
}
