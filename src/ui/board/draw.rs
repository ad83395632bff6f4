//! The board's picture. No meaning rests on colour alone.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use super::keys::{Controls, Mode};
use super::rows::{REST, Section};
use super::scene::Scene;
use crate::store::ItemView;
use crate::text::{self, one_line};
use crate::ui::describe;

const FOOTER: &str =
    "a add  r reply  y approve  p pause  t retry  c cancel  d diff  g pane  ? help";

pub fn draw(frame: &mut Frame, scene: &Scene, controls: &mut Controls, colours: bool) {
    let (width, header) = (frame.area().width as usize, header(scene, frame.area().width as usize));
    let [top, body, bottom] =
        Layout::vertical([Length(header.len() as u16), Fill(1), Length(1)]).areas(frame.area());
    frame.render_widget(Paragraph::new(header), top);
    let footer = match &mut controls.mode {
        Mode::Reading(page) => {
            let (lines, room) =
                (text::wrapped(&page.text, width), body.height.saturating_sub(1) as usize);
            (page.top, page.height) = (page.top.min(lines.len().saturating_sub(room)), room);
            page.is_read |= page.top + room >= lines.len();
            let mut section = Section::new(frame.buffer_mut(), body, &page.title);
            for line in lines.iter().skip(page.top).take(room) {
                section.text(line, if page.is_diff { tint(line) } else { Style::new() });
            }
            match &page.approves {
                Some(_) if page.is_read => "y approve  Esc back".into(),
                Some(_) => "Read to the end first: ↓ or Space  Esc back".into(),
                None => "↑ ↓ Space scroll  Esc back".into(),
            }
        }
        mode => {
            let footer = match mode {
                Mode::Typing { label, text, .. } => typed(frame, bottom, label, text),
                Mode::Cancelling(id) => format!("Cancel {id}? y/n"),
                Mode::Browsing | Mode::Reading(_) => {
                    controls.notice.clone().unwrap_or_else(|| FOOTER.into())
                }
            };
            panels(frame, body, scene, controls);
            footer
        }
    };
    frame.render_widget(Paragraph::new(footer).reversed(), bottom);
    if !colours {
        frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
    }
}

/// The end of a long line stays in sight.
fn typed(frame: &mut Frame, area: Rect, label: &str, text: &str) -> String {
    let mut text = text::harmless(text).replace(['\n', '\t'], " ");
    while console::measure_text_width(&text) + label.len() + 3 > area.width as usize
        && !text.is_empty()
    {
        text = text.chars().skip(1 + text.len() / 400).collect();
    }
    let line = format!("{label}: {text}");
    frame.set_cursor_position((console::measure_text_width(&line) as u16, area.y));
    line
}

fn tint(diff_line: &str) -> Style {
    match diff_line.chars().next() {
        Some('+') => Style::new().green(),
        Some('-') => Style::new().red(),
        Some('@') => Style::new().cyan(),
        _ => Style::new(),
    }
}

fn bar(share: f64, width: usize) -> String {
    let full = (share.clamp(0.0, 1.0) * width as f64).round() as usize;
    "█".repeat(full) + &"░".repeat(width - full)
}

fn header(scene: &Scene, width: usize) -> Vec<Line<'static>> {
    let (ledger, run) = (&scene.account.ledger, &scene.project.run);
    let mut facts = vec![
        run.mode.name().to_owned(),
        format!("{} in 24h", describe::dollars(ledger.last_day(scene.now).usd)),
    ];
    for (name, usage) in [("5h", ledger.quota.five_hour), ("week", ledger.quota.week)] {
        facts.extend(
            usage
                .filter(|usage| usage.resets > scene.now)
                .map(|usage| format!("{name} {} {:.0}%", bar(usage.used, 5), usage.used * 100.0)),
        );
    }
    let mut lines = vec![Line::from(vec![
        one_line(&scene.project.location.name(), 20).bold(),
        format!("  {}", facts.join("  ")).into(),
    ])];
    let cooldowns =
        scene.account.cooldowns.active.iter().filter(|cooldown| cooldown.until > scene.now).map(
            |cooldown| {
                let left = scene.now.duration_until(cooldown.until).as_secs();
                format!(
                    "Cooling down for {}:{:02}:{:02}: {}",
                    left / 3600,
                    left / 60 % 60,
                    left % 60,
                    cooldown.outage.explain()
                )
            },
        );
    let down = (!scene.has_daemon && run.mode.is_running())
        .then(|| "The daemon is not running: midwatch recover".to_owned());
    lines.extend(
        cooldowns
            .chain(down)
            .chain(run.reason.clone())
            .map(|alert| Line::from(one_line(&alert, width).yellow())),
    );
    lines
}

