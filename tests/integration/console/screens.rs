//! The pages, in a real browser.

use serde_json::{Value, json};

use super::browser::{Browser, Device};
use super::story::{ADD_LEGAL, ALLOW_NEGATIVE_LEAVE, IBAN, PIPELINE, Story};
use super::{Console, with_auth};
use crate::support::proxy::Proxy;
use crate::support::wait_until;
use crate::world::{KEEP, Pipeline, Process, World};

const ENTER: &str = "\u{e007}";
const ESCAPE: &str = "\u{e00c}";

fn troubled_payroll() -> (Story, Console) {
    let mut story = Story::new();
    let arguments = ["run", PIPELINE, "--console-listen", "127.0.0.1:0", "--json"];
    let console = Console::of(Process::start_with(&arguments, &story.variables()));
    story.busy_moment();
    story.make_trouble();
    (story, console)
}

fn of_cause(cause: &str, button: &str) -> String {
    format!("//li[contains(., '{cause}')]//button[starts-with(., '{button}')]")
}

#[test]
fn every_trouble_of_the_demo_is_dealt_with_in_the_browser() {
    let (mut story, console) = troubled_payroll();
    let browser = Browser::new(Device::Desktop);
    browser.open(&format!("{}/p/payroll/failures", console.origin));
    browser.look("login");
    browser.fill(
        "//input[@name='token']",
        &format!("{}{ENTER}", story.tokens[1]),
    );
    browser.wait_for("By cause");
    browser.look("failures");

    browser.press("Health");
    browser.wait_for("16 events have failed, 5 events wait for a retry and 2 events are held");
    wait_until("the chart shows events by itself", || {
        story.busy_moment();
        browser.evaluate("document.querySelectorAll('.chart rect.applied').length > 1") == true
    });
    browser.look("health");
    browser.press("Picture");
    browser.wait_for("does not matter");
    browser.look("picture");

    // One is corrected.
    browser.press("Failures");
    browser.press("days ($.days) cannot be integer");
    browser.wait_for("Payload");
    assert_eq!(
        browser.evaluate("document.querySelector('mark').textContent"),
        "\"three\""
    );
    assert!(
        !browser
            .evaluate("document.documentElement.outerHTML")
            .to_string()
            .contains(IBAN)
    );
    browser.press("Correct it");
    browser.look("failure");
    let payload = browser.evaluate("document.querySelector('textarea').value");
    browser.fill(
        "//textarea",
        &payload.as_str().unwrap().replace("\"three\"", "3"),
    );
    browser.press("Apply the correction");
    browser.wait_for("balance writes employee: emp-800 days: 3");
    browser.look("correction");
    browser.confirm("This would end with 1 applied.");
    browser.wait_for("Retried: 1 applied.");

    // A selection is discarded, after a second thought.
    browser.press("It cannot be read");
    browser.wait_for("Show all");
    browser.click("//*[@id='select-all']");
    browser.press("Discard selected");
    browser.wait_for("This will discard 3 failures for good.");
    browser.look("discarding");
    browser.type_keys(ESCAPE);
    assert_eq!(
        story
            .database
            .number("SELECT count(*) FROM counterfoil.failures WHERE state = 'discarded'"),
        0
    );
    browser.press("Discard selected");
    browser.confirm("This will discard 3 failures for good.");
    browser.wait_for("No failure matches.");

    // A group is retried.
    story
        .database
        .run(&format!("{ALLOW_NEGATIVE_LEAVE}; {ADD_LEGAL}"));
    browser.press("Failures");
    browser.click(&of_cause("no_negative_leave", "Retry all"));
    browser.confirm("This will retry 12 failures");
    browser.wait_for("Retry of 12 failures done");
    browser.look("job");

    // The held account, by keyboard.
    browser.open(&format!(
        "{}/login?token={}",
        console.origin, story.tokens[2]
    ));
    browser.wait_for("platform admin");
    browser.type_keys("/");
    browser.type_keys(&format!("acct-7{ENTER}"));
    browser.wait_for("2 held, waiting for number 3");
    browser.look("timeline");
    browser.press("Go on without number 3");
    browser.confirm("acct-7 goes on without number 3");
    browser.wait_for("That released 2 held events.");
    browser.press("pay-7-5");
    browser.wait_for("The messages that followed PayslipIssued to payslips");
    browser.look("event");

    // The table that differs.
    browser.press("Jobs");
    browser.click("//form[@id='compare']//input[@value='balance']");
    browser.look("jobs");
    browser.press("Compare");
    browser.confirm("This will compare public.leave_balance");
    browser.wait_for("3 rows differ from their events.");
    browser.look("difference");
    browser.press("Repair");
    browser.confirm("overwrite the rows that differ");
    browser.wait_for("The rows below have been repaired.");

    browser.press("Jobs");
    browser.fill("//input[@name='reason']", &format!("moving tables{ENTER}"));
    browser.wait_for("Paused by platform as postgres");
    browser.look("paused");
    browser.press("Resume");
    browser.wait_for("and nothing needs you.");
    browser.press("Record");
    browser.wait_for("support as postgres Corrected failure");
    browser.look("record");

    let facts = "SELECT (SELECT sum(days) FROM leave_balance WHERE employee ~ '^emp-[5-8]..$'), (SELECT balance FROM wallet WHERE account = 'acct-7'),
                        (SELECT count(*) FROM employee WHERE department = 'legal')";
    assert_eq!(
        story.database.rows(facts),
        [format!("{}|400|5", 3 * 20 - 12 * 2 + 3)]
    );
    assert_eq!(browser.errors(), Vec::<Value>::new());
}

