//! Why a job has not started, and when it should.

use crane_model::{
    ConditionState, EventKind, Hold, Job, JobReport, JobState, Obstacle, Phase, Wait,
};
use jiff::Timestamp;

use super::words::{Point, clock, count, title, when, who};
use super::{contention, dependency};
use crate::base::users::user_name;

/// Every obstacle is named, so that lifting one brings no surprise.
pub(super) fn points(report: &JobReport, wait: &Wait, targets: &[Job]) -> Vec<Point> {
    let JobReport { job, now, .. } = report;
    let headline = format!("{} {}.", title(job), headline(job, wait));
    let begin = job.spec.begin.filter(|begin| begin > now).map(|begin| {
        Point::new(
            "begin",
            format!("It may not start before {}, as --begin asked.", when(begin, *now)),
        )
    });
    let deadline = job.spec.deadline.map(|deadline| {
        let deadline = when(deadline, *now);
        Point::new(
            "deadline",
            format!("It is given up once it could no longer end by its deadline, {deadline}."),
        )
    });
    let misfits = (!wait.misfits.is_empty()).then(|| {
        Point::new("partition", "The cluster has changed since it was submitted:")
            .listing(wait.misfits.clone(), 0)
    });
    let contest = wait.contest.iter().flat_map(|contest| contention::points(report, contest));
    let own = [
        hold(report),
        dependency::point(report, targets, wait.namesake),
        begin,
        reservation(report, wait),
        cap(report, wait),
        misfits,
    ];
    [Point::new("state", headline)]
        .into_iter()
        .chain(own.into_iter().flatten())
        .chain(contest)
        .chain([Point::new("start", start(report, wait))])
        .chain(deadline)
        .collect()
}

fn headline(job: &Job, wait: &Wait) -> &'static str {
    let is_preempting =
        wait.contest.as_ref().is_some_and(|contest| !contest.victims.named.is_empty());
    match wait.obstacle {
        _ if job.spec.dependency.state() == ConditionState::Failed => "will never start",
        None => "is held",
        Some(_) if is_preempting => "is waiting for the jobs that it preempts to end",
        Some(Obstacle::Priority) => "is waiting for its turn",
        Some(Obstacle::Resources) => "is waiting for running jobs to end",
        Some(Obstacle::NodeDown) => "is waiting for nodes that are out of service",
        Some(Obstacle::NodesReserved) => "is waiting for nodes that are reserved",
        Some(Obstacle::PartitionConfig) => "no longer fits its partition",
        Some(Obstacle::Dependency) => "is waiting for its dependency",
        Some(Obstacle::BeginTime) => "is waiting for its begin time",
        Some(Obstacle::Licences) => "is waiting for licences",
        Some(Obstacle::Reservation) => "is waiting for its reservation",
        Some(Obstacle::ReservationGone) => "has lost its reservation",
        Some(Obstacle::UserJobLimit) => "is waiting for its owner's other jobs",
        Some(Obstacle::ArrayTaskLimit) => "is waiting for other tasks of its array",
    }
}

fn hold(report: &JobReport) -> Option<Point> {
    let job = &report.job;
    let Phase::Pending { hold: Some(hold) } = job.phase else { return None };
    let holder =
        who(report, |kind| if let EventKind::Held { by } = kind { Some(*by) } else { None });
    let cause = match (hold, holder) {
        (Hold::RequeueLimit, _) => {
            "It has been requeued as often as it may be (see --max-requeues)".to_owned()
        }
        (Hold::LaunchFailure, _) => {
            "Its prolog failed, so it was requeued and held (`cinfo -R` says how)".to_owned()
        }
        (_, Some(holder)) => format!("It was held by {holder}"),
        (Hold::Admin, None) => "It was held by an admin".to_owned(),
        (Hold::User, None) if job.restarts > 0 => "It was held as it was requeued".to_owned(),
        (Hold::User, None) if job.spec.hold => "It was submitted with --hold".to_owned(),
        (Hold::User, None) => format!("It was held by {}", user_name(job.owner.uid)),
    };
    let remedy = if hold == Hold::Admin { "Only an admin can release it" } else { "To release it" };
    Some(Point::new("hold", format!("{cause}. {remedy}: ccontrol release {}", job.reference())))
}

