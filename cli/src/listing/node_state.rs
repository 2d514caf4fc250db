//! A node's state, under Slurm's names.

use crane_model::NodeReport;

/// In the order of cinfo's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Idle,
    Mixed,
    Allocated,
    Completing,
    Reserved,
    Maintenance,
    Draining,
    Drained,
    Down,
}

/// Each state's long and short names.
const NAMES: [(State, &str, &str); 9] = [
    (State::Idle, "idle", "idle"),
    (State::Mixed, "mixed", "mix"),
    (State::Allocated, "allocated", "alloc"),
    (State::Completing, "completing", "comp"),
    (State::Reserved, "reserved", "resv"),
    (State::Maintenance, "maint", "maint"),
    (State::Draining, "draining", "drng"),
    (State::Drained, "drained", "drain"),
    (State::Down, "down", "down"),
];

impl State {
    pub(super) fn of(node: &NodeReport) -> Self {
        match (&node.outage, node.allocated.cpus) {
            (Some(outage), _) if outage.kind.is_down() => Self::Down,
            (Some(_), 0) if !node.clearing => Self::Drained,
            (Some(_), _) => Self::Draining,
            _ if !node.connected => Self::Down,
            _ if node.clearing => Self::Completing,
            _ if node.in_maintenance => Self::Maintenance,
            (_, 0) if node.reserved => Self::Reserved,
            (_, 0) => Self::Idle,
            (_, cpus) if cpus < node.total.cpus => Self::Mixed,
            _ => Self::Allocated,
        }
    }

    /// Those that a word names or begins. So `drain` is both draining and drained.
    pub(super) fn named(word: &str) -> Result<Vec<Self>, String> {
        let word = word.trim().trim_end_matches('*').to_ascii_lowercase();
        let named = NAMES.iter().filter(|(_, long, short)| {
            !word.is_empty() && long.starts_with(&word) || *short == word
        });
        Some(named.map(|(state, ..)| *state).collect::<Vec<_>>())
            .filter(|states| !states.is_empty())
            .ok_or_else(|| format!("try {}", NAMES.map(|(_, long, _)| long).join(", ")))
    }
}

/// A star marks a node that is out of service and does not answer.
pub(super) fn label(node: &NodeReport, is_short: bool) -> String {
    let (_, long, short) = NAMES[State::of(node) as usize];
    let star = if node.outage.is_some() && !node.connected { "*" } else { "" };
    format!("{}{star}", if is_short { short } else { long })
}
