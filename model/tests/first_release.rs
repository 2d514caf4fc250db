//! Names every public item of the first release by the path that it had then. If an item is lost,
//! or a renamed function changes its signature, this file does not compile. Never update its names.
#![allow(deprecated, unused, clippy::all)]

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crane_fuzz::{Twist, bytes, check, text, twist, twists};
use crane_model::bounds::{
    ARRAY_TASKS, Bound, COMMAND_LINE, COMMENT, CONDITIONS, CONNECTIONS, DEVICE_REQUESTS,
    DIRECTIVE_TEXT, DIRECTIVES, ENVIRONMENT, FILE, HIGHEST_COUNT, HOST_NAMES, IN_TRANSIT, NAME,
    OPEN_CALLS, PATH, REQUEST, SCRIPT, STEPS, WARNINGS, WIDEST_COLUMN,
};
use crane_model::{
    Absence, Accepted, Access, Action, Address, Alarm, Allegiance, Amended, Amendment, ArrayPart,
    ArraySpec, Attachment, Audience, Base36, Binding, CRUN_PROCESS_NAMES, Callback, Cap, Cause,
    Certified, CertifyRequest, Change, ChangeRequest, Changed, ClockReading, ClockTime,
    ClusterReport, Condition, ConditionKind, ConditionState, Config, Constraint, Consumption,
    Contest, Controllers, CpuMask, CrunCertificate, Cut, Database, Delivery, Dependency, Device,
    DeviceSet, Digest, Distribution, Done, ENDING_TOPIC, Ending, Enforcement, Envelope, Event,
    EventKind, Exit, Fence, Files, Fingerprint, Frame, FrameKey, FromCrun, FromNode, FromPmi, GPU,
    Gap, Gres, Hold, Holding, Hook, HookKey, HookKind, HookOrder, HostCertificate, HostIdentity,
    HostList, HostRole, Indexes, Invalid, Invitation, InviteRequest, Invited, Io, Job, JobBrief,
    JobFacts, JobId, JobQuery, JobRef, JobReport, JobSpec, JobState, JobSubmission, JoinRequest,
    LEFT_EARLY, Lead, Licence, LicenceReport, Liftoff, Limit, LimitChange, LocalTime,
    MOST_DEVICE_KINDS, MOST_LISTED, MailTypes, Member, Members, Memory, MemoryRequest, Mishap, Mpi,
    Nobody, NodeChange, NodeConfig, NodeName, NodeRecord, NodeReport, NodeSettings, NodeState,
    NodeUpdate, NodesUpdated, Obstacle, OpenMode, Order, Outage, OutageKind, Outcome,
    PMI_SERVER_NAME, PROTOCOL_VERSION, Part, PartitionConfig, PartitionReport, Paths, Patience,
    PatternValues, Payload, PayloadRef, Peer, Peers, Phase, Plan, PmiSetup, Policy, Ports,
    PreemptMode, Printable, PrintableJson, Program, Progress, Propagate, PublicKey, Reach,
    Recipient, Refusal, Relay, Removal, RequeuePolicy, Reservation, ReservationRequest,
    ReservationVerb, Resources, Role, Roster, Rounding, Run, Seats, Secret, Selection, Sequel,
    Setting, Shape, Share, Shortage, SignalNumber, SignalSpec, SignalTarget, Site, Span, Step,
    StepId, StepKey, StepLaunch, StepReport, StepSelection, StepSpec, StepStatus, StepSubmission,
    SubmissionKey, TaskFiles, TaskSet, Terms, Timers, Timing, ToCrun, ToNode, ToPmi, Token, Trace,
    TraceKind, TraceRecord, TraceRequest, Ulimit, UlimitKind, User, Verdict, Wait, Waits, Want,
    Warning, Window, abridged, crun_socket_name, earliest, environment_entries, expand_pattern,
    is_plain_name, join_environment, mail_addresses, names_each_task, one_line, parse_seconds,
    suggestions,
};

