//! `url`, `isURL` and the accessors. Go does not normalise a URL as the WHATWG parsers do: it keeps default
//! ports, empty paths and the case of the host, and accepts an absolute path alone.

use std::collections::HashMap;

use cel::{
    Env,
    common::{
        types::{CelBool, CelMap, CelMapKey, CelString, STRING_TYPE},
        value::Val,
    },
};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::{Declared, collect_strings, failed};

const ESCAPED_IN_PATH: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Url {
    text: String,
    scheme: String,
    /// With the port.
    host: String,
    path: String,
    query: String,
}

opaque_value!(Url, "kubernetes.URL");

impl Url {
    /// The length in bytes of the text that was parsed.
    pub fn text_len(&self) -> usize {
        self.text.len()
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        Self::parse_parts(text).ok_or_else(|| format!("{text:?} is not an absolute URL or an absolute path"))
    }

    fn parse_parts(text: &str) -> Option<Self> {
        let without_fragment =
            text.split('#').next().filter(|_| !text.contains(|c: char| c.is_ascii_control()))?;
        let (rest, query) = without_fragment.split_once('?').unwrap_or((without_fragment, ""));
        let (scheme, rest) =
            rest.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", rest));
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None if rest.starts_with('/') => ("", rest),
            // An opaque URL, such as `mailto:name`.
            None if !scheme.is_empty() => ("", ""),
            None => return None,
        };
        let url = Self {
            text: text.into(),
            scheme: scheme.to_ascii_lowercase(),
            host: percent_decode_str(authority.rsplit('@').next()?).decode_utf8_lossy().into(),
            path: path.into(),
            query: query.into(),
        };
        let is_valid = has_valid_escapes(authority)
            && has_valid_escapes(path)
            && !authority.contains([' ', '\\', '^', '`', '{', '|', '}'])
            && url.host.starts_with('[') == url.host.contains(']')
            && url.split_host().1.bytes().all(|byte| byte.is_ascii_digit());
        is_valid.then_some(url)
    }

    /// The hostname without brackets, and the port.
    fn split_host(&self) -> (&str, &str) {
        let with_port = self.host.rsplit_once(':').filter(|_| !self.host.ends_with(']'));
        let (name, port) = with_port.unwrap_or((&self.host, ""));
        (name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name), port)
    }

    fn parse_query(&self) -> CelMap<'static> {
        let mut parameters = HashMap::<_, Vec<_>>::new();
        let pairs = self.query.split('&').filter(|pair| !pair.contains(';') && has_valid_escapes(pair));
        for (key, value) in pairs.flat_map(|pair| form_urlencoded::parse(pair.as_bytes())) {
            parameters.entry(key.into_owned()).or_default().push(value);
        }
        let entries =
            parameters.into_iter().map(|(key, values)| (key.into(), Box::new(collect_strings(values)) as _));
        entries.collect::<HashMap<CelMapKey, Box<dyn Val>>>().into()
    }
}

pub fn declare_functions(env: &mut Env) -> Declared {
    declare!(env, "url"(STRING_TYPE), |text: CelString| Url::parse(text).map_err(failed("url"))?);
    declare!(env, "isURL"(STRING_TYPE), |text: CelString| CelBool::from(Url::parse(text).is_ok()));
    declare!(env, Url."getScheme"(), |url: Url| CelString::from(url.scheme.clone()));
    declare!(env, Url."getHost"(), |url: Url| CelString::from(url.host.clone()));
    declare!(env, Url."getHostname"(), |url: Url| CelString::from(url.split_host().0.to_owned()));
    declare!(env, Url."getPort"(), |url: Url| CelString::from(url.split_host().1.to_owned()));
    declare!(env, Url."getEscapedPath"(), |url: Url| {
        CelString::from(utf8_percent_encode(&url.path, ESCAPED_IN_PATH).to_string())
    });
    declare!(env, Url."getQuery"(), |url: Url| url.parse_query());
    Ok(())
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

fn has_valid_escapes(text: &str) -> bool {
    let starts_with_byte =
        |rest: &str| rest.get(..2).is_some_and(|it| it.chars().all(|c| c.is_ascii_hexdigit()));
    text.split('%').skip(1).all(starts_with_byte)
}
