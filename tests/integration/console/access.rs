//! No one gets in where they do not belong.

use reqwest::Method;
use serde_json::{Value, json};

use super::{API, AUTH, Console, decisions, with_auth};
use crate::support::wait_until;
use crate::world::{KEEP, Pipeline, Process, World, run};

const ROLES: [&str; 3] = ["viewer", "operator", "admin"];
const PAGES: [&str; 9] = [
    "/",
    "/p/test",
    "/p/test/picture",
    "/p/test/failures",
    "/p/test/failures/1",
    "/p/test/search?q=1",
    "/p/test/jobs",
    "/p/test/jobs/1",
    "/p/test/record",
];

fn least_role(method: &str, path: &str) -> &'static str {
    match (method, path.rsplit('/').next().unwrap()) {
        ("get", "payload")
        | ("post", "retry" | "discard" | "correct" | "pause" | "resume" | "cancel") => "operator",
        ("get", _) => "viewer",
        _ => "admin",
    }
}

fn with_a_failure() -> (World, Pipeline) {
    let world = World::new(1);
    let pipeline = with_auth(world.pipeline(KEEP));
    world.send(&[json!({ "id": 1, "key": 1, "version": 1, "amount": -1 })]);
    world.drain(&pipeline);
    (world, pipeline)
}

fn references(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| references(item, found)),
        Value::Object(members) => {
            found.extend(
                members
                    .get("$ref")
                    .and_then(Value::as_str)
                    .map(str::to_owned),
            );
            members
                .values()
                .for_each(|member| references(member, found));
        }
        _ => {}
    }
}

#[test]
fn every_route_of_the_document_needs_its_role() {
    let (world, pipeline) = with_a_failure();
    let console = Console::start(&world, &pipeline);
    let document = console
        .send(Method::GET, "/api/v1/openapi.json", &[], "")
        .json();
    let mut found = Vec::new();
    references(&document, &mut found);
    for reference in found {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference}");
    }

    let mut operations = 0;
    for (template, item) in document["paths"].as_object().unwrap() {
        let path = template.replace("{pipeline}", "test").replace("{id}", "1");
        for (name, operation) in item
            .as_object()
            .unwrap()
            .iter()
            .filter(|(name, _)| *name != "parameters")
        {
            println!("{name} {path}");
            operations += 1;
            let method: Method = name.to_uppercase().parse().unwrap();
            let least = least_role(name, &path);
            assert_eq!(operation["security"], json!([{ "token": [least] }]));
            console
                .send(method.clone(), &path, &[], "{}")
                .assert_problem(401, "not signed in");
            for token in ["", "admi", "adminx"] {
                console
                    .call(token, method.clone(), &path, "{}")
                    .assert_problem(401, "not signed in");
            }
            let (refused, allowed) =
                ROLES.split_at(ROLES.iter().position(|role| *role == least).unwrap());
            let before = decisions(&world);
            for role in refused {
                console
                    .call(role, method.clone(), &path, "{}")
                    .assert_problem(403, least);
            }
            assert_eq!(decisions(&world), before);
            for role in allowed {
                let answer = console.call(role, method.clone(), &path, "{}");
                assert!(
                    [200, 400, 404, 422].contains(&answer.status),
                    "{role}: {}",
                    answer.body
                );
                assert!(!answer.body.contains("nothing at this address"));
            }
        }
    }
    assert_eq!(operations, 23);

    for page in PAGES {
        let answer = console.send(Method::GET, page, &[], "");
        assert!(
            answer.status == 303 && answer.header("location").starts_with("/login?next=%2F"),
            "{page}"
        );
        let policy = console
            .get("viewer", page)
            .header("content-security-policy")
            .to_owned();
        assert!(
            policy.starts_with("default-src 'none'; script-src 'self';")
                && !policy.contains("unsafe")
        );
    }
}

