//! Which model type is which message.

use crane_model::*;

use crate::pb::signal::{Reach, SignalFlag};
use crate::wire::{Field, as_field, choice, listed, record};
use crate::{Malformed, Message, pb};

// job.proto

record!(StepKey = pb::StepKey: job, run, step);
record!(User = pb::User: uid, gid);
record!(Resources = pb::Resources: cpus, memory);
choice!(MemoryRequest in memory_request, or default: Unstated(), PerNode(_), PerCpu(_), PerGpu(_),
    WholeNode());
record!(Shape = pb::Shape: nodes, most_nodes, tasks, tasks_per_node, cpus_per_task,
    least_cpus, overcommit);
record!(DeviceSet = pb::DeviceSet: name, model, indexes);
record!(Device = pb::Device: set, files);
record!(NodeConfig = pb::NodeConfig: name, resources, features, devices, tmp_disk);
record!(Holding = pb::Holding, or default: cpus, devices);
record!(Want = pb::Want: name, model, count);
record!(Gres = pb::Gres, or default: per_node, gpus, gpus_per_task, cpus_per_gpu, tasks_per_gpu);
record!(Gap = pb::Gap: what, why);
record!(Enforcement = pb::Enforcement: cgroup_version, host_cpus, gaps);
record!(Share = pb::Share: node, tasks, resources, holding);
listed!(OpenMode: Append, Truncate);
record!(Files = pb::Files: input, output, error, open_mode);
record!(Callback = pb::Callback: address, token);
choice!(Io in io: Files(_), Crun(_), Callback(_));
listed!(UlimitKind: As, Core, Cpu, Data, Fsize, Memlock, Nofile, Nproc, Rss, Stack);
record!(Ulimit = pb::Ulimit: kind, soft);
record!(Program = pb::Program: mpi, command, work_dir, umask, io, attachment, ulimits, task_files,
    distribution, binding);
listed!(Distribution: Block, Cyclic);
choice!(Binding in binding, or default: None(), Cpus(), Sockets(), Domains(), Listed { sets });
record!(CpuMask = pb::CpuMask: cpus);
record!(TaskFiles = pb::TaskFiles: input, output, error, open_mode);
choice!(Attachment in attachment: InputTask(_), Terminal(_), NoTasks());
record!(Window = pb::Window: rows, columns);
record!(Payload = pb::Payload: script, environment);
record!(PayloadRef = pb::PayloadRef: script, environment);
record!(JobSpec = pb::JobToCtld: name, partition, account, comment, shape, memory, required_nodes,
    limit, signals, hold, submit_dir, submit_host, program, excluded_nodes, constraint,
    exclusive, licences, reservation, nice, begin, deadline, array, dependency,
    kill_on_invalid_dependency, requeue, gres,
    mail_types, mail_user, qos, wckey, is_trial, tmp_disk);
record!(StepSpec = pb::StepToCtld: name, shape, required_nodes, limit, signals, overlap, program,
    excluded_nodes, exact, memory, gres);
listed!(Cause: Exited, TimeLimit, StepTimeLimit, Cancelled, LaunchFailure, SupervisorLost,
    NodeFailure, Preempted, Requeued, Deadline);
record!(Cut = pb::Cut: cause, grace, at);
record!(Terms = pb::Terms: revision, limit, suspended, cut);
record!(Warning = pb::Warning: spec, own, armed, spent_at);
record!(Delivery = pb::Delivery: spec, own, due, sent, reached, recipients, mishap);
record!(Recipient = pb::Recipient: name, pid);
listed!(Nobody: StepsAreRunning, StepsStartedLater, ProgramHasHandler, CatchAllShell,
    SignalHasOtherUses, NoHandler);
choice!(Mishap in mishap: ReachedNobody(_), KilledScript(), KilledTask(_));
record!(Exit = pb::Exit: code, signal);
record!(Consumption = pb::Consumption: user_cpu, system_cpu, peak_memory, oom_kills);
record!(Verdict = pb::Verdict: cause, exit, detail, used);
record!(Outcome = pb::Outcome: verdict, at, requeued);
choice!(Progress in progress: Running(), Ending(_), Finished(_));
listed!(Role: Batch, PrimaryCrun, Allocation, Common);
record!(Part = pb::Part: share, boot, revision, deliveries, progress);
record!(Step = pb::Step: key, role, spec, payload, started_at, origin, parts, warnings,
    ending, outcome);
listed!(Hold: User, Admin, RequeueLimit, LaunchFailure);
record!(ClockReading = pb::ClockReading: elapsed, at);
record!(Ending = pb::Ending: cause, revision);
record!(Run = pb::Run: started_at, shares, clock, ever_suspended, warnings, next_step, ending,
    verdict, partition, sequel, full_limit, used,
    prologs, epilogs, fault);
