//! An allocation that Berth has chosen, with all that it takes to write it.

use std::sync::Arc;

use berth_framework::{
    Interned, NodeSelector, NodeSelectorTerm, Operator, Requirement, Sym, TolerationOperator,
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::{
    api::{Allocation, Assignment, Reach, Spec, Toleration},
    search::{Pick, Surveyor},
};

pub struct Grant {
    pub allocation: Arc<Allocation>,
    spec: Interned<Spec>,
    configs: Vec<Setting>,
}

struct Setting {
    source: &'static str,
    requests: Vec<Sym>,
    opaque: Sym,
}

impl Grant {
    /// `picks` are those of this claim alone.
    pub fn new(spec: &Interned<Spec>, picks: &[Pick], node: &Sym, surveyor: &Surveyor) -> Self {
        let allocation = Allocation::new(picks.iter().map(assignment).collect(), node_selector(picks, node));
        Self {
            allocation: Arc::new(allocation),
            spec: spec.clone(),
            configs: settings(spec, picks, surveyor),
        }
    }

    /// As `status.allocation`.
    pub fn to_json(&self) -> serde_json::Result<Value> {
        let config = self.configs.iter().map(|Setting { source, requests, opaque }| {
            let opaque: Value = serde_json::from_str(opaque)?;
            Ok(without_blanks(json!({"source": source, "requests": texts(requests), "opaque": opaque})))
        });
        let config = config.collect::<serde_json::Result<Value>>()?;
        let results: Value =
            self.allocation.results().iter().map(|result| self.result_json(result)).collect();
        let terms = self
            .allocation
            .node_selector
            .as_ref()
            .map(|it| it.terms.iter().map(term_json).collect::<Value>());
        let now = || Timestamp::now().strftime("%FT%TZ").to_string();
        Ok(without_blanks(json!({
            "devices": without_blanks(json!({"results": results, "config": config})),
            "nodeSelector": terms.map(|terms| json!({"nodeSelectorTerms": terms})),
            "allocationTimestamp": self.allocation.has_binding_conditions().then(now),
        })))
    }

    fn result_json(&self, result: &Assignment) -> Value {
        let mut asks =
            self.spec.requests.iter().flat_map(|it| it.alternatives().iter().map(move |ask| (it, ask)));
        let ask =
            asks.find(|(request, ask)| !ask.tolerations.is_empty() && request.name_of(ask) == result.request);
        let consumed =
            result.consumed_capacity.iter().map(|(name, it)| (name.to_string(), it.to_string().into()));
        without_blanks(json!({
            "request": *result.request,
            "driver": *result.driver,
            "pool": *result.pool,
            "device": *result.device,
            "adminAccess": result.admin_access.then_some(true),
            "shareID": result.share_id,
            "consumedCapacity": result.share_id.as_ref().map(|_| consumed.collect::<Map<_, _>>()),
            "tolerations": ask.map(|(_, ask)| ask.tolerations.iter().map(toleration_json).collect::<Value>()),
            "bindingConditions": texts(&result.binding_conditions),
            "bindingFailureConditions": texts(&result.binding_failure_conditions),
        }))
    }
}

fn assignment(Pick { request, ask, candidate, .. }: &Pick) -> Assignment {
    let device = candidate.device;
    Assignment {
        request: request.name_of(ask),
        driver: candidate.pool.driver.clone(),
        pool: candidate.pool.name.clone(),
        device: device.name.clone(),
        admin_access: ask.admin_access,
        share_id: device.traits.make.shareable.then(|| Uuid::new_v4().to_string()),
        consumed_capacity: candidate.shares.iter().map(|it| (it.capacity.clone(), it.amount)).collect(),
        binding_conditions: device.terms.binding_conditions.clone(),
        binding_failure_conditions: device.terms.binding_failure_conditions.clone(),
    }
}

/// The nodes that can reach every device.
fn node_selector(picks: &[Pick], node: &Sym) -> Option<NodeSelector> {
    let (mut labels, mut fields) = (Vec::new(), Vec::new());
    for device in picks.iter().map(|pick| pick.candidate.device) {
        match &device.reach {
            Reach::Everywhere if !device.terms.binds_to_node => {}
            Reach::Selected(term) if !device.terms.binds_to_node => {
                labels.extend(term.match_expressions.iter().cloned());
                fields.extend(term.match_fields.iter().cloned());
            }
            _ => {
                (labels, fields) =
                    (Vec::new(), vec![Requirement::new(&"metadata.name".into(), Operator::In, node)]);
                break;
            }
        }
    }
    let is_restricted = labels.len() + fields.len() > 0;
    let [match_expressions, match_fields] = [labels, fields].map(|mut requirements| {
        requirements.sort();
        requirements.dedup();
        requirements.into()
    });
    is_restricted
        .then(|| NodeSelector { terms: vec![NodeSelectorTerm { match_expressions, match_fields }].into() })
}

/// The classes' settings come first, so that a driver lets the claim's own override them.
fn settings(spec: &Spec, picks: &[Pick], surveyor: &Surveyor) -> Vec<Setting> {
    let mut classes: Vec<&Sym> = Vec::new();
    let mut settings = Vec::new();
    for name in picks.iter().map(|pick| &pick.ask.device_class_name) {
        if classes.contains(&name) {
            continue;
        }
        classes.push(name);
        for config in surveyor.class(name).into_iter().flat_map(|class| &class.spec.config) {
            let served = picks.iter().filter(|pick| pick.ask.device_class_name == *name);
            let mut requests: Vec<_> = served.map(|pick| pick.request.name_of(pick.ask)).collect();
            requests.dedup();
            settings.push(Setting { source: "FromClass", requests, opaque: config.opaque.clone() });
        }
    }
    let applies =
        |names: &[Sym]| names.is_empty() || picks.iter().any(|it| it.request.is_among(it.ask, names));
    for config in spec.config.iter().filter(|config| applies(&config.requests)) {
        settings.push(Setting {
            source: "FromClaim",
            requests: config.requests.to_vec(),
            opaque: config.opaque.clone(),
        });
    }
    settings
}

fn term_json(term: &NodeSelectorTerm) -> Value {
    let [labels, fields] = [&term.match_expressions, &term.match_fields].map(|requirements| {
        let each = requirements.iter().map(|Requirement { key, operator, values }| {
            json!({"key": **key, "operator": format!("{operator:?}"), "values": texts(values)})
        });
        each.collect::<Value>()
    });
    without_blanks(json!({"matchExpressions": labels, "matchFields": fields}))
}

fn toleration_json(Toleration { rule, toleration_seconds }: &Toleration) -> Value {
    let effect = (rule.effect != Default::default()).then(|| format!("{:?}", rule.effect));
    let operator = if rule.operator == TolerationOperator::Exists { "Exists" } else { "Equal" };
    without_blanks(json!({
        "key": *rule.key,
        "operator": operator,
        "value": *rule.value,
        "effect": effect,
        "tolerationSeconds": toleration_seconds,
    }))
}

fn texts(names: &[Sym]) -> Value {
    names.iter().map(Sym::as_str).collect()
}

fn without_blanks(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && !value.as_array().is_some_and(Vec::is_empty));
    }
    object
}