fn panels(frame: &mut Frame, area: Rect, scene: &Scene, controls: &mut Controls) {
    let (width, height) = (area.width as usize, area.height as usize);
    let mut needs: Vec<&ItemView> = scene.items.iter().filter(|view| view.next.is_some()).collect();
    needs.sort_by_key(|view| Some(view.id) != controls.selected);
    let share = |rows: usize, most: usize| if rows == 0 { 0 } else { rows.min(most.max(1)) + 1 };
    let (workers, inbox) = (share(scene.workers.len(), height / 5), share(needs.len(), height / 7));
    let items = share(scene.total().max(1), (height * 3 / 4).saturating_sub(workers + inbox + 1));
    let [a, b, c, d] = Layout::vertical([
        Length(items as u16),
        Length(workers as u16),
        Length(inbox as u16),
        Fill(1),
    ])
    .areas(area);

    let title = if scene.total() == 0 {
        "No items. Press a to add one".into()
    } else {
        format!("Items: {}", scene.summary())
    };
    let mut section = Section::new(frame.buffer_mut(), a, &title);
    let (room, chosen) = (section.room().max(1), controls.position(scene));
    controls.offset = controls.offset.min(scene.items.len().saturating_sub(1));
    if let Some(chosen) = chosen {
        controls.offset = controls.offset.clamp((chosen + 1).saturating_sub(room), chosen);
    }
    for view in scene.items.iter().skip(controls.offset).take(room) {
        item_row(&mut section, view, Some(view.id) == controls.selected, width);
    }

    let mut section =
        Section::new(frame.buffer_mut(), b, &format!("Workers: {}", scene.workers.len()));
    for worker in scene.workers.iter().take(section.room()) {
        let view = scene.items.iter().find(|view| view.id == worker.item);
        let action = worker.action.as_deref().unwrap_or_default();
        let plain = Style::new();
        section.row(&[
            (&format!(" {}", worker.item), 10, plain),
            (if worker.quiet { "silent" } else { worker.state.name() }, 10, plain),
            (&format!("context {:>3}k", worker.context_tokens / 1000), 12, plain),
            (&view.map(describe::cost).unwrap_or_default(), 7, plain),
            (&one_line(action, width.saturating_sub(43).max(8)), REST, plain),
        ]);
    }

    let mut section = Section::new(frame.buffer_mut(), c, "Inbox");
    for view in needs.iter().take(section.room()) {
        let key = view
            .question
            .as_ref()
            .map_or("Enter", |question| if question.approval { "y/n" } else { "r" });
        let line = format!("{} [{key}] {}", view.id, view.reason.as_deref().unwrap_or_default());
        section.text(&one_line(&line, width), Style::new().yellow());
    }

    let mut section = Section::new(frame.buffer_mut(), d, "Log");
    for line in &scene.log[scene.log.len().saturating_sub(section.room())..] {
        section.text(line, Style::new());
    }
}

fn item_row(section: &mut Section, view: &ItemView, is_chosen: bool, width: usize) {
    let (step_width, bar_width) = if width >= 120 { (24, 16) } else { (12, 6) };
    let colour = match view.status.as_str() {
        "done" if !view.is_unverified() => Color::Green,
        "done" | "waiting" => Color::Yellow,
        "failed" | "stalled" => Color::Red,
        "running" => Color::Cyan,
        _ => Color::Reset,
    };
    let (status, step, passed) = match view.status.as_str() {
        "done" if view.is_unverified() => ("unverified", "", view.steps),
        "done" => (if view.merged { "merged" } else { "done" }, "", view.steps),
        other if width >= 120 => {
            (other, &*format!("{}/{}", view.stage, view.step), view.position - 1)
        }
        other => (other, &*view.step, view.position - 1),
    };
    let (mark, style) = if is_chosen { ('>', Style::new().bold()) } else { (' ', Style::new()) };
    section.row(&[
        (&format!("{mark}{}", view.id), 10, style),
        (status, 10, style.fg(colour)),
        (&bar(passed as f64 / view.steps as f64, bar_width), bar_width as u16, style),
        (&one_line(step, step_width), step_width as u16, style),
        (&describe::cost(view), 7, style),
        (
            &one_line(&view.title, width.saturating_sub(step_width + bar_width + 33).max(8)),
            REST,
            style,
        ),
    ]);
}
