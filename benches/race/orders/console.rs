//! How quick the console's pages are on a large ledger, and what an open one costs the pipeline.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use reqwest::blocking::Client;

use super::entities;
use super::heat::Consumer;
use crate::course::Course;
use crate::meters::Meters;
use crate::options::Options;
use crate::results::{Heat, unfinished};
use crate::running::Running;
use crate::support::{port, wait_until};

/// For each million of `--events`.
pub const FAILURES: usize = 1_000_000;
pub const SLOWEST_MS: &str = "slowest_page_ms";
pub const CORES: &str = "console_cores";

const TOKEN: &str = "race";
/// As the pages' script has it.
const REFRESH: Duration = Duration::from_secs(3);
const LOOKS: usize = 5;
const WATCH_FOR: Duration = Duration::from_secs(45);

struct Console {
    running: Running,
    client: Client,
    root: String,
}

impl Console {
    fn start(course: &Course) -> Self {
        let auth = format!(
            "\nconsole: {{ auth: {{ tokens: [{{ name: race, role: admin, token: {TOKEN} }}] }} }}"
        );
        let text = std::fs::read_to_string(course.pipeline_file()).unwrap();
        std::fs::write(course.pipeline_file(), text + &auth).unwrap();
        let address = port::reserve();
        let running =
            course.launch(&mut course.counterfoil(&["console", "--listen", &address.to_string()]));
        wait_until("the console listens", || {
            std::net::TcpStream::connect(address).is_ok()
        });
        Self {
            running,
            client: Client::builder().no_proxy().build().unwrap(),
            root: format!("http://{address}/p/race"),
        }
    }

    /// Returns the milliseconds that it took.
    fn get(&self, path: &str) -> f64 {
        let started = Instant::now();
        let request = self
            .client
            .get(format!("{}{path}", self.root))
            .bearer_auth(TOKEN);
        request
            .send()
            .unwrap()
            .error_for_status()
            .unwrap()
            .bytes()
            .unwrap();
        started.elapsed().as_secs_f64() * 1e3
    }

    /// The cores that it uses, with Postgres's, while two tabs show its costliest pages.
    fn watch(&self, course: &Course, time: Duration) -> f64 {
        let meters = Meters::start(&course.database, self.running.child.id());
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for path in ["", "/failures"] {
                scope.spawn(|| {
                    while !is_over.load(Ordering::Relaxed) {
                        self.get(path);
                        std::thread::sleep(REFRESH);
                    }
                });
            }
            std::thread::sleep(time);
            is_over.store(true, Ordering::Relaxed);
        });
        meters.cores()
    }
}

/// Copies of one real failure, in twenty causes, and a day of two replicas' activity.
fn fill(course: &Course, failures: usize) {
    course.database.run(&format!(
        r#"SET search_path = counterfoil;
           INSERT INTO inbox (pipeline, source, stream, topic, partition, "offset", state, reason, message, handler, subject, event_id,
                              event_type, receipt_key, headers, payload)
           SELECT pipeline, source, stream, topic, partition, 1e9 + n, state, reason, message, 'order', 'cause ' || n % 20, md5(n::text),
                  'Set', md5(n::text)::uuid, headers, payload
           FROM inbox, generate_series(1, {failures}) AS n;
           INSERT INTO activity SELECT 'race', now() - n * interval '4 seconds', md5(replica::text)::uuid, 4000, '{{900,50,0,9,1,0}}', 70, '{{}}'
           FROM generate_series(1, 21600) AS n, generate_series(1, 2) AS replica;
           RESET search_path"#
    ));
    course
        .database
        .run("VACUUM ANALYZE counterfoil.inbox, counterfoil.activity");
    course.database.run("CHECKPOINT");
}

pub fn run(options: &Options) -> Heat {
    let Some((course, events)) = entities::with_long_history(options) else {
        return unfinished();
    };
    course
        .topic
        .send([format!("{{\"cut off\": \"{}", "x".repeat(380))]);
    let mut consumer = Consumer::start(&course, options);
    if consumer
        .wait_for("SELECT count(*) FROM counterfoil.inbox", 1)
        .is_none()
    {
        return unfinished();
    }
    drop(consumer);
    fill(&course, options.scaled(FAILURES));

    let console = Console::start(&course);
    let event = events.timed[0];
    let pages = [
        "",
        "?range=24h",
        "/picture",
        "/failures",
        "/failures?q=nowhere",
        "/failures?state=waiting",
        "/failures?handler=order&cursor=1000",
        "/failures/500",
        &format!("/search?q={}", event.id),
        &format!("/search?q={}", event.order),
        "/jobs",
        "/record",
    ];
    // The first look counts too, when nothing has been measured yet.
    let slowest = |path: &&str| {
        let milliseconds = (0..LOOKS).map(|_| console.get(path)).fold(0.0, f64::max);
        eprintln!("{milliseconds:6.0} ms {path}");
        milliseconds
    };
    let slowest = pages.iter().map(slowest).fold(0.0, f64::max);
    let time = WATCH_FOR.mul_f64(options.scaled(1000).min(1000) as f64 / 1000.0);
    let cores = console.watch(&course, time);
    Heat::from([(SLOWEST_MS, slowest), (CORES, cores), ("wrong_rows", 0.0)])
}
