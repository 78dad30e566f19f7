//! The README's chart: a bar for each contender's median rate, and a line for its range.

use crate::results::{RATE, Results, rounded};

const PANELS: [(&str, &str); 2] = [
    ("upserts", "Upserts in order, events a second"),
    ("shuffled", "Shuffled, with 30% repeats"),
];
const BARS_FROM: f64 = 270.0;
const BARS_WIDTH: f64 = 330.0;
const ROW_HEIGHT: f64 = 26.0;

fn label(contender: &str) -> String {
    match contender {
        "counterfoil" => "Counterfoil".into(),
        "sink" => "Hand-written Java, with no ledger".into(),
        "debezium" => "Debezium's JDBC sink".into(),
        guest => guest.replace('&', "&amp;").replace('<', "&lt;"),
    }
}

pub fn draw(results: &Results) -> String {
    let bars = |workload: &'static str| {
        let entries = results
            .0
            .iter()
            .filter(move |entry| entry.workload == workload && entry.contender != "floor");
        let mut bars: Vec<_> = entries
            .filter_map(|entry| Some((entry, entry.spread(RATE)?)))
            .collect();
        bars.sort_by(|a, b| b.1[1].total_cmp(&a.1[1]));
        bars
    };
    let fastest = PANELS
        .iter()
        .flat_map(|(workload, _)| bars(workload))
        .map(|(_, rates)| rates[2])
        .fold(1.0, f64::max);
    let mut shapes = String::new();
    let mut y = 0.0;
    for (workload, title) in PANELS {
        if bars(workload).is_empty() {
            continue;
        }
        y += ROW_HEIGHT * 1.2;
        shapes += &format!(r#"<text x="16" y="{y:.0}" font-weight="bold">{title}</text>"#);
        for (entry, rates) in bars(workload) {
            y += ROW_HEIGHT;
            let [least, median, most] = rates.map(|rate| (rate / fastest * BARS_WIDTH).round());
            let colour = if entry.contender == "counterfoil" {
                "#1a7f5a"
            } else {
                "#b4bcc6"
            };
            let wrong = entry.figure("wrong_rows").filter(|rows| *rows > 0.0);
            let wrong = wrong.map(|rows| {
                format!(
                    r##"<tspan fill="#b42318">, {} wrong rows</tspan>"##,
                    rounded(rows)
                )
            });
            shapes += &format!(
                r##"
<g transform="translate({BARS_FROM} {y:.0})"><text x="-10" text-anchor="end">{}</text><rect y="-14" width="{median}" height="18" fill="{colour}"/><path d="M{least} -5H{most}" stroke="#1f2328"/><text x="{}">{}{}</text></g>"##,
                label(&entry.contender),
                most + 8.0,
                rounded(rates[1]),
                wrong.unwrap_or_default()
            );
        }
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="830" height="{:.0}" font-family="sans-serif" font-size="14" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
{shapes}
</svg>
"##,
        y + ROW_HEIGHT
    )
}
