//! Keeps the manual true: checks its pipelines, runs its commands and follows its links.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use counterfoil::{App, Error, Event, Outcome, Transaction};
use serde_json::{Value, json};

use crate::support::{secure::Keys, wait_until};
use crate::world::{Process, World, run};

/// What the examples use, besides `World`'s tables and the one that the README creates.
const TABLES: &str = "CREATE SCHEMA mirror; CREATE SCHEMA raw;
    CREATE TABLE price (item int PRIMARY KEY, price numeric, since date);
    CREATE TABLE paid (employee bigint PRIMARY KEY, amount numeric, at timestamptz, kind text, tags text[], note text);
    CREATE TABLE note (name text PRIMARY KEY, body text);
    CREATE TABLE order_line (order_id int, version int, line int, quantity int, PRIMARY KEY (order_id, line));
    CREATE TABLE unpaid (employee_id bigint PRIMARY KEY, days numeric);
    CREATE TABLE sold (sku text PRIMARY KEY, quantity bigint);
    CREATE TABLE wallet (account text PRIMARY KEY, balance numeric NOT NULL);
    CREATE TABLE old_positions AS SELECT 'acct-9' AS account, 5 AS last_number;
    CREATE TABLE leave_request AS SELECT 7 AS id, 'open' AS status;
    CREATE TABLE processed_events AS SELECT 'old' AS event_id;
    CREATE TABLE approved_requests AS SELECT 7 AS request_id";

/// Tests run in the project's root, which paths start from.
#[derive(Default)]
struct Page {
    path: PathBuf,
    prose: String,
    /// The language and the text of each fenced block that is not prose.
    blocks: Vec<(String, String)>,
}

impl Page {
    fn read(path: impl Into<PathBuf>) -> Self {
        let mut page = Self {
            path: path.into(),
            ..Self::default()
        };
        let text = read(&page.path);
        assert!(
            !text.contains("~~~") && text.matches("```").count().is_multiple_of(2),
            "{:?}: fences",
            page.path
        );
        page.prose = text.split("```").step_by(2).collect();
        for (language, text) in text
            .split("```")
            .skip(1)
            .step_by(2)
            .map(|block| block.split_once('\n').unwrap())
        {
            match language {
                "" | "text" => {}
                // `guides` follows these pages.
                _ if page.path.ends_with("tutorial.md") || page.path.ends_with("recipes.md") => {}
                "yaml" | "sh" | "sql" | "rust" => page.blocks.push((language.into(), text.into())),
                _ => panic!(
                    "{:?}: teach this test to check a block of {language}",
                    page.path
                ),
            }
        }
        page
    }

    fn all() -> impl Iterator<Item = Self> {
        let paths = ["*.md", "docs/**/*.md", "examples/**/*.md"]
            .map(|pattern| glob::glob(pattern).unwrap());
        paths
            .into_iter()
            .flatten()
            .map(|path| Self::read(path.unwrap()))
            .inspect(|page| println!("{:?}", page.path))
    }

    fn needs_helm(&self) -> bool {
        self.blocks("sh")
            .flat_map(commands)
            .any(|words| words[0] == "helm")
    }

    fn blocks(&self, language: &str) -> impl Iterator<Item = &str> {
        self.blocks
            .iter()
            .filter(move |block| block.0 == language)
            .map(|block| block.1.as_str())
    }
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{text}{error}"))
}

/// Such a block is no pipeline, and its page's `counterfoil test` runs it.
fn holds_cases(text: &str) -> bool {
    yaml(text)[0].get("events").is_some()
}

