//! Keeps the API server's contents equal to a [`World`](crate::world::World).

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use berth_harness::{Api, eventually, namespace, path_of, pod};
use serde_json::{Value, json};

use crate::answer::{Answer, ask};
use crate::barrier::SENTINEL;
use crate::generate::{self, NAMESPACES};
use crate::world::{Verb, Write};

const NODES: &str = "/api/v1/nodes";

/// The API group and plural of each namespaced kind in use.
const COLLECTIONS: [(&str, &str); 5] = [
    ("/api/v1", "pods"),
    ("/api/v1", "services"),
    ("/api/v1", "replicationcontrollers"),
    ("/apis/apps/v1", "replicasets"),
    ("/apis/apps/v1", "statefulsets"),
];

/// Creates what all clusters share.
pub async fn prepare(api: &Api) -> Result<()> {
    api.create_all(namespaces().map(namespace)).await?;
    for class in generate::pod::classes() {
        api.create(class.clone()).await?;
        // Admission reads classes from a cache of its own.
        let field = if class["kind"] == "PriorityClass" { "priorityClassName" } else { "runtimeClassName" };
        let user = pod("").set("metadata.generateName", "user-").insert(
            "spec",
            field,
            class["metadata"]["name"].clone(),
        );
        eventually("a class to be usable", || api.create(user.clone().namespace(SENTINEL))).await?;
    }
    Ok(())
}

/// Removes all but what [`prepare`] made.
pub async fn clear(api: &Api) -> Result<()> {
    for namespace in namespaces() {
        for (group, plural) in COLLECTIONS {
            api.delete(&format!("{group}/namespaces/{namespace}/{plural}")).await?;
        }
    }
    api.delete(NODES).await
}

/// Every object that scheduling reads.
pub async fn objects(api: &Api) -> Result<Vec<Value>> {
    let mut objects = [api.list("/api/v1/namespaces").await?, api.list(NODES).await?].concat();
    for (group, plural) in COLLECTIONS {
        objects.extend(api.list(&format!("{group}/{plural}")).await?);
    }
    Ok(objects)
}

/// Makes the writes, and returns the kinds that changed. `oracle` is the profile that refuses stranded pods.
pub async fn apply(api: &Api, oracle: &str, writes: &[Write]) -> Result<BTreeSet<String>> {
    let mut kinds = BTreeSet::new();
    for Write { object, verb } in writes {
        write(api, oracle, object, verb).await.with_context(|| format!("{verb:?} on {object}"))?;
        kinds.extend(object["kind"].as_str().map(str::to_owned));
    }
    Ok(kinds)
}

async fn write(api: &Api, oracle: &str, object: &Value, verb: &Verb) -> Result<()> {
    let path = path_of(object)?;
    match verb {
        Verb::Create => _ = api.create(object.clone()).await?,
        Verb::Patch(patch) => _ = api.patch(&path, patch.clone()).await?,
        Verb::PatchStatus(status) => {
            _ = api.patch(&format!("{path}/status"), json!({"status": status})).await?
        }
        Verb::Delete => api.delete(&path).await?,
        Verb::Terminate => api.terminate(&path).await?,
        Verb::Strand => {
            ensure!(matches!(ask(api, oracle, object).await?, Answer::Refused(_)), "it was not refused")
        }
    }
    Ok(())
}

fn namespaces() -> impl Iterator<Item = &'static str> {
    NAMESPACES.into_iter().chain([SENTINEL])
}
