//! Which plugins run at each point, and in what order. The outcome is kube-scheduler's, but for QueueSort.

use super::{
    DefaultPlugin,
    file::{Plugin, PluginSet},
};

/// The QueueSorts that come with Berth, from the most to the least specific.
const SHIPPED_QUEUE_SORTS: [&str; 3] = ["QOSSort", "Coscheduling", "PrioritySort"];

/// The defaults that `set` leaves on, then its additions. A default that it names keeps its position.
pub fn multi_point(defaults: &[DefaultPlugin], set: &PluginSet) -> Vec<Plugin> {
    let mut merged: Vec<_> = defaults
        .iter()
        .filter(|default| !set.disables(default.name))
        .map(|default| Plugin { name: default.name.into(), weight: Some(default.weight) })
        .collect();
    for plugin in set.enabled() {
        match merged.iter_mut().find(|default| default.name == plugin.name) {
            Some(default) => default.clone_from(plugin),
            None => merged.push(plugin.clone()),
        }
    }
    merged
}

/// One point's plugins, given those from `multiPoint` that implement it. Those named in both places lead,
/// and those named at this point alone come last.
pub fn point<'a>(offered: impl IntoIterator<Item = &'a Plugin>, set: &'a PluginSet) -> Vec<&'a Plugin> {
    let inherited: Vec<_> = offered.into_iter().filter(|plugin| !set.disables(&plugin.name)).collect();
    let (overrides, additions): (Vec<_>, Vec<_>) =
        set.enabled().iter().partition(|plugin| inherited.iter().any(|other| other.name == plugin.name));
    let untouched =
        inherited.into_iter().filter(|plugin| set.enabled().iter().all(|other| other.name != plugin.name));
    overrides.into_iter().chain(untouched).chain(additions).collect()
}

/// The QueueSort in force. kube-scheduler refuses a second candidate, but gangs do not depend on
/// Coscheduling's order here, so the most specific one can win.
pub fn queue_sort<'a>(candidates: &[&'a Plugin], set: &'a PluginSet) -> Option<&'a Plugin> {
    // A third party's has no position, and `None` sorts first.
    let rank = |plugin: &&Plugin| SHIPPED_QUEUE_SORTS.iter().position(|name| *name == plugin.name);
    set.enabled().first().or_else(|| candidates.iter().copied().min_by_key(rank))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// From words like `A:3 -B -*`: a weight follows a colon, and a minus disables.
    fn set(words: &str) -> PluginSet {
        let entry = |word: &str| match word.split_once(':') {
            Some((name, weight)) => json!({"name": name, "weight": weight.parse::<i32>().unwrap()}),
            None => json!({"name": word}),
        };
        let enabled: Value =
            words.split_whitespace().filter(|word| !word.starts_with('-')).map(entry).collect();
        let disabled: Value =
            words.split_whitespace().filter_map(|word| word.strip_prefix('-')).map(entry).collect();
        serde_json::from_value(json!({"enabled": enabled, "disabled": disabled})).unwrap()
    }

    #[test]
    fn lists_merge_in_order_with_their_weights() {
        let defaults = [("A", 3), ("B", 2), ("C", 0)].map(|(name, weight)| DefaultPlugin { name, weight });
        for (case, everywhere, here, expected) in [
            ("defaults", "", "", "A:3 B:2 C:1"),
            ("an addition comes last", "X:5", "", "A:3 B:2 C:1 X:5"),
            ("an override keeps its position", "X B:7", "", "A:3 B:7 C:1 X:1"),
            ("an override drops the default weight", "A", "", "A:1 B:2 C:1"),
            ("disabled", "-B", "", "A:3 C:1"),
            ("disabled and enabled moves to the end", "-A A:4", "", "B:2 C:1 A:4"),
            ("a star clears the defaults", "-* C A", "", "C:1 A:1"),
            ("a point's overrides lead, in its order", "", "X C:4 B:5", "C:4 B:5 A:3 X:1"),
            ("a point's weight wins, even unset", "A:9", "A", "A:1 B:2 C:1"),
            ("a point disables what multiPoint adds", "X", "-X -A", "B:2 C:1"),
            ("disabled and enabled at a point moves to the end", "", "-A A:6", "B:2 C:1 A:6"),
            ("a star at a point leaves its own list", "X", "-* Y B", "Y:1 B:1"),
            ("a point brings back what multiPoint disabled", "-A", "A", "B:2 C:1 A:1"),
        ] {
            let (offered, here) = (multi_point(&defaults, &set(everywhere)), set(here));
            let merged: Vec<_> = point(&offered, &here)
                .iter()
                .map(|it| format!("{}:{}", it.name, it.score_weight()))
                .collect();
            assert_eq!(merged.join(" "), expected, "{case}");
        }
    }

    #[test]
    fn the_named_or_else_the_most_specific_queue_sort_is_in_force() {
        for (offered, here, expected) in [
            ("PrioritySort", "", Some("PrioritySort")),
            ("PrioritySort Coscheduling", "", Some("Coscheduling")),
            ("PrioritySort Coscheduling QOSSort", "", Some("QOSSort")),
            ("QOSSort Mine Yours", "", Some("Mine")),
            ("PrioritySort QOSSort Mine", "PrioritySort", Some("PrioritySort")),
            ("PrioritySort Coscheduling", "-Coscheduling", Some("PrioritySort")),
            ("PrioritySort", "-*", None),
        ] {
            let (offered, here) = (set(offered), set(here));
            let chosen = queue_sort(&point(offered.enabled(), &here), &here);
            assert_eq!(chosen.map(|plugin| plugin.name.as_str()), expected);
        }
    }
}
