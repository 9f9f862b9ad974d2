//! The protocol's messages. Go reads field names in any case, so extenders write them in several.

use std::{
    borrow::{Borrow, Cow},
    collections::BTreeMap,
};

use berth_framework::{List, Sym};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct NodesArgs<'a> {
    pub pod: &'a RawValue,
    pub nodes: Option<Items<&'a RawValue>>,
    pub node_names: Option<Vec<&'a str>>,
}

#[derive(Serialize, Deserialize)]
pub struct Items<T> {
    #[serde(alias = "Items")]
    pub items: Option<Vec<T>>,
}

/// Borrowed from the reply, unless it has escapes.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct FilterResult<'a> {
    #[serde(borrow, alias = "nodes")]
    pub nodes: Option<Items<Named<'a>>>,
    #[serde(alias = "nodeNames", alias = "nodenames")]
    pub node_names: Option<Vec<Text<'a>>>,
    #[serde(alias = "failedNodes", alias = "failednodes")]
    pub failed_nodes: Option<BTreeMap<Text<'a>, Option<Text<'a>>>>,
    #[serde(alias = "failedAndUnresolvableNodes", alias = "failedandunresolvablenodes")]
    pub failed_and_unresolvable_nodes: Option<BTreeMap<Text<'a>, Option<Text<'a>>>>,
    #[serde(alias = "error")]
    pub error: Sym,
}

#[derive(Deserialize)]
pub struct Named<'a> {
    #[serde(borrow)]
    pub metadata: Name<'a>,
}

#[derive(Deserialize)]
pub struct Name<'a> {
    #[serde(borrow)]
    pub name: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct HostPriority<'a> {
    #[serde(borrow, alias = "host")]
    pub host: Option<Text<'a>>,
    #[serde(alias = "score")]
    pub score: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct PreemptionArgs<'a> {
    pub pod: &'a RawValue,
    pub node_name_to_victims: Option<BTreeMap<&'a str, Victims<&'a RawValue>>>,
    pub node_name_to_meta_victims: Option<BTreeMap<&'a str, Victims<MetaPod>>>,
}

#[derive(Serialize)]
pub struct Victims<T> {
    #[serde(rename = "Pods")]
    pub pods: Vec<T>,
    #[serde(rename = "NumPDBViolations")]
    pub budget_violations: u32,
}

#[derive(Serialize, Deserialize)]
pub struct MetaPod {
    #[serde(rename = "UID", alias = "uid")]
    pub uid: berth_framework::Uid,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct PreemptionResult {
    #[serde(alias = "nodeNameToMetaVictims", alias = "nodenametometavictims")]
    pub node_name_to_meta_victims: Option<BTreeMap<Sym, ChosenVictims>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ChosenVictims {
    #[serde(alias = "Pods")]
    pub pods: List<MetaPod>,
    #[serde(rename = "NumPDBViolations", alias = "numPDBViolations")]
    pub budget_violations: u32,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct BindingArgs<'a> {
    pub pod_name: &'a str,
    pub pod_namespace: &'a str,
    #[serde(rename = "PodUID")]
    pub pod_uid: &'a str,
    pub node: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct BindingResult {
    #[serde(alias = "Error")]
    pub error: Sym,
}
