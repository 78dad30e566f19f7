//! OpenID Connect, against a real provider.

use reqwest::Method;

use super::browser::{Browser, Device};
use super::{Console, decisions};
use crate::support::port;
use crate::world::{KEEP, Pipeline, Process, World};

const SECRET: &str = "the-secret-of-the-client";

/// From the console's login page on.
fn sign_in(browser: &Browser, login: &str) {
    browser.press("Sign in with your organisation");
    browser.fill("//input[@name='login']", login);
    browser.fill("//input[@name='password']", "any\u{e007}");
    browser.press("Continue");
}

#[test]
#[ignore = "slow"]
fn a_claim_gives_the_role_and_the_record_has_the_name() {
    let world = World::new(1);
    let (address, issuer) = (port::reserve().to_string(), port::reserve());
    let url = format!("http://{address}");
    let settings = format!(
        "console:
  url: {url}
  auth:
    oidc: {{ issuer: 'http://{issuer}', client_id: counterfoil, client_secret: {SECRET}, roles: {{ operator: [support], admin: [platform] }} }}"
    );
    let pipeline = Pipeline {
        settings: settings.leak(),
        ..world.pipeline(KEEP)
    };
    world.drain(&pipeline);
    let console = Console::of(Process::start(&[
        "console",
        &world.write(&pipeline),
        "--listen",
        &address,
    ]));
    let start = || console.send(Method::GET, "/login/start", &[], "");
    assert_eq!(start().status, 502);
    let provider = Process::start_binary(
        "node",
        &[
            "tests/web/provider.js",
            &issuer.port().to_string(),
            &url,
            SECRET,
        ],
        &[],
    );
    provider.wait_for_log("listening");

    // An answer counts only in the browser that asked, and only with a code of the provider's.
    let begun = start();
    let cookie = [(
        "cookie",
        begun.header("set-cookie").split(';').next().unwrap(),
    )];
    let location = reqwest::Url::parse(begun.header("location")).unwrap();
    let state = location
        .query_pairs()
        .find(|(name, _)| name == "state")
        .unwrap()
        .1;
    for (state, headers, status) in [
        (&*state, &[][..], 403),
        ("other", &cookie, 403),
        (&state, &cookie, 502),
    ] {
        let answer = console.send(
            Method::GET,
            &format!("/login/callback?code=made-up&state={state}"),
            headers,
            "",
        );
        assert_eq!((answer.status, answer.header("set-cookie")), (status, ""));
    }

    let browser = Browser::new(Device::Desktop);
    let jobs = format!("{url}/p/test/jobs");
    browser.open(&jobs);
    sign_in(&browser, "support@example.com");
    browser.wait_for("support@example.com operator");
    assert_eq!(browser.url(), jobs);
    browser.press("Pause");
    browser.wait_for("has paused the pipeline");
    assert_eq!(
        decisions(&world),
        ["support@example.com|paused the pipeline"]
    );
    browser.press("Sign out");
    browser.wait_for("Sign in with your organisation");
    browser.open(&jobs);
    assert!(browser.url().contains("/login?next="));
    drop(browser);

    let browser = Browser::new(Device::Desktop);
    browser.open(&jobs);
    sign_in(&browser, "sales@example.com");
    browser.wait_for("has no role here");
    browser.open(&jobs);
    assert!(browser.url().contains("/login?next="));
    assert!(!console.process.log().contains(SECRET));
}
