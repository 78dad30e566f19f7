//! Lays out a chart of stacked bars, one for each stretch of time.

use jiff::{SignedDuration, Timestamp};

use crate::admin::activity::Point;
use crate::console::api::activity::{Activity, STRETCHES};
use crate::console::words::{Figure, Moment};
use crate::model::outcome::Outcome;

/// In the units of the SVG, which the template scales.
const BAR_WIDTH: i64 = 10;
const HEIGHT: f64 = 100.0;
/// A few failures among many events must still show.
const THINNEST: f64 = 1.5;

pub struct Chart {
    pub title: &'static str,
    /// The value at its upper edge.
    pub top: f64,
    pub bars: Vec<Bar>,
    /// Each series that shows, with its newest value.
    pub legend: Vec<(&'static str, f64)>,
}

pub struct Bar {
    pub x: i64,
    pub caption: String,
    pub slices: Vec<Slice>,
}

pub struct Slice {
    pub series: &'static str,
    pub y: f64,
    pub height: f64,
}

impl Chart {
    pub fn of_rates(activity: &Activity) -> Self {
        let rate =
            |point: &Point, series: &str| point.rates.get(series).copied().unwrap_or_default();
        Self::new("Events a second", activity, Outcome::NAMES, rate)
    }

    pub fn of_lag(activity: &Activity) -> Self {
        Self::new("Records behind", activity, &["lag"], |point, _| point.lag)
    }

    fn new(
        title: &'static str,
        activity: &Activity,
        series: &[&'static str],
        value: impl Fn(&Point, &str) -> f64,
    ) -> Self {
        let points = &activity.points;
        let values = |point: &Point| -> Vec<(&'static str, f64)> {
            let all = series.iter().map(|&name| (name, value(point, name)));
            all.filter(|(_, value)| *value > 0.0).collect()
        };
        let total = |point: &Point| values(point).iter().map(|(_, value)| value).sum::<f64>();
        let top = round_up(points.iter().map(total).fold(0.0, f64::max));
        let stretch = activity.stretch_seconds.max(1) as i64;
        let now = Timestamp::now();
        let bar = |point: &Point| {
            let age = point.at.duration_until(now).as_secs().max(0) / stretch;
            Bar::new(
                (i64::from(STRETCHES) - 1 - age) * BAR_WIDTH,
                point.at,
                &values(point),
                top,
            )
        };
        let is_recent =
            |point: &&Point| point.at.duration_until(now) < SignedDuration::from_secs(3 * stretch);
        let newest = points.last().filter(is_recent);
        let shows = |name: &&&str| {
            **name == series[0] || points.iter().any(|point| value(point, name) > 0.0)
        };
        Self {
            title,
            top,
            bars: points.iter().map(bar).filter(|bar| bar.x >= 0).collect(),
            legend: series
                .iter()
                .filter(shows)
                .map(|&name| (name, newest.map_or(0.0, |point| value(point, name))))
                .collect(),
        }
    }
}

impl Bar {
    fn new(x: i64, at: Timestamp, values: &[(&'static str, f64)], top: f64) -> Self {
        let mut caption = at.exact();
        let mut slices = Vec::new();
        let mut y = HEIGHT;
        for &(series, value) in values {
            let height = (value / top * HEIGHT).max(THINNEST);
            y -= height;
            slices.push(Slice { series, y, height });
            caption += &format!("\n{series}: {}", value.figure());
        }
        Self { x, caption, slices }
    }
}

/// To a round number, with some room to spare.
fn round_up(value: f64) -> f64 {
    let least = (value * 1.1).max(1.0);
    let power = 10_f64.powf(least.log10().floor());
    let steps = [1.0, 2.0, 3.0, 5.0, 7.0].map(|step| step * power);
    steps
        .into_iter()
        .find(|&step| step >= least)
        .unwrap_or(10.0 * power)
}
