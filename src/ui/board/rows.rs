//! Lines of fixed columns, written straight into the frame. ratatui's `Table` and `Paragraph` split
//! and measure each text several times over, which was most of a frame's cost.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;

/// The width of a last column, which takes what is left.
pub const REST: u16 = u16::MAX;

/// A titled part of the screen, filled from the top.
pub struct Section<'a> {
    buffer: &'a mut Buffer,
    area: Rect,
    line: u16,
}

impl<'a> Section<'a> {
    pub fn new(buffer: &'a mut Buffer, area: Rect, title: &str) -> Section<'a> {
        let mut section = Section { buffer, area, line: area.y };
        let width = console::measure_text_width(title) as u16;
        let rule = "─".repeat(area.width.saturating_sub(width) as usize);
        section.row(&[(title, width, Style::new().bold()), (&rule, REST, Style::new().dim())]);
        section
    }

    /// How many more rows fit.
    pub fn room(&self) -> usize {
        (self.area.bottom() - self.line) as usize
    }

    pub fn text(&mut self, text: &str, style: Style) {
        self.row(&[(text, REST, style)]);
    }

    /// Each cell is a text, its width and its style. One blank column follows it.
    pub fn row(&mut self, cells: &[(&str, u16, Style)]) {
        if self.room() == 0 {
            return;
        }
        let mut x = self.area.x;
        for (text, width, style) in cells {
            let width = (self.area.right() - x).min(*width);
            self.write(x, text, width as usize, *style);
            x = self.area.right().min(x + width + 1);
        }
        self.line += 1;
    }

    fn write(&mut self, x: u16, text: &str, width: usize, style: Style) {
        let takes_one_column = |letter| matches!(letter, ' '..='~' | '─' | '█' | '░' | '·' | '…');
        if width == 0 || !text.chars().all(takes_one_column) {
            self.buffer.set_stringn(x, self.line, text, width, style);
            return;
        }
        let start = self.buffer.index_of(x, self.line);
        for (cell, letter) in self.buffer.content[start..][..width].iter_mut().zip(text.chars()) {
            cell.set_char(letter);
            (cell.fg, cell.modifier) = (style.fg.unwrap_or_default(), style.add_modifier);
        }
    }
}
