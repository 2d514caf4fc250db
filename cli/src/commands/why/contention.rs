//! Who else has or wants what a pending job needs, and which nodes are out of its reach.

use crane_model::{
    Absence, Contest, Job, JobReport, OutageKind, Peers, Reservation, Seats, Shortage,
};
use jiff::Timestamp;

use super::words::{Point, clock, count, limit, list, when};
use crate::base::users::user_name;

pub(super) fn points(report: &JobReport, contest: &Contest) -> Vec<Point> {
    let (job, now) = (&report.job, report.now);
    let mut points = Vec::new();
    if !contest.victims.named.is_empty() {
        let text = "To make room for it, these are being preempted:";
        points.push(Point::new("preemption", text).of_peers(&contest.victims, now));
    } else if !contest.holders.named.is_empty() {
        points.push(
            Point::new("holders", shortage(job, &contest.shortages))
                .of_peers(&contest.holders, now),
        );
    }
    points.extend(contest.licences.iter().map(|seats| licence(seats, now)));
    points.extend(ahead(job, contest, now));
    if !contest.absences.is_empty() {
        let lines = contest.absences.iter().map(|absent| absence(absent, now));
        let point = Point::new("nodes", "Nodes that it could use are out of service:");
        points.push(point.listing(lines, contest.more_absences));
    }
    if !contest.reservations.is_empty() {
        let lines = contest.reservations.iter().map(|other| reservation(job, other, now));
        let point = Point::new("reservations", "Nodes that it could use are reserved:");
        points.push(point.listing(lines, contest.more_reservations));
    }
    points
}

fn shortage(job: &Job, shortages: &[Shortage]) -> String {
    let gres = &job.spec.gres;
    // Memory that was not asked for goes with the CPUs.
    let told = shortages.iter().filter(|short| {
        **short != Shortage::Memory || job.spec.memory != Default::default() || shortages.len() == 1
    });
    let names = told.map(|shortage| match shortage {
        _ if job.spec.exclusive => "whole nodes",
        Shortage::Cpus => "CPUs",
        Shortage::Memory => "memory",
        Shortage::Devices if gres.wants().all(|want| want.is_for_gpus()) => "GPUs",
        Shortage::Devices => "devices",
        Shortage::Room => "resources",
    });
    let mut names: Vec<&str> = names.collect();
    names.dedup();
    format!("It needs {} in partition {}, now held by:", list(names, 0), job.partition())
}

fn licence(Seats { wanted, total, free, holders }: &Seats, now: Timestamp) -> Point {
    let needs =
        format!("It needs {} of licence {}", count(wanted.count, "seat", "seats"), wanted.name);
    let supply = match *free {
        _ if *total < wanted.count => format!("but the cluster now has {total}"),
        free if free >= wanted.count => {
            format!("and the {free} free of {total} are kept for a job ahead of it")
        }
        free => format!("with {free} of {total} free"),
    };
    let close = if holders.named.is_empty() { "." } else { ". Seats are held by:" };
    Point::new("licence", format!("{needs}, {supply}{close}")).of_peers(holders, now)
}

fn ahead(job: &Job, contest: &Contest, now: Timestamp) -> Option<Point> {
    let Peers { named, more } = &contest.ahead;
    let is_behind = !named.is_empty() && contest.victims.named.is_empty();
    let number = count(named.len() as u32 + more, "job is", "jobs are");
    let number = if contest.is_far_back { format!("At least {number}") } else { number };
    let has_room = contest.shortages.is_empty()
        && contest.licences.is_empty()
        && contest.absences.is_empty()
        && contest.reservations.is_empty();
    let room = match has_room {
        true => format!(
            "There is room for it now, but with its time limit ({}) it could delay a job of higher \
             priority; a shorter --time may fit the gap. ",
            limit(job.limit())
        ),
        false => String::new(),
    };
    is_behind.then(|| {
        Point::new("ahead", format!("{room}{number} ahead of it:")).of_peers(&contest.ahead, now)
    })
}

fn absence(Absence { nodes, outage, connected }: &Absence, now: Timestamp) -> String {
    let Some(outage) = outage else {
        let why = if *connected { "clearing up after earlier jobs" } else { "not connected" };
        return format!("{nodes}: {why}");
    };
    let (state, until) = match outage.kind {
        OutageKind::Drained => ("drained", "an admin resumes it"),
        OutageKind::Unhealthy => ("drained", "its health check passes"),
        OutageKind::Down => ("set down", "an admin resumes it"),
        OutageKind::Silent => ("down", "it answers again"),
    };
    let by = outage.by.map(|uid| format!(" by {}", user_name(uid))).unwrap_or_default();
    format!(
        "{nodes}: {state}{by} at {} ({}), until {until}",
        clock(outage.since, now),
        outage.reason
    )
}

fn reservation(job: &Job, other: &Reservation, now: Timestamp) -> String {
    let purpose = if other.maintenance { " for maintenance" } else { "" };
    let head = format!("{}: in reservation {}{purpose}", other.nodes, other.name);
    let end = match other.end() {
        end if end == Timestamp::MAX => "with no end".to_owned(),
        end => format!("until {}", when(end, now)),
    };
    if other.start <= now {
        return format!("{head} {end}");
    }
    format!(
        "{head} from {} {end}; with its time limit ({}) the job could still be running then, and a \
         shorter --time may let it run first",
        when(other.start, now),
        limit(job.limit())
    )
}