/// The words of each command. A shell would run them unseen, with the manual's addresses.
fn commands(script: &str) -> Vec<Vec<String>> {
    let mut commands = Vec::new();
    for line in script.replace("\\\n", " ").lines() {
        let mut words = vec![String::new()];
        let mut quote = None;
        for letter in line.chars() {
            match (quote, letter) {
                (None, '#') => break,
                (None, ' ') => words.push(String::new()),
                (None, '\'' | '"') => quote = Some(letter),
                (None, '|' | ';' | '<' | '>' | '(' | '`') => {
                    panic!("teach this test to run {line}")
                }
                _ if quote == Some(letter) => quote = None,
                _ => words.last_mut().unwrap().push(letter),
            }
        }
        words.retain(|word| !word.is_empty());
        commands.extend(
            words
                .split(|word| word == "&&")
                .filter(|words| !words.is_empty())
                .map(<[_]>::to_vec),
        );
    }
    commands
}

fn assert_executable(script: &str) {
    assert!(
        std::fs::metadata(script).is_ok_and(|file| file.permissions().mode() & 0o100 != 0),
        "{script} cannot run"
    );
}

/// The README's pipeline, and stand-ins for all that an example names.
struct Reader {
    world: World,
    pipeline: Value,
    /// Hangs up on every caller.
    nobody: String,
}

