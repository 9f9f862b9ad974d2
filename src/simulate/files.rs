//! Finds the API objects in manifests and in `kubectl get` output.

mod guess;
mod json;
mod outline;
#[cfg(test)]
mod tests;
mod window;

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use berth_framework::Kind;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};
use walkdir::WalkDir;

use self::{
    outline::{Header, Outline},
    window::Window,
};
use super::kinds::WORKLOADS;
use crate::config::{
    text::printable,
    yaml::{self, Json},
};

/// YAML is held in memory whole. It also has the limits of [`yaml`].
const MAX_YAML_BYTES: u64 = 1 << 30;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// One API object. Where it names no `apiVersion`, namespace or name, that is empty.
#[derive(Clone, Copy, Debug)]
pub struct Object<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    /// Whether it has a UID, and so comes from an API server. Otherwise it is a manifest.
    pub stored: bool,
    /// An item of a typed list may have no `apiVersion` or `kind` in here.
    pub json: &'a str,
}

impl<'a> Object<'a> {
    /// Kinds of different groups share names.
    pub fn is(&self, kind: Kind) -> bool {
        let (group, version) = self.api_version.split_once('/').unwrap_or(("", self.api_version));
        (self.kind, group, version) == (kind.kind, kind.group, kind.version)
    }

    pub fn namespace_or_default(&self) -> &'a str {
        if self.namespace.is_empty() { "default" } else { self.namespace }
    }

    pub fn parse<T: Deserialize<'a>>(&self) -> anyhow::Result<T> {
        serde_json::from_str(self.json).map_err(|error| in_field("", self.json, &error))
    }
}

/// Where the objects go.
pub trait Sink {
    fn take(&mut self, object: Object) -> anyhow::Result<()>;

    /// A short cut for a pod or a node, whose `json` is unchecked and may be more or less than one object.
    /// Says whether it was taken. If not, the object comes to [`take`](Self::take), or its fault is reported.
    fn take_if_sound(&mut self, kind: Kind, json: &str) -> bool;
}

/// Hands over every object in these files, folders and `-` (standard input), in order.
pub fn read(inputs: &[PathBuf], sink: &mut dyn Sink) -> anyhow::Result<()> {
    let read_input = |input: &PathBuf| {
        if input.as_os_str() == "-" {
            return read_source(io::stdin().lock(), 0, sink).context("standard input");
        }
        let files = if input.is_dir() { manifests_under(input)? } else { vec![input.clone()] };
        files.iter().try_for_each(|path| {
            let file = File::open(path).context("cannot read the file");
            let read = file.and_then(|file| read_source(&file, file.metadata()?.len(), sink));
            read.with_context(|| path.display().to_string())
        })
    };
    // Any link of the chain may quote the file.
    inputs.iter().try_for_each(read_input).map_err(|error| anyhow!(printable(&format!("{error:#}"))))
}

fn manifests_under(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let is_chart = folder.join("Chart.yaml").exists();
    ensure!(!is_chart, "{} is a Helm chart: give the output of `helm template`", folder.display());
    // Hidden entries are not the user's manifests: .git, editors' locks, a mounted ConfigMap's second copy.
    let entries = WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut files = Vec::new();
    for entry in entries {
        let path = entry.map_err(|error| anyhow!("{error}"))?.into_path();
        let extension = path.extension().unwrap_or_default();
        if EXTENSIONS.iter().any(|wanted| extension.eq_ignore_ascii_case(wanted)) && !path.is_dir() {
            files.push(path);
        }
    }
    ensure!(!files.is_empty(), "{}: the folder has no .yaml, .yml or .json file", folder.display());
    Ok(files)
}

/// `size` is 0 if it is not known.
fn read_source(mut source: impl io::Read, size: u64, sink: &mut dyn Sink) -> anyhow::Result<()> {
    let mut window = Window::new(&mut source);
    let documents = json::read(&mut window, sink)?;
    // Whatever is left is YAML, as is JSON with separators between its documents.
    let lines = window.line() - 1;
    let text =
        if documents == 0 && size > MAX_YAML_BYTES { None } else { window.into_rest(MAX_YAML_BYTES)? };
    let too_large = || format!("YAML has a limit of {} GiB: use JSON, which has none", MAX_YAML_BYTES >> 30);
    read_yaml(&text.with_context(too_large)?, documents, lines, sink)
}

/// The text comes after this many `documents` and `lines` of its file.
fn read_yaml(text: &str, documents: usize, lines: u64, sink: &mut dyn Sink) -> anyhow::Result<()> {
    for (index, document) in yaml_documents::<Spanned<Json>>(text).enumerate() {
        let document = document.map_err(|error| match error.location {
            Some(at) => anyhow!("line {}, column {}: {}", lines + at.line(), at.column(), error.problem),
            None => anyhow!(error.problem),
        })?;
        visit_text(document.value.text(), Implied::default(), sink).map_err(|fault| {
            let line = fault.item.and_then(|item| line_of_yaml_item(text, index, item));
            fault.at(documents + index, lines + line.unwrap_or(document.referenced.line()))
        })?;
    }
    Ok(())
}

