//! The enum values of the first release, and the stand-in and label for each later one.

use crane_model::api::{JobQuery, Label, PendingReason, Shortage};
use crane_model::config::PreemptMode;
use crane_model::job::{ConditionKind, ConditionState, EndReason, Hold, JobState, RequeueDecision};
use crane_model::node::{DownKind, HookKind, NodeState};
use crane_model::step::{Distribution, Mpi, OpenMode, StepRole, UlimitKind};
use crane_model::warnings::NoRecipientReason;

pub(crate) trait StandIn: Copy + PartialEq {
    /// The value itself if the first release has it, or else the closest value that it has.
    fn stand_in(self) -> Self;
}

/// The variants in brackets are those of the first release, and never change. Each later variant
/// follows them with its stand-in, as in `JobState: [Pending, Running], Configuring => Running;`.
macro_rules! stand_ins {
    ($($model:ident: [$($released:ident),*] $(, $later:ident => $stand_in:ident)*;)*) => {
        $(impl StandIn for $model {
            fn stand_in(self) -> Self {
                // Going through this enum makes a stand-in that is itself new a compile error.
                enum Released { $($released),* }
                let released = match self {
                    $(Self::$released => Released::$released,)*
                    $(Self::$later => Released::$stand_in,)*
                };
                match released { $(Released::$released => Self::$released),* }
            }
        })*
    };
}

stand_ins! {
    JobState: [Pending, Running, Suspended, Completing, Completed, Failed, Timeout, Cancelled,
        NodeFail, Preempted, Deadline, Requeued, OutOfMemory];
    EndReason: [Exited, TimeLimit, StepTimeLimit, Cancelled, LaunchFailure, SupervisorLost,
        NodeFailure, Preempted, Requeued, Deadline];
    Hold: [User, Admin, RequeueLimit, LaunchFailure], UnknownResult => User;
    RequeueDecision: [Undecided, RequeueIfPreempted, Requeue, RequeueHeld, Cancelled];
    ConditionKind: [After, AfterOk, AfterNotOk, AfterAny, AfterCorr, Singleton];
    ConditionState: [Open, Met, Failed];
    StepRole: [Batch, PrimaryCrun, Common, Allocation];
    OpenMode: [Append, Truncate];
    UlimitKind: [As, Core, Cpu, Data, Fsize, Memlock, Nofile, Nproc, Rss, Stack];
    Mpi: [Pmi2, Pmix];
    Distribution: [Block, Cyclic];
    NoRecipientReason: [StepsAreRunning, StepsStartedLater, ProgramHasHandler, CatchAllShell,
        SignalHasOtherUses, NoHandler];
    Shortage: [Cpus, Memory, Devices, Room];
    HookKind: [Prolog, Epilog];
    DownKind: [Drained, Unhealthy, Down, Silent];
    NodeState: [Idle, Mixed, Allocated, Completing, Reserved, Maintenance, Draining, Drained, Down];
    PreemptMode: [Off, Requeue, Cancel];
}

/// The model's table of reasons has a column for it.
impl StandIn for PendingReason {
    fn stand_in(self) -> Self {
        PendingReason::stand_in(self)
    }
}

/// An enum whose values are shown to users by name.
pub(crate) trait Labelled: StandIn {
    /// Stands in for a value that arrives with no usable stand-in.
    const DEFAULT: Self;

    fn label(self) -> Label;

    /// `None` for a value of the first release, which every command can show unaided.
    fn label_if_later(self) -> Option<Label> {
        (self.stand_in() != self).then(|| self.label())
    }
}

fn label(name: impl Into<String>, code: &str, description: &str) -> Label {
    Label { name: name.into(), code: code.to_owned(), description: description.to_owned() }
}

impl Labelled for JobState {
    const DEFAULT: Self = Self::Running;

    fn label(self) -> Label {
        label(self.name(), self.code(), "")
    }
}

impl Labelled for PendingReason {
    const DEFAULT: Self = Self::Priority;

    fn label(self) -> Label {
        label(self.reason(), "", self.description())
    }
}

impl Labelled for EndReason {
    const DEFAULT: Self = Self::Cancelled;