/// A `use` of a variant does not compile through a type alias.
fn variants() {
    {
        use crane_model::Change::{
            Cancel, CancelStep, Hold, Limit, Release, Requeue, Resume, Signal, Suspend,
        };
    }
    {
        use crane_model::LimitChange::{EndAt, Extend, Set, Shorten};
    }
    {
        use crane_model::SignalTarget::{Batch, Full, Step, Steps};
    }
    {
        use crane_model::Refusal::{Failed, Forbidden, Invalid, NotFound, TooLate, WrongState};
    }
    {
        use crane_model::StepSelection::{All, None, One, Unfinished};
    }
    {
        use crane_model::Obstacle::{
            ArrayTaskLimit, BeginTime, Dependency, Licences, NodeDown, NodesReserved,
            PartitionConfig, Priority, Reservation, ReservationGone, Resources, UserJobLimit,
        };
    }
    {
        use crane_model::PreemptMode::{Cancel, Off, Requeue};
    }
    {
        use crane_model::Reach::{Controller, Joined, OneHost};
    }
    {
        use crane_model::Mishap::{KilledScript, KilledTask, ReachedNobody};
    }
    {
        use crane_model::Nobody::{
            CatchAllShell, NoHandler, ProgramHasHandler, SignalHasOtherUses, StepsAreRunning,
            StepsStartedLater,
        };
    }
    {
        use crane_model::ConditionKind::{
            After, AfterAny, AfterCorr, AfterNotOk, AfterOk, Singleton,
        };
    }
    {
        use crane_model::ConditionState::{Failed, Met, Open};
    }
    {
        use crane_model::EventKind::{
            Cancelled, EndBegan, Ended, Held, LimitChanged, LimitFitted, LimitRestored, Preempted,
            Released, RequeueAsked, Resumed, Signalled, Started, Submitted, Suspended, Warned,
        };
    }
    {
        use crane_model::OutageKind::{Down, Drained, Silent, Unhealthy};
    }
    {
        use crane_model::NodeChange::{Down, Drain, Resume, Reword, Undrain};
    }
    {
        use crane_model::HookKind::{Epilog, Prolog};
    }
    {
        use crane_model::StepId::{Batch, Extern, Numbered};
    }
    {
        use crane_model::Phase::{Ended, Pending, Running};
    }
    {
        use crane_model::Hold::{Admin, LaunchFailure, RequeueLimit, User};
    }
    {
        use crane_model::Sequel::{Cancelled, Requeue, RequeueHeld, RequeueIfPreempted, Undecided};
    }
    {
        use crane_model::JobState::{
            Cancelled, Completed, Completing, Deadline, Failed, NodeFail, OutOfMemory, Pending,
            Preempted, Requeued, Running, Suspended, Timeout,
        };
    }
    {
        use crane_model::ToNode::{ForgetHook, Order, RunHook, Settings, Welcome};
    }
    {
        use crane_model::FromNode::{
            Enforces, HealthChecked, Heartbeat, HookEnded, Inventory, Register, Report,
        };
    }
    {
        use crane_model::Action::{End, Forget, Launch, Revise, Signal};
    }
    {
        use crane_model::ToCrun::{
            Abort, Fence, Finished, Granted, Hello, InputTaken, Notice, Output, TaskExited,
        };
    }
    {
        use crane_model::FromCrun::{
            Conclude, Detach, End, Fenced, Input, OutOfTime, Resize, Signal,
        };
    }
    {
        use crane_model::HostRole::{Compute, Login};
    }
    {
        use crane_model::Mpi::{Pmi2, Pmix};
    }
    {
        use crane_model::ToPmi::{Fenced, Setup};
    }
    {
        use crane_model::FromPmi::{Abort, Failed, Fence, Ready};
    }
    {
        use crane_model::NodeState::{
            Allocated, Completing, Down, Drained, Draining, Idle, Maintenance, Mixed, Reserved,
        };
    }
    {
        use crane_model::Distribution::{Block, Cyclic};
    }
    {
        use crane_model::Binding::{Cpus, Domains, Listed, None, Sockets};
    }
    {
        use crane_model::ReservationVerb::{Create, Delete, Update};
    }
    {
        use crane_model::MemoryRequest::{PerCpu, PerGpu, PerNode, Unstated, WholeNode};
    }
    {
        use crane_model::Audience::{All, Batch, Steps, Tasks};
    }
    {
        use crane_model::Attachment::{InputTask, NoTasks, Terminal};
    }
    {
        use crane_model::Io::{Callback, Crun, Files};
    }
    {
        use crane_model::OpenMode::{Append, Truncate};
    }
    {
        use crane_model::Role::{Allocation, Batch, Common, PrimaryCrun};
    }
    {
        use crane_model::Progress::{Ending, Finished, Running};
    }
    {
        use crane_model::Cause::{
            Cancelled, Deadline, Exited, LaunchFailure, NodeFailure, Preempted, Requeued,
            StepTimeLimit, SupervisorLost, TimeLimit,
        };
    }
    {
        use crane_model::Limit::{Seconds, Unlimited};
    }
    {
        use crane_model::Rounding::{Exact, UpToMinute};
    }
    {
        use crane_model::Alarm::{EndBegins, Kill, Terminate, Warn};
    }
    {
        use crane_model::TraceKind::{Dispatched, Finished, HookEnded, Launched, Revised, Waiting};
    }
    {
        use crane_model::UlimitKind::{
            As, Core, Cpu, Data, Fsize, Memlock, Nofile, Nproc, Rss, Stack,
        };
    }
    {
        use crane_model::Shortage::{Cpus, Devices, Memory, Room};
    }
    {
        use crane_model::Plan::{Due, LeadExceedsLimit, NoLimit, Spent};
    }
}

