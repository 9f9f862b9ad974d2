use std::fmt;

use serde_saphyr::Location;

use super::{locate::locate, suggest, text::printable};

/// A field path and what is wrong there. The file as a whole reports in the same form as a plugin's args.
pub(super) type Invalid = berth_framework::InvalidArgs;

/// Why a configuration cannot be used. It prints as `file:line:column: field.path: problem`.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    file: String,
    location: Option<Location>,
    path: String,
    problem: String,
}

impl ConfigError {
    /// For trouble that no field is to blame for.
    pub(super) fn new(file: &str, location: Option<Location>, problem: impl ToString) -> Self {
        Self { file: file.into(), location, path: String::new(), problem: problem.to_string() }
    }

    pub(super) fn in_field(file: &str, text: &str, Invalid { path, problem }: Invalid) -> Self {
        let problem = suggest::reword_serde(&problem);
        Self { file: file.into(), location: locate(text, &path), path, problem }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.file))?;
        if let Some(location) = self.location {
            write!(f, ":{}:{}", location.line(), location.column())?;
        }
        if !self.path.is_empty() {
            write!(f, ": {}", printable(&self.path))?;
        }
        write!(f, ": {}", printable(&self.problem))
    }
}
