//! Random but valid API objects. They draw on one small vocabulary, so that rules often meet their subjects.

pub mod crowded;
mod dice;
pub mod node;
mod node_rules;
pub mod owner;
pub mod pod;
mod pod_rules;
pub mod profile;
pub mod resources;

use serde_json::{Value, json};

pub use dice::Dice;

pub const NAMESPACES: [&str; 3] = ["red", "green", "blue"];

const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const RACK: &str = "example.com/rack";

const GPU: &str = "example.com/gpu";
const FPGA: &str = "vendor.test/fpga";
const HUGEPAGES: &str = "hugepages-2Mi";
const STORAGE: &str = "ephemeral-storage";

/// A label's key and the values that it takes.
type Label = (&'static str, &'static [&'static str]);

const NAMESPACE_LABELS: [Label; 2] = [("team", &["ml", "shop"]), ("env", &["prod", "test"])];

/// Gives each label with the same chance. A null stands for an absent one, which a merge patch then removes.
fn labels(dice: &mut Dice, percent: u32, vocabulary: &[Label]) -> Value {
    vocabulary.iter().map(|(key, values)| (*key, dice.maybe_pick(percent, values))).collect()
}

pub fn namespace_labels(dice: &mut Dice) -> Value {
    labels(dice, 75, &NAMESPACE_LABELS)
}

/// One entry of `matchExpressions`.
fn expression(dice: &mut Dice, vocabulary: &[Label]) -> Value {
    let (key, values) = dice.pick(vocabulary);
    let operator = dice.pick(&["In", "In", "In", "NotIn", "NotIn", "Exists", "Exists", "DoesNotExist"]);
    let values = operator.ends_with("In").then(|| dice.several(1..=3, values));
    json!({"key": key, "operator": operator, "values": values})
}

/// Drops the nulls that stand for absent fields: in a map, the API server would read them as empty values.
pub fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, v)| !v.is_null()).map(|(k, v)| (k, without_nulls(v))).collect()
        }
        Value::Array(items) => items.into_iter().filter(|v| !v.is_null()).map(without_nulls).collect(),
        other => other,
    }
}