/// Nor does the constructor of a tuple struct.
fn constructors() {
    let _ = HostList;
    let _ = JobId;
    let _ = SubmissionKey;
    let _ = Digest;
    let _ = MailTypes;
    let _ = Secret;
    let _ = Fingerprint;
    let _ = PublicKey;
    let _ = Memory;
    let _ = Lead;
    let _ = Invalid;
    let _ = Printable::<()>;
    let _ = PrintableJson::<()>;
    let _ = ClockTime;
    let _ = LocalTime;
    let _ = Base36;
    let _ = Propagate;
}

macro_rules! has_fields {
    ($type:ty: $($field:ident)*) => {
        const _: fn(&$type) = |value| { $(let _ = &value.$field;)* };
    };
}

has_fields!(Address: host port);
has_fields!(Ports: first last);
has_fields!(Amendment: job fields);
has_fields!(Amended: name comment qos wckey nice throttle partition account begin drops_dependency);
has_fields!(JobSubmission: key spec payload);
has_fields!(StepSubmission: key job run spec payload);
has_fields!(Accepted: step notices);
has_fields!(ChangeRequest: job change force key);
has_fields!(Selection: jobs);
has_fields!(Changed: before after at unconfirmed notices);
has_fields!(JobQuery: ids exact users names partitions accounts states nodes history since until
    steps events all_runs estimates);
has_fields!(JobReport: now job waits_for expected_start priority steps events);
has_fields!(ClusterReport: name nodes partitions reservations licences settings now);
has_fields!(Setting: key value);
has_fields!(NodeReport: name connected total allocated devices devices_used features tmp_disk
    reserved in_maintenance enforcement outage clearing);
has_fields!(LicenceReport: total used);
has_fields!(PartitionReport: name is_default nodes max_time default_time priority
    default_memory_per_cpu max_memory_per_cpu tier preempt_mode grace_time);
