//! The names of the first release, in which every type was at the crate's root.
//!
//! Crane's own code uses none of them. Enums and tuple structs are re-exported, because a type alias
//! supports neither `use Enum::Variant` nor a constructor call. rustc does not warn of a deprecated
//! re-export, so only the documentation marks those.

mod refusal;

use std::fmt::Display;
use std::process::Command;
use std::time::Duration;

#[allow(deprecated)]
pub use self::refusal::Refusal;
use crate::bounds::Bound;
use crate::{api, config, job, node, resources, step, text, warnings, wire};

#[deprecated(note = "use `api::Accepted`")]
pub type Accepted = api::Accepted;
#[deprecated(note = "use `api::Acknowledgement`")]
pub type Done = api::Acknowledgement;
#[deprecated(note = "use `api::CertificateRequest`")]
pub type CertifyRequest = api::CertificateRequest;
#[deprecated(note = "use `api::Change`")]
pub use crate::api::Change;
#[deprecated(note = "use `api::ChangeRequest`")]
pub type ChangeRequest = api::ChangeRequest;
#[deprecated(note = "use `api::Changed`")]
pub type Changed = api::Changed;
#[deprecated(note = "use `api::ClusterReport`")]
pub type ClusterReport = api::ClusterReport;
#[deprecated(note = "use `api::Contention`")]
pub type Contest = api::Contention;
#[deprecated(note = "use `api::ControllerAddresses`")]
pub type Controllers = api::ControllerAddresses;
#[deprecated(note = "use `api::CrunCertificate`")]
pub type CrunCertificate = api::CrunCertificate;
#[deprecated(note = "use `api::HostCertificate`")]
pub type HostCertificate = api::HostCertificate;
#[deprecated(note = "use `api::IssuedJoinToken`")]
pub type Invited = api::IssuedJoinToken;
#[deprecated(note = "use `api::JobPatch`")]
pub type Amended = api::JobPatch;
#[deprecated(note = "use `api::JobQuery`")]
pub type JobQuery = api::JobQuery;
#[deprecated(note = "use `api::JobReport`")]
pub type JobReport = api::JobReport;
#[deprecated(note = "use `api::JobSelection`")]
pub type Selection = api::JobSelection;
#[deprecated(note = "use `api::JobSubmission`")]
pub type JobSubmission = api::JobSubmission;
#[deprecated(note = "use `api::JobUpdate`")]
pub type Amendment = api::JobUpdate;
#[deprecated(note = "use `api::JoinRequest`")]
pub type JoinRequest = api::JoinRequest;
#[deprecated(note = "use `api::JoinTokenRequest`")]
pub type InviteRequest = api::JoinTokenRequest;
#[deprecated(note = "use `api::JoinedHosts`")]
pub type Roster = api::JoinedHosts;
#[deprecated(note = "use `api::LicenseReport`")]
pub type LicenceReport = api::LicenseReport;
#[deprecated(note = "use `api::LicenseUsage`")]
pub type Seats = api::LicenseUsage;
#[deprecated(note = "use `api::LimitChange`")]
pub use crate::api::LimitChange;
#[deprecated(note = "use `api::MAX_LISTED`")]
pub const MOST_LISTED: usize = api::MAX_LISTED;
#[deprecated(note = "use `api::NodeChange`")]
pub use crate::api::NodeChange;
#[deprecated(note = "use `api::NodeReport`")]
pub type NodeReport = api::NodeReport;
#[deprecated(note = "use `api::NodeUpdate`")]
pub type NodeUpdate = api::NodeUpdate;
#[deprecated(note = "use `api::NodesUpdated`")]
pub type NodesUpdated = api::NodesUpdated;
#[deprecated(note = "use `api::PartitionReport`")]
pub type PartitionReport = api::PartitionReport;
#[deprecated(note = "use `api::PendingDetail`")]
pub type Wait = api::PendingDetail;
#[deprecated(note = "use `api::PendingDetails`")]
pub type Waits = api::PendingDetails;
#[deprecated(note = "use `api::PendingReason`")]
pub use crate::api::PendingReason as Obstacle;
#[deprecated(note = "use `api::ReachedLimit`")]
pub type Cap = api::ReachedLimit;
#[deprecated(note = "use `api::RelatedJob`")]
pub type Peer = api::RelatedJob;
#[deprecated(note = "use `api::RelatedJobs`")]
pub type Peers = api::RelatedJobs;
#[deprecated(note = "use `api::RemoveHostsRequest`")]
pub type Removal = api::RemoveHostsRequest;
#[deprecated(note = "use `api::ReservationMembers`")]
pub type Members = api::ReservationMembers;
#[deprecated(note = "use `api::ReservationRequest`")]
pub type ReservationRequest = api::ReservationRequest;
#[deprecated(note = "use `api::ReservationVerb`")]
pub use crate::api::ReservationVerb;
#[deprecated(note = "use `api::Shortage`")]
pub use crate::api::Shortage;
#[deprecated(note = "use `api::SignalTarget`")]
pub use crate::api::SignalTarget;
#[deprecated(note = "use `api::StepSelection`")]
pub use crate::api::StepSelection;
#[deprecated(note = "use `api::StepSubmission`")]
pub type StepSubmission = api::StepSubmission;
#[deprecated(note = "use `api::SubmissionKey`")]
pub use crate::api::SubmissionKey;
#[deprecated(note = "use `api::Trace`")]
pub type Trace = api::Trace;
#[deprecated(note = "use `api::TraceKind`")]
pub use crate::api::TraceKind;
#[deprecated(note = "use `api::TraceRecord`")]
pub type TraceRecord = api::TraceRecord;
#[deprecated(note = "use `api::TraceRequest`")]
pub type TraceRequest = api::TraceRequest;
#[deprecated(note = "use `api::UnavailableNodes`")]
pub type Absence = api::UnavailableNodes;
#[deprecated(note = "use `config::AccessConfig`")]
pub type Access = config::AccessConfig;
#[deprecated(note = "use `config::Config`")]
pub type Config = config::Config;
#[deprecated(note = "use `config::ControllerLocation`")]
pub use crate::config::ControllerLocation as Reach;
#[deprecated(note = "use `config::Database`")]
pub type Database = config::Database;
#[deprecated(note = "use `config::HostConfig`")]
pub type Site = config::HostConfig;
#[deprecated(note = "use `config::NodeConfig`")]
pub type NodeConfig = config::NodeConfig;
#[deprecated(note = "use `config::PartitionConfig`")]
pub type PartitionConfig = config::PartitionConfig;
#[deprecated(note = "use `config::Paths`")]
pub type Paths = config::Paths;
#[deprecated(note = "use `config::PreemptMode`")]
pub use crate::config::PreemptMode;
#[deprecated(note = "use `config::SchedulerConfig`")]
pub type Policy = config::SchedulerConfig;
#[deprecated(note = "use `config::Setting`")]
pub type Setting = config::Setting;
#[deprecated(note = "use `job::ArraySlice`")]
pub type ArrayPart = job::ArraySlice;
#[deprecated(note = "use `job::ArraySpec`")]
pub type ArraySpec = job::ArraySpec;
#[deprecated(note = "use `job::ClockReading`")]
pub type ClockReading = job::ClockReading;
#[deprecated(note = "use `job::Condition`")]
pub type Condition = job::Condition;
#[deprecated(note = "use `job::ConditionKind`")]
pub use crate::job::ConditionKind;
#[deprecated(note = "use `job::ConditionState`")]
pub use crate::job::ConditionState;
#[deprecated(note = "use `job::Dependency`")]
pub type Dependency = job::Dependency;
#[deprecated(note = "use `job::Digest`")]
pub use crate::job::Digest;
#[deprecated(note = "use `job::EarlyEnd`")]
pub type Cut = job::EarlyEnd;
#[deprecated(note = "use `job::EndReason`")]
pub use crate::job::EndReason as Cause;
#[deprecated(note = "use `job::Ending`")]
pub type Ending = job::Ending;
#[deprecated(note = "use `job::Event`")]
pub type Event = job::Event;
#[deprecated(note = "use `job::EventKind`")]
pub use crate::job::EventKind;
#[deprecated(note = "use `job::Exit`")]
pub type Exit = job::Exit;
#[deprecated(note = "use `job::ExitInfo`")]
pub type Verdict = job::ExitInfo;
#[deprecated(note = "use `job::Hold`")]
pub use crate::job::Hold;
#[deprecated(note = "use `job::Job`")]
pub type Job = job::Job;
#[deprecated(note = "use `job::JobId`")]
pub use crate::job::JobId;
#[deprecated(note = "use `job::JobRef`")]
pub type JobRef = job::JobRef;
#[deprecated(note = "use `job::JobSpec`")]
pub type JobSpec = job::JobSpec;
#[deprecated(note = "use `job::JobState`")]
pub use crate::job::JobState;
#[deprecated(note = "use `job::KillTimeouts`")]
pub type Patience = job::KillTimeouts;
#[deprecated(note = "use `job::MailTypes`")]
pub use crate::job::MailTypes;
#[deprecated(note = "use `job::Outcome`")]
pub type Outcome = job::Outcome;
#[deprecated(note = "use `job::Payload`")]
pub type Payload = job::Payload;
#[deprecated(note = "use `job::PayloadRef`")]
pub type PayloadRef = job::PayloadRef;
#[deprecated(note = "use `job::Phase`")]
pub use crate::job::Phase;
#[deprecated(note = "use `job::RequeueDecision`")]
pub use crate::job::RequeueDecision as Sequel;
#[deprecated(note = "use `job::RequeuePolicy`")]
pub type RequeuePolicy = job::RequeuePolicy;
#[deprecated(note = "use `job::Rounding`")]
pub use crate::job::Rounding;
#[deprecated(note = "use `job::Run`")]
pub type Run = job::Run;
#[deprecated(note = "use `job::RunControl`")]
pub type Terms = job::RunControl;
#[deprecated(note = "use `job::TaskSet`")]
pub use crate::job::TaskSet;
#[deprecated(note = "use `job::TimeLimit`")]
pub use crate::job::TimeLimit as Limit;
#[deprecated(note = "use `job::User`")]
pub type User = job::User;
#[deprecated(note = "use `job::earliest`")]
pub use crate::job::earliest;
#[deprecated(note = "use `job::environment_entries`")]
pub use crate::job::environment_entries;
#[deprecated(note = "use `job::join_environment`")]
pub use crate::job::join_environment;
#[deprecated(note = "use `job::mail_addresses`")]
pub use crate::job::mail_addresses;
#[deprecated(note = "use `node::Address`")]
pub type Address = node::Address;
#[deprecated(note = "use `node::CertificateChain`")]
pub type Certified = node::CertificateChain;
#[deprecated(note = "use `node::DownKind`")]
pub use crate::node::DownKind as OutageKind;
#[deprecated(note = "use `node::DownReason`")]
pub type Outage = node::DownReason;
#[deprecated(note = "use `node::Enforcement`")]
pub type Enforcement = node::Enforcement;
#[deprecated(note = "use `node::EnforcementGap`")]
pub type Gap = node::EnforcementGap;
#[deprecated(note = "use `node::Fingerprint`")]
pub use crate::node::Fingerprint;
#[deprecated(note = "use `node::Hook`")]
pub type Hook = node::Hook;
#[deprecated(note = "use `node::HookEnv`")]
pub type JobBrief = node::HookEnv;
#[deprecated(note = "use `node::HookKey`")]
pub type HookKey = node::HookKey;
#[deprecated(note = "use `node::HookKind`")]
pub use crate::node::HookKind;
#[deprecated(note = "use `node::HookRequest`")]
pub type HookOrder = node::HookRequest;
#[deprecated(note = "use `node::HostIdentity`")]
pub type HostIdentity = node::HostIdentity;
#[deprecated(note = "use `node::HostRole`")]
pub use crate::node::HostRole;
#[deprecated(note = "use `node::JoinToken`")]
pub type Token = node::JoinToken;
#[deprecated(note = "use `node::JoinTokenRecord`")]
pub type Invitation = node::JoinTokenRecord;
#[deprecated(note = "use `node::JoinedHost`")]
pub type Member = node::JoinedHost;
#[deprecated(note = "use `node::NodeName`")]
pub use crate::node::NodeName;
#[deprecated(note = "use `node::NodeRecord`")]
pub type NodeRecord = node::NodeRecord;
#[deprecated(note = "use `node::NodeSettings`")]
pub type NodeSettings = node::NodeSettings;
#[deprecated(note = "use `node::NodeState`")]
pub use crate::node::NodeState;
#[deprecated(note = "use `node::Ports`")]
pub type Ports = node::Ports;
#[deprecated(note = "use `node::PublicKey`")]
pub use crate::node::PublicKey;
#[deprecated(note = "use `node::Secret`")]
pub use crate::node::Secret;
#[deprecated(note = "use `node::is_plain_name`")]
pub use crate::node::is_plain_name;
#[deprecated(note = "use `node::one_line`")]
pub use crate::node::one_line;
#[deprecated(note = "use `resources::CgroupLimits`")]
pub type Fence = resources::CgroupLimits;
#[deprecated(note = "use `resources::Constraint`")]
pub type Constraint = resources::Constraint;
#[deprecated(note = "use `resources::Device`")]
pub type Device = resources::Device;
#[deprecated(note = "use `resources::DeviceSet`")]
pub type DeviceSet = resources::DeviceSet;
#[deprecated(note = "use `resources::GPU`")]
pub const GPU: &str = resources::GPU;
#[deprecated(note = "use `resources::Gres`")]
pub type Gres = resources::Gres;
#[deprecated(note = "use `resources::GresRequest`")]
pub type Want = resources::GresRequest;
#[deprecated(note = "use `resources::IndexSet`")]
pub use crate::resources::IndexSet as Indexes;
#[deprecated(note = "use `resources::License`")]
pub type Licence = resources::License;
#[deprecated(note = "use `resources::MAX_DEVICE_KINDS`")]
pub const MOST_DEVICE_KINDS: usize = resources::MAX_DEVICE_KINDS;
#[deprecated(note = "use `resources::Memory`")]
pub use crate::resources::Memory;
#[deprecated(note = "use `resources::MemoryRequest`")]
pub use crate::resources::MemoryRequest;
#[deprecated(note = "use `resources::NodeAllocation`")]
pub type Share = resources::NodeAllocation;
#[deprecated(note = "use `resources::Reservation`")]
pub type Reservation = resources::Reservation;
#[deprecated(note = "use `resources::ResourceIds`")]
pub type Holding = resources::ResourceIds;
#[deprecated(note = "use `resources::ResourceUsage`")]
pub type Consumption = resources::ResourceUsage;
#[deprecated(note = "use `resources::Resources`")]
pub type Resources = resources::Resources;
#[deprecated(note = "use `resources::TaskGeometry`")]
pub type Shape = resources::TaskGeometry;
#[deprecated(note = "use `step::Attachment`")]
pub use crate::step::Attachment;
#[deprecated(note = "use `step::BatchFiles`")]
pub type Files = step::BatchFiles;
#[deprecated(note = "use `step::CpuBinding`")]
pub use crate::step::CpuBinding as Binding;
#[deprecated(note = "use `step::CpuMask`")]
pub type CpuMask = step::CpuMask;
#[deprecated(note = "use `step::CrunCallback`")]
pub type Callback = step::CrunCallback;
#[deprecated(note = "use `step::Distribution`")]
pub use crate::step::Distribution;
#[deprecated(note = "use `step::Io`")]
pub use crate::step::Io;
#[deprecated(note = "use `step::Mpi`")]
pub use crate::step::Mpi;
#[deprecated(note = "use `step::OpenMode`")]
pub use crate::step::OpenMode;
#[deprecated(note = "use `step::Program`")]
pub type Program = step::Program;
#[deprecated(note = "use `step::Propagate`")]
pub use crate::step::Propagate;
#[deprecated(note = "use `step::Step`")]
pub type Step = step::Step;
#[deprecated(note = "use `step::StepId`")]
pub use crate::step::StepId;
#[deprecated(note = "use `step::StepKey`")]
pub type StepKey = step::StepKey;
#[deprecated(note = "use `step::StepOnNode`")]
pub type Part = step::StepOnNode;
#[deprecated(note = "use `step::StepProgress`")]
pub use crate::step::StepProgress as Progress;
#[deprecated(note = "use `step::StepRole`")]
pub use crate::step::StepRole as Role;
#[deprecated(note = "use `step::StepSpec`")]
pub type StepSpec = step::StepSpec;
#[deprecated(note = "use `step::TaskFiles`")]
pub type TaskFiles = step::TaskFiles;
#[deprecated(note = "use `step::TerminalSize`")]
pub type Window = step::TerminalSize;
#[deprecated(note = "use `step::Ulimit`")]
pub type Ulimit = step::Ulimit;
#[deprecated(note = "use `step::UlimitKind`")]
pub use crate::step::UlimitKind;
#[deprecated(note = "use `text::ClockTime`")]
pub use crate::text::ClockTime;
#[deprecated(note = "use `text::HostList`")]
pub use crate::text::HostList;
#[deprecated(note = "use `text::Invalid`")]
pub use crate::text::Invalid;
#[deprecated(note = "use `text::LocalTime`")]
pub use crate::text::LocalTime;
#[deprecated(note = "use `text::PatternValues`")]
pub type PatternValues<'a> = text::PatternValues<'a>;
#[deprecated(note = "use `text::Printable`")]
pub use crate::text::Printable;
#[deprecated(note = "use `text::PrintableJson`")]
pub use crate::text::PrintableJson;
#[deprecated(note = "use `text::expand_pattern`")]
pub use crate::text::expand_pattern;
#[deprecated(note = "use `text::is_per_task_pattern`")]
pub use crate::text::is_per_task_pattern as names_each_task;
#[deprecated(note = "use `text::parse_seconds`")]
pub use crate::text::parse_seconds;
#[deprecated(note = "use `text::suggestions`")]
pub use crate::text::suggestions;
#[deprecated(note = "use `text::truncate_middle`")]
pub use crate::text::truncate_middle as abridged;
#[deprecated(note = "use `warnings::Alarm`")]
pub use crate::warnings::Alarm;
#[deprecated(note = "use `warnings::ClockInterval`")]
pub type Span = warnings::ClockInterval;
#[deprecated(note = "use `warnings::Delivery`")]
pub type Delivery = warnings::Delivery;
#[deprecated(note = "use `warnings::DeliveryFailure`")]
pub use crate::warnings::DeliveryFailure as Mishap;
#[deprecated(note = "use `warnings::Lead`")]
pub use crate::warnings::Lead;
#[deprecated(note = "use `warnings::NoRecipientReason`")]
pub use crate::warnings::NoRecipientReason as Nobody;
#[deprecated(note = "use `warnings::Recipient`")]
pub type Recipient = warnings::Recipient;
#[deprecated(note = "use `warnings::SignalNumber`")]
pub use crate::warnings::SignalNumber;
#[deprecated(note = "use `warnings::SignalScope`")]
pub use crate::warnings::SignalScope as Audience;
#[deprecated(note = "use `warnings::SignalSpec`")]
pub type SignalSpec = warnings::SignalSpec;
#[deprecated(note = "use `warnings::Timers`")]
pub type Timers = warnings::Timers;
#[deprecated(note = "use `warnings::Warning`")]
pub type Warning = warnings::Warning;
#[deprecated(note = "use `warnings::WarningSchedule`")]
pub use crate::warnings::WarningSchedule as Plan;
#[deprecated(note = "use `wire::Base36`")]
pub use crate::wire::Base36;
#[deprecated(note = "use `wire::CRUN_PROCESS_NAMES`")]
pub const CRUN_PROCESS_NAMES: [&std::ffi::CStr; 2] = wire::CRUN_PROCESS_NAMES;
#[deprecated(note = "use `wire::ENDING_TOPIC`")]
pub const ENDING_TOPIC: &str = wire::ENDING_TOPIC;
#[deprecated(note = "use `wire::Envelope`")]
pub type Envelope = wire::Envelope;
#[deprecated(note = "use `wire::Frame`")]
pub type Frame<T> = wire::Frame<T>;
#[deprecated(note = "use `wire::FrameKey`")]
pub type FrameKey = wire::FrameKey;
#[deprecated(note = "use `wire::FromCrun`")]
pub use crate::wire::FromCrun;
#[deprecated(note = "use `wire::FromNode`")]
pub use crate::wire::FromNode;
#[deprecated(note = "use `wire::FromPmi`")]
pub use crate::wire::FromPmi;
#[deprecated(note = "use `wire::LEFT_EARLY`")]
pub const LEFT_EARLY: &str = wire::LEFT_EARLY;
#[deprecated(note = "use `wire::LaunchTiming`")]
pub type Liftoff = wire::LaunchTiming;
#[deprecated(note = "use `wire::PMI_SERVER_NAME`")]
pub const PMI_SERVER_NAME: &str = wire::PMI_SERVER_NAME;
#[deprecated(note = "use `wire::PROTOCOL_VERSION`")]
pub const PROTOCOL_VERSION: u32 = wire::PROTOCOL_VERSION;
#[deprecated(note = "use `wire::PmiSetup`")]
pub type PmiSetup = wire::PmiSetup;
#[deprecated(note = "use `wire::StepAction`")]
pub use crate::wire::StepAction as Action;
#[deprecated(note = "use `wire::StepCommand`")]
pub type Order = wire::StepCommand;
#[deprecated(note = "use `wire::StepLaunch`")]
pub type StepLaunch = wire::StepLaunch;
#[deprecated(note = "use `wire::StepReport`")]
pub type StepReport = wire::StepReport;
#[deprecated(note = "use `wire::StepStatus`")]
pub type StepStatus = wire::StepStatus;
#[deprecated(note = "use `wire::StepTiming`")]
pub type Timing = wire::StepTiming;
#[deprecated(note = "use `wire::StoreEpoch`")]
pub type Allegiance = wire::StoreEpoch;
#[deprecated(note = "use `wire::SupervisorCommand`")]
pub type Relay = wire::SupervisorCommand;
#[deprecated(note = "use `wire::TaskJobInfo`")]
pub type JobFacts = wire::TaskJobInfo;
#[deprecated(note = "use `wire::ToCrun`")]
pub use crate::wire::ToCrun;
#[deprecated(note = "use `wire::ToNode`")]
pub use crate::wire::ToNode;
#[deprecated(note = "use `wire::ToPmi`")]
pub use crate::wire::ToPmi;
#[deprecated(note = "use `wire::crun_socket_name`")]
pub use crate::wire::crun_socket_name;