impl Reader {
    fn new() -> Self {
        let world = World::new(1);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let nobody = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || listener.incoming().for_each(drop));
        world.db.run(TABLES);
        Self {
            world,
            nobody,
            pipeline: yaml(Page::read("README.md").blocks("yaml").next().unwrap()),
        }
    }

    fn path(&self, name: &str) -> String {
        self.world
            .folder
            .path()
            .join(name.trim_start_matches('/'))
            .display()
            .to_string()
    }

    fn write(&self, name: &str, text: impl ToString) -> String {
        std::fs::write(self.path(name), text.to_string()).unwrap();
        self.path(name)
    }

    /// Points every address, topic and path at the test's own.
    fn localize(&self, key: &str, value: &mut Value, keys: Option<&Keys>) {
        let text = match value {
            Value::Object(_) if key == "url" => return *value = self.world.db.url.clone().into(),
            Value::Object(map) => {
                return map
                    .iter_mut()
                    .for_each(|(key, value)| self.localize(key, value, keys));
            }
            Value::Array(items) => {
                return items
                    .iter_mut()
                    .for_each(|item| self.localize(key, item, keys));
            }
            Value::String(text) => text,
            _ => return,
        };
        *text = match (key, text.split_once("://")) {
            ("url", _) if text == "${DATABASE_URL}" => self.world.db.url.clone(),
            ("brokers", _) if keys.is_none() => self.world.topic.brokers.clone(),
            ("brokers" | "bootstrap.servers", _) => self.nobody.clone(),
            ("topic" | "topics" | "group", _) => self.world.topic.name.clone(),
            ("paths" | "move_to", _) => self.path(text),
            ("file", _) => self
                .world
                .write_text(&keys.map_or("secret".into(), |keys| keys.issuer.token(600))),
            (_, Some((scheme, rest)))
                if !["${", "host=", "addr=", "port="]
                    .iter()
                    .any(|it| text.contains(it)) =>
            {
                format!(
                    "{scheme}://{}/{}",
                    self.nobody,
                    rest.split_once('/').unwrap_or_default().1
                )
            }
            _ if key.ends_with("url") => format!("http://{}", self.nobody),
            _ if text.contains("${") => "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw".into(),
            _ => text.clone(),
        };
        if let Some(keys) = keys {
            *text = text.replace("/run/secrets/ca.crt", &keys.path("ca.crt"));
        }
    }

    /// Writes `payroll.yaml`. With `keys`, its broker is one that cannot be reached.
    fn save(&self, mut pipeline: Value, keys: Option<&Keys>) -> String {
        pipeline["kafka"]["group"] = "".into();
        self.localize("", &mut pipeline, keys);
        self.write("payroll.yaml", format!("{pipeline:#}"))
    }

    /// The README's pipeline, with the block's sections in place of its own.
    fn complete(&self, block: Value) -> Value {
        let keys = || block.as_object().unwrap().keys();
        let sections = if block.is_array() {
            json!({ "handlers": block, "destinations": [{ "name": "mailer", "http": { "url": "" } }] })
        } else if keys().all(|key| key.contains('.')) {
            let mut properties =
                json!({ "security.protocol": "sasl_ssl", "sasl.mechanism": "OAUTHBEARER" });
            keys().for_each(|key| properties[key] = block[key].clone());
            json!({ "kafka": { "brokers": "", "properties": properties } })
        } else if keys().eq(["verify"]) {
            let webhook =
                json!({ "path": "/in", "secrets": ["${SECRET}"], "verify": block["verify"] });
            json!({ "sources": [{ "name": "in", "webhook": webhook, "event": { "id": "$.id" } }] })
        } else {
            block
        };
        let mut pipeline = self.pipeline.clone();
        if sections.get("sources").is_some() {
            pipeline["handlers"] = json!([{ "name": "any", "sql": "DELETE FROM total" }]);
        }
        pipeline
            .as_object_mut()
            .unwrap()
            .extend(sections.as_object().unwrap().clone());
        pipeline
    }

    fn create_readme_table(&self) {
        let commands = Page::read("README.md")
            .blocks("sh")
            .flat_map(commands)
            .collect::<Vec<_>>();
        commands
            .iter()
            .filter(|words| words[0] == "psql")
            .for_each(|words| drop(self.execute(words)));
    }

    /// Returns the process of a command that goes on running.
    fn execute(&self, words: &[String]) -> Option<Process> {
        println!("$ {}", words.join(" "));
        let local = |word: &String| match word.split_once('=') {
            _ if word.parse::<std::net::SocketAddr>().is_ok() => "127.0.0.1:0".into(),
            Some((name, "payroll.yaml")) => format!("{name}={}", self.path("payroll.yaml")),
            _ if word == "leave.events" => self.world.topic.name.clone(),
            _ if word == "draft.yaml" => self.path(word),
            _ if word.contains('.')
                && !word.contains('/')
                && Path::new(&self.path(word)).is_file() =>
            {
                self.path(word)
            }
            _ => word.clone(),
        };
        let words: Vec<String> = words.iter().map(local).collect();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let succeed = |program: &str, first: &str, rest: &[&str]| {
            let output = Command::new(program)
                .arg(first)
                .args(rest)
                .output()
                .expect(program);
            assert!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
        };
        let variables = [
            ("DATABASE_URL", &*self.world.db.url),
            ("KAFKA_BROKERS", &self.world.topic.brokers),
        ];
        let start = |more: &[&str]| Process::start_with(&[&words[1..], more].concat(), &variables);
        match words[..] {
            ["counterfoil", "run", ..] if !words.contains(&"--until-idle") => {
                let mut process = start(&["--json"]);
                let applied = || self.world.db.number("SELECT count(*) FROM leave_balance") > 0;
                wait_until("it applies events", || process.has_ended() || applied());
                return Some(process);
            }
            ["counterfoil", "console", ..] => {
                let process = start(&["--listen", "127.0.0.1:0"]);
                wait_until("it prints its link", || process.output().contains("/login"));
            }
            ["counterfoil", ..] => {
                let mut finished = start(&[]).finish();
                // It would ask first, on a terminal.
                if finished.stderr.contains("add --yes") {
                    finished = start(&["--yes"]).finish();
                }
                assert_eq!(
                    finished.code,
                    Some(0),
                    "{}{}",
                    finished.stdout,
                    finished.stderr
                );
            }
            ["psql", "$DATABASE_URL", ..] => succeed("psql", &self.world.db.url, &words[2..]),
            ["helm", "install" | "template", ..] => {
                succeed(
                    "helm",
                    "template",
                    &[&words[2..], &["--kube-version=1.34.0"]].concat(),
                );
            }
            ["cargo", "install", .., "--path", folder] => {
                assert!(Path::new(folder).join("src/main.rs").is_file())
            }
            ["docker", "build", .., folder] => {
                assert!(Path::new(folder).join("Dockerfile").is_file())
            }
            // These need a cluster or a registry.
            ["kubectl", ..] | ["helm", "test", ..] | ["docker", "push", ..] => {}
            [script, ..] if script.starts_with("scripts/") => assert_executable(script),
            _ => panic!("teach this test to run {words:?}"),
        }
        None
    }

    /// The page's own pipeline, with an account that lacks its third event.
    fn prepare_wallet(&self, page: &Page) -> String {
        let pipeline = self.complete(yaml(page.blocks("yaml").next().unwrap()));
        let file = self.write("wallet.yaml", read(self.save(pipeline, None)));
        let event = |number: i32| json!({ "Id": number, "Type": "Deposited", "Account": "acct-7", "Seq": number, "Amount": 10 });
        self.world.send(&[1, 2, 4].map(event));
        assert_eq!(
            run(&["run", &file, "--until-idle", "--json"]).json()[0]["held"],
            1
        );
        file
    }

    /// The pipeline, events and files that a page's commands expect. Returns the pipeline's path.
    fn prepare(&self, page: &Page) -> String {
        let (mut pipeline, reference) = (self.pipeline.clone(), Page::read("docs/pipeline.md"));
        // A command may name a handler of the reference.
        let handlers = reference
            .blocks("yaml")
            .filter_map(|block| yaml(block).get(0).cloned());
        let script: String = page.blocks("sh").collect();
        let is_named = |handler: &Value| {
            script.contains(&format!("--handler {}", handler["name"].as_str().unwrap()))
        };
        pipeline["handlers"]
            .as_array_mut()
            .unwrap()
            .extend(handlers.filter(is_named));
        for block in page
            .blocks("yaml")
            .map(yaml)
            .filter(|block| *block != self.pipeline)
        {
            pipeline["sources"]
                .as_array_mut()
                .unwrap()
                .extend(block["sources"].as_array().cloned().unwrap_or_default());
            block
                .get("destinations")
                .into_iter()
                .for_each(|list| pipeline["destinations"] = list.clone());
        }
        let kind = "LeaveBalanceChanged";
        let time = "2030-01-01T00:00:00Z";
        let event = |id: i32, days: i32| json!({ "EventId": id, "EventType": kind, "OccurredAt": time, "EmployeeId": id, "RemainingDays": days });
        self.world.topic.send(
            [event(1, 5), event(1, 5), event(2, -1), event(3, -1)].map(|event| event.to_string()),
        );
        self.write("corrected.json", event(2, 1));
        let cases = page.blocks("yaml").filter(|text| holds_cases(text));
        self.write("cases.yaml", cases.collect::<String>());
        self.write("report.xml", "");
        let rows: String = (10..1210)
            .map(|id| format!("{id},{kind},{time},{id},5\n"))
            .collect();
        self.write(
            "april.csv",
            format!("EventId,EventType,OccurredAt,EmployeeId,RemainingDays\n{rows}"),
        );
        self.save(pipeline, None)
    }
}