/// Of a repeated key the last wins, as with kubectl. Helm charts rely on that.
fn yaml_documents<'a, T: Deserialize<'a>>(
    text: &'a str,
) -> impl Iterator<Item = Result<T, yaml::SyntaxError>> {
    yaml::documents(text, DuplicateKeyPolicy::LastWins)
}

/// Reads the text again, so that a good file does not pay for keeping its line numbers.
fn line_of_yaml_item(text: &str, document: usize, item: usize) -> Option<u64> {
    #[derive(Deserialize)]
    struct List {
        items: Option<Vec<Spanned<IgnoredAny>>>,
    }
    let list: List = yaml_documents(text).nth(document)?.ok()?;
    Some(list.items?.get(item)?.referenced.line())
}

/// What a typed list, such as a PodList, says about its items.
#[derive(Clone, Copy, Default)]
struct Implied<'a> {
    api_version: &'a str,
    kind: &'a str,
}

impl<'a> Implied<'a> {
    fn by(api_version: &'a str, list_kind: &'a str) -> Self {
        match list_kind.strip_suffix("List") {
            None | Some("") => Self::default(),
            Some(kind) => Self { api_version, kind },
        }
    }
}

fn visit_text(json: &str, implied: Implied, sink: &mut dyn Sink) -> Result<(), Fault> {
    let outline = serde_json::from_str(json).map_err(|error| anyhow!(cause(&error)))?;
    visit(json, &outline, implied, sink)
}

/// Hands over an object, or each item of a list. `text` is what the outline was parsed from.
fn visit(text: &str, outline: &Outline, implied: Implied, sink: &mut dyn Sink) -> Result<(), Fault> {
    let Header { api_version, kind, namespace, name, stored } = outline.header()?;
    let api_version = api_version.as_deref().unwrap_or(implied.api_version);
    let kind = kind.as_deref().unwrap_or(implied.kind);
    let (namespace, name) = (&*namespace.unwrap_or_default(), &*name.unwrap_or_default());

    if outline.items.is_some() || (kind.ends_with("List") && name.is_empty()) {
        return outline.items.iter().flatten().enumerate().try_for_each(|(index, item)| {
            visit(text, item, Implied::by(api_version, kind), sink).map_err(|fault| fault.of_item(index))
        });
    }
    let json = outline.span(text).and_then(|span| text.get(span)).unwrap_or("{}");
    Ok(hand_over(Object { api_version, kind, namespace, name, stored, json }, sink)?)
}

fn hand_over(object: Object, sink: &mut dyn Sink) -> anyhow::Result<()> {
    let Object { kind, namespace, name, .. } = object;
    match (kind, name) {
        ("", "") => bail!("this object has no `kind`: is it a Kubernetes manifest?"),
        ("", _) => bail!("the object `{name}` has no `kind`"),
        _ if is_mistyped(kind) => bail!("`{kind}` is not a kind: write it exactly, like `Pod` or `PodGroup`"),
        (_, "") => sink.take(object).with_context(|| kind.to_owned()),
        _ => sink.take(object).with_context(|| match namespace {
            "" => format!("{kind} {name}"),
            _ => format!("{kind} {namespace}/{name}"),
        }),
    }
}

/// Kinds that play no part are passed over, which would hide a `pod` or a `Node.`.
fn is_mistyped(kind: &str) -> bool {
    let miscased = |known: &&str| *known != kind && known.eq_ignore_ascii_case(kind);
    ["Pod", "Node", "PodGroup"].iter().chain(&WORKLOADS.map(|known| known.kind)).any(miscased)
        || !kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// An error, and where in its document it arose.
struct Fault {
    error: anyhow::Error,
    item: Option<usize>,
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self { error, item: None }
    }
}

impl Fault {
    fn of_item(self, item: usize) -> Self {
        Self { item: Some(item), ..self }
    }

    fn at(self, document: usize, line: u64) -> anyhow::Error {
        let item = self.item.map(|item| format!(", items[{item}]")).unwrap_or_default();
        self.error.context(format!("line {line}, document {}{item}", document + 1))
    }
}

/// Names the field in which the decoding of `json`, which is the value of `parent`, failed.
pub fn in_field(parent: &str, json: &str, error: &serde_json::Error) -> anyhow::Error {
    let lines_before = json.split_inclusive('\n').take(error.line().saturating_sub(1));
    let read = json.get(..lines_before.map(str::len).sum::<usize>() + error.column()).unwrap_or_default();
    // Without its last value, the text that was read ends within that value's field.
    let is_scalar = |it: char| it.is_alphanumeric() || "\"+-.".contains(it);
    let cut = read.strip_suffix('}').unwrap_or_else(|| read.trim_end_matches(is_scalar));
    let ended = serde_path_to_error::deserialize::<_, Value>(&mut serde_json::Deserializer::from_str(cut));
    let path = ended.err().map(|ended| ended.path().to_string()).unwrap_or_default();
    match format!("{parent}.{path}").trim_matches(['.', '?']) {
        "" => anyhow!(cause(error)),
        field => anyhow!("{field}: {}", cause(error)),
    }
}

/// The message without its position, which may lie in text that the user never saw.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).into()
}