choice!(Phase in phase: Pending { hold }, Running(_), Ended { outcome, run });
record!(Job = pb::Job: id, restarts, owner, submitted_at, spec, payload, terms, phase,
    queued_at, array,
    mailed);
listed!(JobState: Pending, Running, Suspended, Completing, Completed, Failed, Timeout, Cancelled,
    NodeFail, Preempted, Deadline, Requeued, OutOfMemory);
choice!(EventKind in event_kind: Submitted(), Held { by }, Released { by }, Started { nodes },
    LimitChanged { by, from, to }, LimitRestored { node, limit }, Suspended { by }, Resumed { by },
    Signalled { by, signal }, Cancelled { by, graceful }, Warned { step, node, delivery },
    EndBegan { cause }, Ended { state }, Preempted { by_job }, RequeueAsked { by },
    LimitFitted { to });
record!(Event = pb::Event: at, run, kind);
listed!(Sequel: Undecided, RequeueIfPreempted, Requeue, RequeueHeld, Cancelled);
record!(ArraySpec = pb::ArraySpec: tasks, throttle);
record!(ArrayPart = pb::ArrayPart: job, tasks);
record!(JobRef = pb::JobRef: job, tasks);
listed!(ConditionKind: After, AfterOk, AfterNotOk, AfterAny, AfterCorr, Singleton);
listed!(ConditionState: Open, Met, Failed);
record!(Condition = pb::Condition: kind, target, delay_minutes, state, saw_failure, due);
record!(Dependency = pb::Dependency: any, conditions);
record!(Licence = pb::Licence: name, count);
record!(RequeuePolicy = pb::RequeuePolicy: never, on_timeout, on_exit_codes, most);
record!(Reservation = pb::Reservation: name, start, duration, nodes, users, accounts, maintenance,
    ignores_jobs, max_start_delay);

// controller.proto

record!(JobSubmission = pb::JobSubmission: key, spec, payload);
record!(StepSubmission = pb::StepSubmission: key, job, run, spec, payload);
record!(Accepted = pb::Accepted: step, notices);
choice!(LimitChange in limit_change: Set(_), Extend(_), Shorten(_), EndAt(_));
choice!(SignalTarget in signal_target: Steps(), Batch(), Full(), Step(_));
choice!(Change in change: Limit(_), Hold(), Release(), Suspend(), Resume(), Cancel { graceful },
    CancelStep(_), Signal { signal, target }, Requeue { hold });
record!(ChangeRequest = pb::ChangeRequest: job, change, force, key);
record!(Amendment = pb::Amendment: job, fields);
record!(Amended = pb::Amended: name, comment, qos, wckey, nice, throttle, partition, account, begin,
    drops_dependency);
record!(Changed = pb::Changed: before, after, at, unconfirmed, notices);
choice!(StepSelection in step_selection: None(), Unfinished(), All(), One(_));
record!(JobQuery = pb::JobQuery: ids, users, names, partitions, accounts, states, nodes, history,
    since, until, steps, events, exact, all_runs, estimates);
listed!(Obstacle: Priority, Resources, NodeDown, PartitionConfig, Dependency, BeginTime, Licences,
    Reservation, ReservationGone, NodesReserved, UserJobLimit, ArrayTaskLimit);
record!(JobReport = pb::JobReport: now, job, waits_for, steps, events, expected_start, priority);
record!(NodeReport = pb::NodeReport: name, connected, total, allocated, features, reserved,
    in_maintenance, devices, devices_used, enforcement,
    outage, clearing, tmp_disk);
record!(PartitionReport = pb::PartitionReport: name, is_default, nodes, max_time, default_time,
    tier, preempt_mode, grace_time, priority, default_memory_per_cpu, max_memory_per_cpu);
record!(ClusterReport = pb::ClusterReport: name, nodes, partitions, reservations, licences, now,
    settings);
record!(Setting = pb::Setting: key, value);
listed!(PreemptMode: Off, Requeue, Cancel);
record!(LicenceReport = pb::LicenceReport: total, used);
record!(Selection = pb::Selection: jobs);
listed!(ReservationVerb: Create, Update, Delete);
record!(Members = pb::Members: names);
record!(ReservationRequest = pb::ReservationRequest: verb, name, start, duration, end, nodes,
    node_count, partition, users, accounts, maintenance, ignores_jobs, max_start_delay);
record!(Waits = pb::Waits: waits);
record!(Wait = pb::Wait: job, obstacle, expected_start, reservation, namesake, cap, misfits, contest);

// wait.proto

