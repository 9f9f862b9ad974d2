//! The alert rules and the dashboard in `deploy/`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use berth_harness::{Scratch, Tool, User, eventually, manifests, node, output_of, pod_group};
use serde_json::{Value, json};

use crate::cluster::{Cluster, members};

/// Prometheus adds these itself.
const FROM_PROMETHEUS: [&str; 3] = ["up", "job", "instance"];

async fn promtool(verb: &str, rules: &Path) -> Result<()> {
    output_of(Command::new(Tool::Promtool.path().await?).args([verb, "rules"]).arg(rules)).map(drop)
}

/// Every query of the alerts and of the dashboard.
fn queries() -> Result<Vec<String>> {
    fn collect(value: &Value, found: &mut Vec<String>) {
        found.extend(value["expr"].as_str().map(|query| query.replace("$__rate_interval", "1m")));
        let fields = value.as_object().into_iter().flat_map(|object| object.values());
        fields.chain(value.as_array().into_iter().flatten()).for_each(|inner| collect(inner, found));
    }
    let mut found = Vec::new();
    collect(&json!([manifests("alerts.yaml")?, manifests("dashboard.json")?]), &mut found);
    ensure!(found.len() > 10, "there are only {found:#?}");
    Ok(found)
}

#[tokio::test]
async fn every_query_is_valid_and_each_alert_fires_when_it_should() -> Result<()> {
    let rule = |(query, number): (String, usize)| json!({"record": format!("query_{number}"), "expr": query});
    let rules: Value = queries()?.into_iter().zip(0..).map(rule).collect();
    let files = Scratch::new()?;
    promtool(
        "check",
        &files.write("rules", json!({"groups": [{"name": "all", "rules": rules}]}).to_string())?,
    )
    .await?;
    promtool("test", &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/alerts_test.yaml")).await
}

/// Checks the metric before each `{`, the labels that it selects, and those that the query groups by.
fn check_names(query: &str, served: &str) -> Result<()> {
    let last_word = |text: &str| text.rsplit([' ', '(', '\n']).next().unwrap_or_default().to_owned();
    let lists =
        |open, close| query.split(open).skip(1).filter_map(move |rest| Some(rest.split_once(close)?.0));
    let metrics: Vec<_> = query.match_indices('{').map(|(at, _)| last_word(&query[..at])).collect();
    ensure!(!metrics.is_empty(), "it selects nothing");
    let mut series = BTreeSet::new();
    for metric in metrics.iter().filter(|metric| !FROM_PROMETHEUS.contains(&metric.as_str())) {
        let own: Vec<_> =
            served.lines().filter(|line| line.split(['{', ' ']).next() == Some(metric)).collect();
        ensure!(!own.is_empty(), "Berth serves no {metric}");
        series.extend(own);
    }
    for label in lists("{", '}').chain(lists("by (", ')')).flat_map(|list| list.split(", ")) {
        let (name, value) = label.split_once('=').unwrap_or((label, ""));
        let is_served = series.iter().any(|line| line.contains(&format!("{name}={value}")));
        ensure!(is_served || FROM_PROMETHEUS.contains(&name), "no series has {label}");
    }
    Ok(())
}

#[tokio::test]
async fn every_query_names_only_what_berth_serves() -> Result<()> {
    let cluster = Cluster::new().await?;
    cluster.add([node("n1")]).await?;
    let berth = cluster.start().await?;
    cluster.add([pod_group("job", 2)]).await?;
    cluster.add(members("job", 2, "1")).await?;
    cluster.gang_bound("job", 2).await?;

    let (queries, token) = (queries()?, cluster.plane().token(User::MetricsReader));
    let served = eventually("the metrics to have every name", || async {
        let (_, served) = berth.get("/metrics", Some(&token)).await?;
        queries.iter().try_for_each(|query| check_names(query, &served).context(query.clone()))?;
        Ok(served)
    })
    .await?;
    for wrong in ["scheduler_pending{}", r#"scheduler_pending_pods{queue="idle"}"#] {
        assert!(check_names(wrong, &served).is_err(), "{wrong}");
    }
    Ok(())
}
