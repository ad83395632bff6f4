//! Outside text, made safe and short enough to show.

/// Text that cannot move a cursor, set a title or reorder a line. Newlines and tabs stay.
pub fn harmless(text: &str) -> String {
    let is_bidi = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown = |c: char| match c {
        '\n' | '\t' => Some(c),
        '\r' => None,
        _ if c.is_control() || is_bidi(c) => Some('\u{fffd}'),
        _ => Some(c),
    };
    console::strip_ansi_codes(text).chars().filter_map(shown).collect()
}

/// Harmless text on one line of at most `width` columns.
pub fn one_line(text: &str, width: usize) -> String {
    let is_so_already = text.len() <= width
        && text
            .as_bytes()
            .split(|byte| *byte == b' ')
            .all(|word| !word.is_empty() && word.iter().all(u8::is_ascii_graphic));
    if is_so_already {
        return text.into();
    }
    let words = harmless(head(text, width * 16)).split_whitespace().collect::<Vec<_>>().join(" ");
    console::truncate_str(&words, width, "…").into_owned()
}

/// Lines of at most `width` columns, with nothing left out.
pub fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for line in text.replace('\t', "    ").lines() {
        let (mut part, mut used) = (String::new(), 0);
        for letter in line.chars() {
            let columns = unicode_width::UnicodeWidthChar::width(letter).unwrap_or(0);
            if used + columns > width && used > 0 {
                lines.push(std::mem::take(&mut part));
                used = 0;
            }
            part.push(letter);
            used += columns;
        }
        lines.push(part);
    }
    lines
}

pub fn with_plain_newlines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// At most the last `bytes`, from the start of a line where there is one.
pub fn tail(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.into();
    }
    let end = &text[text.ceil_char_boundary(text.len() - bytes)..];
    format!("[…]\n{}", end.split_once('\n').map_or(end, |(_, rest)| rest))
}

/// Puts a backslash before each of the `special` characters.
pub fn escaped(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| [special.contains(c).then_some('\\'), Some(c)]).flatten().collect()
}

/// For the content of an XML element, and for Slack and desktop markup, which escape the same.
pub fn xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// A Markdown code block that nothing in the text can close.
pub fn fenced(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("{fence}\n{text}\n{fence}")
}

/// Reads the same, but calls nobody.
pub fn without_mentions(text: &str) -> String {
    text.replace('@', "@\u{2060}")
}

/// Leaves only the host of each URL, since the rest may be a password.
pub fn without_url_paths(text: &str) -> String {
    let url = regex_lite::Regex::new(
        r"(://)(?:[^\s/@]*@)?([\w.:-]*)[^\s`]*|\b([\w-]+(?:\.[\w-]+)+(?::\d+)?)/[^\s`]*",
    );
    url.expect("a test runs this").replace_all(text, "$1$2$3/…").into()
}

/// The numbers in a version, which then compare as versions do.
pub fn numbers(version: &str) -> Vec<u32> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}

pub fn local_time(time: jiff::Timestamp, format: &str) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime(format).to_string()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_do_not_survive() {
        let shown = harmless("a\x1b[2Jb\x1b]0;title\x07c\u{9b}d\re\u{202e}f\n\tg\x1bPtmux;\x1b\\");
        assert!(!shown.contains(['\x1b', '\x07', '\u{9b}', '\r', '\u{202e}']), "{shown:?}");
        assert!(shown.starts_with("ab") && shown.contains("f\n\tg"), "{shown:?}");
    }

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!(head("日本語", 4), "日");
        assert_eq!(tail("一行目\n二行目\n三行目", 14), "[…]\n三行目");
        assert_eq!(one_line("日本語\nの文", 7), "日本語…");
    }
}