has_fields!(ArraySpec: tasks throttle);
has_fields!(ArrayPart: job tasks);
has_fields!(JobRef: job tasks);
has_fields!(Bound: most);
has_fields!(Access: controllers metrics admins admin_hosts certificate_lifetime crun_ports);
has_fields!(NodeConfig: name resources features tmp_disk devices);
has_fields!(PartitionConfig: name nodes has_all_nodes max_time default_time default_memory_per_cpu
    max_memory_per_cpu priority tier preempt_mode grace_time);
has_fields!(Policy: backfill backfill_depth starvation_age weight_age weight_fair_share
    weight_partition half_life max_jobs_per_user max_submit_jobs_per_user max_requeues first_job
    licences);
has_fields!(Site: paths reach);
has_fields!(Config: cluster_name paths database default_partition patience policy node_settings
    mail_program access trace_records nodes partitions notices skipped);
has_fields!(Consumption: user_cpu system_cpu peak_memory oom_kills);
has_fields!(Delivery: spec own due sent reached recipients mishap);
has_fields!(Recipient: name pid);
has_fields!(Licence: name count);
has_fields!(RequeuePolicy: never on_timeout on_exit_codes most);
has_fields!(Dependency: any conditions);
has_fields!(Condition: kind target delay_minutes state saw_failure due);
has_fields!(DeviceSet: name model indexes);
has_fields!(Device: set files);
has_fields!(Holding: cpus devices);
has_fields!(Enforcement: cgroup_version host_cpus gaps);
has_fields!(Gap: what why);
has_fields!(Event: at run kind);
has_fields!(Fence: node_cpus job_cpus step_cpus job_memory step_memory denied_devices node_gpus);
has_fields!(Want: name model count);
has_fields!(Gres: per_node gpus gpus_per_task cpus_per_gpu tasks_per_gpu);
has_fields!(NodeRecord: name last_boot outage owed_epilogs);
has_fields!(Outage: kind reason by since);
has_fields!(NodeUpdate: nodes change reason);
has_fields!(NodesUpdated: notices);
has_fields!(NodeSettings: timeout prolog epilog health_check health_check_interval device_files);
has_fields!(Hook: program timeout);
has_fields!(HookKey: job run kind);
has_fields!(HookOrder: key job);
has_fields!(JobBrief: uid variables);
has_fields!(StepKey: job run step);
has_fields!(User: uid gid);
has_fields!(Job: id restarts owner submitted_at queued_at array spec payload terms phase mailed);
has_fields!(Run: started_at partition shares clock ever_suspended warnings next_step ending verdict
    sequel full_limit used prologs epilogs fault);
has_fields!(ClockReading: elapsed at);
has_fields!(Ending: cause revision);
has_fields!(Frame<()>: envelope body);
has_fields!(Envelope: version epoch session sequence);
has_fields!(Order: step action);
has_fields!(StepLaunch: node role user job signals spent_signals full_limit own_signals own_limit
    terms patience elapsed layout cpus_per_task gres fence program payload);
has_fields!(JobFacts: cluster name partition account shape memory gres shares submit_dir submit_host
    array_task array reservation qos started_at);
has_fields!(StepStatus: progress timing taken);
has_fields!(Timing: terms elapsed end_began origin warnings deliveries liftoff);
has_fields!(StepReport: step progress timing age);
has_fields!(Relay: order received cause);
has_fields!(Allegiance: store epoch);
has_fields!(HostIdentity: name role enrolment);
has_fields!(Member: identity joined_at hardware);
has_fields!(Token: secret authority);
has_fields!(Invitation: digest role expires uses_left);
has_fields!(InviteRequest: role lifetime uses);
has_fields!(Invited: controller token expires);
has_fields!(JoinRequest: secret hardware key);
has_fields!(CertifyRequest: key);
has_fields!(Certified: certificate authority);
has_fields!(HostCertificate: certified lifetime);
has_fields!(CrunCertificate: certified host ports);
has_fields!(Callback: address token);
has_fields!(Removal: hosts);
has_fields!(Controllers: addresses);
has_fields!(Roster: members);
has_fields!(Done: notices);
has_fields!(PmiSetup: mpi name layout distribution node_index folder sockets);
has_fields!(PatternValues: step array job_name user_name node node_index task);
has_fields!(CpuMask: cpus);
has_fields!(Reservation: name start duration nodes users accounts maintenance ignores_jobs
    max_start_delay);