fn reservation(report: &JobReport, wait: &Wait) -> Option<Point> {
    let (name, now) = (&report.job.spec.reservation, report.now);
    let text = match &wait.reservation {
        None if name.is_empty() => return None,
        None => format!("Its reservation {name} has ended or was deleted."),
        Some(own) if own.start > now => {
            format!("Its reservation {name}, of {}, begins at {}.", own.nodes, when(own.start, now))
        }
        Some(_) if wait.obstacle == Some(Obstacle::Reservation) => {
            format!("Its reservation {name} is now for other users or accounts.")
        }
        Some(own) if own.end() == Timestamp::MAX => {
            format!("It can use only {}, in its reservation {name}.", own.nodes)
        }
        Some(own) => format!(
            "It can use only {}, in its reservation {name}, which ends at {}.",
            own.nodes,
            when(own.end(), now)
        ),
    };
    Some(Point::new("reservation", text))
}

fn cap(report: &JobReport, wait: &Wait) -> Option<Point> {
    let cap = wait.cap.as_ref()?;
    let text = match wait.obstacle? {
        Obstacle::UserJobLimit => format!(
            "A user may run {} at a time (MaxJobsPerUser), and {} is running:",
            count(cap.most, "job", "jobs"),
            user_name(report.job.owner.uid)
        ),
        _ => format!(
            "Its array may run {} at a time (the %{} of --array), and is running:",
            count(cap.most, "task", "tasks"),
            cap.most
        ),
    };
    Some(Point::new("cap", text).of_peers(&cap.filled_by, report.now))
}

fn start(report: &JobReport, wait: &Wait) -> String {
    let (job, now) = (&report.job, report.now);
    let give_up = format!("Cancel it with `ccancel {}`, and submit it again", job.reference());
    let unknown = |why: &str| format!("Nobody can say when it will start: {why}.");
    let first_place = wait.cap.as_ref().and_then(|cap| cap.filled_by.named.first()?.gone_by);
    match (wait.obstacle, wait.expected_start) {
        _ if job.spec.dependency.state() == ConditionState::Failed => {
            format!("{give_up} with another dependency.")
        }
        (None, _) => "It will not start until it is released.".to_owned(),
        (Some(Obstacle::ReservationGone), _) => {
            format!("It cannot start. {give_up} without --reservation.")
        }
        (Some(Obstacle::PartitionConfig), _) => {
            format!("It cannot start unless an admin changes the partition. {give_up} to fit.")
        }
        (Some(Obstacle::Reservation), Some(start)) if start <= now => {
            format!("It cannot start unless an admin lets it in. {give_up} without --reservation.")
        }
        (Some(Obstacle::BeginTime | Obstacle::Dependency | Obstacle::Reservation), Some(start)) => {
            format!("It can start at {}, if there is room then.", clock(start, now))
        }
        (Some(Obstacle::UserJobLimit | Obstacle::ArrayTaskLimit), _) => match first_place {
            Some(end) => {
                format!("A place comes free when one of them ends, by {}.", when(end.max(now), now))
            }
            None => unknown("none of them has a known end"),
        },
        (_, Some(start)) => format!(
            "It should start by {}, or sooner if jobs end early. A job of higher priority may still pass it.",
            when(start.max(now), now)
        ),
        (Some(Obstacle::Dependency), None) => unknown("that depends on those jobs"),
        (Some(Obstacle::NodeDown), None) => unknown("it needs nodes to come back into service"),
        (Some(_), None) => unknown(why_no_estimate(wait)),
    }
}

fn why_no_estimate(wait: &Wait) -> &'static str {
    let Some(contest) = &wait.contest else { return "it has only just joined the queue" };
    let seat_holders = contest.licences.iter().flat_map(|seats| &seats.holders.named);
    let endless =
        contest.holders.named.iter().chain(seat_holders).find(|peer| peer.gone_by.is_none());
    match endless.map(|peer| peer.state) {
        _ if contest.licences.iter().any(|seats| seats.total < seats.wanted.count) => {
            "the cluster no longer has the licences that it needs"
        }
        _ if contest.is_far_back => {
            "starts are planned only for the front of the queue (BackfillDepth)"
        }
        Some(JobState::Suspended) => "a job in its way is suspended",
        Some(_) => "a job in its way has no time limit",
        None if contest.reservations.iter().any(|other| other.end() == Timestamp::MAX) => {
            "a reservation in its way has no end"
        }
        None => {
            "a job in its way has no time limit, or it is too far back in the queue to be planned"
        }
    }
}
