//! Reads a branch's whole diff once: its size, its text, and what deserves a second look.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use tokio::io::BufReader;

use super::Worktree;
use crate::engine::Survey;
use crate::host::lines;
use crate::text;

const MAX_PATCH_BYTES: usize = 60_000;
const MAX_FLAGS: usize = 30;

const CI_PATHS: &str = ".github/workflows/ .github/actions/ .gitlab-ci.yml .gitlab/ci/ .circleci/ .ci/ \
    .buildkite/ .woodpecker .forgejo/workflows/ .drone.yml .travis.yml Jenkinsfile \
    azure-pipelines.yml bitbucket-pipelines.yml";
const TEST_FOLDERS: [&str; 5] = ["test", "tests", "__tests__", "spec", "specs"];
const TEST_OPENINGS: [&str; 9] = [
    "#[test]",
    "#[tokio::test",
    "#[rstest",
    "def test_",
    "async def test_",
    "func Test",
    "it(",
    "test(",
    "@Test",
];
const SKIP_OPENINGS: [&str; 8] = [
    "#[ignore",
    "@pytest.mark.skip",
    "@unittest.skip",
    "t.Skip",
    "it.skip(",
    "test.skip(",
    "describe.skip(",
    "xit(",
];

impl Worktree {
    pub async fn survey(&self, base: &str, head: &str) -> Result<Survey> {
        let arguments = ["diff-tree", "-r", "-M", "--raw", "--patch", base, head];
        let mut call = self.git.start(&arguments)?;
        let mut output = BufReader::new(call.child.stdout.take().context("git has no stdout")?);
        let mut reader = Reader::new();
        while let Some(line) = lines::next(&mut output, MAX_PATCH_BYTES).await? {
            reader.read(&line);
        }
        call.bytes(b"").await?;
        Ok(reader.finish(head))
    }
}

struct Reader {
    survey: Survey,
    in_hunk: bool,
    /// For each line that opens a test, how many more times it was removed than added.
    tests_removed: BTreeMap<String, i32>,
    tests_skipped: usize,
}

impl Reader {
    fn new() -> Reader {
        let survey = Survey { patch: Some(String::new()), ..Survey::default() };
        Reader { survey, in_hunk: false, tests_removed: BTreeMap::new(), tests_skipped: 0 }
    }

    fn read(&mut self, line: &str) {
        // The `--raw` lines come first, one for each file.
        if let Some(entry) = line.strip_prefix(':') {
            return self.file(entry);
        }
        if let Some(patch) = &mut self.survey.patch {
            patch.extend([line, "\n"]);
        }
        self.survey.patch.take_if(|patch| patch.len() > MAX_PATCH_BYTES);
        let opens =
            |openings: &[&str]| openings.iter().any(|o| line[1..].trim_start().starts_with(o));
        let removed = match line.as_bytes() {
            [b'@', ..] => return self.in_hunk = true,
            [b'd', ..] => return self.in_hunk = false,
            [b'-', ..] if self.in_hunk => true,
            [b'+', ..] if self.in_hunk => false,
            _ => return,
        };
        *(if removed { &mut self.survey.removed } else { &mut self.survey.added }) += 1;
        if opens(&TEST_OPENINGS) {
            let name = text::one_line(&line[1..], 80);
            *self.tests_removed.entry(name).or_default() += if removed { 1 } else { -1 };
        }
        self.tests_skipped += usize::from(!removed && opens(&SKIP_OPENINGS));
    }

    fn file(&mut self, entry: &str) {
        self.survey.files += 1;
        let mut fields = entry.split('\t').map(|field| field.trim_matches('"'));
        let deleted = fields.next().is_some_and(|modes| modes.ends_with('D'));
        let paths: Vec<&str> = fields.collect();
        for path in &paths {
            if path.rsplit('/').next().is_some_and(|name| {
                [crate::config::FILE_NAME, crate::config::playbook::FILE_NAME]
                    .iter()
                    .any(|own| name.eq_ignore_ascii_case(own))
            }) {
                self.survey.edits_config = true;
                self.survey.flags.push(format!("edits midwatch's config: {path}"));
            } else if CI_PATHS.split(' ').any(|prefix| path.starts_with(prefix)) {
                self.survey.edits_ci = true;
                self.survey.flags.push(format!("edits a CI file: {path}"));
            }
        }
        match paths[..] {
            [path] if deleted && is_test(path) => {
                self.survey.flags.push(format!("deletes a test file: {path}"))
            }
            [from, to] if is_test(from) && !is_test(to) => {
                self.survey
                    .flags
                    .push(format!("moves a test file out of the tests: {from} to {to}"));
            }
            _ => {}
        }
    }

    fn finish(mut self, head: &str) -> Survey {
        let flags = &mut self.survey.flags;
        if self.tests_skipped > 0 {
            flags.push(format!("switches off {}", text::count(self.tests_skipped, "test")));
        }
        for (line, count) in self.tests_removed.into_iter().filter(|(_, count)| *count > 0) {
            flags.push(format!(
                "removes or renames {}: {line}",
                text::count(count as usize, "test")
            ));
        }
        if flags.len() > MAX_FLAGS {
            let more = flags.drain(MAX_FLAGS..).count();
            flags.push(format!("and {more} more of these kinds"));
        }
        Survey { commit: head.into(), ..self.survey }
    }
}

fn is_test(path: &str) -> bool {
    let path = path.to_lowercase();
    let mut words = path.split(['/', '.', '_', '-']).chain(path.split('/'));
    words.any(|word| TEST_FOLDERS.contains(&word))
}