impl job::Job {
    #[deprecated(note = "use `array_job_id`")]
    pub fn family(&self) -> job::JobId {
        self.array_job_id()
    }

    #[deprecated(note = "use `allocations`")]
    pub fn shares(&self) -> &[resources::NodeAllocation] {
        self.allocations()
    }

    #[deprecated(note = "use `is_clock_running`")]
    pub fn is_ticking(&self) -> bool {
        self.is_clock_running()
    }
}

impl job::RunControl {
    #[deprecated(note = "use `end_early`")]
    pub fn cut_short(&mut self, cause: job::EndReason, grace: Duration, elapsed: Duration) {
        self.end_early(cause, grace, elapsed)
    }
}

impl resources::TaskGeometry {
    #[deprecated(note = "use `min_nodes`")]
    pub fn least_nodes(&self) -> u32 {
        self.min_nodes()
    }
}

impl Bound {
    #[deprecated(note = "use `exceeded_by`")]
    pub fn passed_by(self, subject: impl Display) -> text::Invalid {
        self.exceeded_by(subject)
    }
}

impl config::Config {
    #[deprecated(note = "use `require_known_admins`")]
    pub fn strictly(self) -> Result<Self, text::Invalid> {
        self.require_known_admins()
    }
}

impl step::Io {
    #[deprecated(note = "use `redact`")]
    pub fn conceal(&mut self) {
        self.redact()
    }
}