#[test]
fn every_pipeline_passes_check() {
    let reader = Reader::new();
    let keys = Keys::new();
    reader.create_readme_table();
    let mut secured = Vec::new();
    for page in Page::all().filter(|page| !page.needs_helm()) {
        let pipelines = page.blocks("yaml").filter(|text| !holds_cases(text));
        for (text, block) in pipelines.map(|text| (text, yaml(text))) {
            if page.path.ends_with("clouds.md") {
                // This reads the file, and asks no cloud.
                let file = reader.save(reader.complete(block), None);
                let printed = run(&["migrate", &file, "--print"]);
                assert_eq!(printed.code, Some(0), "{text}{}", printed.stderr);
            } else if text.contains("ssl") || text.contains("sasl") {
                // Each waits seconds for its broker, so they wait together.
                let file = reader
                    .world
                    .write_text(&read(reader.save(reader.complete(block), Some(&keys))));
                secured.push((text.to_owned(), Process::start(&["check", &file, "--json"])));
            } else {
                let check = run(&["check", &reader.save(reader.complete(block), None)]);
                assert_eq!(check.code, Some(0), "{text}{}", check.stderr);
            }
        }
    }
    for (text, check) in secured
        .into_iter()
        .map(|(text, process)| (text, process.finish()))
    {
        let report: Value = serde_json::from_str(&check.stdout)
            .unwrap_or_else(|_| panic!("{text}{}", check.stderr));
        let is_outage = |problem: &Value| {
            [" is up and ", "cannot reach"]
                .iter()
                .any(|it| problem.to_string().contains(it))
        };
        assert!(
            report["problems"].as_array().unwrap().iter().all(is_outage),
            "{text}{}",
            check.stderr
        );
    }
}

