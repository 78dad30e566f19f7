//! The words for yes and no that a spreadsheet may hold.

const TRUE: &[&str] = &[
    "true",
    "t",
    "yes",
    "y",
    "on",
    "1",
    "ja",
    "wahr",
    "oui",
    "vrai",
    "si",
    "sí",
    "verdadero",
];
const FALSE: &[&str] = &[
    "false", "f", "no", "n", "off", "0", "nein", "falsch", "non", "faux", "falso",
];

/// `true` or `false`, unless it is neither.
pub fn plain(cell: &str) -> Option<&'static str> {
    let word = cell.to_lowercase();
    if TRUE.contains(&word.as_str()) {
        Some("true")
    } else if FALSE.contains(&word.as_str()) {
        Some("false")
    } else {
        None
    }
}
