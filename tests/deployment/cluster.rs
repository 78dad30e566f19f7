//! The chart on a real API server that enforces the restricted Pod Security level. There is no
//! controller and no kubelet, so the test runs the pods and reports how they ended.

use std::process::Command;

use openssl::rsa::Rsa;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::chart::{CLOUD, PRODUCTION};
use crate::kubelet::{self, Container, secret};
use crate::support::{port, wait_until};
use crate::tools::{CHART, Daemon, Objects, finish, items, succeeded, template, text};
use crate::world::{ADD, Finished, Pipeline, World, events};

pub struct Cluster {
    _servers: [Daemon; 2],
    folder: TempDir,
    pub url: String,
    pub token: String,
}

impl Cluster {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let port = port::reserve().port();
        let token = fastrand::u128(..).to_string();
        let [clients, peers] = [(); 2].map(|()| format!("http://{}", port::reserve()));
        let write =
            |name, content: &[u8]| std::fs::write(folder.path().join(name), content).unwrap();
        write(
            "accounts.key",
            &Rsa::generate(2048).unwrap().private_key_to_pem().unwrap(),
        );
        write(
            "tokens.csv",
            format!("{token},admin,1,system:masters").as_bytes(),
        );
        let server = json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority": "apiserver.crt" });
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{ "name": "test", "cluster": server }],
            "users": [{ "name": "test", "user": { "token": token } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test", "namespace": "hr" } }],
        });
        write("config", config.to_string().as_bytes());
        let daemon = |line: String| {
            let mut words = line.split_whitespace();
            Daemon::start(
                Command::new(words.next().unwrap())
                    .args(words)
                    .current_dir(&folder),
            )
        };
        let servers = [
            daemon(format!(
                "etcd --unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers}"
            )),
            daemon(format!(
                "kube-apiserver --etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
                 --secure-port={port} --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens.csv
                 --authorization-mode=RBAC --service-account-issuer=https://127.0.0.1:{port}
                 --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key"
            )),
        ];
        let cluster = Self {
            _servers: servers,
            folder,
            url: format!("https://127.0.0.1:{port}"),
            token,
        };
        wait_until("the API server is ready", || {
            cluster.run("kubectl", &["get", "--raw=/readyz"], "").code == Some(0)
        });
        let level: Value = ["enforce", "warn"]
            .map(|mode| (format!("pod-security.kubernetes.io/{mode}"), "restricted"))
            .into_iter()
            .collect();
        cluster
            .apply(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "hr", "labels": level } }));
        cluster.apply(&json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": "default" } }));
        cluster
    }

    /// They run until they are dropped. No controller watches the nodes, which send no heartbeats.
    pub fn start_controllers(&self) -> [Daemon; 2] {
        let start = |program, more: &[&str]| {
            let options = [
                "--kubeconfig=config",
                "--secure-port=0",
                "--leader-elect=false",
            ];
            Daemon::start(
                Command::new(program)
                    .args(options)
                    .args(more)
                    .current_dir(&self.folder),
            )
        };
        [
            start(
                "kube-controller-manager",
                &["--controllers=deployment,replicaset,job,disruption,garbagecollector"],
            ),
            start("kube-scheduler", &[]),
        ]
    }

    pub fn certificate(&self) -> Vec<u8> {
        std::fs::read(self.folder.path().join("apiserver.crt")).unwrap()
    }

    /// Knows of no other cluster, and leaves nothing in the user's home.
    pub fn run(&self, program: &str, arguments: &[&str], input: &str) -> Finished {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .env("HOME", self.folder.path());
        finish(
            command
                .env("KUBECONFIG", self.folder.path().join("config"))
                .args(arguments),
            input,
        )
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) {
        succeeded(self.run("kubectl", &["apply", "-f", "-"], &object.to_string()));
    }

    #[track_caller]
    pub fn objects(&self, kinds: &str) -> Objects {
        let list: Value = serde_json::from_str(&succeeded(self.run(
            "kubectl",
            &["get", kinds, "-o=json"],
            "",
        )))
        .unwrap();
        Objects(items(&list["items"]).to_vec())
    }

    /// Whether a pod of this template would be let in, which is what a controller would find.
    fn admit(&self, template: &Value) -> Finished {
        let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "trial" }, "spec": template["spec"] });
        self.run(
            "kubectl",
            &[
                "create",
                "--dry-run=server",
                "--warnings-as-errors",
                "-f",
                "-",
            ],
            &pod.to_string(),
        )
    }

    /// Runs Helm, and meanwhile its hooks. Returns also what their failed containers said.
    fn helm(&self, arguments: &[&str], values: &str) -> (Finished, String) {
        std::thread::scope(|scope| {
            let helm = scope.spawn(|| self.run("helm", arguments, values));
            let mut said = String::new();
            wait_until("Helm has finished", || {
                for hook in self.objects("jobs,pods").0 {
                    if hook["status"]["startTime"].is_null() {
                        said += &self.run_hook(&hook);
                    }
                }
                helm.is_finished()
            });
            (helm.join().unwrap(), said)
        })
    }

    fn run_hook(&self, hook: &Value) -> String {
        let pod = hook.pointer("/spec/template").unwrap_or(hook);
        succeeded(self.admit(pod));
        let failures = kubelet::run(pod, &self.objects("configmaps,secrets"));
        let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
        let met = |types: [&str; 2]| types.map(|name| json!({ "type": name, "status": "True" }));
        let mut status = match (text(&hook["kind"]), failures.is_empty()) {
            ("Job", true) => {
                json!({ "succeeded": 1, "completionTime": now, "conditions": met(["SuccessCriteriaMet", "Complete"]) })
            }
            ("Job", false) => {
                json!({ "failed": 1, "conditions": met(["FailureTarget", "Failed"]) })
            }
            (_, has_passed) => json!({ "phase": if has_passed { "Succeeded" } else { "Failed" } }),
        };
        status["startTime"] = now.into();
        let patch = json!({ "status": status }).to_string();
        let name = text(&hook["metadata"]["name"]);
        succeeded(self.run(
            "kubectl",
            &[
                "patch",
                text(&hook["kind"]),
                name,
                "--subresource=status",
                "--type=merge",
                "-p",
                &patch,
            ],
            "",
        ));
        failures.concat()
    }

    /// Starts a replica as the cluster now has it, and returns it with its template.
    fn replica(&self) -> (Container, Value) {
        let objects = self.objects("deployments,configmaps,secrets");
        succeeded(self.admit(objects.replica()));
        let replica = kubelet::start(objects.replica(), &objects).remove(0);
        replica.wait_until_ready();
        (replica, objects.replica().clone())
    }
}

