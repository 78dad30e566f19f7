//! The example that ends each command's help.

use clap::Command;

/// A command, and what follows its name.
const EXAMPLES: [(&str, &str); 25] = [
    ("run", "shop.yaml --listen 0.0.0.0:9464"),
    ("console", "shop.yaml"),
    (
        "init",
        "shop.yaml --table orders --topic shop.events --database-url postgres://localhost/shop",
    ),
    ("check", "shop.yaml --sample events.jsonl"),
    ("test", "shop.yaml cases.yaml --junit report.xml"),
    ("migrate", "shop.yaml --print"),
    ("failures list", "shop.yaml --summary"),
    ("failures show", "shop.yaml 42"),
    ("failures retry", "shop.yaml 42 --payload corrected.json"),
    ("failures discard", "shop.yaml --all --reason undecodable"),
    ("status", "shop.yaml"),
    ("explain", "shop.yaml --entity order-7"),
    ("erase", "shop.yaml --entity customer-7 --dry-run"),
    ("audit", "shop.yaml"),
    ("rewind", "shop.yaml --to 2h --dry-run"),
    ("backfill", "shop.yaml --handler totals"),
    ("rebuild", "shop.yaml --handler orders --dry-run"),
    ("pause", "shop.yaml --reason maintenance"),
    ("resume", "shop.yaml"),
    ("prune", "shop.yaml --dry-run"),
    ("accept", "shop.yaml sequence --entity account-7"),
    ("import", "shop.yaml --sql 'SELECT event_id FROM processed'"),
    ("ingest", "shop.yaml april.csv --expect-records 1200"),
    ("schema", "> pipeline.schema.json"),
    ("completions", "bash"),
];

pub fn added_to(program: Command) -> Command {
    EXAMPLES.iter().fold(program, |program, (name, rest)| {
        let text = format!("Example:\n  counterfoil {name} {rest}");
        let add = |command: Command| command.after_help(text);
        match name.split_once(' ') {
            Some((family, name)) => {
                program.mut_subcommand(family, |family| family.mut_subcommand(name, add))
            }
            None => program.mut_subcommand(name, add),
        }
    })
}

#[cfg(test)]
mod tests {
    use clap::{Command, CommandFactory};

    use crate::cli::Arguments;

    fn leaves(command: &Command) -> Vec<&Command> {
        match command.has_subcommands() {
            true => command.get_subcommands().flat_map(leaves).collect(),
            false => vec![command],
        }
    }

    #[test]
    fn every_command_has_an_example_that_it_takes_with_the_common_flags_too() {
        let program = super::added_to(Arguments::command());
        for command in leaves(&program) {
            let help = command.get_after_help();
            let help = help.unwrap_or_else(|| panic!("{command} has no example"));
            let help = help.to_string();
            let call = help.lines().last().unwrap().split(" > ").next().unwrap();
            let words = shlex::split(&format!("{call} --yes --json")).unwrap();
            if let Err(error) = program.clone().try_get_matches_from(words) {
                panic!("{call}: {error}");
            }
        }
    }
}