impl wire::Envelope {
    #[deprecated(note = "use `next_frame`")]
    pub fn seal<T>(&mut self, body: T) -> wire::Frame<T> {
        self.next_frame(body)
    }

    #[deprecated(note = "use `new`")]
    pub fn opening(epoch: u64, session: u64) -> Self {
        Self::new(epoch, session)
    }
}

impl job::TaskSet {
    #[deprecated(note = "use `intersects`")]
    pub fn meets(&self, other: &Self) -> bool {
        self.intersects(other)
    }
}

impl step::StepOnNode {
    #[deprecated(note = "use `is_behind`")]
    pub fn lacks(&self, revision: u32) -> bool {
        self.is_behind(revision)
    }
}

impl resources::Gres {
    #[deprecated(note = "use `resolve`")]
    pub fn reconcile(&mut self, shape: &mut resources::TaskGeometry) -> Result<(), text::Invalid> {
        self.resolve(shape).map_err(|error| text::Invalid(error.message))
    }

    #[deprecated(note = "use `requests`")]
    pub fn wants(&self) -> impl Iterator<Item = &resources::GresRequest> {
        self.requests()
    }
}

impl node::HookEnv {
    #[deprecated(note = "use `apply_to`")]
    pub fn describe_to(&self, command: &mut Command, user: &str) {
        self.apply_to(command, user)
    }
}