listed!(Shortage: Cpus, Memory, Devices, Room);
record!(Peer = pb::Peer: job, name, owner, state, nodes, gone_by);
record!(Peers = pb::Peers: named, more);
record!(Cap = pb::Cap: most, filled_by);
record!(Seats = pb::Seats: wanted, total, free, holders);
record!(Absence = pb::Absence: nodes, outage, connected);
record!(Contest = pb::Contest: ahead, is_far_back, shortages, holders, victims, licences, absences,
    reservations, more_absences, more_reservations);

// health.proto

listed!(OutageKind: Drained, Unhealthy, Down, Silent);
record!(Outage = pb::Outage: kind, reason, by, since);
record!(NodeRecord = pb::NodeRecord: name, last_boot, outage, owed_epilogs);
listed!(NodeChange: Drain, Down, Resume, Undrain, Reword);
record!(NodeUpdate = pb::NodeUpdate: nodes, change, reason);
record!(NodesUpdated = pb::NodesUpdated: notices);
record!(Hook = pb::Hook: program, timeout);
record!(NodeSettings = pb::NodeSettings: timeout, prolog, epilog, health_check,
    health_check_interval, device_files);
listed!(HookKind: Prolog, Epilog);
record!(HookKey = pb::HookKey: job, run, kind);
record!(JobBrief = pb::JobBrief: uid, variables);
record!(HookOrder = pb::HookOrder: key, job);

// membership.proto

listed!(HostRole: Compute, Login);
record!(HostIdentity = pb::HostIdentity: name, role, enrolment);
record!(Member = pb::Member: identity, joined_at, hardware);
record!(Controllers = pb::Controllers: addresses);
record!(Roster = pb::Roster: members);
record!(Removal = pb::Removal: hosts);
record!(Done = pb::Done: notices);
record!(Invitation = pb::Invitation: digest, role, expires, uses_left);
record!(InviteRequest = pb::InviteRequest: role, lifetime, uses);
record!(Invited = pb::Invited: controller, token, expires);
record!(JoinRequest = pb::JoinRequest: secret, hardware, key);
record!(CertifyRequest = pb::CertifyRequest: key);
record!(Certified = pb::Certified: certificate, authority);
record!(HostCertificate = pb::HostCertificate: certified, lifetime);
record!(Ports = pb::Ports: first, last);
record!(CrunCertificate = pb::CrunCertificate: certified, host, ports);

// trace.proto

record!(FrameKey = pb::FrameKey: session, sequence);
record!(Liftoff = pb::Liftoff: frame, relay, setup, since);
choice!(TraceKind in trace_kind: Waiting { obstacle }, Dispatched { step, node, frame, took },
    Launched { step, node, liftoff }, Revised { step, node, terms },
    Finished { step, node, verdict, lasted }, HookEnded { hook, node, failure });
record!(TraceRecord = pb::TraceRecord: job, run, at, kind);
record!(TraceRequest = pb::TraceRequest: job);
record!(Trace = pb::Trace: controller, records, notices);

// mpi.proto

listed!(Mpi: Pmi2, Pmix);
record!(PmiSetup = pb::PmiSetup: mpi, name, layout, node_index, folder, sockets, distribution);
record!(Frame<ToPmi> = pb::ToPmiFrame: envelope, body);
record!(Frame<FromPmi> = pb::FromPmiFrame: envelope, body);
choice!(ToPmi in to_pmi: Setup(_), Fenced(_));
choice!(FromPmi in from_pmi: Ready { environments }, Failed(_), Fence(_), Abort { task, code, why });

// link.proto

record!(Envelope = pb::Envelope: version, epoch, session, sequence);
record!(Frame<ToNode> = pb::ToNodeFrame: envelope, body);
record!(Frame<FromNode> = pb::FromNodeFrame: envelope, body);
choice!(ToNode in to_node: Welcome { store }, Order(_),
    Settings(_), RunHook(_), ForgetHook(_));
choice!(FromNode in from_node: Register(_), Inventory { boot, steps, reports, enforcement }, Report(_),
    Heartbeat(), HookEnded { key, failure }, HealthChecked { failure }, Enforces(_));
record!(Order = pb::Order: step, action);
choice!(Action in action: Launch(_), Revise { terms, anchor }, Signal { signal, tasks_only },
    End(_), Forget());
record!(Patience = pb::Patience: over_time_limit, kill_wait);
record!(JobFacts = pb::JobFacts: cluster, name, partition, account, shape, memory, shares,
    submit_dir, submit_host, array_task, array, reservation, gres, qos, started_at);
record!(Fence = pb::Fence, or default: node_cpus, job_cpus, step_cpus, job_memory, step_memory,
    denied_devices, node_gpus);
record!(StepLaunch = pb::StepToD: node, role, user, job, signals, own_signals, own_limit, terms, patience,
    elapsed, layout, cpus_per_task, program, payload, spent_signals, full_limit, gres, fence);
