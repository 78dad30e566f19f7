//! Seeded inputs for the parsers' fuzz tests. `COUNTERFOIL_FUZZ_CASES` asks for more of them.

use fastrand::Rng;

/// Bits of text that parsers tend to trip over.
const AWKWARD: &[&str] = &[
    "\0", "\n", "\r", "\t", "\x0b", "\x0c", " ", "\\", "'", "\"", "é", "İ", "٣", "😀", "\u{a0}",
    "\u{feff}",
];

/// One generator for each case, so that a case does not depend on those before it.
pub fn cases(usual: u64) -> impl Iterator<Item = Rng> {
    let wanted = std::env::var("COUNTERFOIL_FUZZ_CASES")
        .ok()
        .map(|count| count.parse().unwrap());
    (0..wanted.unwrap_or(usual)).map(Rng::with_seed)
}

pub fn pick<'a>(rng: &mut Rng, texts: &[&'a str]) -> &'a str {
    texts[rng.usize(..texts.len())]
}

/// One of the examples, with a few stretches deleted, repeated, or replaced by fragments.
pub fn mutant(rng: &mut Rng, examples: &[&str], fragments: &[&str]) -> String {
    let mut text = pick(rng, examples).to_owned();
    for _ in 0..rng.usize(..4) {
        let start = text.floor_char_boundary(rng.usize(..=text.len()));
        let stretch = start..text.ceil_char_boundary(start + rng.usize(..4));
        let replacement = match rng.u8(..20) {
            0..3 => String::new(),
            3 => text[stretch.clone()].repeat(rng.choice([2, 9, 40, 20_000]).unwrap()),
            4..6 => pick(rng, AWKWARD).to_owned(),
            _ => pick(rng, fragments).to_owned(),
        };
        text.replace_range(stretch, &replacement);
    }
    text
}

/// The judge of what SQL and values mean.
pub fn postgres() -> postgres::Client {
    let url =
        std::env::var("COUNTERFOIL_TEST_DATABASE_URL").expect("run this through scripts/test");
    postgres::Client::connect(&url, postgres::NoTls).unwrap()
}