#[test]
fn every_command_and_statement_runs() {
    run_pages(Page::all().filter(|page| !page.needs_helm()));
}

mod chart {
    use super::{Page, Reader};

    #[test]
    fn every_example_of_values_renders() {
        let reader = Reader::new();
        reader.save(reader.pipeline.clone(), None);
        for values in Page::read("docs/kubernetes.md").blocks("yaml") {
            reader.write("values.yaml", values);
            let command =
                "helm template pay ./helm --set-file pipelines.payroll=payroll.yaml -f values.yaml";
            reader.execute(&super::commands(command)[0]);
        }
    }

    #[test]
    fn every_command_runs() {
        super::run_pages(Page::all().filter(Page::needs_helm));
    }
}

fn run_pages(pages: impl Iterator<Item = Page>) {
    let pages: Vec<_> = pages
        .filter(|page| page.blocks("sh").chain(page.blocks("sql")).next().is_some())
        .collect();
    assert!(!pages.is_empty());
    for page in pages {
        let reader = Reader::new();
        let mut running = Vec::new();
        let db = &reader.world.db;
        let has_own_table = page.path == Path::new("README.md");
        let has_wallet = page.path.ends_with("entities.md");
        let file = if has_wallet {
            reader.prepare_wallet(&page)
        } else {
            reader.prepare(&page)
        };
        let has_own_table = has_own_table || has_wallet;
        if !has_own_table {
            reader.create_readme_table();
            run(&["migrate", &file, "--json"]).json();
        }
        if !has_own_table
            && page
                .blocks("sh")
                .any(|script| script.contains("counterfoil "))
        {
            // Parks two events, as 42 and 43, and removes their cause.
            db.run("ALTER TABLE counterfoil.inbox ALTER id RESTART 42");
            db.run("ALTER TABLE leave_balance ADD CONSTRAINT cause CHECK (days >= 0)");
            assert_eq!(
                run(&["run", &file, "--until-idle", "--json"]).json()[0]["failed"],
                2
            );
            db.run("ALTER TABLE leave_balance DROP CONSTRAINT cause");
        }
        for (language, text) in &page.blocks {
            if language == "sql" {
                // Roles belong to the whole server, so the manual's names would collide.
                let role = &db.name;
                let sql = text
                    .replace(" TO payroll;", " TO app;")
                    .replace(" TO app;", &format!(" TO {role};"));
                db.run(&format!(
                    "CREATE ROLE {role}; {sql}; DROP OWNED BY {role}; DROP ROLE {role}"
                ));
            } else if language == "sh" {
                for words in commands(text) {
                    running.extend(reader.execute(&words));
                }
            }
        }
        running
            .into_iter()
            .for_each(|process| assert_eq!(process.stop()["duplicate"], 1));
    }
}