/// A role that may use what the superuser creates, and create nothing.
struct Role(String);

impl Role {
    fn new(world: &World) -> Self {
        let name = format!("{}_replica", world.db.name);
        world.db.run(&format!(
            "CREATE ROLE {name} LOGIN PASSWORD 'hunter2';
             GRANT ALL ON total TO {name};
             ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {name};
             ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO {name};
             ALTER DEFAULT PRIVILEGES GRANT USAGE ON SEQUENCES TO {name}"
        ));
        Self(name)
    }

    fn remove(self, world: &World) {
        world
            .db
            .run(&format!("DROP OWNED BY {0}; DROP ROLE {0}", self.0));
    }
}

#[test]
#[ignore = "starts servers"]
fn it_installs_upgrades_rolls_back_and_applies_events_throughout() {
    let cluster = Cluster::start();
    let world = World::new(2);
    let (bare, _) = cluster.helm(&["install", "bare", CHART], "");
    assert!(succeeded(bare).contains("`pipelines` is empty"));

    let role = Role::new(&world);
    cluster.apply(&secret(
        "replica",
        &[(
            "url",
            &format!("{}&user={}&password=hunter2", world.db.url, role.0),
        )],
    ));
    cluster.apply(&secret("owner", &[("url", &world.db.url)]));
    let deploy = |handlers: &str, migrates_as: &str| {
        let file = world.write(&Pipeline {
            url: "${DATABASE_URL}".into(),
            ..world.pipeline(handlers)
        });
        let values = json!({
            "pipelines": { "pay": std::fs::read_to_string(file).unwrap() },
            "database": { "existingSecret": "replica" },
            "migration": { "enabled": true, "database": { "existingSecret": migrates_as } },
        });
        cluster.helm(
            &["upgrade", "--install", "pay", CHART, "-f", "-"],
            &values.to_string(),
        )
    };
    let applies = |ids, total| {
        let (replica, template) = cluster.replica();
        world.topic.spread(events(ids));
        world.wait_for_total(total);
        replica.terminate();
        template
    };

    let (refused, why) = deploy(ADD, "replica");
    assert!(
        refused.code == Some(1) && why.contains("42501"),
        "{}{why}",
        refused.stderr
    );
    assert!(cluster.objects("deployments").0.is_empty());
    assert!(
        succeeded(deploy(ADD, "owner").0)
            .contains("exec deployment/pay-counterfoil -- counterfoil status")
    );
    let installed = applies(0..10, 10);
    succeeded(deploy(&ADD.replace("$.amount", "{ const: 100 }"), "owner").0);
    let upgraded = applies(10..20, 1010);
    succeeded(cluster.helm(&["rollback", "pay"], "").0);
    assert_eq!(applies(20..30, 1020), installed);
    assert_ne!(upgraded, installed);

    assert!(succeeded(cluster.helm(&["test", "pay"], "").0).contains("Succeeded"));
    world
        .db
        .run(&format!("REVOKE ALL ON total FROM {}", role.0));
    let (failed, why) = cluster.helm(&["test", "pay"], "");
    assert!(
        failed.code == Some(1) && why.contains("permission denied"),
        "{}{why}",
        failed.stderr
    );
    role.remove(&world);

    // Everything that needs no operator, with unknown fields refused.
    let whole = succeeded(template(
        PRODUCTION,
        &[
            "--set=serviceMonitor.enabled=false,prometheusRule.enabled=false,fullnameOverride=whole,serviceAccount.create=false",
        ],
    ));
    let strictly = [
        "create",
        "--dry-run=server",
        "--validate=strict",
        "--warnings-as-errors",
        "-f",
        "-",
    ];
    succeeded(cluster.run("kubectl", &strictly, &whole));
    let in_cloud = succeeded(template(
        CLOUD,
        &["--set=fullnameOverride=cloud", "--skip-tests"],
    ));
    succeeded(cluster.run("kubectl", &strictly, &in_cloud));
    let mut privileged = installed;
    privileged["spec"]["securityContext"]["runAsNonRoot"] = false.into();
    cluster
        .admit(&privileged)
        .assert_fails(1, &["forbidden: violates PodSecurity"]);
}
