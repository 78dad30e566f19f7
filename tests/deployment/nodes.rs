//! Nodes for a real scheduler. It runs the pods that are bound to them, and reports as a kubelet would.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use reqwest::blocking::Client;
use reqwest::{Certificate, Method};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::kubelet::{self, Container};
use crate::tools::{Objects, items, text};

const NAMESPACE: &str = "/api/v1/namespaces/hr";
const LOOK_EVERY: Duration = Duration::from_millis(200);
const RESTART_AFTER: Duration = Duration::from_secs(5);

/// They stop, with their pods, when this is dropped.
pub struct Nodes {
    is_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

struct Api {
    client: Client,
    url: String,
    token: String,
}

struct Pod {
    containers: Vec<Container>,
    started: Instant,
    is_stopping: bool,
}

impl Nodes {
    pub fn start(cluster: &Cluster, names: &[&str]) -> Self {
        let trusted = Certificate::from_pem_bundle(&cluster.certificate()).unwrap();
        let api = Api {
            client: Client::builder()
                .tls_certs_only(trusted)
                .no_proxy()
                .build()
                .unwrap(),
            url: cluster.url.clone(),
            token: cluster.token.clone(),
        };
        names.iter().for_each(|name| api.register(name));
        let is_over = Arc::new(AtomicBool::new(false));
        let shared = is_over.clone();
        let thread = std::thread::spawn(move || {
            let mut running = HashMap::new();
            while !shared.load(Ordering::Relaxed) {
                let pods = api.list("pods", "Pod");
                let bound = pods
                    .iter()
                    .filter(|pod| pod["spec"]["nodeName"].is_string());
                bound.for_each(|pod| tend(&api, pod, &mut running));
                std::thread::sleep(LOOK_EVERY);
            }
        });
        Self {
            is_over,
            thread: Some(thread),
        }
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

impl Api {
    fn call(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let kind = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = self
            .client
            .request(method, format!("{}{path}", self.url))
            .bearer_auth(&self.token);
        let request = request
            .header("content-type", kind)
            .body(body.map(|body| body.to_string()).unwrap_or_default());
        serde_json::from_slice(&request.send().unwrap().bytes().unwrap()).unwrap()
    }

    fn list(&self, resource: &str, kind: &str) -> Vec<Value> {
        let list = self.call(Method::GET, &format!("{NAMESPACE}/{resource}"), None);
        let mut objects = items(&list["items"]).to_vec();
        objects
            .iter_mut()
            .for_each(|object| object["kind"] = kind.into());
        objects
    }

    fn register(&self, name: &str) {
        let room = json!({ "cpu": "4", "memory": "8Gi", "pods": "20" });
        let node = json!({
            "metadata": { "name": name, "labels": { "kubernetes.io/hostname": name, "topology.kubernetes.io/zone": name } },
            "status": { "capacity": room, "allocatable": room, "conditions": [{ "type": "Ready", "status": "True" }] },
        });
        self.call(Method::POST, "/api/v1/nodes", Some(node));
        // A new node is tainted as not ready.
        self.call(
            Method::PATCH,
            &format!("/api/v1/nodes/{name}"),
            Some(json!({ "spec": { "taints": null } })),
        );
    }

    fn start(&self, pod: &Value) -> Pod {
        let objects = [
            self.list("configmaps", "ConfigMap"),
            self.list("secrets", "Secret"),
        ];
        Pod {
            containers: kubelet::start(pod, &Objects(objects.concat())),
            started: Instant::now(),
            is_stopping: false,
        }
    }

    fn report(&self, pod: &Value, phase: &str, is_ready: bool) {
        let status = &pod["status"];
        let ready = if is_ready { "True" } else { "False" };
        let (known, mut conditions): (Vec<Value>, Vec<Value>) = items(&status["conditions"])
            .iter()
            .cloned()
            .partition(|own| own["type"] == "Ready");
        if status["phase"] != phase || known.first().is_none_or(|own| own["status"] != ready) {
            let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
            conditions.push(json!({ "type": "Ready", "status": ready, "lastTransitionTime": now }));
            let status = json!({ "status": { "phase": phase, "conditions": conditions } });
            self.call(
                Method::PATCH,
                &format!("{}/status", path_of(pod)),
                Some(status),
            );
        }
    }
}

fn path_of(pod: &Value) -> String {
    format!("{NAMESPACE}/pods/{}", text(&pod["metadata"]["name"]))
}

/// Takes one step towards what the pod should be.
fn tend(api: &Api, spec: &Value, running: &mut HashMap<String, Pod>) {
    let id = text(&spec["metadata"]["uid"]).to_owned();
    let is_deleted = spec["metadata"]["deletionTimestamp"].is_string();
    let Some(mut pod) = running.remove(&id) else {
        if is_deleted {
            api.call(
                Method::DELETE,
                &format!("{}?gracePeriodSeconds=0", path_of(spec)),
                None,
            );
        } else if matches!(text(&spec["status"]["phase"]), "Pending" | "Running") {
            running.insert(id, api.start(spec));
        }
        return;
    };
    let has_ended = pod.containers.iter_mut().all(|own| own.process.has_ended());
    if has_ended && (is_deleted || spec["spec"]["restartPolicy"] == "Never") {
        let has_succeeded = pod
            .containers
            .into_iter()
            .all(|own| own.finish().code == Some(0));
        return api.report(
            spec,
            if has_succeeded { "Succeeded" } else { "Failed" },
            false,
        );
    }
    if is_deleted && !std::mem::replace(&mut pod.is_stopping, true) {
        pod.containers
            .iter()
            .for_each(|own| own.process.signal("TERM"));
    }
    let is_probed = spec["spec"]["restartPolicy"] == "Always";
    let is_ready =
        is_probed && !has_ended && pod.containers.iter().all(|own| own.passes("readiness"));
    api.report(spec, "Running", is_ready);
    if !has_ended || pod.started.elapsed() < RESTART_AFTER {
        running.insert(id, pod);
    }
}
