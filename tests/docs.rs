//! Keeps the manual true. `UPDATE=1 cargo test --test docs` writes the generated files again.

use std::path::{Path, PathBuf};

use midwatch::config::{Config, tasks};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};
use serde_json::{Value, json};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

fn pages() -> Vec<PathBuf> {
    let docs = root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .chain([root().join("README.md")])
        .collect()
}

fn is_current(name: &str, wanted: String) {
    let file = root().join("docs").join(name);
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(&file, &wanted).unwrap();
    }
    assert!(read(&file) == wanted, "docs/{name} is out of date: UPDATE=1 cargo test --test docs");
}

#[test]
fn the_command_reference_is_current() {
    let mut commands = midwatch::ui::commands().disable_help_subcommand(true).term_width(120);
    commands.build();
    let section = |verb: &clap::Command| {
        format!(
            "\n## {}\n\n```text\n{}```\n",
            verb.get_name(),
            verb.clone().term_width(120).mut_arg("help", |help| help.hide(true)).render_help()
        )
    };
    let sections: String = commands.get_subcommands().map(section).collect();
    is_current(
        "reference.md",
        format!(
            "# Command reference\n\nGenerated from the help text. [Commands](commands.md) has the task files, statuses, JSON and exit codes.\n{sections}"
        ),
    );
}

/// The code's comments are not for users, and a key may stand with nothing under it.
fn for_editors(schema: &mut schemars::Schema) {
    schemars::transform::transform_subschemas(&mut for_editors, schema);
    ["description", "default", "format", "writeOnly"]
        .iter()
        .for_each(|key| _ = schema.remove(*key));
    if schema.get("type") == Some(&json!("object")) {
        schema.insert("type".into(), json!(["object", "null"]));
    }
}

#[test]
fn the_schema_is_current_and_each_key_is_in_the_manual() {
    let settings = schemars::generate::SchemaSettings::draft07()
        .with_transform(for_editors)
        .with(|settings| settings.inline_subschemas = true);
    let mut schema: Value = settings.into_generator().into_root_schema_for::<Config>().into();
    schema["title"] = json!("midwatch.yaml");
    let manual: String = pages().iter().map(|page| read(page)).collect();
    let mut pending = vec![&schema];
    while let Some(part) = pending.pop() {
        for key in part["properties"].as_object().into_iter().flatten().map(|(key, _)| key) {
            let ways =
                [format!("`{key}`"), format!(".{key}`"), format!(".{key}."), format!("{key}: ")];
            assert!(ways.iter().any(|way| manual.contains(way)), "no page has the key `{key}`");
        }
        pending.extend(
            part.as_object()
                .into_iter()
                .flat_map(|keys| keys.values())
                .chain(part.as_array().into_iter().flatten()),
        );
    }
    is_current("midwatch.schema.json", format!("{schema:#}\n"));
}

#[test]
fn every_example_is_read() {
    let mut count = 0;
    for page in pages() {
        let text = read(&page);
        let mut events = Parser::new(&text);
        while let Some(event) = events.next() {
            let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) = event else {
                continue;
            };
            let (Some(Event::Text(code)), "yaml") = (events.next(), &*language) else { continue };
            let read = if code.starts_with('-') {
                tasks::parse(&code, Path::new("tasks.yaml")).map(drop)
            } else {
                Config::parse(&code, &page).map(drop)
            };
            assert_eq!(read, Ok(()), "{code}");
            count += 1;
        }
    }
    assert!(count >= 10, "only {count} examples were found");
}

#[test]
fn every_link_and_command_exists() {
    let commands = midwatch::ui::commands();
    for page in pages() {
        for event in Parser::new_ext(&read(&page), Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. }) if !dest_url.starts_with("http") => {
                    let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
                    let target = if file.is_empty() {
                        page.clone()
                    } else {
                        page.with_file_name("").join(file)
                    };
                    let slug = |line: &str| {
                        line.trim_start_matches(['#', ' '])
                            .to_lowercase()
                            .replace(' ', "-")
                            .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
                    };
                    let has_anchor = anchor.is_empty()
                        || read(&target)
                            .lines()
                            .any(|line| line.starts_with('#') && slug(line) == anchor);
                    assert!(target.exists() && has_anchor, "{}: {dest_url}", page.display());
                }
                Event::Code(code) if !page.ends_with("architecture.md") => {
                    let mut words =
                        code.strip_prefix("midwatch ").unwrap_or_default().split_whitespace();
                    let Some(name) = words.next() else { continue };
                    let verb = commands
                        .find_subcommand(name)
                        .unwrap_or_else(|| panic!("{}: {code}", page.display()));
                    for flag in words.filter_map(|word| word.strip_prefix("--")) {
                        assert!(
                            verb.get_arguments().any(|known| known.get_long() == Some(flag)),
                            "{}: {code}",
                            page.display()
                        );
                    }
                }
                _ => {}
            }
        }
    }
}