impl step::StepProgress {
    #[deprecated(note = "use `exit_info`")]
    pub fn verdict(&self) -> Option<&job::ExitInfo> {
        self.exit_info()
    }
}

impl warnings::Timers {
    #[deprecated(note = "use `step_interval`")]
    pub fn step_span(&self) -> warnings::ClockInterval {
        self.step_interval()
    }

    #[deprecated(note = "use `run_control`")]
    pub fn terms(&self) -> &job::RunControl {
        self.run_control()
    }
}

impl warnings::Delivery {
    #[deprecated(note = "use `MAX_NAMED`")]
    pub const MOST_NAMED: usize = Self::MAX_NAMED;
}

impl node::NodeSettings {
    #[deprecated(note = "use `HEARTBEATS_PER_TIMEOUT`")]
    pub const BEATS: u32 = Self::HEARTBEATS_PER_TIMEOUT;
}

impl node::Enforcement {
    #[deprecated(note = "use `CPU_PINNING`")]
    pub const PINNING: &str = Self::CPU_PINNING;

    #[deprecated(note = "use `DEVICE_ISOLATION`")]
    pub const DENIAL: &str = Self::DEVICE_ISOLATION;
}

/// Re-exported by [`crate::bounds`].
pub(crate) mod bounds {
    #[deprecated(note = "use `MAX_COUNT`")]
    pub const HIGHEST_COUNT: u32 = crate::bounds::MAX_COUNT;
    #[deprecated(note = "use `MAX_COLUMN_WIDTH`")]
    pub const WIDEST_COLUMN: usize = crate::bounds::MAX_COLUMN_WIDTH;
}