has_fields!(ReservationRequest: verb name start duration end nodes node_count partition users
    accounts maintenance ignores_jobs max_start_delay);
has_fields!(Members: names);
has_fields!(Resources: cpus memory);
has_fields!(Shape: nodes most_nodes tasks tasks_per_node cpus_per_task least_cpus overcommit);
has_fields!(Share: node tasks resources holding);
has_fields!(SignalSpec: signal lead audience overlaps_reservation);
has_fields!(JobSpec: name partition account qos wckey comment shape memory gres required_nodes limit
    signals hold excluded_nodes constraint tmp_disk exclusive licences reservation nice begin
    deadline array dependency kill_on_invalid_dependency requeue mail_types mail_user is_trial
    submit_dir submit_host program);
has_fields!(StepSpec: name shape required_nodes excluded_nodes limit signals overlap exact memory
    gres program);
has_fields!(Program: command work_dir umask mpi distribution binding io attachment task_files
    ulimits);
has_fields!(TaskFiles: input output error open_mode);
has_fields!(Window: rows columns);
has_fields!(Files: input output error open_mode);
has_fields!(Payload: script environment);
has_fields!(PayloadRef: script environment);
has_fields!(Step: key role spec payload started_at origin parts warnings ending outcome);
has_fields!(Part: share boot revision deliveries progress);
has_fields!(Verdict: cause exit detail used);
has_fields!(Outcome: verdict at requeued);
has_fields!(Exit: code signal);
has_fields!(Terms: revision limit suspended cut);
has_fields!(Cut: cause grace at);
has_fields!(Patience: over_time_limit kill_wait);
has_fields!(FrameKey: session sequence);
has_fields!(Liftoff: frame relay setup since);
has_fields!(TraceRecord: job run at kind);
has_fields!(TraceRequest: job);
has_fields!(Trace: controller records notices);
has_fields!(Ulimit: kind soft);
has_fields!(Waits: waits);
has_fields!(Wait: job obstacle expected_start reservation namesake cap misfits contest);
has_fields!(Cap: most filled_by);
has_fields!(Contest: ahead is_far_back shortages holders victims licences absences reservations
    more_absences more_reservations);
has_fields!(Seats: wanted total free holders);
has_fields!(Absence: nodes outage connected);
has_fields!(Peers: named more);
has_fields!(Peer: job name owner state nodes gone_by);
has_fields!(Warning: spec own armed spent_at);
has_fields!(Span: start end cut);

macro_rules! has_items {
    ($type:ty: $($item:ident)*) => {
        const _: fn() = || { $(let _ = <$type>::$item;)* };
    };
}

has_items!(Address: bindings target);
has_items!(Ports: range);
has_items!(Amended: needs_pending);
has_items!(JobQuery: of admits);
has_items!(Obstacle: reason);
has_items!(JobReport: reason);
has_items!(TaskSet: one to_triples from_triples len is_empty first last step only contains iter
    extract);
has_items!(ArrayPart: task);
has_items!(JobRef: split_list covers);
has_items!(Payload: check_bounds);
has_items!(JobSpec: check_bounds partitions longest_lead may_requeue mails_as_array is_batch
    is_allocation);
has_items!(StepSpec: check_bounds);
has_items!(Database: url);
has_items!(Config: summary load parse needs_restart_after);
has_items!(Paths: config base commands logs run controller_socket relay_socket authority credentials
    controllers controller_pid node_pid store former_store traces spool);
