//! How a trace prints a duration.

use std::fmt;
use std::time::Duration;

/// A duration in units that suit its size, from `312 µs` to `2d 03h 04m`.
pub(super) struct ShortDuration(pub Duration);

impl fmt::Display for ShortDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (micros, seconds) = (self.0.as_micros(), self.0.as_secs());
        let (minutes, hours) = (seconds / 60, seconds / 3600);
        f.pad(&match seconds {
            0 if micros < 1000 => format!("{micros} µs"),
            0 => format!("{}.{} ms", micros / 1000, micros / 100 % 10),
            1..60 => format!("{seconds}.{:03} s", self.0.subsec_millis()),
            60..3600 => format!("{minutes}m {:02}s", seconds % 60),
            3600..86_400 => format!("{hours}h {:02}m {:02}s", minutes % 60, seconds % 60),
            _ => format!("{}d {:02}h {:02}m", hours / 24, hours % 24, minutes % 60),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn microseconds_and_days_both_read_well() {
        for (micros, shown) in [
            (312, "312 µs"),
            (999_999, "999.9 ms"),
            (3_004_000, "3.004 s"),
            (245_000_000, "4m 05s"),
            (11_045_000_000, "3h 04m 05s"),
            (183_845_000_000, "2d 03h 04m"),
        ] {
            assert_eq!(ShortDuration(Duration::from_micros(micros)).to_string(), shown);
        }
    }
}
