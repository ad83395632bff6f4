//! What counts as a secret, and taking one out of text.

use std::sync::LazyLock;

use regex_lite::Regex;

pub const REDACTED: &str = "[redacted]";
/// A shorter value, such as `postgres`, is as likely to be an ordinary word.
const SHORTEST: usize = 12;
const WORDS: &str = "KEY AUTH PASS PWD PAT DSN SALT HEADERS WEBHOOK CREDENTIAL";
/// These count at the end of a word too, as in `PGPASSWORD` and `accessToken`.
const ENDINGS: &str =
    "TOKEN SECRET PASSWORD PASSWD PASSPHRASE CREDENTIALS APIKEY ACCESSKEY SECRETKEY PRIVATEKEY";
/// A name that ends so says where a secret is.
const PLACES: &str = "PATH FILE DIR SOCK";

fn words(name: &str) -> Vec<String> {
    name.split(|c: char| !c.is_ascii_alphanumeric()).map(str::to_ascii_uppercase).collect()
}

pub fn is_secret(name: &str) -> bool {
    let suggests = |word: &String| {
        WORDS.split(' ').any(|known| word == known)
            || ENDINGS.split(' ').any(|ending| word.ends_with(ending))
    };
    name != "PWD" && words(name).iter().any(suggests)
}

/// A URL's password, or a token that stands in its user's place.
fn login_in(value: &str) -> Option<&str> {
    let (login, _) = value.split_once("://")?.1.split('/').next()?.rsplit_once('@')?;
    Some(login.split_once(':').map_or(login, |(_, password)| password))
}

fn looks_random(value: &str) -> bool {
    let is_mixed = |run: &str| {
        run.contains(|c: char| c.is_ascii_digit())
            && run.contains(|c: char| c.is_ascii_alphabetic())
    };
    value.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| run.len() >= 16 && is_mixed(run))
}

/// Line by line, since logs are, and without a key's `BEGIN` and `END`.
pub fn lines(value: &str) -> Vec<String> {
    let lines = value.lines().flat_map(|line| line.split("\\n")).map(str::trim);
    lines
        .filter(|line| line.len() >= SHORTEST && !line.starts_with("-----"))
        .map(Into::into)
        .collect()
}

pub fn in_variable(name: &str, value: &str) -> Vec<String> {
    let is_place =
        words(name).last().is_some_and(|last| PLACES.split(' ').any(|place| last == place));
    let whole = Some(value).filter(|_| is_secret(name) && !is_place);
    whole.into_iter().chain(login_in(value)).flat_map(lines).collect()
}

/// In `.env`, JSON, YAML, TOML or a key file.
pub fn in_file(text: &str) -> Vec<String> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [
            r#"([\w.-]+)["']?([ \t]*[=:][ \t]*)(?:"((?:\\.|[^"\\])*)"|'([^']*)'|([^\s{\[]\S*(?: [^\s#]\S*)*))"#,
            r"PRIVATE KEY-----([^-]+)-----END",
        ]
        .map(|pattern| Regex::new(pattern).expect("a test runs this"))
    });
    let [pairs, keys] = &*PATTERNS;
    let mut found = Vec::from_iter(keys.captures_iter(text).flat_map(|key| lines(&key[1])));
    for pair in pairs.captures_iter(text) {
        let value = (3..=5).find_map(|group| pair.get(group)).map_or("", |value| value.as_str());
        found.extend(in_variable(&pair[1], value));
        // Only as `.env` writes it: other formats are full of checksums.
        if &pair[2] == "=" && looks_random(value) {
            found.extend(lines(value));
        }
    }
    found
}

pub fn redacted(text: &str, secrets: &[String]) -> String {
    secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, REDACTED))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_found_as_people_write_them() {
        let files = [
            "DB_PASS=§",
            "export PGPASSWORD=\"§\" # live\r\n",
            "MYSQL_PWD = '§'",
            "GITHUB_PAT=§ # mine",
            "SENTRY=https://§@errors.invalid/1",
            "DB=postgres://app:§@db/x",
            "PRIVATE=\"-----BEGIN PRIVATE KEY-----\n§\n-----END PRIVATE KEY-----\"",
            "SIGNING_KEY=\"first\n§\"",
            r#"{"private_key": "-----BEGIN KEY-----\n§\n-----END KEY-----\n", "a": 1}"#,
            r#"{"cloud":{"accessToken":"§"}}"#,
            "database:\n  client-secret: §\n",
            "//registry.invalid/:_authToken=§",
        ];
        for file in files {
            let found = in_file(&file.replace('§', "plainsecretwords"));
            assert_eq!(found, ["plainsecretwords"], "{file}");
        }
        assert_eq!(in_file("STRIPE=sk_4eC39HqLyjWDarj7"), ["sk_4eC39HqLyjWDarj7"]);
    }

    #[test]
    fn ordinary_values_are_left_alone() {
        let file = "MODEL=claude-sonnet-4-5-20250929\nURL=http://localhost:3000/api\nDB_PASSWORD=postgres\n\
            KEY_FILE=certs/development.key\nMAX_TOKENS=one hundred thousand\nPWD=/home/user/project\n\
            REPO=ssh://git@host.invalid/a.git\nchecksum = \"9f86d081884c7d659a2feaa0\"\n";
        assert_eq!(in_file(file), [""; 0]);
    }
}
