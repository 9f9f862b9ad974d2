//! Protobuf and JSON from the real API server decode to the same model.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_framework::{Needs, Node, Pod, protobuf::ListReader};
use berth_harness::{Api, ControlPlane, pod};
use http::{Request, header::ACCEPT};
use kube::client::Body;
use serde_json::{Value, json};

use crate::{cluster, generate::Dice, world::Verb, world::World};

#[tokio::test]
async fn protobuf_and_json_decode_to_the_same_model() -> Result<()> {
    let plane = ControlPlane::start().await?;
    let (api, needs) = (plane.api(), Needs { annotations: vec!["note".into()], ..Needs::default() });
    cluster::prepare(api).await?;
    for seed in 1..=4 {
        cluster::clear(api).await?;
        let mut world = World::new(Dice::new(seed));
        (0..60).for_each(|_| world.change());
        let mut writes = world.take_writes();
        for write in writes.iter_mut().filter(|write| matches!(write.verb, Verb::Strand)) {
            write.verb = Verb::Create;
        }
        cluster::apply(api, "", &writes).await?;
        for _ in 0..40 {
            api.create(world.probe(1).0).await?;
        }
        if seed == 1 {
            create_what_the_generator_lacks(api).await?;
        }
        compare(api, "/api/v1/pods", |json| Pod::from_json(json, &needs)).await?;
        compare(api, "/api/v1/nodes", |json| Node::from_json(json, &needs)).await?;
    }
    Ok(())
}

async fn compare<T: PartialEq + std::fmt::Debug>(
    api: &Api,
    path: &str,
    decode: impl Fn(&str) -> serde_json::Result<T>,
) -> Result<()> {
    let request =
        Request::get(path).header(ACCEPT, "application/vnd.kubernetes.protobuf").body(Body::empty())?;
    let protobuf = api.client().send(request).await?.into_body().collect_bytes().await?;
    let (mut reader, mut input) = (ListReader::default(), &protobuf[..]);
    let slim: Vec<_> = std::iter::from_fn(|| reader.next_part(&mut input)).skip(1).collect();
    assert!(reader.is_done() && !slim.is_empty());
    let whole = api.list(path).await?;
    assert_eq!(slim.len(), whole.len());
    for (slim, whole) in slim.iter().zip(whole) {
        assert_eq!(decode(slim)?, decode(&whole.to_string())?);
    }
    Ok(())
}

async fn create_what_the_generator_lacks(api: &Api) -> Result<()> {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let sources: BTreeMap<String, Value> = serde_json::from_value(json!({
        "persistentVolumeClaim": {"claimName": "data"},
        "ephemeral": {"volumeClaimTemplate": {"spec": claim}},
        "awsElasticBlockStore": {"volumeID": "aws://a/vol-1", "readOnly": true},
        "azureDisk": {"diskName": "d", "diskURI": "https://example.com/d.vhd", "readOnly": true},
        "cinder": {"volumeID": "c", "readOnly": true},
        "gcePersistentDisk": {"pdName": "g", "readOnly": true},
        "iscsi": {"targetPortal": "192.0.2.1", "iqn": "iqn.2001-04.com.example:disk", "lun": 1, "readOnly": true},
        "portworxVolume": {"volumeID": "p", "readOnly": true},
        "rbd": {"monitors": ["a", "b"], "image": "i", "pool": "fast", "readOnly": true},
    }))?;
    let volumes = sources.iter().map(|(kind, source)| json!({"name": kind.to_lowercase(), kind: source}));
    let claims = json!([{"name": "a", "resourceClaimName": "one"}, {"name": "b", "resourceClaimTemplateName": "many"}]);
    let rare =
        (pod("rare").set("spec.volumes", volumes.collect::<Value>()).set("spec.resourceClaims", claims))
            .insert("metadata.annotations", "note", "\"é\"\n")
            .set("spec.hostUsers", false);
    api.create(rare).await?;
    api.create(pod("gated").push("spec.schedulingGates", json!({"name": "quota"}))).await?;
    let status = json!({"status": {
        "phase": "Running",
        "startTime": "2030-01-01T00:00:00Z",
        "nominatedNodeName": "somewhere",
        "resourceClaimStatuses": [{"name": "b", "resourceClaimName": "made"}],
        "conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}],
    }});
    api.patch("/api/v1/namespaces/default/pods/rare/status", status).await.map(drop)
}