#[test]
fn a_bad_request_gets_a_problem() {
    let (world, pipeline) = with_a_failure();
    let console = Console::start(&world, &pipeline);
    for (path, status, part) in [
        ("/api/v1/nothing", 404, "nothing at this address"),
        ("/api/v1/pipelines/other/health", 404, "no such pipeline"),
        ("pause", 405, "method"),
        ("failures/one", 400, "one"),
        ("failures/7", 404, "no failure 7"),
        ("failures?cursor=x", 400, "cannot be read"),
        ("failures?state=gone", 400, "gone"),
        ("failures?cause=x", 400, "no such cause"),
        ("failures?handler=kep", 400, "no handler `kep`"),
        ("failures?q=%00", 400, "NUL"),
        ("activity?range=1y", 400, "1y"),
    ] {
        console.get("admin", path).assert_problem(status, part);
    }
    for (body, status, part) in [
        (json!({}), 400, "which failures"),
        (json!({ "all": true, "ids": [1] }), 400, "which failures"),
        (
            json!({ "all": true, "filter": { "handlr": "x" } }),
            422,
            "handlr",
        ),
        (json!({ "all": true, "dryrun": true }), 422, "dryrun"),
        (json!({ "all": true, "rate": 0 }), 422, "rate"),
        (json!({ "ids": [7] }), 409, "with the id 7"),
        (
            json!({ "ids": [1], "consent": "x".repeat(1 << 16) }),
            400,
            "consent",
        ),
    ] {
        console
            .post("admin", "failures/discard", body)
            .assert_problem(status, part);
    }
    console
        .call("admin", Method::POST, "pause", "{")
        .assert_problem(400, "JSON");
    assert_eq!(world.failures(&pipeline).len(), 1);
}

#[test]
fn another_site_can_neither_forge_a_request_nor_take_the_loopback_name() {
    let (world, pipeline) = with_a_failure();
    let console = Console::start(&world, &pipeline);
    let login = console.send(
        Method::GET,
        "/login?token=admin&next=//other.example",
        &[],
        "",
    );
    assert_eq!((login.status, login.header("location")), (303, "/"));
    let (cookie, attributes) = login.header("set-cookie").split_once(';').unwrap();
    assert!(
        attributes.contains("HttpOnly")
            && attributes.contains("SameSite=Lax")
            && !cookie.contains("admin")
    );

    let pause = |more: &[(&str, &str)]| {
        let headers = [
            &[("cookie", cookie), ("content-type", "application/json")],
            more,
        ]
        .concat();
        console.send(Method::POST, &format!("{API}/pause"), &headers, "{}")
    };
    let own = ("origin", &*console.origin);
    for forged in [
        &[][..],
        &[("origin", "https://other.example")],
        &[("origin", "http://127.0.0.1:1")],
        &[("origin", "null")],
        &[own, ("sec-fetch-site", "same-site")],
    ] {
        pause(forged).assert_problem(403, "not asked for by a page of the console");
    }
    pause(&[
        ("host", "other.example"),
        ("origin", "http://other.example"),
    ])
    .assert_problem(403, "host name");
    assert_eq!(
        console
            .send(
                Method::GET,
                "/login",
                &[("host", "127.0.0.1.other.example")],
                ""
            )
            .status,
        403
    );
    assert_eq!(decisions(&world), [""; 0]);
    pause(&[own]).json();
    assert_eq!(decisions(&world), ["platform|paused the pipeline"]);

    let tampered = format!("{}x{}", &cookie[..40], &cookie[40..]);
    assert_eq!(
        console
            .send(
                Method::GET,
                "/api/v1/pipelines",
                &[("cookie", &tampered)],
                ""
            )
            .status,
        401
    );
}

