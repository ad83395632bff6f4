//! egregore's formats: its state, read once by `import`; views in its schemas; and its night run.

mod fields;
pub mod gate;
pub mod handoff;
pub mod manifest;
pub mod proof;
pub mod settings;
pub mod takeover;
#[cfg(test)]
mod tests;
pub mod views;
pub mod walk;

pub use fields::read_object;

pub const FOLDER: &str = ".egregore";

/// The start of the source key of each item that was imported for this issue.
pub fn issue_key(number: u64) -> String {
    format!("egregore:#{number}:")
}