record!(Timing = pb::Timing: terms, elapsed, end_began, origin, warnings, deliveries, liftoff);
record!(StepReport = pb::StepReport: step, progress, timing, age);
record!(Frame<Relay> = pb::RelayFrame: envelope, body);
record!(Frame<StepStatus> = pb::StatusFrame: envelope, body);
record!(Relay = pb::Relay: order, received, cause);
record!(StepStatus = pb::StepStatus: progress, timing, taken);
record!(Frame<ToCrun> = pb::ToCrunFrame: envelope, body);
record!(Frame<FromCrun> = pb::FromCrunFrame: envelope, body);
choice!(ToCrun in to_crun: Hello { step, job_name, node, node_index, nodes, tasks },
    Output { task, is_error, data }, InputTaken(), TaskExited { task, exit }, Notice { topic, text },
    Granted(_), Fence(_), Abort { task, code, why }, Finished(_));
choice!(FromCrun in from_crun: Input(_), Signal(_), End(), OutOfTime(), Conclude(_), Resize(_),
    Detach(), Fenced(_));
record!(Allegiance = pb::Allegiance: store, epoch);

impl Message for TaskSet {
    type Form = pb::TaskSet;

    fn to_form(&self) -> pb::TaskSet {
        pb::TaskSet { triples: self.to_triples() }
    }

    fn from_form(form: pb::TaskSet) -> Result<Self, Malformed> {
        let tasks = Self::from_triples(&form.triples).filter(|tasks| !tasks.is_empty());
        tasks.ok_or_else(|| Malformed::new("a set of array tasks is empty or out of order"))
    }
}

as_field!(TaskSet, pb::TaskSet);

impl Message for SignalSpec {
    type Form = pb::Signal;

    fn to_form(&self) -> pb::Signal {
        let (batch_only, reach) = match self.audience {
            Audience::Steps => (SignalFlag::None, Reach::Steps),
            Audience::Batch => (SignalFlag::BatchOnly, Reach::Steps),
            Audience::Tasks => (SignalFlag::None, Reach::Tasks),
            Audience::All => (SignalFlag::None, Reach::All),
        };
        let overlap = if self.overlaps_reservation {
            SignalFlag::ReservationOverlap
        } else {
            SignalFlag::None
        };
        pb::Signal {
            signal_number: self.signal.get(),
            signal_time: self.lead.0,
            signal_flag: batch_only as i32 | overlap as i32,
            reach: reach.into(),
        }
    }

    fn from_form(form: pb::Signal) -> Result<Self, Malformed> {
        let flags = SignalFlag::try_from(form.signal_flag).map_err(Malformed::new)? as i32;
        let has = |flag: SignalFlag| flags & flag as i32 != 0;
        let audience =
            match (has(SignalFlag::BatchOnly), form.reach.try_into().map_err(Malformed::new)?) {
                (false, Reach::Steps) => Audience::Steps,
                (false, Reach::Tasks) => Audience::Tasks,
                (false, Reach::All) => Audience::All,
                (true, Reach::Steps) => Audience::Batch,
                (true, _) => return Err(Malformed::new("a signal with BATCH_ONLY has a reach")),
            };
        Ok(Self {
            signal: Field::take(form.signal_number)?,
            lead: Lead(form.signal_time),
            audience,
            overlaps_reservation: has(SignalFlag::ReservationOverlap),
        })
    }
}

as_field!(SignalSpec, pb::Signal);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_has_its_published_field_numbers_and_flags() {
        for (text, bytes) in [
            ("USR1@60", &[0x08, 10, 0x10, 60][..]),
            ("B:USR1@60", &[0x08, 10, 0x10, 60, 0x18, 1]),
            ("R:USR2@5", &[0x08, 12, 0x10, 5, 0x18, 2]),
            ("RB:USR2@5", &[0x08, 12, 0x10, 5, 0x18, 3]),
            ("T:USR1@0", &[0x08, 10, 0x20, 1]),
            ("RA:USR1@0", &[0x08, 10, 0x18, 2, 0x20, 2]),
        ] {
            let spec: SignalSpec = text.parse().unwrap();
            assert_eq!(spec.to_bytes(), bytes, "{text}");
            assert_eq!(SignalSpec::from_bytes(bytes), Ok(spec));
        }
    }

    #[test]
    fn impossible_values_do_not_reach_the_model() {
        assert!(SignalSpec::from_bytes(&[0x08, 65]).is_err());
        assert!(SignalSpec::from_bytes(&[0x08, 10, 0x18, 1, 0x20, 1]).is_err());
        assert!(JobSubmission::from_bytes(&[]).is_err());
    }
}
