//! The paths that are served without asking who is calling.

use std::str::FromStr;

/// One entry of `--authorization-always-allow-paths`: a path, or a prefix followed by `*`.
#[derive(Clone, Debug)]
pub struct OpenPath(String);

impl OpenPath {
    pub(super) fn matches(&self, path: &str) -> bool {
        let (pattern, path) = (without_root(&self.0), without_root(path));
        match pattern.strip_suffix('*') {
            Some(prefix) => path.starts_with(prefix),
            // An empty flag value opens nothing.
            None => !self.0.is_empty() && path == pattern,
        }
    }
}

/// kube-scheduler takes entries with or without their leading slash.
fn without_root(path: &str) -> &str {
    path.strip_prefix('/').unwrap_or(path)
}

impl FromStr for OpenPath {
    type Err = &'static str;

    fn from_str(pattern: &str) -> Result<Self, Self::Err> {
        if pattern.strip_suffix('*').unwrap_or(pattern).contains('*') {
            return Err("a * may only come at the end of a path");
        }
        Ok(Self(pattern.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_whole_paths_and_starred_prefixes() {
        for (pattern, path, expected) in [
            ("/healthz", "/healthz", true),
            ("healthz", "/healthz", true),
            ("/healthz", "/healthz/ping", false),
            ("/healthz/*", "/healthz/ping", true),
            ("/healthz/*", "/healthz", false),
            ("/met*", "/metrics", true),
            ("*", "/metrics", true),
            ("/", "/metrics", false),
            ("", "/", false),
        ] {
            assert_eq!(pattern.parse::<OpenPath>().unwrap().matches(path), expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn refuses_a_star_before_the_end() {
        assert!("/*/ping".parse::<OpenPath>().is_err());
        assert!("/**".parse::<OpenPath>().is_err());
    }
}
