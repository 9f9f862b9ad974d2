//! The named formats: `format.named('uuid')`, `format.uuid()` and so on, and their method `validate`.

use base64::{Engine, engine::general_purpose::STANDARD};
use cel::{
    Env,
    common::{
        types::{CelOptional, CelString, STRING_TYPE},
        value::{CowVal, Val},
    },
};
use k8s_openapi::jiff::{Timestamp, civil::Date};

use super::{Declared, collect_strings, url::Url};

const MAX_LABEL_LENGTH: usize = 63;
const MAX_SUBDOMAIN_LENGTH: usize = 253;

type Validator = fn(&str) -> bool;

const FORMATS: [(&str, Validator); 13] = [
    ("dns1123Label", is_dns1123_label),
    ("dns1123Subdomain", is_dns1123_subdomain),
    ("dns1035Label", is_dns1035_label),
    ("dns1123LabelPrefix", |text| is_dns1123_label(&complete_prefix(text))),
    ("dns1123SubdomainPrefix", |text| is_dns1123_subdomain(&complete_prefix(text))),
    ("dns1035LabelPrefix", |text| is_dns1035_label(&complete_prefix(text))),
    ("qualifiedName", is_qualified_name),
    ("labelValue", |text| text.is_empty() || is_label_name(text)),
    ("uri", |text| Url::parse(text).is_ok()),
    ("uuid", is_uuid),
    ("byte", |text| !text.is_empty() && STANDARD.decode(text).is_ok()),
    ("date", is_date),
    ("datetime", is_datetime),
];

/// An index into [`FORMATS`].
#[derive(Clone, Debug, PartialEq)]
struct Format(usize);

opaque_value!(Format, "kubernetes.NamedFormat");

pub fn declare_functions(env: &mut Env) -> Declared {
    for (index, (name, _)) in FORMATS.iter().enumerate() {
        let name = format!("format.{name}");
        env.add_overload_with(&name, &name, vec![], move |_| Ok(CowVal::owned(Format(index))))?;
    }
    declare!(env, "format.named"(STRING_TYPE), |name: CelString| {
        let index = FORMATS.iter().position(|(known, _)| *known == name.inner());
        CelOptional::from(index.map(|index| Box::new(Format(index)) as Box<dyn Val>))
    });
    declare!(env, Format."validate"(STRING_TYPE), |format: Format, text: CelString| {
        let (name, is_valid) = FORMATS[format.0];
        let list_errors = || Box::new(collect_strings([format!("not a valid {name}")])) as Box<dyn Val>;
        CelOptional::from((!is_valid(text)).then(list_errors))
    });
    Ok(())
}

/// Whether `text` is alphanumeric, apart from `separators` that are neither first nor last.
fn is_separated(text: &str, separators: &[char]) -> bool {
    !text.is_empty()
        && text.trim_matches(separators).len() == text.len()
        && text.chars().all(|c| c.is_ascii_alphanumeric() || separators.contains(&c))
}

fn is_dns1123_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN_LENGTH
        && !text.contains(char::is_uppercase)
        && text.split('.').all(|label| is_separated(label, &['-']))
}

fn is_dns1123_label(text: &str) -> bool {
    text.len() <= MAX_LABEL_LENGTH && !text.contains('.') && is_dns1123_subdomain(text)
}

fn is_dns1035_label(text: &str) -> bool {
    text.starts_with(char::is_alphabetic) && is_dns1123_label(text)
}

/// A prefix may end in a dash, since a generated suffix follows it.
fn complete_prefix(text: &str) -> String {
    text.strip_suffix('-').filter(|stem| !stem.is_empty()).map_or(text.into(), |stem| format!("{stem}a"))
}

fn is_label_name(text: &str) -> bool {
    text.len() <= MAX_LABEL_LENGTH && is_separated(text, &['-', '_', '.'])
}

fn is_qualified_name(text: &str) -> bool {
    match text.split_once('/') {
        Some((prefix, name)) => is_dns1123_subdomain(prefix) && is_label_name(name),
        None => is_label_name(text),
    }
}

/// Each dash is optional.
fn is_uuid(text: &str) -> bool {
    let rest = [8, 4, 4, 4, 12].into_iter().enumerate().try_fold(text, |rest, (index, length)| {
        let rest = rest.strip_prefix('-').filter(|_| index > 0).unwrap_or(rest);
        let (digits, rest) = rest.split_at_checked(length)?;
        digits.chars().all(|c| c.is_ascii_hexdigit()).then_some(rest)
    });
    rest == Some("")
}

fn is_date(text: &str) -> bool {
    text.parse::<Date>().is_ok_and(|date| date.to_string() == text)
}

/// RFC 3339, which requires the seconds and an offset.
fn is_datetime(text: &str) -> bool {
    let time = text.split_once(['T', 't']).filter(|(date, _)| is_date(date)).map(|(_, time)| time);
    time.is_some_and(|time| time.get(5..6) == Some(":")) && text.parse::<Timestamp>().is_ok()
}
