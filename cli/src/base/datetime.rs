//! Dates and times as people type them: `now+10m`, `17:30`, `tomorrow`, `2026-03-01T08:00`.

use std::time::Duration;

use crane_model::text::{Invalid, parse_seconds};
use jiff::civil::{Date, DateTime, Time};
use jiff::{Timestamp, ZonedDateTime};

/// Which day a time of day without a date is on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Day {
    Today,
    /// Tomorrow, if that time has passed today.
    Next,
}

pub(crate) fn parse(text: &str, day: Day) -> Result<Timestamp, Invalid> {
    relative_to(&ZonedDateTime::now(), &text.trim().to_ascii_lowercase(), day).ok_or_else(|| {
        Invalid(format!(
            "{text:?} is not a date or time (try now+90m, 17:30 or 2030-01-31T17:30:00)"
        ))
    })
}

fn relative_to(now: &ZonedDateTime, text: &str, day: Day) -> Option<Timestamp> {
    if let Some(offset) = text.strip_prefix("now") {
        let duration = |text: &str| Some(Duration::from_secs(parse_seconds(text).ok()?.into()));
        return match offset.trim_start().split_at_checked(1) {
            None if offset.is_empty() => Some(now.timestamp()),
            Some(("+", rest)) => now.timestamp().checked_add(duration(rest)?).ok(),
            Some(("-", rest)) => now.timestamp().checked_sub(duration(rest)?).ok(),
            _ => None,
        };
    }
    let with_date = |time: Time| -> Option<DateTime> {
        let date: Date = if day == Day::Next && time <= now.time() {
            now.date().tomorrow().ok()?
        } else {
            now.date()
        };
        Some(date.to_datetime(time))
    };
    let local: DateTime = match text {
        "today" => now.date().into(),
        "tomorrow" => now.date().tomorrow().ok()?.into(),
        "midnight" => with_date(Time::midnight())?,
        "noon" => with_date(Time::constant(12, 0, 0, 0))?,
        "elevenses" => with_date(Time::constant(11, 0, 0, 0))?,
        "fika" => with_date(Time::constant(15, 0, 0, 0))?,
        "teatime" => with_date(Time::constant(16, 0, 0, 0))?,
        _ if let Some(local) = parse_slurm_date(now.year(), text) => local,
        _ if text.contains('-') => match text.parse::<Timestamp>() {
            Ok(with_offset) => return Some(with_offset),
            Err(_) => text.parse().ok()?,
        },
        _ => with_date(time_of_day(text)?)?,
    };
    now.time_zone().to_timestamp(local).ok()
}

fn time_of_day(text: &str) -> Option<Time> {
    let forms = ["%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%I %p"];
    forms.iter().find_map(|form| Time::strptime(form, text).ok())
}

/// `MM/DD[/YY]`, `MM.DD[.YY]`, `MMDD[YY]` or `YYYY-MM-DD`, and perhaps a dash and a time.
fn parse_slurm_date(this_year: i16, text: &str) -> Option<DateTime> {
    let timed = text.rsplit_once('-').and_then(|(date, time)| Some((date, time_of_day(time)?)));
    let (date, time) = timed.unwrap_or((text, Time::midnight()));
    let parts: Vec<&str> = match date.len() {
        _ if date.contains(['/', '.']) => date.split(['/', '.']).collect(),
        4 => vec![date.get(..2)?, date.get(2..)?],
        6 => vec![date.get(..2)?, date.get(2..4)?, date.get(4..)?],
        _ => return Some(Date::strptime("%Y-%m-%d", date).ok()?.to_datetime(time)),
    };
    let (month, day, year) = match parts[..] {
        [month, day] => (month, day, this_year),
        [month, day, year] if year.len() == 2 => {
            (month, day, 2000 + i16::from(year.parse::<u8>().ok()?))
        }
        _ => return None,
    };
    Some(Date::new(year, month.parse().ok()?, day.parse().ok()?).ok()?.to_datetime(time))
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};

    use crane_fuzz::{check, text};

    use super::*;

    #[test]
    fn reads_slurms_forms_in_local_time() {
        let now = "2030-01-31T12:00:00Z"
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned_datetime(TimeZone::fixed(offset(2)));
        for (text, day, expected) in [
            ("now+90", Day::Next, "2030-01-31T12:01:30Z"),
            ("now-2hours", Day::Today, "2030-01-31T10:00:00Z"),
            ("9:30", Day::Today, "2030-01-31T07:30:00Z"),
            ("9:30", Day::Next, "2030-02-01T07:30:00Z"),
            ("tomorrow", Day::Next, "2030-01-31T22:00:00Z"),
            ("2030-03-01", Day::Next, "2030-02-28T22:00:00Z"),
            ("2030-03-01t08:00", Day::Next, "2030-03-01T06:00:00Z"),
            ("2030-03-01t08:00:00z", Day::Next, "2030-03-01T08:00:00Z"),
            ("2030-03-01-08:00:00", Day::Next, "2030-03-01T06:00:00Z"),
            ("2030-03-01t08:00-05:00", Day::Next, "2030-03-01T13:00:00Z"),
            ("03/01/31-8:00", Day::Next, "2031-03-01T06:00:00Z"),
            ("0302", Day::Next, "2030-03-01T22:00:00Z"),
            ("4pm", Day::Next, "2030-01-31T14:00:00Z"),
        ] {
            assert_eq!(relative_to(&now, text, day), expected.parse().ok(), "{text}");
        }
        assert_eq!(relative_to(&now, "31/01/30", Day::Next), None);
    }

    #[test]
    fn any_text_is_parsed_or_refused() {
        let date = "(2030|9999|0000|-009999|<N>)-(01|12|<N>)-(01|31|<N>)(T(23:59|<N>:<N>)(:60)?(Z|[+-]<N>)?)?";
        check(
            1000,
            text(&format!("now ?[+-]<N>(s|days|w)?|<N>:<N>(:<N>)?|noon|tomorrow|{date}")),
            |text| {
                if let Ok(timestamp) = parse(&text, Day::Next) {
                    assert!(crane_model::text::LocalTime(timestamp).to_string().len() < 30);
                }
            },
        );
    }
}
