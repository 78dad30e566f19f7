//! The console: its API over HTTP, and its pages in a real browser.

mod access;
mod actions;
mod browser;
mod login;
mod screens;
mod secrecy;
#[path = "../../../examples/console/story.rs"]
mod story;

use reqwest::Method;
use reqwest::blocking::Client;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use crate::support::wait_until;
use crate::world::{Pipeline, Process, World};

/// Each token is its role's name.
const AUTH: &str = "console: { auth: { tokens: [
  { name: guest, role: viewer, token: viewer }, { name: support, role: operator, token: operator }, { name: platform, role: admin, token: admin }
] } }";
const API: &str = "/api/v1/pipelines/test";

struct Console {
    process: Process,
    /// Such as `http://127.0.0.1:1234`.
    origin: String,
    client: Client,
}

struct Answer {
    status: u16,
    headers: HeaderMap,
    body: String,
}

fn with_auth(pipeline: Pipeline) -> Pipeline {
    Pipeline {
        settings: AUTH,
        ..pipeline
    }
}

impl Console {
    /// Without a replica.
    fn start(world: &World, pipeline: &Pipeline) -> Self {
        Self::of(Process::start(&[
            "console",
            &world.write(pipeline),
            "--listen",
            "127.0.0.1:0",
            "--json",
        ]))
    }

    fn of(process: Process) -> Self {
        let client = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        Self {
            origin: format!("http://{}", process.listening("console")),
            client: client.build().unwrap(),
            process,
        }
    }

    fn send(&self, method: Method, path: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let mut request = self
            .client
            .request(method, format!("{}{path}", self.origin));
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        let response = request.body(body.to_owned()).send().unwrap();
        Answer {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.text().unwrap(),
        }
    }

    /// A path that starts with no slash is below the pipeline's API.
    fn call(&self, token: &str, method: Method, path: &str, body: &str) -> Answer {
        let path = if path.starts_with('/') {
            path.to_owned()
        } else {
            format!("{API}/{path}")
        };
        let authorization = format!("Bearer {token}");
        let headers = [
            ("authorization", &*authorization),
            ("content-type", "application/json"),
        ];
        self.send(method, &path, &headers, body)
    }

    fn get(&self, token: &str, path: &str) -> Answer {
        self.call(token, Method::GET, path, "")
    }

    fn post(&self, token: &str, path: &str, body: Value) -> Answer {
        self.call(token, Method::POST, path, &body.to_string())
    }

    /// The job, once it is in that state.
    #[track_caller]
    fn wait_for_job(&self, started: &Value, state: &str) -> Value {
        let mut job = json!(null);
        wait_until(&format!("the job is {state}"), || {
            job = self
                .get("admin", &format!("jobs/{}", started["job"]))
                .json();
            assert!(state == "failed" || job["state"] != "failed", "{job}");
            job["state"] == state
        });
        job
    }
}

impl Answer {
    #[track_caller]
    fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.body.parse().unwrap()
    }

    fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    fn assert_problem(&self, status: u16, part: &str) {
        assert_eq!(
            (self.status, self.header("content-type")),
            (status, "application/problem+json"),
            "{}",
            self.body
        );
        let problem: Value = self.body.parse().unwrap();
        assert_eq!(problem["status"], status);
        assert!(
            problem["detail"].as_str().unwrap().contains(part) && problem["fix"].is_string(),
            "{problem}"
        );
    }
}

fn decisions(world: &World) -> Vec<String> {
    world
        .db
        .rows("SELECT split_part(who, ' as ', 1), what FROM counterfoil.decision ORDER BY id")
}
