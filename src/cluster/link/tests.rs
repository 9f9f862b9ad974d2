use std::{future::pending, thread};

use berth_framework::{Cache, Hooks, NoArgs, Plugin, Pod, PreEnqueue};
use berth_harness::{eventually, pod};
use kube::client::Body;
use serde_json::{Value, json};

use super::*;
use crate::{Command, config::Config, engine::Backoff, engine::Settings};

/// Hangs for as long as the test keeps the other end of a channel.
struct Stuck(flume::Receiver<()>);

impl Plugin for Stuck {
    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.pre_enqueue()
    }
}

impl PreEnqueue for Stuck {
    fn pre_enqueue(&self, _: &Pod, _: &Cache) -> Result<(), String> {
        self.0.iter().for_each(drop);
        Err("held".into())
    }
}

/// Of a cluster that has one pod, and in which nothing ever happens.
fn client() -> Client {
    let answer = |request: http::Request<Body>| async move {
        if request.uri().query().is_some_and(|query| query.contains("watch")) {
            pending::<()>().await;
        }
        let items = Vec::from_iter(request.uri().path().ends_with("/pods").then(|| Value::from(pod("p"))));
        let list = json!({"metadata": {"resourceVersion": "1"}, "items": items});
        anyhow::Ok(http::Response::new(Body::from(serde_json::to_vec(&list)?)))
    };
    Client::new(tower::service_fn(answer), "default")
}

fn engine(host: &Host, release: flume::Receiver<()>) -> anyhow::Result<Engine> {
    let text = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, \
                profiles: [plugins: {preEnqueue: {enabled: [name: Stuck]}}]}";
    let command = Command::new().with_plugin("Stuck", move |NoArgs {}, _| Ok(Stuck(release.clone())));
    let profiles = command.profiles(&Config::parse("", text)?, host)?;
    let backoff = Backoff { initial: Duration::ZERO, max: Duration::ZERO };
    let settings = Settings { backoff, seed: 1, takes_every_pod: false };
    Ok(Engine::new(profiles, host.clone(), settings, Box::new(()), Instant::now()))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_engine_that_is_stuck_in_a_plugin_hangs_and_an_idle_one_does_not() -> anyhow::Result<()> {
    let ((hold, release), host, health) = (flume::bounded(0), Host::new(None), Health::default());
    let vitals = Vitals::new(&prometheus::Registry::new(), "")?;
    let link = Link::open(&client(), &host, &Fence::default(), &health, &vitals, Pace::default());
    let (stop, runtime) = (link.to_engine.clone(), tokio::runtime::Handle::current());
    let running = thread::spawn(move || runtime.block_on(link.run(engine(&host, release)?, None, |_| ())));
    let would_hang = || health.hang(Instant::now() + Duration::from_secs(3600)).is_some();

    hold.send_async(()).await?;
    assert!(would_hang());
    drop(hold);
    eventually("the engine to be idle", || async {
        ensure!(!would_hang(), "it is busy");
        Ok(())
    })
    .await?;
    stop.send(Change::Stop).ok();
    running.join().unwrap()
}