#[test]
#[ignore = "slow"]
fn every_page_fits_a_phone_and_a_viewer_gets_no_button() {
    let (story, console) = troubled_payroll();
    let browser = Browser::new(Device::Phone);
    let compare = json!({ "handlers": ["balance"] });
    console
        .post(
            &story.tokens[2],
            "/api/v1/pipelines/payroll/rebuild",
            compare,
        )
        .json();
    let is_done = "SELECT count(*) FROM counterfoil.queued_job WHERE state = 'done'";
    wait_until("the comparison is done", || {
        story.database.number(is_done) == 1
    });
    let failure = story
        .database
        .number("SELECT id FROM counterfoil.failures WHERE reason = 'bad_value'");
    let failure = format!("/failures/{failure}");
    let pages = [
        ("health", ""),
        ("picture", "/picture"),
        ("failures", "/failures"),
        ("failure", &failure),
        ("timeline", "/search?q=acct-7"),
        ("nothing", "/search?q=no-one"),
        ("jobs", "/jobs"),
        ("difference", "/jobs/1"),
        ("record", "/record"),
        ("problem", "/failures/999"),
    ];
    for (token, is_viewer) in [(&story.tokens[0], true), (&story.tokens[2], false)] {
        browser.open(&format!("{}/login?token={token}", console.origin));
        for (name, path) in pages {
            browser.open(&format!("{}/p/payroll{path}", console.origin));
            browser.look(name);
            assert!(
                !is_viewer
                    || browser.evaluate("document.querySelectorAll('[data-api]').length") == 0,
                "{name}"
            );
        }
    }
    assert_eq!(browser.errors(), Vec::<Value>::new());
}

#[test]
#[ignore = "slow"]
fn an_events_text_stays_text() {
    const MARKUP: &str = "\"'></textarea></title><img src=x id=injected><script>document.title='injected'</script>&amp;";
    let world = World::new(1);
    world.db.run("ALTER TABLE state ADD note text");
    let pipeline = with_auth(Pipeline {
        event: "id: $.id, type: $.note, entity: $.note",
        ..world.pipeline(&KEEP.replace("amount: $.amount", "amount: $.amount, note: $.note"))
    });
    world.send(&[
        json!({ "id": MARKUP, "key": 1, "version": 1, "amount": -1, "note": MARKUP, MARKUP: 1 }),
    ]);
    world.drain(&pipeline);
    world
        .db
        .run("ALTER TABLE state DROP CONSTRAINT state_amount_check");
    let console = Console::start(&world, &pipeline);
    console
        .post("admin", "pause", json!({ "reason": MARKUP }))
        .json();
    let download = console.get("admin", "failures/1/payload");
    let kind = [
        download.header("content-type"),
        download.header("content-disposition"),
    ];
    assert_eq!(
        kind,
        [
            "application/octet-stream",
            "attachment; filename=\"failure-1.txt\""
        ]
    );

    let browser = Browser::new(Device::Desktop);
    let shows_it_as_text = || {
        browser.wait_for(MARKUP);
        assert_eq!(
            browser.evaluate("document.querySelectorAll('#injected, body script').length"),
            0
        );
    };
    browser.open(&format!("{}/login?token=admin", console.origin));
    shows_it_as_text();
    for label in ["Record", "Failures", "#1"] {
        browser.press(label);
        shows_it_as_text();
    }
    browser.press("Retry");
    browser.wait_for(&format!("note: {MARKUP}"));
    shows_it_as_text();
    browser.type_keys(ESCAPE);
    browser.click("//dd/a");
    browser.wait_for(&format!("Entity {MARKUP}"));
    browser.wait_for(&format!("Event {MARKUP}"));
    shows_it_as_text();
    assert_eq!(browser.errors(), Vec::<Value>::new());
}

#[test]
#[ignore = "slow"]
fn it_says_when_postgres_or_the_console_is_away_and_recovers() {
    let world = World::new(1);
    let proxy = Proxy::new(&world.db.url);
    let pipeline = with_auth(Pipeline {
        url: proxy.url.clone(),
        ..world.pipeline(KEEP)
    });
    world.drain(&pipeline);
    proxy.cut();
    let console = Console::start(&world, &pipeline);
    console
        .get("viewer", "health")
        .assert_problem(503, "Postgres");
    let browser = Browser::new(Device::Desktop);
    browser.open(&format!("{}/login?token=viewer", console.origin));
    browser.wait_for("Check that Postgres is up");
    browser.look("outage");

    proxy.mend();
    browser.wait_for("No replica is running.");
    browser.look("idle");
    proxy.cut();
    browser.wait_for("What you see is from");
    browser.look("stale");
    proxy.mend();
    wait_until("the warning goes", || {
        !browser.text().contains("What you see is from")
    });
    browser.press("Failures");
    browser.wait_for("Nothing has failed.");
    browser.look("empty");
    drop(console);
    browser.wait_for("The console does not answer.");
}