#[test]
fn every_command_and_flag_in_prose_exists() {
    let has = |help: &str, word: &str| {
        help.split(|c: char| !c.is_alphanumeric() && c != '-')
            .any(|it| it == word)
    };
    let is_name = |word: &str| word.bytes().all(|letter| letter.is_ascii_lowercase());
    let overview = run(&["--help"]).stdout;
    // A flag on its own may be a script's. The benchmark's are the fields of a struct.
    let scripts = read("scripts/test")
        + &read("scripts/release")
        + &read("benches/race/main.rs").replace("    ", " --");
    let every_flag = run(&["completions", "bash"]).stdout + &scripts;
    for page in Page::all() {
        for span in page.prose.split('`').skip(1).step_by(2) {
            let words: Vec<&str> = span
                .split([' ', '\n', '[', ']'])
                .filter(|word| !word.is_empty())
                .collect();
            let flags = || words.iter().filter(|word| word.starts_with("--"));
            let call = match words[..] {
                [script, ..] if script.starts_with("scripts/") => {
                    assert_executable(script);
                    continue;
                }
                [flag, ..] if flag.starts_with("--") => {
                    flags().for_each(|flag| assert!(has(&every_flag, flag), "nothing has {flag}"));
                    continue;
                }
                ["cargo" | "helm" | "kubectl" | "docker" | "psql", ..] => continue,
                ["counterfoil", _, ..] => &words[1..],
                [first, _, ..] if overview.contains(&format!("\n  {first} ")) => &words[..],
                [first, ..]
                    if is_name(first) && (words.contains(&"FILE") || flags().count() > 0) =>
                {
                    &words[..]
                }
                _ => continue,
            };
            // Tables write alternatives as `list\|show`.
            let names = call[1..]
                .iter()
                .take_while(|word| !word.starts_with('-'))
                .flat_map(|word| word.split("\\|"));
            let names: Vec<&str> = names.filter(|word| is_name(word)).collect();
            for name in names
                .iter()
                .map(Some)
                .chain(names.is_empty().then_some(None))
            {
                let help = run(&[&call[..1], name.copied().as_slice(), &["--help"]].concat());
                assert_eq!(help.code, Some(0), "`{span}`: {}", help.stderr);
                flags()
                    .chain(name)
                    .for_each(|word| assert!(has(&help.stdout, word), "`{span}` has no {word}"));
            }
        }
    }
}

#[test]
fn every_link_resolves() {
    let anchor = |heading: &str| {
        let kept = heading.replace(
            |letter: char| !letter.is_alphanumeric() && !" -_".contains(letter),
            "",
        );
        kept.trim().to_lowercase().replace(' ', "-")
    };
    for page in Page::all() {
        let links = page
            .prose
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.path.clone()
            } else {
                page.path.with_file_name(file)
            };
            assert!(target.exists(), "{link} is not there");
            let is_wanted = |line: &str| line.starts_with('#') && anchor(line) == wanted;
            assert!(
                wanted.is_empty() || Page::read(target).prose.lines().any(is_wanted),
                "{link} has no heading"
            );
        }
    }
}

#[test]
fn every_rust_block_is_code_that_compiles() {
    let bare = |code: &str| {
        code.replace("//!", "")
            .split_whitespace()
            .collect::<String>()
    };
    let compiled = bare(&["src/lib.rs", file!()].map(read).concat());
    for page in Page::all() {
        page.blocks("rust")
            .for_each(|code| assert!(compiled.contains(&bare(code)), "nothing compiles {code}"));
    }
}

#[expect(
    dead_code,
    reason = "docs/rust.md quotes it, and the compiler checks it"
)]
async fn trial(url: String) -> Result<(), Error> {
    async fn deduct(_: Event<Value>, _: Transaction<'_>) -> Result<(), Error> {
        Ok(())
    }
    let mut trial = App::new()
        .handler("deduct", deduct)
        .trial("pipeline.yaml", &[("DATABASE_URL", &url)])
        .await?;
    let event = r#"{"id": "1", "employee": 7, "days": 2}"#;
    assert_eq!(trial.apply("leave", &[], event).await?, Outcome::Applied);
    assert_eq!(trial.apply("leave", &[], event).await?, Outcome::Duplicate);
    Ok(())
}
