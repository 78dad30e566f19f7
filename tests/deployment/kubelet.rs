//! Stands in for a kubelet: runs a pod's containers as local processes, with the arguments,
//! variables and files that its specification gives them.
//!
//! Two things differ from a real pod. Mounts lie under a temporary folder, so their paths are
//! rewritten wherever they appear; and a loopback address of the pod's own replaces 0.0.0.0.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::http::call;
use crate::support::wait_until;
use crate::tools::{Objects, items, text};
use crate::world::Process;

pub struct Container {
    pub process: Process,
    spec: Value,
    address: String,
    _root: TempDir,
}

pub fn secret(name: &str, entries: &[(&str, &str)]) -> Value {
    let data: Value = entries
        .iter()
        .map(|&(key, value)| (key, STANDARD.encode(value)))
        .collect();
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name }, "data": data })
}

/// Starts every container of a pod or a pod template. `objects` holds its ConfigMaps and Secrets.
pub fn start(pod: &Value, objects: &Objects) -> Vec<Container> {
    items(&pod["spec"]["containers"])
        .iter()
        .map(|spec| Container::start(spec, pod, objects))
        .collect()
}

/// Runs the pod to its end, and returns what its failed containers said.
pub fn run(pod: &Value, objects: &Objects) -> Vec<String> {
    let ended = start(pod, objects).into_iter().map(Container::finish);
    ended
        .filter(|ended| ended.code != Some(0))
        .map(|ended| ended.stdout + &ended.stderr)
        .collect()
}

fn entries(objects: &Objects, kind: &str, name: &Value) -> Vec<(String, String)> {
    let decode = |value: &Value| match kind {
        "Secret" => String::from_utf8(STANDARD.decode(text(value)).unwrap()).unwrap(),
        _ => text(value).to_owned(),
    };
    objects.get(kind, text(name))["data"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| (key.clone(), decode(value)))
        .collect()
}

fn annotations(pod: &Value, volume: &Value) -> Vec<(String, String)> {
    let file = |item: &Value| {
        let key = text(&item["fieldRef"]["fieldPath"])
            .split('\'')
            .nth(1)
            .unwrap();
        (
            text(&item["path"]).to_owned(),
            text(&pod["metadata"]["annotations"][key]).to_owned(),
        )
    };
    items(&volume["items"]).iter().map(file).collect()
}

impl Container {
    fn start(spec: &Value, pod: &Value, objects: &Objects) -> Self {
        let root = TempDir::new().unwrap();
        let address = format!(
            "127.{}.{}.{}",
            fastrand::u8(1..),
            fastrand::u8(..),
            fastrand::u8(1..255)
        );
        let moved = |text: &str| {
            text.replace(
                "/etc/counterfoil/",
                &format!("{}/etc/counterfoil/", root.path().display()),
            )
        };
        for mount in items(&spec["volumeMounts"]) {
            let volume = items(&pod["spec"]["volumes"])
                .iter()
                .find(|volume| volume["name"] == mount["name"])
                .unwrap();
            let files = match (volume.get("secret"), volume.get("downwardAPI")) {
                (Some(secret), _) => entries(objects, "Secret", &secret["secretName"]),
                (_, Some(fields)) => annotations(pod, fields),
                _ => entries(objects, "ConfigMap", &volume["configMap"]["name"]),
            };
            let folder = root
                .path()
                .join(text(&mount["mountPath"]).trim_start_matches('/'));
            std::fs::create_dir_all(&folder).unwrap();
            files.iter().for_each(|(name, content)| {
                std::fs::write(folder.join(name), moved(content)).unwrap()
            });
        }

        let shared = items(&spec["envFrom"])
            .iter()
            .flat_map(|from| entries(objects, "Secret", &from["secretRef"]["name"]));
        let own = items(&spec["env"]).iter().map(|variable| {
            let value = variable.pointer("/valueFrom/secretKeyRef").map_or_else(
                || text(&variable["value"]).to_owned(),
                |from| {
                    entries(objects, "Secret", &from["name"])
                        .into_iter()
                        .find(|(key, _)| from["key"] == *key)
                        .unwrap()
                        .1
                },
            );
            (text(&variable["name"]).to_owned(), value)
        });
        let variables: Vec<_> = shared.chain(own).collect();
        let arguments: Vec<_> = items(&spec["args"])
            .iter()
            .map(|word| moved(text(word)).replace("0.0.0.0", &address))
            .collect();
        assert_eq!(
            spec.get("command"),
            None,
            "only the image's entry point is known here"
        );
        let process = Process::start_with(
            &arguments.iter().map(String::as_str).collect::<Vec<_>>(),
            &variables
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_str()))
                .collect::<Vec<_>>(),
        );
        Self {
            process,
            spec: spec.clone(),
            address,
            _root: root,
        }
    }

    /// `host:port` for a port's name.
    pub fn address(&self, port: &Value) -> String {
        let port = items(&self.spec["ports"])
            .iter()
            .find(|known| known["name"] == *port)
            .unwrap();
        format!("{}:{}", self.address, port["containerPort"])
    }

    /// `probe` is startup, liveness or readiness.
    pub fn passes(&self, probe: &str) -> bool {
        let get = &self.spec[format!("{probe}Probe")]["httpGet"];
        call(
            &self.address(&get["port"]),
            &format!("GET {}", text(&get["path"])),
            "",
        )
        .is_some_and(|(status, _)| status == 200)
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        wait_until("the probes pass", || {
            ["startup", "liveness", "readiness"]
                .iter()
                .all(|probe| self.passes(probe))
        });
    }

    #[track_caller]
    pub fn terminate(self) {
        self.process.signal("TERM");
        let ended = self.finish();
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    }

    pub fn finish(self) -> crate::world::Finished {
        self.process.finish()
    }
}
