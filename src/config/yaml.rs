//! YAML reading, with errors that name the file, the line and the nearest right word.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

use crate::problem::Problem;
use crate::secrets;
use crate::text::{one_line, without_url_paths};

const PLAIN_WORDS: [(&str, &str); 9] = [
    ("invalid floating point", "expected a plain number, such as 25 or 0.3"),
    ("invalid u64", "expected a whole number"),
    ("invalid u32", "expected a whole number"),
    ("invalid i32", "expected a whole number"),
    ("a nonzero usize", "1 or more"),
    ("a nonzero u32", "1 or more"),
    ("mapping start", "`key: value` lines"),
    ("sequence start", "a list"),
    ("string scalar", "text"),
];

pub fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T, Problem> {
    serde_saphyr::from_str(text).map_err(|error| {
        let error = error.without_snippet();
        let (cause, hint) = match error {
            Error::SerdeUnknownField { field, expected, .. } => {
                (format!("unknown key `{field}`"), suggest(field, expected))
            }
            Error::SerdeUnknownVariant { variant, expected, .. } => {
                (format!("unknown value `{variant}`"), suggest(variant, expected))
            }
            Error::DuplicateMappingKey { key, .. } => (
                format!("duplicate key `{}`", key.as_deref().unwrap_or("?")),
                "keep one of the two, or merge them".into(),
            ),
            _ => {
                let said = UserMessageFormatter.format_message(error).into_owned();
                let plain =
                    PLAIN_WORDS.iter().fold(said, |said, (from, to)| said.replace(from, to));
                let line = error
                    .location()
                    .and_then(|at| text.lines().nth((at.line() as usize).saturating_sub(1)));
                let line = line
                    .map_or("the file".into(), |line| format!("`{}`", one_line(&hide(line), 80)));
                let is_syntax =
                    matches!(error, Error::ExternalMessage { .. } | Error::Unexpected { .. });
                let quotes = if is_syntax {
                    ". Text that holds `: ` or starts with a symbol needs quotes"
                } else {
                    ""
                };
                (plain, format!("correct {line}{quotes}"))
            }
        };
        let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
        // The line may hold a webhook's address, and this message may be logged.
        Problem::new(
            format!("{}{line}: {}", path.display(), without_url_paths(&cause)),
            without_url_paths(&hint),
        )
    })
}

/// A broken line cannot be read as pairs, so all that follows a secret's name goes.
fn hide(line: &str) -> String {
    let names_one = |(at, _): &(usize, &str)| {
        line[..*at].rsplit([' ', '{', ',']).next().is_some_and(secrets::is_secret)
    };
    line.match_indices(':')
        .find(names_one)
        .map_or(line.into(), |(at, _)| format!("{}: …", &line[..at]))
}

/// A hint that names the choice nearest to `wrong`, or all of them if none is near.
pub fn suggest(wrong: &str, choices: &[impl AsRef<str>]) -> String {
    let choices: Vec<&str> = choices.iter().map(AsRef::as_ref).collect();
    let likeness = |choice: &str| strsim::jaro_winkler(&wrong.to_lowercase(), choice);
    match choices.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        _ => format!("use one of: {}", choices.join(", ")),
    }
}

/// Plain text, or the long form. Serde's `untagged` would lose the long form's errors and lines.
#[derive(Debug, Clone, PartialEq, schemars::JsonSchema)]
#[schemars(untagged, inline)]
pub enum TextOr<T> {
    Text(String),
    Full(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrVisitor(PhantomData))
    }
}

struct TextOrVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for TextOrVisitor<T> {
    type Value = TextOr<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a list or a set of keys")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(TextOr::Text(text.into()))
    }

    fn visit_bool<E>(self, word: bool) -> Result<Self::Value, E> {
        Ok(TextOr::Text(word.to_string()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(TextOr::Text(number.to_string()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        T::deserialize(SeqAccessDeserializer::new(list)).map(TextOr::Full)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(TextOr::Full)
    }
}

pub fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(match Option::<TextOr<Vec<String>>>::deserialize(deserializer)? {
        None => Vec::new(),
        Some(TextOr::Text(one)) => vec![one],
        Some(TextOr::Full(many)) => many,
    })
}

/// Lets a key stand with nothing under it, as it does when its lines are commented out.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