has_items!(Reach: addresses);
has_items!(Site: load parse socket);
has_items!(Consumption: cpu);
has_items!(Delivery: lateness MOST_NAMED);
has_items!(Mishap: is_death complaint);
has_items!(Constraint: admits);
has_items!(Licence: parse_list);
has_items!(RequeuePolicy: set_triggers is_triggered_by);
has_items!(Dependency: state unmet due);
has_items!(Condition: due_after);
has_items!(DeviceSet: label);
has_items!(Device: check_all kinds);
has_items!(Holding: without within named);
has_items!(Enforcement: can_pin describe_gaps PINNING DENIAL);
has_items!(Event: add_to);
has_items!(Want: parse_gres parse_gpus is_met_by is_for_gpus label);
has_items!(Gres: is_unstated gpus_per_node gpus_by_task gpus_anywhere cpus totals reconcile
    asks_for_gpus);
has_items!(OutageKind: is_down);
has_items!(NodeSettings: heartbeat BEATS);
has_items!(Hook: command);
has_items!(HookKind: name);
has_items!(JobBrief: new set_gpus look_up_user);
has_items!(NodeName: means_all as_str natural_order);
has_items!(Indexes: ranges iter len is_empty lowest union intersection without);
has_items!(Job: run running_mut outcome state count array_task reference is_among partition step_key
    primary_step nodes limit elapsed wall_time end_time warnings);
has_items!(JobState: name code is_final ALL);
has_items!(Envelope: key);
has_items!(Action: name);
has_items!(StepLaunch: delay);
has_items!(MailTypes: has names with NONE BEGIN END FAIL REQUEUE INVALID_DEPEND TIME_LIMIT
    TIME_LIMIT_90 TIME_LIMIT_80 TIME_LIMIT_50 ARRAY_TASKS);
has_items!(NodeState: of all name named);
has_items!(NodeReport: state_label);
has_items!(Distribution: ranks);
has_items!(Reservation: end overlaps is_active admits lends_to);
has_items!(MemoryRequest: total);
has_items!(Shape: task_count task_cpus);
has_items!(SignalNumber: new get is_real_time KILL TERM CONT STOP USR1 USR2 URG XCPU);
has_items!(Lead: duration);
has_items!(SignalSpec: parse_list);
has_items!(OpenMode: flags);
has_items!(Role: is_primary);
has_items!(Step: state planned_warnings holds_cpus nodes);
has_items!(Progress: cause);
has_items!(Verdict: is_out_of_memory);
has_items!(Outcome: state);
has_items!(Exit: code shell_code);
has_items!(Terms: new end cause);
has_items!(Cause: is_failure);
has_items!(Patience: killed_by);
has_items!(Limit: parse after between duration);
has_items!(Timers: launch revise end tasks_gone end_for_crun next_due take_due sent killed elapsed
    ending timing);
has_items!(UlimitKind: resource);
has_items!(Span: of_job of_step);
has_items!(Plan: due);
has_items!(Warning: new plan notice);

// The signatures of the functions that were renamed, or are generic.

fn task_set_meets(this: &TaskSet, other: &TaskSet) -> bool {
    TaskSet::meets(this, other)
}

fn array_part_narrow<'a>(
    this: &mut ArrayPart,
    id: JobId,
    wanted: impl IntoIterator<Item = &'a JobRef>,
) {
    ArrayPart::narrow(this, id, wanted)
}

fn bound_check(this: Bound, subject: impl Display, amount: usize) -> Result<(), Invalid> {
    Bound::check(this, subject, amount)
}

fn bound_passed_by(this: Bound, subject: impl Display) -> Invalid {
    Bound::passed_by(this, subject)
}

fn bound_read(this: Bound, source: impl Read) -> io::Result<Vec<u8>> {
    Bound::read(this, source)
}