    fn label(self) -> Label {
        label(format!("{self:?}"), "", self.description())
    }
}

impl Labelled for Hold {
    const DEFAULT: Self = Self::Admin;

    fn label(self) -> Label {
        label(format!("{self:?}"), "", "")
    }
}

impl Labelled for NodeState {
    const DEFAULT: Self = Self::Down;

    fn label(self) -> Label {
        label(self.name(), self.short_name(), "")
    }
}

/// For a query from a command of the first release, which sees each later state as its stand-in:
/// makes a filter on a state also select the states that it stands in for.
pub fn include_later_states(query: &mut JobQuery) {
    let later = JobState::ALL.iter().filter(|state| state.stand_in() != **state);
    let selected = Vec::from_iter(later.filter(|state| query.states.contains(&state.stand_in())));
    query.states.extend(selected);
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use super::*;
    use crate::wire::Field;

    /// `names` are the first release's variants, in the order of their numbers from 0.
    #[track_caller]
    fn assert_released<T: StandIn + Field<i32> + Debug>(names: &str) {
        let names = Vec::from_iter(names.split_whitespace());
        for (number, name) in (0..).zip(&names) {
            let value = T::take(number).unwrap();
            assert_eq!((format!("{value:?}").as_str(), value.stand_in().put()), (*name, number));
        }
        for later in (names.len() as i32..1000).filter_map(|number| T::take(number).ok()) {
            assert!(later.stand_in().put() < names.len() as i32, "{later:?} needs a stand-in");
        }
    }

    /// Never add to these lists. They are what installed commands can decode.
    #[test]
    fn every_value_is_sent_to_old_commands_as_a_number_of_the_first_release() {
        assert_released::<JobState>(
            "Pending Running Suspended Completing Completed Failed Timeout Cancelled NodeFail \
             Preempted Deadline Requeued OutOfMemory",
        );
        assert_released::<PendingReason>(
            "Priority Resources NodeDown PartitionConfig Dependency BeginTime Licences Reservation \
             ReservationGone NodesReserved UserJobLimit ArrayTaskLimit",
        );
        assert_released::<EndReason>(
            "Exited TimeLimit StepTimeLimit Cancelled LaunchFailure SupervisorLost NodeFailure \
             Preempted Requeued Deadline",
        );
        assert_released::<Hold>("User Admin RequeueLimit LaunchFailure");
        assert_released::<RequeueDecision>(
            "Undecided RequeueIfPreempted Requeue RequeueHeld Cancelled",
        );
        assert_released::<ConditionKind>("After AfterOk AfterNotOk AfterAny AfterCorr Singleton");
        assert_released::<ConditionState>("Open Met Failed");
        assert_released::<StepRole>("Batch PrimaryCrun Common Allocation");
        assert_released::<OpenMode>("Append Truncate");
        assert_released::<UlimitKind>("As Core Cpu Data Fsize Memlock Nofile Nproc Rss Stack");
        assert_released::<Mpi>("Pmi2 Pmix");
        assert_released::<Distribution>("Block Cyclic");
        assert_released::<NoRecipientReason>(
            "StepsAreRunning StepsStartedLater ProgramHasHandler CatchAllShell SignalHasOtherUses \
             NoHandler",
        );
        assert_released::<Shortage>("Cpus Memory Devices Room");
        assert_released::<HookKind>("Prolog Epilog");
        assert_released::<DownKind>("Drained Unhealthy Down Silent");
        assert_released::<PreemptMode>("Off Requeue Cancel");
    }

    #[test]
    fn a_state_and_its_stand_in_are_both_final_or_neither_is() {
        for state in JobState::ALL {
            assert_eq!(state.is_final(), state.stand_in().is_final(), "{state}");
        }
    }

    #[test]
    fn a_later_variant_has_its_stand_in() {
        #[derive(Clone, Copy, Debug, PartialEq)]
        enum Power {
            On,
            Off,
            Saving,
        }
        stand_ins! { Power: [On, Off], Saving => Off; }
        let stand_ins = [Power::On, Power::Off, Power::Saving].map(Power::stand_in);
        assert_eq!(stand_ins, [Power::On, Power::Off, Power::Off]);
    }
}
