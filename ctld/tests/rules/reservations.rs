//! Which jobs may use the nodes of an advance reservation.

use crane_model::api::{ReservationMembers, ReservationRequest, ReservationVerb};
use crane_model::job::TimeLimit;

use crate::harness::{Cluster, DONE, duration};

const OWNER: &str = "--reservation=lab -A lab";

fn request(verb: ReservationVerb) -> ReservationRequest {
    ReservationRequest { verb, name: "lab".to_owned(), ..ReservationRequest::default() }
}

fn accounts(names: &str) -> Option<ReservationMembers> {
    Some(ReservationMembers { names: names.split(',').map(str::to_owned).collect() })
}

/// Creates the reservation `lab`: n1 for an hour from now, for the account `lab`.
fn lab() -> ReservationRequest {
    ReservationRequest {
        nodes: "n1".parse().unwrap(),
        duration: Some(TimeLimit::Seconds(3600)),
        accounts: accounts("lab"),
        ..request(ReservationVerb::Create)
    }
}

fn lab_in_an_hour(cluster: &Cluster) -> ReservationRequest {
    ReservationRequest { start: Some(cluster.now() + duration("1h")), ..lab() }
}

#[test]
fn only_a_job_that_will_be_gone_in_time_starts_before_a_reservation() {
    let cluster = Cluster::new(1, 4, "");
    cluster.reserve(lab_in_an_hour(&cluster));
    let [endless, long, owner, short] =
        ["", "-t 60", OWNER, "-t 50"].map(|options| cluster.submit_quick(options));

    assert_eq!(short.result(), DONE);
    let reasons = [endless, long, owner].map(|job| job.reason());
    assert_eq!(reasons, ["ReqNodeNotAvail", "ReqNodeNotAvail", "Reservation"]);
}

#[test]
fn a_waiting_job_does_not_get_into_someone_elses_reservation_of_the_same_name() {
    let cluster = Cluster::new(1, 4, "");
    cluster.reserve(lab_in_an_hour(&cluster));
    let job = cluster.submit_quick(OWNER);
    cluster.reserve(request(ReservationVerb::Delete));
    job.assert_waits("ReservationDeleted");

    cluster.reserve(ReservationRequest { accounts: accounts("other"), ..lab() });
    assert_eq!(cluster.submit_quick("--reservation=lab -A other").result(), DONE);
    assert_eq!(job.runs(), ["PENDING Reservation"]);

    let update = request(ReservationVerb::Update);
    cluster.reserve(ReservationRequest { accounts: accounts("other,lab"), ..update });
    assert_eq!(job.result(), DONE);
}

#[test]
fn a_job_may_borrow_only_if_its_longest_lead_is_within_the_delay() {
    let cluster = Cluster::new(1, 4, "");
    cluster.reserve(lab());
    let [plain, slow, borrower] = ["USR1@60", "R:USR1@60,USR2@61", "R:USR1@60"]
        .map(|signal| cluster.submit_quick(&format!("--signal={signal}")));
    borrower.assert_waits("ReqNodeNotAvail");

    let update = request(ReservationVerb::Update);
    cluster.reserve(ReservationRequest { max_start_delay: Some(duration("60s")), ..update });
    assert_eq!(borrower.result(), DONE);
    assert_eq!([plain, slow].map(|job| job.reason()), ["ReqNodeNotAvail"; 2]);
}

#[test]
fn a_borrower_of_a_higher_tier_does_not_preempt_the_owner() {
    let cluster = Cluster::new(
        1,
        1,
        "Partitions: [{name: main, nodes: ALL, PreemptMode: cancel}, \
         {name: urgent, nodes: ALL, PriorityTier: 2}]",
    );
    cluster.reserve(ReservationRequest { max_start_delay: Some(duration("1m")), ..lab() });
    let borrower = cluster.start("-p urgent --signal=RB:USR1@1");
    let owner = cluster.submit(OWNER);

    cluster.advance("1m");
    assert_eq!(borrower.runs(), ["REQUEUED Preempted", "PENDING Resources"]);
    owner.exit(0);
    assert_eq!(owner.result(), DONE);
}
