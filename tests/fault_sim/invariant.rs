//! What must hold, whatever the faults.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Invariant {
    NoJobIsLost,
    ASubmissionMakesOneJob,
    AKeyedChangeAppliesOnce,
    ARunStartsAtMostOnce,
    /// Except on a node that was marked as lost, which then takes no work until it is clean.
    NoProcessOutlivesItsJob,
    /// No launch reaches a craned that lacks a capability which the launch needs.
    LaunchesGoToCapableNodes,
    /// Every revision of a job's limits, and every order to end, reaches the supervisor.
    OrdersArrive,
    /// A step's clock never leads its job's.
    NoWarningIsEarly,
    NoRunFollowsACancel,
    /// A run ends only for something that really happened to it, and its result never changes.
    ResultsAreTrue,
    /// Every job ends, and leaves nothing in the spool and nothing allocated.
    EverythingEnds,
    /// No reply, order or read shows a batch before it and all earlier ones are on disk.
    NothingIsRevealedEarly,
    /// A failed commit closes no node's connection, and loads nothing from the store.
    AFailedCommitDropsNothing,
    /// After an undo, the core has exactly the jobs, steps, allocations and outages that are stored.
    TheCoreMatchesTheStore,
    /// A dependency or a requeue finds its job, even one that ended after the request's lookup.
    RequestsSeeEndedJobs,
    /// A node may speak for a user exactly while the store has a job of that user's running there.
    AuthenticationMatchesTheStore,
}

/// With a description.
pub(crate) type Violation = (Invariant, String);
