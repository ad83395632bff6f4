//! Names and messages that are derived from a task's text.

use super::{Item, Report, StepKind};

const SUBJECT_WIDTH: usize = 72;
const SLUG_WIDTH: usize = 30;

/// The first line that says something, short and without control characters.
pub fn title(text: &str) -> String {
    let mut lines = text.lines().map(without_heading_mark);
    let line = lines.find(|line| !line.is_empty()).unwrap_or_default();
    let mut title: String =
        line.chars().map(|c| if c.is_control() { ' ' } else { c }).take(SUBJECT_WIDTH).collect();
    if line.chars().nth(SUBJECT_WIDTH).is_some() {
        title.pop();
        title.push('…');
    }
    title
}

fn without_heading_mark(line: &str) -> &str {
    line.trim_start().trim_start_matches('#').strip_prefix(' ').unwrap_or(line).trim()
}

/// `midwatch/wrk-001-<slug>`.
pub fn branch_name(item: &Item) -> String {
    let lower = item.spec.title.to_ascii_lowercase();
    let words = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut slug = words.collect::<Vec<_>>().join("-");
    if slug.len() > SLUG_WIDTH {
        slug.truncate(slug[..=SLUG_WIDTH].rfind('-').unwrap_or(SLUG_WIDTH));
    }
    format!("midwatch/wrk-{:03}-{slug}", item.id.0).trim_end_matches('-').into()
}

/// A little stricter than git.
pub fn is_branch_name(name: &str) -> bool {
    let is_sound = |part: &str| {
        !part.is_empty()
            && !part.starts_with(['.', '-'])
            && !part.ends_with('.')
            && !part.ends_with(".lock")
            && !part.contains("..")
            && part.len() <= 200
            && part.chars().all(|c| c.is_alphanumeric() || "-_.+#".contains(c))
    };
    name != "HEAD" && !name.starts_with("refs/") && name.split('/').all(is_sound)
}

pub fn rescue_reference(branch: &str) -> String {
    format!("refs/midwatch/rescue/{}", branch.trim_start_matches("midwatch/"))
}

/// The text under an "Acceptance criteria" or "Done when" line, up to the next heading.
pub fn acceptance_section(task: &str) -> Option<String> {
    let opens = |line: &str| {
        let words = line.trim_matches(|c: char| !c.is_alphabetic());
        let names = ["acceptance", "acceptance criteria", "done when"];
        names.iter().any(|name| words.eq_ignore_ascii_case(name))
    };
    let is_heading =
        |line: &str| line.starts_with('#') && without_heading_mark(line) != line.trim();
    let body = task.lines().skip_while(|line| !opens(line)).skip(1);
    let text = body
        .take_while(|line| !is_heading(line) && !["</issue>", "</comment>"].contains(line))
        .collect::<Vec<_>>()
        .join("\n");
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

pub(super) fn commit_message(item: &Item, report: &Report) -> String {
    let summary = match (&item.step().kind, report.summary.trim()) {
        (StepKind::Command(command), _) => format!("Run {command}"),
        (_, "") => item.spec.title.clone(),
        (_, summary) => summary.replace(|c: char| c.is_control() && c != '\n' && c != '\t', ""),
    };
    let subject = item.step().subject.clone().unwrap_or_else(|| title(&summary));
    // A first line that had to be cut is kept whole in the body.
    let body = summary.strip_prefix(&subject).unwrap_or(&summary).trim();
    let trailers = format!("Midwatch-Item: {}\nMidwatch-Step: {}\n", item.id, item.step().name);
    let trailers =
        trailers + &item.step().mark.iter().map(|mark| format!("{mark}\n")).collect::<String>();
    let parts = [subject.as_str(), body, &trailers];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}
