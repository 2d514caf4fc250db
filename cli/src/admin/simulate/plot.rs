//! An SVG of a replay: CPUs in use, and jobs waiting, over time.

use super::job_times::{JobTimes, time_range};

/// The time axis is cut into this many slices, each two pixels wide.
const SLICES: usize = 400;
const LEFT: f64 = 60.0;
const WIDTH: f64 = 2.0 * SLICES as f64;
const HEIGHT: f64 = 160.0;

pub(super) fn svg(jobs: &[JobTimes], cpus: f64) -> String {
    let (first, last) = time_range(jobs);
    let in_use = means(jobs.iter().map(|job| (job.started, job.ended, job.cpus)), first, last);
    let waiting = means(jobs.iter().map(|job| (job.submitted, job.started, 1.0)), first, last);
    let max_waiting = (waiting.iter().fold(1.0, |max, mean| mean.max(max)) / 2.0).ceil() * 2.0;

    let units = [("days", 86_400.0), ("hours", 3600.0), ("minutes", 60.0)];
    let (unit, seconds) = units
        .into_iter()
        .find(|(_, seconds)| last - first >= 4.0 * seconds)
        .unwrap_or(("seconds", 1.0));
    let ticks = (0..=4).map(|tick| {
        let part = f64::from(tick) / 4.0;
        format!(
            r#"<text x="{}" y="428" text-anchor="middle">{:.1}</text>"#,
            LEFT + WIDTH * part,
            (last - first) * part / seconds
        )
    });
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 460" font-family="sans-serif" font-size="13">
<rect width="900" height="460" fill="white"/>
{}
{}
{}
<text x="{}" y="450" text-anchor="middle">{unit} since the first submission</text>
</svg>
"#,
        panel("CPUs in use", &in_use, cpus, 35.0, "#2b6cb0"),
        panel("Jobs waiting", &waiting, max_waiting, 250.0, "#c05621"),
        ticks.collect::<String>(),
        LEFT + WIDTH / 2.0,
    )
}

/// The time-weighted mean for each slice. Each item is a start, an end, and an amount in between.
fn means(amounts: impl Iterator<Item = (f64, f64, f64)>, first: f64, last: f64) -> Vec<f64> {
    let mut means = vec![0.0; SLICES];
    for (from, until, amount) in amounts {
        let [from, until] =
            [from, until].map(|time| (time - first) / (last - first) * SLICES as f64);
        for (slice, mean) in
            means.iter_mut().enumerate().take(until.ceil() as usize).skip(from as usize)
        {
            *mean += amount * (until.min(slice as f64 + 1.0) - from.max(slice as f64));
        }
    }
    means
}

fn panel(title: &str, means: &[f64], max: f64, top: f64, colour: &str) -> String {
    let y = |value: f64| top + HEIGHT * (1.0 - value / max);
    let grid_lines = [0.0, max / 2.0, max].map(|value| {
        format!(
            r##"<path d="M{LEFT} {0}h{WIDTH}" stroke="#ccc"/><text x="{1}" y="{2}" text-anchor="end">{value}</text>"##,
            y(value),
            LEFT - 8.0,
            y(value) + 4.0
        )
    });
    let steps: String = means.iter().map(|mean| format!("V{:.1}h2", y(*mean))).collect();
    format!(
        r#"<text x="{LEFT}" y="{}" font-weight="bold">{title}</text>{}<path d="M{LEFT} {bottom}{steps}V{bottom}z" fill="{colour}"/>"#,
        top - 12.0,
        grid_lines.concat(),
        bottom = y(0.0)
    )
}
