//! `semver` and its methods.

use cel::{
    Env,
    common::{
        types::{BOOL_TYPE, CelBool, CelInt, CelString, STRING_TYPE},
        value::Val,
    },
};

use super::{Declared, declare_comparisons, failed};

/// Without its build metadata, which takes no part in comparisons.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(semver::Version);

impl Version {
    pub fn parse(text: &str) -> Result<Self, semver::Error> {
        Ok(Self(semver::Version { build: semver::BuildMetadata::EMPTY, ..text.parse()? }))
    }

    /// The length in bytes of the pre-release label, which has no upper bound.
    pub fn label_len(&self) -> usize {
        self.0.pre.len()
    }

    /// If `lenient`, it also takes a leading `v`, leading zeros, and a missing minor or patch number.
    fn read(text: &str, lenient: bool) -> Result<Self, semver::Error> {
        if !lenient {
            return Self::parse(text);
        }
        let text = text.strip_prefix('v').unwrap_or(text);
        let (core, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
        let unpadded = |part: &str| part.parse::<u64>().map_or(part.to_owned(), |number| number.to_string());
        let mut parts: Vec<_> = core.split('.').map(unpadded).collect();
        if rest.is_empty() {
            parts.resize(parts.len().max(3), "0".into());
        }
        Self::parse(&(parts.join(".") + rest))
    }
}

opaque_value!(Version, "kubernetes.Semver");

pub fn declare_functions(env: &mut Env) -> Declared {
    declare!(env, "semver"(STRING_TYPE), |text: CelString| Version::parse(text).map_err(failed("semver"))?);
    declare!(env, "semver"(STRING_TYPE, BOOL_TYPE), |text: CelString, lenient: CelBool| {
        Version::read(text, **lenient).map_err(failed("semver"))?
    });
    declare!(env, "isSemver"(STRING_TYPE), |text: CelString| CelBool::from(Version::parse(text).is_ok()));
    declare!(env, "isSemver"(STRING_TYPE, BOOL_TYPE), |text: CelString, lenient: CelBool| {
        CelBool::from(Version::read(text, **lenient).is_ok())
    });
    declare!(env, Version."major"(), |it: Version| CelInt::from(it.0.major as i64));
    declare!(env, Version."minor"(), |it: Version| CelInt::from(it.0.minor as i64));
    declare!(env, Version."patch"(), |it: Version| CelInt::from(it.0.patch as i64));
    declare_comparisons::<Version>(env)
}
