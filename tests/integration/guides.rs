//! Follows the tutorial and the recipes block by block, as a reader would.

use std::collections::HashMap;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::database::Database;
use crate::support::topic::Topic;
use crate::support::wait_until;
use crate::world::Process;

const TOPIC: &str = "shop.events";
const PIPELINE: &str = "shop.yaml";

struct Block<'a> {
    /// Named at the end of the line before it, as in "save this as `shop.yaml`:".
    file: Option<&'a str>,
    language: &'a str,
    text: &'a str,
}

fn blocks(page: &str) -> Vec<Block<'_>> {
    let parts: Vec<&str> = page.split("```").collect();
    let mut blocks = Vec::new();
    for [prose, fenced] in parts.as_chunks().0 {
        let (language, text) = fenced.split_once('\n').unwrap();
        let caption = prose.trim_end().strip_suffix("`:");
        let name = caption.and_then(|caption| caption.rsplit('`').next());
        blocks.push(Block {
            file: name.filter(|name| name.contains('.')),
            language,
            text,
        });
    }
    blocks
}

/// Spacing does not count.
fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

struct Reader {
    running: Option<Process>,
    db: Database,
    topic: Topic,
    folder: TempDir,
    /// The path of each file that has been saved.
    files: HashMap<String, String>,
    pipeline: Value,
    /// What the last block of commands has printed.
    output: String,
    is_contrary: bool,
}

impl Reader {
    fn new() -> Self {
        Self {
            running: None,
            db: Database::new(),
            topic: Topic::new(1),
            folder: TempDir::new().unwrap(),
            files: HashMap::new(),
            pipeline: serde_json::json!({}),
            output: String::new(),
            is_contrary: false,
        }
    }

    fn follow(&mut self, block: &Block) {
        println!("{}", block.text);
        match (block.language, block.file) {
            ("yaml", None | Some(PIPELINE)) => self.edit_pipeline(block.text),
            (_, Some(name)) => self.save(name, block.text),
            ("sql", _) => self.db.run(block.text),
            ("json", _) => self.apply(block.text),
            ("sh", _) => {
                self.output = block.text.lines().map(|line| self.execute(line)).collect();
            }
            ("text", _) if block.text.starts_with("=> ") => self.compare_rows(block.text),
            ("text", _) => self.compare_output(block.text),
            (language, _) => panic!("teach this test to follow a block of {language}"),
        }
    }

    fn save(&mut self, name: &str, text: &str) {
        let path = self.folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        self.files.insert(name.into(), path.display().to_string());
    }

    /// The block's sections replace those of the file.
    fn edit_pipeline(&mut self, text: &str) {
        let text = text.replace(TOPIC, &self.topic.name);
        let sections: serde_json::Map<_, _> = serde_saphyr::from_str(&text).unwrap();
        self.pipeline.as_object_mut().unwrap().extend(sections);
        self.pipeline["kafka"]["group"] = self.topic.name.clone().into();
        self.save(PIPELINE, &format!("{:#}", self.pipeline));
    }

    fn apply(&mut self, events: &str) {
        match self.is_contrary {
            true => self.topic.send(events.lines().rev().chain(events.lines())),
            false => self.topic.send(events.lines()),
        }
        self.execute("counterfoil run shop.yaml --until-idle");
    }

    /// Returns what it has printed.
    fn execute(&mut self, line: &str) -> String {
        let local = |word: String| match self.files.get(&word) {
            Some(path) => path.clone(),
            None => word.replace("127.0.0.1:9464", "127.0.0.1:0"),
        };
        let words: Vec<String> = shlex::split(line).unwrap().into_iter().map(local).collect();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let variables = [
            ("DATABASE_URL", &*self.db.url),
            ("KAFKA_BROKERS", &self.topic.brokers),
        ];
        let start = |more: &[&str]| Process::start_with(&[&words[1..], more].concat(), &variables);
        match words[..] {
            // The test has its own program, servers and topic.
            ["cargo", "install", ..] | ["export", ..] | ["kafka-topics.sh", ..] => {}
            ["kafka-console-producer.sh", .., TOPIC, "<", path] => {
                self.topic
                    .send(std::fs::read_to_string(path).unwrap().lines());
            }
            ["curl", url] => {
                let running = self.running.as_ref().unwrap();
                return running.get(url.trim_start_matches("http://127.0.0.1:0")).1;
            }
            ["counterfoil", "run", _, "--listen", _] => {
                let process = start(&[]);
                wait_until("it has counted its inbox", || {
                    !process.series("inbox_events", "").is_empty()
                });
                self.running = Some(process);
            }
            ["counterfoil", "console", _] => {
                let process = start(&["--listen", "127.0.0.1:0"]);
                wait_until("it prints its link", || process.output().contains("/login"));
            }
            ["counterfoil", ..] => {
                let finished = start(&["--yes"]).finish();
                let said = finished.stdout + &finished.stderr;
                assert_eq!(finished.code, Some(0), "{line}: {said}");
                return said.replace(&self.topic.name, TOPIC);
            }
            _ => panic!("teach this test to run {line}"),
        }
        String::new()
    }

    fn compare_rows(&self, text: &str) {
        let (query, expected) = text.trim_start_matches("=> ").split_once('\n').unwrap();
        let options = ["--no-psqlrc", "--pset=footer=off", "--command", query];
        let psql = Command::new("psql")
            .args(options)
            .arg(&self.db.url)
            .output();
        let psql = psql.unwrap();
        let printed = String::from_utf8([psql.stdout, psql.stderr].concat()).unwrap();
        assert_eq!(words(&printed), words(expected));
    }

    /// The page may leave out lines, and with `…` a part of one.
    fn compare_output(&self, text: &str) {
        for part in text.split(['\n', '…']) {
            assert!(
                words(&self.output).contains(&words(part)),
                "`{part}` is not in:\n{}",
                self.output
            );
        }
    }
}

#[test]
fn the_tutorial_works_as_it_says() {
    let mut reader = Reader::new();
    for block in blocks(&std::fs::read_to_string("docs/tutorial.md").unwrap()) {
        reader.follow(&block);
    }
    assert!(reader.running.is_some());
}

fn follow_recipes(is_contrary: bool) {
    let page = std::fs::read_to_string("docs/recipes.md").unwrap();
    let sections: Vec<&str> = page.split("\n## ").collect();
    assert!(sections.len() > 1);
    for recipe in &sections[1..] {
        let mut reader = Reader::new();
        reader.is_contrary = is_contrary;
        for block in blocks(sections[0]).iter().chain(&blocks(recipe)) {
            reader.follow(block);
        }
    }
}

#[test]
fn each_recipe_leaves_the_rows_that_it_shows() {
    follow_recipes(false);
}

#[test]
#[ignore = "slow"]
fn and_so_it_does_with_its_events_reversed_and_repeated() {
    follow_recipes(true);
}