#[test]
fn a_session_holds_on_every_replica_until_its_token_is_changed() {
    let (world, pipeline) = with_a_failure();
    let secret = world.write_text("first-token\n");
    let settings = format!(
        "console: {{ auth: {{ tokens: [{{ name: a, role: viewer, token: {{ file: '{secret}' }} }}] }} }}"
    );
    let pipeline = Pipeline {
        settings: settings.leak(),
        ..pipeline
    };
    let replicas = [(); 2].map(|()| Console::start(&world, &pipeline));
    let host = ("host", "localhost");
    let login = replicas[0].send(Method::POST, "/login", &[host], "token=first-token");
    let cookie = login.header("set-cookie").split(';').next().unwrap();
    let status = |console: &Console| {
        console
            .send(
                Method::GET,
                "/p/test/record",
                &[host, ("cookie", cookie)],
                "",
            )
            .status
    };
    assert_eq!(replicas.each_ref().map(status), [200, 200]);
    std::fs::write(&secret, "second-token").unwrap();
    assert_eq!(replicas.each_ref().map(status), [303, 303]);
    assert_eq!(
        replicas[0]
            .send(Method::POST, "/login", &[], "token=first-token")
            .status,
        401
    );
}

#[test]
fn with_nothing_set_up_it_makes_a_token_and_serves_only_loopback() {
    let world = World::new(1);
    let pipeline = world.pipeline(KEEP);
    let file = world.write(&pipeline);
    run(&["console", &file, "--listen", "0.0.0.0:0"])
        .assert_fails(2, &["no file has `console.auth`"]);
    run(&["run", &file, "--console-listen", ":0"]).assert_fails(2, &["no file has `console.auth`"]);
    let guessable = world.write(&with_auth(pipeline.clone()));
    run(&["console", &guessable, "--listen", ":0"]).assert_fails(
        2,
        &[":12: the token of `guest` has under 16", "openssl rand"],
    );

    let console = Console::start(&world, &pipeline);
    wait_until("it has printed its link", || {
        console.process.output().ends_with('\n')
    });
    let printed: Value = console.process.output().parse().unwrap();
    let (start, token) = printed["console"]
        .as_str()
        .unwrap()
        .split_once("/login?token=")
        .unwrap();
    assert_eq!((start, token.len()), (&*console.origin, 48));
    assert_eq!(
        console.get(token, "/api/v1/pipelines").json()[0]["role"],
        "admin"
    );
    console
        .get(token, "health")
        .assert_problem(409, "no ledger of this release");
    world.drain(&pipeline);
    assert_eq!(
        console.get(token, "health").json()["summary"],
        "No replica is running."
    );
    assert!(!console.process.log().contains(token));
    console.process.stop();
}

#[test]
fn each_pipeline_has_its_own_roles() {
    let (world, first) = with_a_failure();
    let named = |name: &str, settings| Pipeline {
        name: name.into(),
        group: name.into(),
        settings,
        ..first.clone()
    };
    let own = "console: { auth: { tokens: [{ name: b, role: viewer, token: admin }, { name: c, role: admin, token: other }] } }";
    let files = [named("test", AUTH), named("own", own), named("plain", "")]
        .map(|pipeline| world.write(&pipeline));
    let console = Console::of(Process::start(&[
        "console",
        &files[0],
        &files[1],
        &files[2],
        "--listen",
        "127.0.0.1:0",
    ]));
    let roles = |token| {
        let pipelines = console.get(token, "/api/v1/pipelines").json();
        let describe = |own: &Value| format!("{} {}", own["name"], own["role"]).replace('"', "");
        pipelines
            .as_array()
            .unwrap()
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
    };
    assert_eq!(roles("admin"), ["test admin", "own viewer", "plain admin"]);
    assert_eq!(roles("other"), ["own admin"]);
    console
        .get("other", "failures/1")
        .assert_problem(404, "no such pipeline");
    console
        .get("other", "/api/v1/pipelines/own/failures/1")
        .assert_problem(404, "no failure 1");
    assert!(console.get("admin", "/").body.contains("/p/own"));
}