fn bound_read_file(this: Bound, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    Bound::read_file(this, path)
}

fn bound_read_text(this: Bound, path: impl AsRef<Path>) -> io::Result<String> {
    Bound::read_text(this, path)
}

fn config_with_joined<'a>(this: &Config, joined: impl Iterator<Item = &'a NodeConfig>) -> Config {
    Config::with_joined(this, joined)
}

fn config_strictly(this: Config) -> Result<Config, Invalid> {
    Config::strictly(this)
}

fn consumption_total(parts: impl IntoIterator<Item = Option<Consumption>>) -> Option<Consumption> {
    Consumption::total(parts)
}

fn gres_wants(this: &Gres) -> impl Iterator<Item = &Want> {
    Gres::wants(this)
}

fn job_brief_set(this: &mut JobBrief, name: &str, value: impl std::fmt::Display) {
    JobBrief::set(this, name, value)
}

fn job_brief_describe_to(this: &JobBrief, command: &mut Command, user: &str) {
    JobBrief::describe_to(this, command, user)
}

fn indexes_from_ranges(ranges: impl IntoIterator<Item = Range<u32>>) -> Indexes {
    Indexes::from_ranges(ranges)
}

fn job_family(this: &Job) -> JobId {
    Job::family(this)
}

fn job_shares(this: &Job) -> &[Share] {
    Job::shares(this)
}

fn job_is_ticking(this: &Job) -> bool {
    Job::is_ticking(this)
}

fn envelope_opening(epoch: u64, session: u64) -> Envelope {
    Envelope::opening(epoch, session)
}

fn envelope_seal<T>(this: &mut Envelope, body: T) -> Frame<T> {
    Envelope::seal(this, body)
}

fn step_status_failed(cause: Cause, detail: impl Into<String>, taken: Duration) -> StepStatus {
    StepStatus::failed(cause, detail, taken)
}

fn shape_least_nodes(this: &Shape) -> u32 {
    Shape::least_nodes(this)
}

fn io_conceal(this: &mut Io) {
    Io::conceal(this)
}

fn part_lacks(this: &Part, revision: u32) -> bool {
    Part::lacks(this, revision)
}

fn progress_verdict(this: &Progress) -> Option<&Verdict> {
    Progress::verdict(this)
}

fn verdict_without_exit(cause: Cause, detail: impl Into<String>) -> Verdict {
    Verdict::without_exit(cause, detail)
}

fn exit_worst(exits: impl IntoIterator<Item = Exit>) -> Exit {
    Exit::worst(exits)
}

fn terms_cut_short(this: &mut Terms, cause: Cause, grace: Duration, elapsed: Duration) {
    Terms::cut_short(this, cause, grace, elapsed)
}

fn timers_release(this: &mut Timers, mut ready: impl FnMut(&Warning) -> bool) -> bool {
    Timers::release(this, ready)
}

fn timers_terms(this: &Timers) -> &Terms {
    Timers::terms(this)
}

fn timers_step_span(this: &Timers) -> Span {
    Timers::step_span(this)
}

fn call_names_each_task(pattern: &OsStr) -> bool {
    names_each_task(pattern)
}

fn call_abridged(message: String) -> String {
    abridged(message)
}

#[test]
fn old_names_behave_as_they_did() {
    let mut terms = Terms::new(Limit::Seconds(60));
    terms.cut_short(Cause::Preempted, Duration::from_secs(5), Duration::from_secs(10));
    assert_eq!(terms.end(), Some(Duration::from_secs(15)));
    let Envelope { epoch, session, sequence, .. } = Envelope::opening(1, 2).seal(()).envelope;
    assert_eq!((epoch, session, sequence), (1, 2, 1));
    assert_eq!((Enforcement::PINNING, Enforcement::DENIAL), ("cpus", "devices"));
    assert_eq!((HIGHEST_COUNT, WIDEST_COLUMN), (10_000_000, 4096));
}
